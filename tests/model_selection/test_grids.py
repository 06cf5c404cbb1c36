"""Automatic penalties, which do not depend on the columns' units."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lr_jax as lr

_rng = np.random.default_rng(0)
X = np.column_stack(
    [_rng.normal(50_000, 20_000, 300), _rng.integers(0, 2, 300), _rng.normal(size=300)]
)
Y = X @ [5e-5, 2, 0] + _rng.normal(size=300)


@pytest.mark.parametrize("name", ["l1", "l2"])
@settings(max_examples=2)
@given(exponents=st.permutations([-6, 0, 5]))
def test_automatic_penalty_is_invariant_to_rescaling_columns(name, exponents):
    scales = 10.0 ** np.array(exponents)
    expected, actual = (
        lr.cross_validate(lr.Problem(X * s, Y, "quadratic"), folds=2, **{name: "auto"})
        for s in (1, scales)
    )
    assert expected.best.coef[1] == pytest.approx(2, abs=0.3)
    assert_allclose(actual.strengths, expected.strengths, rtol=1e-8)
    assert_allclose(actual.loss, expected.loss, rtol=1e-6)
    assert_allclose(actual.one_se.coef * scales, expected.one_se.coef, rtol=1e-6)


def test_only_the_automatic_penalty_is_standardized():
    problem = lr.Problem(X, Y, "quadratic")
    path = lr.path(problem, l1="auto", l2=0.5)
    gradient = 2 * (Y - Y.mean()) @ X / len(Y)
    assert path.strengths[0] == pytest.approx(max(abs(gradient) / X.std(axis=0)))
    strength = path.strengths[10]
    for penalties in (
        {"l1": strength * X.std(axis=0)},
        {"l1": strength, "standardize": path.standardize},
    ):
        assert_allclose(
            lr.minimize(problem.replace(l2=0.5, **penalties)).coef, path.coef[10], rtol=1e-6
        )
    assert "l1 (standardized)" in repr(path)


def test_factors_by_name_default_to_one_and_exempt_a_category():
    frame = pd.DataFrame({"flag": X[:, 1], "zone": list("abc") * 100, "shift": list("uuvvww") * 50})
    path = lr.path(lr.Problem(frame, Y, "quadratic"), l2=[1e12], factors={"zone": 0})
    assert path.terms == ("flag", "zone[b]", "zone[c]", "shift[u]", "shift[v]", "shift[w]")
    means = Y.reshape(-1, 3).mean(axis=0)
    assert_allclose(path.coef[0], [0, *(means[1:] - means[0]), 0, 0, 0], atol=1e-9)
    with pytest.raises(ValueError, match="factors names 'size'"):
        lr.path(lr.Problem(frame, Y, "quadratic"), l2=[1], factors={"size": 0})


def test_heart_data_keeps_its_strong_indicator(reference_data):
    problem = lr.Problem(pd.read_csv(reference_data / "glm" / "saheart.csv"), "chd")
    fit = lr.cross_validate(problem, l1="auto").one_se
    selected = {term for term, coef in zip(fit.terms, fit.coef, strict=True) if coef}
    assert {"famhist[Present]", "ldl"} <= selected
    assert "alcohol" not in selected
