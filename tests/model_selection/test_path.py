import json

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lr_jax as lr


@pytest.mark.parametrize("name", ["saheart", "spambase"])
def test_lasso_and_elastic_net_match_glmnet(reference_data, name):
    reference = json.loads((reference_data / "glm" / f"{name}.json").read_text())
    frame = pd.read_csv(reference_data / "glm" / reference["file"])
    problem = lr.Problem(frame, reference["target"], positive=reference["positive"])
    for expected in reference["glmnet"]:
        l1, l2 = (
            expected["lambda"] * expected["alpha"],
            expected["lambda"] * (1 - expected["alpha"]),
        )
        single_fit = lr.minimize(problem.replace(l1=l1, l2=l2))
        path = lr.path(problem, l1=[l1, 3 * l1], l2=l2)
        for coef, value in (
            (single_fit.coef, single_fit.objective),
            (path.coef[0], path.objective[0]),
        ):
            assert expected["objective"] - 1e-8 < value <= expected["objective"] + 1e-12
            np.testing.assert_array_equal(coef == 0, np.array(expected["coef"][1:]) == 0)


@given(st.sampled_from(["l1", "l2"]), st.lists(st.floats(0, 2).map(lambda s: s**4), min_size=1))
def test_each_fit_equals_the_single_fit_in_the_order_given(data, name, strengths):
    problem = lr.Problem(*data)
    path = lr.path(problem, **{name: strengths})
    for k, strength in enumerate(strengths):
        single_fit = lr.minimize(problem.replace(**{name: strength}))
        np.testing.assert_allclose(path.coef[k], single_fit.coef, atol=1e-8)
        np.testing.assert_allclose(path.intercept[k], single_fit.intercept, atol=1e-7)


def test_automatic_lasso_grid_starts_where_the_first_column_enters(data):
    X, y = data
    path = lr.path(lr.Problem(X, y, standardize=False), l1="auto")
    assert path.strengths[0] == pytest.approx(abs((y - y.mean()) @ X).max() / len(y))
    assert not path.coef[0].any() and path.coef[1].any() and path.coef[-1].all()
    assert "converged" in repr(path) and path.plot().get_xscale() == "log"


def test_automatic_ridge_grid_spans_null_model_to_unpenalized_fit(data):
    path, unpenalized = lr.path(lr.Problem(*data), l2="auto"), lr.minimize(lr.Problem(*data))
    assert (abs(path.coef[0]) < 0.01 * abs(unpenalized.coef)).all()
    np.testing.assert_allclose(path.coef[-1], unpenalized.coef, rtol=0.01)


def test_a_factor_of_zero_exempts_a_coefficient(data):
    path = lr.path(lr.Problem(*data), l1="auto", factors=[0, 2, 1])
    assert (path.coef[0] != 0).tolist() == [True, False, False]
    assert np.count_nonzero(path.coef[1]) == 2


def test_wide_path_meets_the_optimality_conditions():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 300))
    y = X[:, :3].sum(axis=1) + rng.normal(size=40)
    path = lr.path(lr.Problem(X, y, "quadratic", standardize=False), l1="auto")
    kkt_ratios = (
        2 * (path.coef @ X.T + path.intercept[:, None] - y) @ X / 40 / path.strengths[:, None]
    )
    assert not path.coef[0].any() and abs(kkt_ratios).max() < 1 + 1e-3
    active = path.coef != 0
    np.testing.assert_allclose(kkt_ratios[active], -np.sign(path.coef[active]), atol=1e-3)


def test_custom_loss_compiles_a_fixed_number_of_times(data, compilations):
    problem = lr.Problem(*data, lambda z, y: jnp.logaddexp(0, z) - y * z)
    lr.cross_validate(problem, l2=[1, 0.1], folds=2)
    assert 0 < len(compilations) < 12
    compilations.clear()
    strengths = np.geomspace(1, 1e-3, 20)
    custom_path = lr.path(problem, l2=strengths)
    lr.cross_validate(problem, l2=strengths, folds=7)
    assert not compilations
    np.testing.assert_allclose(
        custom_path.coef, lr.path(lr.Problem(*data), l2=strengths).coef, atol=1e-8
    )


def test_separation_at_strength_zero_is_reported(data):
    X, _ = data
    with pytest.warns(lr.FitWarning, match="1 of 2 fits.*l2=0.*separated"):
        path = lr.path(lr.Problem(X, X[:, 0] > 0), l2=[0, 1])
    assert list(path.status) == ["separated", "converged"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"l1": [1], "l2": "auto"}, "exactly one"),
        ({"l1": [1, -2]}, "l1 must be finite and not negative"),
        ({"l2": []}, "one or more"),
        ({"l2": "best"}, "auto"),
        ({"l1": [1], "l2": -1}, "l2 must be finite"),
        ({"l1": [1], "factors": [1, 2]}, "factors must be one number"),
    ],
)
def test_invalid_arguments_are_rejected(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        lr.path(lr.Problem(*data), **arguments)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_automatic_grid_spans_a_loss_that_is_linear_at_zero(data, penalty):
    X = data[0]
    y = 100 + X[:, 0] + np.random.default_rng(0).normal(0, 0.5, len(X))
    problem = lr.Problem(X, y, optax.huber_loss)
    path, unpenalized = lr.path(problem, **{penalty: "auto"}), lr.minimize(problem)
    assert abs(path.coef[0]).max() < 0.01
    np.testing.assert_allclose(path.coef[-1], unpenalized.coef, atol=0.01)
