import numpy as np
import optax
import pytest
from matplotlib.figure import Figure

import lr_jax as lr

X, Y = lr.datasets.noisy_line()
PROBLEM = lr.Problem(X, Y, "quadratic")
OPTIMIZERS = {
    "diverging": lr.GradientDescent(factor=3),
    "descent": lr.GradientDescent(),
    "truncated": {"optimizer": lr.GradientDescent(), "max_iter": 3},
    "adam": optax.adam(0.1),
    "default": None,
}


@pytest.fixture(scope="module")
def comparison():
    return lr.compare(PROBLEM, OPTIMIZERS, max_iter=5000)


def test_comparison_continues_after_divergence(comparison):
    statuses = [fit.status for fit in comparison.fits.values()]
    assert statuses == ["diverged", "converged", "max_iter", "converged", "converged"]


def test_fit_matches_minimize(comparison):
    expected = lr.minimize(PROBLEM, lr.GradientDescent(), max_iter=3, tol=0)
    np.testing.assert_allclose(comparison.fits["truncated"].coef, expected.coef, rtol=1e-13)


def test_optimum_is_independent_of_compared_runs():
    minimum = np.linalg.lstsq(np.column_stack([X, np.ones(len(Y))]), Y)[1][0] / len(Y)
    result = lr.compare(PROBLEM, {"descent": lr.GradientDescent()}, max_iter=3)
    assert result.optimum == pytest.approx(minimum, rel=1e-12)
    assert result.gaps["descent"] == pytest.approx(result.fits["descent"].objective - minimum)
    assert result.gaps["descent"] > 1e-3


def test_repr_has_one_row_per_optimizer(comparison):
    header, *table_rows, footer = str(comparison).splitlines()
    assert header.split()[1:] == ["status", "iterations", "passes", "seconds", "objective", "gap"]
    assert [row[:9].strip() for row in table_rows] == list(OPTIMIZERS)
    assert "diverged" in table_rows[0] and "optimum" in footer


@pytest.mark.parametrize("against", ["iteration", "seconds", "passes"])
def test_plot_shows_suboptimality(comparison, against):
    ax = comparison.plot(against, ax=Figure().subplots())
    assert [line.get_label() for line in ax.lines] == list(OPTIMIZERS)
    assert ax.lines[2].get_ydata()[-1] == pytest.approx(comparison.gaps["truncated"])


def test_separated_data_has_no_optimum():
    problem = lr.Problem(X, X[:, 0] > 2, "logistic")
    result = lr.compare(problem, {"descent": lr.GradientDescent()}, max_iter=20)
    assert result.optimum is None and np.isnan(result.gaps["descent"])
    assert "separated" in str(result)
    assert result.plot(ax=Figure().subplots()).get_ylabel() == "gradient norm"


def test_invalid_arguments_are_rejected():
    with pytest.raises(TypeError, match="dict by name"):
        lr.compare(PROBLEM, [lr.Newton()])
    with pytest.raises(ValueError, match="empty"):
        lr.compare(PROBLEM, {})
    with pytest.raises(TypeError, match="optimizer must be"):
        lr.compare(PROBLEM, {"adam": "adam"})
