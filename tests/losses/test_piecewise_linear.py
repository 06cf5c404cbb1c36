"""Quantile and hinge fits against linear programming and libsvm."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog
from sklearn.svm import SVC

import lr_jax as lr
from lr_jax._utils.arrays import enable_float64
from lr_jax.losses import QuantileLoss
from lr_jax.objectives.screening import screen_rows
from lr_jax.objectives.smoothing import smooth_objective

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 4))
Y = X @ [1, 2, 0, -3] + rng.normal(size=300)


def solve_dual_program(X, kinks, levels, weights, l1=0.0):
    """Return the least objective: the maximum over slopes a of −Σ weight·a·kink / Σ weight."""
    shares = weights / weights.sum()
    bounds = np.column_stack(np.broadcast_arrays(-levels, 1 - levels, kinks)[:2])
    columns, limits = np.vstack([X.T, -X.T]) * shares, np.full(2 * X.shape[1], l1)
    return -linprog(shares * kinks, columns, limits, shares[None], [0], bounds).fun


@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.5, 0.8, None]), st.sampled_from([0, 0.03]))
def test_objective_matches_linear_programming(seed, quantile, l1):
    """Rounded data has ties, degenerate vertices and optima that are not unique."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 3)).round(seed % 3)
    y, weights = (X[:, 0] + rng.standard_t(2, 80)).round(seed % 2), rng.integers(0, 4, 80)
    loss, kinks, levels = (QuantileLoss(quantile), y, quantile) if quantile else ("hinge", 0, 0)
    if loss == "hinge":
        y = levels = 1.0 * (y > 0)
        kinks = 2 * y - 1
    fit = lr.minimize(lr.Problem(X, y, loss, weights=weights, l1=l1))
    assert fit.objective == pytest.approx(solve_dual_program(X, kinks, levels, weights, l1), 3e-9)


@pytest.mark.parametrize(("row_count", "column_count"), [(300, 4), (60, 2100)])
def test_hinge_with_ridge_matches_libsvm(row_count, column_count):
    X = np.random.default_rng(1).normal(size=(row_count, column_count))
    y = X[:, 0] + Y[:row_count] / 4 > 0
    expected = SVC(C=1 / (0.1 * row_count), kernel="linear", tol=1e-10).fit(X, y)
    fit = lr.minimize(lr.Problem(sparse.csr_array(X), y, "hinge", l2=0.1))
    assert_allclose(fit.coef, expected.coef_[0], atol=1e-5)
    assert (fit.classify(X) == expected.predict(X)).all()


def test_screened_rows_give_the_optimum_of_all_rows():
    rng = np.random.default_rng(2)
    X = np.column_stack([rng.normal(size=(6000, 2)), np.arange(6000) < 3])
    y, weights = X[:, 0] + rng.exponential(size=6000), rng.integers(0, 3, 6000)
    fit = lr.minimize(lr.Problem(X, y, QuantileLoss(0.7), weights=weights, offset=X[:, 1] ** 2))
    assert fit.objective == pytest.approx(
        solve_dual_program(X, y - X[:, 1] ** 2, 0.7, weights), 3e-9
    )


def test_screened_rows_keep_the_hinge_gradient():
    """Rows of both classes lie on each side of their kinks, with different slopes."""
    rng = np.random.default_rng(3)
    X = rng.normal(size=(6000, 2))
    problem = lr.Problem(X, X[:, 0] + rng.logistic(size=6000) > 0, "hinge")
    params = np.array([0.1, 0.9, -0.2])
    with enable_float64():
        smoothed = smooth_objective(problem.model.create_objective(materialize=True), 1e-3)
        screened = screen_rows(smoothed, params, 0.05, 6000)
        assert screened.data.row_count < 2000
        assert_allclose(screened.evaluate(params).gradient, smoothed.evaluate(params).gradient)


def test_quantile_fit_ignores_units_and_the_size_of_an_outlier():
    def fit_coef(y):
        return lr.minimize(lr.Problem(X, y, "quantile")).coef

    is_first = np.arange(300) == 0
    assert_allclose(fit_coef(Y + 1e15 * is_first), fit_coef(Y + 100 * is_first), atol=1e-5)
    assert_allclose(fit_coef(Y * 1e-12) * 1e12, fit_coef(Y), atol=1e-5)
    assert_allclose(fit_coef(Y + 1e7), fit_coef(Y), atol=1e-4)
    assert_allclose(fit_coef(X @ [1, 2, 0, -3] + 5), [1, 2, 0, -3], atol=1e-12)


@pytest.mark.parametrize("options", [{"max_iter": 3}, {"optimizer": lr.GradientDescent(0.1)}])
def test_fit_without_a_small_gap_is_not_converged(options):
    assert not lr.minimize(lr.Problem(X, Y, "quantile"), warn=False, **options).converged


def test_one_smoothing_kernel_serves_every_width_and_quantile(compilations):
    lr.minimize(lr.Problem(X, Y, QuantileLoss(0.5)))
    compilations.clear()
    lr.minimize(lr.Problem(X, 3 * Y, QuantileLoss(0.123)))
    assert len(compilations) <= 1  # the new loss's own value
