"""Fits with no unique or finite optimum, failed runs, and borderline cases that must not warn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer

import lr_jax as lr

X, Y = np.repeat([0.0, 0, 1, 1], [2, 6, 4, 2]), np.repeat([1, 0, 1, 0], [2, 6, 4, 2])
QUASI_SEPARATED = pd.DataFrame({"x": [0] * 8 + [1] * 3, "y": [1] * 2 + [0] * 6 + [1] * 3})


def fit_with_warning(problem, cause, *args, **options):
    with pytest.warns(lr.FitWarning, match=cause) as caught:
        fit = lr.minimize(problem, *args, **options)
    assert len(caught) == 1
    assert np.isfinite(np.append(fit.coef, fit.objective)).all()
    return fit


@pytest.mark.parametrize(
    ("X", "y"), [([1, 2, 3, 5, 6, 7], [0, 0, 0, 1, 1, 1]), load_breast_cancer(return_X_y=True)]
)
def test_complete_separation_gives_a_finite_classifier(X, y):
    fit = fit_with_warning(lr.Problem(X, y), "l2.*Firth")
    assert fit.status == "separated"
    assert (fit.classify(X) == y).all()


def test_quasi_separation_names_the_column():
    assert (
        fit_with_warning(lr.Problem(QUASI_SEPARATED, "y"), "separated by 'x'").status == "separated"
    )


def test_firth_is_finite_under_separation():
    fit = lr.minimize(lr.Problem(QUASI_SEPARATED, "y", firth=True))
    assert_allclose([fit.intercept, *fit.coef], [-0.9555114, 2.9014216], atol=1e-7)


def test_separation_by_a_combination_of_columns():
    X = [[0, 0], [0, 0], [1, 1], [1, 1], [2, 2], [2, 2], [1, 0], [3, 1], [0, 2]]
    fit = fit_with_warning(lr.Problem(X, [0, 1, 0, 1, 0, 1, 1, 1, 0]), "'x0', 'x1'|'x0' and 'x1'")
    assert fit.status == "separated"


def test_a_group_with_only_zero_counts_is_separated():
    problem = lr.Problem([0, 0, 0, 1, 1], [2, 3, 1, 0, 0], "poisson")
    assert fit_with_warning(problem, "x0").status == "separated"


def test_a_large_but_finite_slope_does_not_warn():
    fit = lr.minimize(lr.Problem([0, 0, 1, 1], [1, 0, 1, 0], weights=[1, 1e7, 1e7, 1]))
    assert fit.coef[0] == pytest.approx(2 * np.log(1e7), rel=1e-9)


def test_correctly_classified_outlier_does_not_warn():
    fit = lr.minimize(lr.Problem(np.append(X, 1e9), np.append(Y, 1)))
    assert fit.coef[0] == pytest.approx(np.log(6), rel=1e-6)


def test_spambase_does_not_warn(reference_data):
    from statsmodels.api import Logit, add_constant

    table = pd.read_csv(reference_data / "glm" / "spambase.csv")
    X, y = table.iloc[:, :-1], pd.factorize(table.iloc[:, -1], sort=True)[0]
    with np.errstate(over="ignore"):
        expected = Logit(y, add_constant(X)).fit(disp=0, maxiter=100).params
    assert_allclose(lr.minimize(lr.Problem(X, y)).coef, expected.iloc[1:], rtol=1e-6)


@pytest.mark.parametrize(
    "dependent_column", [1 - X, 0 * X + 0.1, 0 * X + 0.7, 0 * X, 0.3 * X + 1e6]
)
def test_second_of_two_dependent_columns_is_aliased(dependent_column):
    X_dependent = np.column_stack([X, dependent_column])
    fit = fit_with_warning(lr.Problem(X_dependent, Y), "Aliased.*'x1'")
    assert (fit.status, fit.aliased, fit.coef[1]) == ("converged", ("x1",), 0)
    assert_allclose(fit.predict(X_dependent[[0, -1]]), [1 / 4, 2 / 3])


def test_more_columns_than_rows_fit_exactly():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5, 12)), rng.normal(size=5)
    fit = fit_with_warning(lr.Problem(X, y, "quadratic"), r"Aliased columns \(8\)")
    assert fit.converged
    assert_allclose(fit.predict(X), y, atol=1e-12)


@pytest.mark.parametrize("step", [1.334e-5, 1.4e-5, 1.0, 1e200])
def test_large_step_diverges_and_warning_names_safe_step(step):
    problem = lr.Problem([100, 200, 300, 400], [2, 4, 6, 9], "quadratic")
    assert (
        fit_with_warning(problem, "1.3333e-05", lr.GradientDescent(step=step)).status == "diverged"
    )


def test_tiny_steps_are_not_convergence():
    X = np.column_stack([np.repeat([0, 1, 2], 2), np.tile([0, 1], 3)])
    problem = lr.Problem(X, 1 + X @ [2, 5] + [0.1, -0.1, -0.2, 0.2, 0.1, -0.1], "quadratic")
    fit = fit_with_warning(problem, "max_iter", lr.GradientDescent(step=1e-8))
    assert (fit.status, fit.n_iter) == ("max_iter", 10_000)


def test_unbounded_loss_never_converges():
    assert not fit_with_warning(lr.Problem(X, Y, lambda z, y: -z * y), ".").converged


def test_nonsmooth_loss_converges_only_at_minimum():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    design = np.column_stack([np.ones(20), X])
    minimum = -linprog(-y, A_eq=design.T, b_eq=np.zeros(4), bounds=(-1, 1)).fun / 20
    fit = lr.minimize(lr.Problem(X, y, lambda z, y: abs(z - y)), warn=False)
    assert fit.status == "stalled" or fit.objective == pytest.approx(minimum, rel=1e-9)


@given(st.integers(0, 2**32 - 1), st.integers(8, 24))
def test_separation_status_matches_linear_program(seed, row_count):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (row_count, 3)), rng.random(row_count) < 0.4
    margins = np.column_stack([np.ones(row_count), X]) * (2 * y - 1)[:, None]
    assume(0 < y.sum() < row_count and np.linalg.matrix_rank(margins) == 4)
    is_separable = (
        linprog(-margins.sum(axis=0), -margins, np.zeros(row_count), bounds=(-1, 1)).fun < -1e-7
    )
    fit = lr.minimize(lr.Problem(X * 10 ** rng.uniform(-4, 4, 3), y), warn=False)
    assert fit.status == ("separated" if is_separable else "converged")


@pytest.mark.parametrize("step", [0.05, 0.1, 0.2])
def test_descent_converges_on_exact_fit(step):
    problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
    fit = lr.minimize(problem, lr.GradientDescent(step))
    assert fit.converged and fit.n_iter < 2000
    assert_allclose([fit.intercept, *fit.coef], [1, 2], rtol=1e-12)
