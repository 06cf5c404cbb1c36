"""Penalties by name and in standard units, and the coding of penalized categories."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import lr_jax as lr
from lr_jax.preprocessing.term_values import center_lasso_categories, expand_term_values

ROW_COUNT = 90
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": _rng.normal(40, 10, ROW_COUNT),
        "zone": _rng.choice(list("abc"), ROW_COUNT),
        "sex": _rng.choice(list("fm"), ROW_COUNT),
    }
)
FRAME["y"] = (
    FRAME.age / 10 + 2 * (FRAME.zone == "a") + (FRAME.sex == "f") + _rng.normal(size=ROW_COUNT)
)
REFERENCE_TERMS = ("age", "zone[b]", "zone[c]", "sex[m]")
FULL_TERMS = ("age", "zone[a]", "zone[b]", "zone[c]", "sex[m]")


def create_problem(y="y", frame=FRAME, **options):
    return lr.Problem(frame, y, "quadratic", **options)


def solve_ridge(design, y, strengths, weights):
    centered = design - np.average(design, axis=0, weights=weights)
    weighted = 2 * centered.T * weights / weights.sum()
    return np.linalg.solve(weighted @ centered + np.diag(strengths), weighted @ y)


def test_keys_select_terms_then_formula_terms_then_columns():
    schema = create_problem("y ~ poly(age, 2) + zone * sex").schema
    values = {"zone[c]": 4, "zone": 1, "age": 2, "zone:sex": 3}
    assert expand_term_values(values, schema, "l2", -1).tolist() == [2, 2, 1, 4, -1, 3, 3]
    assert expand_term_values(pd.Series({"sex": 1}), schema, "l2").tolist() == [0, 0, 0, 0, 1, 0, 0]
    with pytest.raises(ValueError, match="l2 names 'height'"):
        expand_term_values({"height": 1}, schema, "l2")
    gradient = jax.grad(lambda value: expand_term_values({"age": value}, schema, "l2").sum())(1.0)
    assert gradient == 2


@pytest.mark.parametrize(
    ("penalties", "terms"),
    [
        ({}, REFERENCE_TERMS),
        ({"l1": 0.1}, FULL_TERMS),
        ({"l2": {"zone": 0.1}}, FULL_TERMS),
        ({"l2": {"age": 0.1, "zone": 0}}, REFERENCE_TERMS),
        ({"l2": {"zone[b]": 0.1}}, REFERENCE_TERMS),
        ({"l2": np.ones(4)}, REFERENCE_TERMS),
        ({"l2": np.ones(5)}, FULL_TERMS),
    ],
)
def test_penalized_category_of_three_levels_has_a_term_for_each(penalties, terms):
    assert create_problem(**penalties).terms == terms
    assert create_problem().replace(**penalties).terms == terms
    assert create_problem(l2=1.0).replace(**({"l2": 0} | penalties)).terms == terms


def test_ridge_by_column_matches_the_normal_equations():
    fit = lr.minimize(create_problem(l2={"zone": 0.5}))
    design = np.column_stack([FRAME.age, pd.get_dummies(FRAME.zone), FRAME.sex == "m"])
    strengths = [0, 0.5, 0.5, 0.5, 0]
    assert_allclose(fit.coef, solve_ridge(design, FRAME.y, strengths, np.ones(ROW_COUNT)))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_standardize_scales_penalties_by_weighted_deviations(convert):
    design = np.column_stack([FRAME.age * 1e3, FRAME.sex == "m", np.full(ROW_COUNT, 0.1)])
    weights = np.arange(ROW_COUNT) % 3
    problem = create_problem(FRAME.y, convert(design), weights=weights, l2=0.5, standardize=True)
    variances = design.repeat(weights, axis=0).var(axis=0)[:2]
    expected = solve_ridge(design[:, :2], FRAME.y, 0.5 * variances, weights)
    assert_allclose(lr.minimize(problem).coef, [*expected, 0], rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("y", ["y", "y ~ age * sex + zone * sex", "y ~ age + sex + zone - 1"])
@given(
    zones=st.permutations("abc"),
    sexes=st.permutations("fm"),
    penalties=st.sampled_from([{"l2": 0.1}, {"l1": 0.05, "l2": 0.01, "standardize": True}]),
)
def test_predictions_do_not_depend_on_the_names_of_levels(y, zones, sexes, penalties):
    renamed = dict(zip("abcfm", [*zones, *sexes], strict=True))
    new_rows = pd.concat([FRAME[:9], FRAME[:2].assign(zone="new"), FRAME[:2].assign(sex="new")])
    expected = lr.minimize(create_problem(y, **penalties)).predict(new_rows, unseen="baseline")
    fit = lr.minimize(create_problem(y, FRAME.replace(renamed), **penalties))
    assert_allclose(fit.predict(new_rows.replace(renamed), unseen="baseline"), expected, rtol=1e-6)


@pytest.mark.parametrize("shift", [-1, 0.25, 1])
def test_equivalent_lasso_solutions_are_centered_alike(shift):
    schema = create_problem(frame={"zone": list("abcd"), "y": range(4)}, l1=1.0).schema
    params = np.array([10 + shift, *(np.array([-2, -1, 1, 4]) - shift)], float)
    centered = center_lasso_categories(params, schema, np.zeros(5), np.array([0, 1, 1, 1, 1]))
    assert_allclose(centered, [10.5, -2.5, -1.5, 0.5, 3.5])


def test_unseen_level_of_a_penalized_category_has_no_effect():
    fit = lr.minimize(create_problem(l2=0.1))
    z = fit.predict({"age": [0, 0], "zone": ["new"] * 2, "sex": ["f", "new"]}, unseen="baseline")
    assert_allclose(z, fit.intercept + np.array([0, fit.coef[-1] / 2]))


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_renaming_a_level_of_the_bank_data_changes_nothing(reference_data, penalty):
    frame = pd.read_parquet(reference_data / "large" / "bank.parquet")[["poutcome", "y"]]
    frame = frame.astype(str)
    probabilities = [
        lr.minimize(lr.Problem(frame.replace("success", name), "y", **{penalty: 0.01})).predict(
            {"poutcome": name}
        )
        for name in ("success", "a_success")
    ]
    assert_allclose(*probabilities, rtol=1e-6)
    assert probabilities[0] == pytest.approx({"l1": 0.348, "l2": 0.363}[penalty], abs=1e-3)
