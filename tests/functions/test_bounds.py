"""Bounds, fixed parameters and `penalty_fn`."""

import json

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import lr_jax as lr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 4)) * [1, 0.5, 2, 1] + [0, 0.5, 0, -0.5]
Y = X @ [1, -1, 0.3, 0.5] + 1 + RNG.normal(size=50)
DESIGN = np.column_stack([np.ones(50), X])
OPTIMIZERS = [None, lr.Newton(), lr.LBFGS(), lr.GradientDescent()]


def test_saheart_matches_r(reference_data):
    expected = json.loads((reference_data / "models" / "saheart_bounded.json").read_text())
    frame = pd.read_csv(reference_data / "models" / expected["file"])
    fit = lr.minimize(lr.Problem(frame, expected["formula"], lower_bounds=expected["lower"]))
    assert_allclose(np.append(fit.intercept, fit.coef), expected["coef"], rtol=1e-8, atol=0)


@given(st.integers(0, 1000), st.sampled_from(OPTIMIZERS), st.booleans())
def test_bounds_are_met_exactly_at_scipys_optimum(seed, optimizer, is_function):
    rng = np.random.default_rng(seed)
    lower = np.where(rng.random(5) < 0.7, rng.normal(size=5), -np.inf)
    upper = np.where(rng.random(5) < 0.5, np.maximum(lower, 0) + rng.random(5), np.inf)
    expected = lsq_linear(DESIGN, Y, (lower, upper), method="bvls", tol=1e-14)
    if is_function:
        bounds = {"lower_bounds": lower, "upper_bounds": upper}
        function = lr.ObjectiveFunction(
            lambda p: jnp.mean((DESIGN @ p - Y) ** 2), [0] * 5, **bounds
        )
        params = lr.minimize(function, optimizer).params
    else:
        names = ["Intercept", "x0", "x1", "x2", "x3"]
        low, high = (dict(zip(names, bound, strict=True)) for bound in (lower, upper))
        fit = lr.minimize(
            lr.Problem(X, Y, "quadratic", lower_bounds=low, upper_bounds=high), optimizer
        )
        params = np.append(fit.intercept, fit.coef)
    assert_allclose(params, expected.x, atol=1e-3)
    assert ((params == lower) == (expected.active_mask < 0)).all()
    assert ((params == upper) == (expected.active_mask > 0)).all()


def test_equal_bounds_hold_a_parameter_fixed():
    fixed = {"x1": 0.7}
    fit = lr.minimize(lr.Problem(X, Y, "quadratic", lower_bounds=fixed, upper_bounds=fixed))
    expected = np.linalg.lstsq(np.delete(DESIGN, 2, 1), Y - 0.7 * X[:, 1])[0]
    assert_allclose(fit.coef, np.insert(expected[1:], 1, 0.7), rtol=1e-12)
    function = lr.ObjectiveFunction(
        lambda p: (p["a"] - p["b"][0]) ** 2 + (p["b"][1] + 1) ** 2,
        {"a": 0.0, "b": np.ones(2)},
        lower_bounds={"a": 2, "b[1]": 0},
        upper_bounds={"a": 2},
    )
    params = lr.minimize(function).params
    assert (params["a"], *params["b"]) == (2, pytest.approx(2), 0)


def test_maximum_on_a_bound_is_left():
    function = lr.ObjectiveFunction(lambda x: -x @ x, [0, 0], lower_bounds=0, upper_bounds=1)
    assert lr.minimize(function).params.tolist() == [1, 1]


def test_bound_prevents_separation_only_on_its_own_side():
    x, y = np.arange(6.0), np.arange(6) > 2
    assert lr.minimize(lr.Problem(x, y, upper_bounds=2.0)).coef == [2]
    assert lr.minimize(lr.Problem(x, y, lower_bounds=0.0), warn=False).status == "separated"


def test_softmax_bounds_apply_to_every_class():
    problem = lr.Problem(X, np.digitize(Y, [-1, 1]), "softmax", l2=0.01, lower_bounds=0)
    fit = lr.minimize(problem)
    gradient = problem.gradient(*fit.params)[0]
    assert fit.coef.min() == 0
    assert (gradient[fit.coef == 0] > 0).all()
    assert_allclose(gradient[fit.coef > 0], 0, atol=1e-9)


@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, optax.lbfgs()])
def test_penalty_fn_identifies_collinear_columns(optimizer):
    design = np.column_stack([DESIGN, X[:, 0]])
    differences = np.diff(np.eye(6)[1:], axis=0)
    matrix = design.T @ design / 50 + 5 * differences.T @ differences
    problem = lr.Problem(
        design[:, 1:], Y, "quadratic", penalty_fn=lambda coef, _: 5 * jnp.sum(jnp.diff(coef) ** 2)
    )
    fit = lr.minimize(problem, optimizer)
    assert_allclose(fit.coef, np.linalg.solve(matrix, design.T @ Y / 50)[1:], atol=1e-4)
    assert problem.value(*fit.params) == pytest.approx(fit.objective)


@pytest.mark.parametrize(
    "options",
    [{"lower_bounds": 0.4}, {"penalty_fn": lambda coef, _: jnp.sum((coef - 2) ** 2)}],
    ids=["bounds", "penalty_fn"],
)
def test_many_fits_keep_bounds_and_penalty_fn(options):
    problem, groups = lr.Problem(X, Y, "quadratic", **options), np.arange(50) % 2
    expected = lr.minimize(problem.replace(l2=0.1)).coef
    assert_allclose(lr.path(problem, l2=[1.0, 0.1]).coef[1], expected, atol=1e-6)
    expected = lr.minimize(problem.replace(l1=0.1)).coef
    assert_allclose(lr.path(problem, l1=[1.0, 0.1]).coef[1], expected, atol=1e-6)
    expected = lr.minimize(problem.replace(X=X[::2], y=Y[::2])).coef
    assert_allclose(lr.minimize_groups(problem, groups=groups).coef[0], expected, atol=1e-6)
    assert lr.bootstrap(problem, 20).coef[:, 1].min() > 0
    half = lr.minimize(problem.replace(X=X[::2], y=Y[::2], l2=0.1))
    scores = lr.cross_validate(
        problem, l2=[0.1], folds=[(np.arange(0, 50, 2), np.arange(1, 50, 2))] * 2
    )
    assert scores.loss[0] == pytest.approx(np.mean((half.predict(X) - Y)[1::2] ** 2), rel=1e-5)


def test_optimizer_that_cannot_honour_bounds_is_refused_by_name():
    problem = lr.Problem(X, Y, "quadratic", lower_bounds=0)
    with pytest.raises(ValueError, match=r"Adam\) cannot honour bounds"):
        lr.minimize(problem, optax.adam(0.1))
    with pytest.raises(ValueError, match="Plain cannot honour bounds"):
        lr.minimize(problem, type("Plain", (lr.Optimizer,), {})())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lower_bounds": {"x1": 1}, "upper_bounds": 0}, "no value of 'x1'"),
        ({"lower_bounds": np.nan}, "no value of 'x0'"),
        ({"upper_bounds": {"age": 1}}, "'age'"),
    ],
)
def test_bad_bounds_are_explained(options, cause):
    with pytest.raises(ValueError, match=cause):
        lr.Problem(X, Y, "quadratic", **options)
