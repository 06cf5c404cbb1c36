from types import SimpleNamespace

import numpy as np
import pytest

import lr_jax as lr
from lr_jax import plots


def evaluate_quadratic(coef, intercept):
    return (coef[0] - 1) ** 2 + 4 * (intercept + np.sum(coef[1:]) - 2) ** 2 + 3


def make_descent_fit(step, n=40):
    """Gradient descent on the quadratic from zero, in closed form."""
    k = np.arange(n + 1)
    offsets = -np.array([1, 2]) * (1 - step * np.array([2.0, 8])) ** k[:, None]
    history = SimpleNamespace(
        iteration=k,
        passes=2 * k,
        seconds=k / 100,
        objective=offsets**2 @ [1, 4] + 3,
        grad_norm=np.hypot(*(offsets * [2, 8]).T),
        coef=offsets[:, :1] + 1,
        intercept=offsets[:, 1] + 2,
    )
    return SimpleNamespace(history=history, objective=history.objective[-1])


PROBLEM = SimpleNamespace(value=evaluate_quadratic, terms=("x",), intercept=True)


@pytest.mark.parametrize("against", ["iteration", "seconds", "passes"])
def test_convergence_defaults_to_gradient_norm(ax, against):
    fit = make_descent_fit(0.01)
    assert plots.convergence(fit, against=against, ax=ax) is ax
    expected = [getattr(fit.history, against), fit.history.grad_norm]
    np.testing.assert_array_equal(ax.lines[0].get_data(), expected)
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "gradient norm")


@pytest.mark.parametrize("optimum", [3, make_descent_fit(0.2, 200)])
def test_convergence_clips_suboptimality_at_rounding_error(ax, optimum):
    slow = make_descent_fit(0.01)
    plots.convergence({"slow": slow, "fast": make_descent_fit(0.2, 200)}, optimum, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), slow.history.objective - 3)
    assert 0 < ax.lines[1].get_ydata()[-1] < 1e-15


def test_convergence_plots_zero_initial_gradient(ax):
    fit = make_descent_fit(0.1, 0)
    fit.history.grad_norm[:] = 0
    plots.convergence(fit, ax=ax)
    assert 0 < ax.lines[0].get_ydata()[0] < 1e-15


def test_convergence_limits_y_axis_for_diverging_run(ax):
    plots.convergence({"good": make_descent_fit(0.1), "bad": make_descent_fit(10, 78)}, 3, ax=ax)
    assert ax.get_ylim()[1] < 1e6 < ax.lines[1].get_ydata()[-1]


def test_convergence_uses_symlog_for_unequal_run_lengths(ax):
    plots.convergence(
        {"short": make_descent_fit(0.2, 5), "long": make_descent_fit(1e-3, 5000)}, 3, ax=ax
    )
    assert ax.get_xscale() == "symlog"


@pytest.mark.parametrize("intercept", [True, False])
def test_paths_draws_contours_and_truncates_divergence(ax, intercept):
    fits = {"good": make_descent_fit(0.1), "bad": make_descent_fit(1)}
    trajectory = np.c_[fits["good"].history.coef, fits["good"].history.intercept]
    problem = PROBLEM
    if not intercept:
        problem = SimpleNamespace(value=evaluate_quadratic, terms=("a", "b"), intercept=False)
        for history in (fit.history for fit in fits.values()):
            history.coef, history.intercept = np.c_[history.coef, history.intercept], np.zeros(41)
    plots.paths(problem, fits, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), trajectory)
    assert 2 < ax.get_ylim()[1] < 5
    assert len(ax.lines[1].get_xydata()) == 2
    contours = ax.collections[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert [evaluate_quadratic(point, 0) for point in path.vertices] == pytest.approx(
            [level] * len(path.vertices), abs=0.01
        )


def test_optimization_plots_reject_invalid_input(ax):
    fit = make_descent_fit(0.1)
    with pytest.raises(ValueError, match="against must be"):
        plots.convergence(fit, against="epochs", ax=ax)
    with pytest.raises(ValueError, match="nothing to plot"):
        plots.convergence({}, ax=ax)
    with pytest.raises(ValueError, match="the problem has 3"):
        plots.paths(SimpleNamespace(terms=("a", "b"), intercept=True), fit, ax=ax)
    fit.history.coef = None
    with pytest.raises(ValueError, match="keep_params=True"):
        plots.paths(PROBLEM, fit, ax=ax)


def test_convergence_of_loaded_model_explains_missing_history(ax, make_fit, tmp_path):
    make_fit([1.0]).save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="no history, since a model file"):
        plots.convergence(lr.load(tmp_path / "model.json"), ax=ax)


@pytest.mark.parametrize("has_rows", [False, True])
def test_paths_draws_function_and_model_with_named_parameters(ax, has_rows):
    start = {"b": 0.0, "a": 0.0}
    if has_rows:
        problem = lr.Problem(
            np.eye(2),
            [1, 4],
            "quadratic",
            model_fn=lambda p, x: p["a"] * x[0] + 2 * p["b"] * x[1],
            initial_params=start,
        )
    else:
        problem = lr.ObjectiveFunction(
            lambda p: ((p["a"] - 1) ** 2 + (2 * p["b"] - 4) ** 2) / 2, start
        )
    fit = lr.minimize(problem, lr.GradientDescent(0.1), max_iter=20, tol=0, keep_params=True)
    plots.paths(problem, fit, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    expected = [1, 2] * (1 - np.array([0.9, 0.6]) ** np.arange(21)[:, None])
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected, atol=1e-12)
    contours = ax.collections[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        np.testing.assert_allclose((path.vertices - [1, 2]) ** 2 @ [0.5, 2], level, atol=0.01)


def test_paths_rejects_auxiliary_parameters(ax):
    fit = make_descent_fit(0.1)
    fit.auxiliary_params = {"theta": 2.0}
    with pytest.raises(ValueError, match="auxiliary"):
        plots.paths(PROBLEM, fit, ax=ax)
