"""Plots of how optimizers approach the optimum."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
lazy import jax

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.config import EPSILON
from lr_jax.errors import InputValueError
from lr_jax.plots.styling import add_legend, plot_series, prepare_axes, to_mapping
lazy from lr_jax.fit import Fit
lazy from lr_jax.function_fit import FunctionFit
lazy from lr_jax.objective_function import ObjectiveFunction
lazy from lr_jax.problem import Problem

type AnyFit = Fit | FunctionFit

_X_AXIS_LABELS = {"iteration": "iteration", "seconds": "seconds", "passes": "passes over the data"}


def convergence(
    fits: AnyFit | Mapping[str, AnyFit],
    optimum: float | AnyFit | None = None,
    against: str = "iteration",
    *,
    ax: Axes | None = None,
) -> Axes:
    """The suboptimality against `optimum` (the minimum, or a Fit at it), else the gradient norm.

    A run's own last value is never the reference: that would make any run look converged.

    Args:
        fits: One fit, or a dict of them by name.
        against: The horizontal axis: "iteration", "seconds" or "passes".
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> ax = lr.plots.convergence(lr.minimize(problem, lr.GradientDescent()), optimum=0)
    """
    if against not in _X_AXIS_LABELS:
        raise InputValueError(
            f"against must be 'iteration', 'seconds' or 'passes'; got {against!r}",
            argument="against",
        )
    fits = to_mapping(fits)
    histories = {name: fit.history for name, fit in fits.items()}
    if not all(len(history.iteration) for history in histories.values()):
        raise InputValueError(
            "the fit has no history, since a model file does not store one",
            argument="fits",
            remedy="Plot the fit that minimize returned",
        )
    x_series = [np.asarray(getattr(history, against)) for history in histories.values()]
    if optimum is None:
        minimum, errors = 0.0, [np.asarray(history.grad_norm) for history in histories.values()]
    else:
        minimum = float(getattr(optimum, "objective", optimum))  # type: ignore[arg-type]
        errors = [np.abs(np.asarray(history.objective) - minimum) for history in histories.values()]
    ax = prepare_axes(
        ax, _X_AXIS_LABELS[against], "gradient norm" if optimum is None else "|objective − optimum|"
    )
    ax.set_yscale("log")
    # Clip to a range that a log axis can show: zero to rounding error, divergence to the top.
    initial_error = max(error[0] for error in errors) or 1.0
    lower_limit = EPSILON * abs(minimum) or min(EPSILON * initial_error, _find_min_positive(errors))
    upper_limit = 1e4 * initial_error
    for name, x_values, error in zip(histories, x_series, errors, strict=True):
        marker = "." if len(x_values) <= 30 else None
        plot_series(
            ax, x_values, np.clip(error, lower_limit, 100 * upper_limit), name, marker=marker
        )
    if any((error > upper_limit).any() for error in errors):
        ax.set_ylim(max(lower_limit, min(map(np.nanmin, errors))) / 3, upper_limit)
    _set_x_scale(ax, x_series)
    return add_legend(ax)


def paths(
    problem: Problem | ObjectiveFunction,
    fits: AnyFit | Mapping[str, AnyFit],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Optimizers' paths over the contours of a problem or a function with two parameters.

    The fits come from `minimize(..., keep_params=True)`.

    Args:
        problem: The `Problem` or `ObjectiveFunction` that was minimized.
        fits: One fit, or a dict of them by name.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> fit = lr.minimize(problem, lr.GradientDescent(), keep_params=True)
        >>> ax = lr.plots.paths(problem, fit)
    """
    names, compute_value = _describe_objective(problem)
    if len(names) != 2:
        raise InputValueError(
            f"paths needs two parameters, the intercept included; the problem has {len(names)}",
            argument="problem",
        )
    fits = to_mapping(fits)
    trajectories = {name: _get_trajectory(fit) for name, fit in fits.items()}
    visible_points = np.vstack(
        [trajectories[name][_select_visible_iterates(fit)] for name, fit in fits.items()]
    )
    margin = 0.2 * np.where(np.ptp(visible_points, axis=0) > 0, np.ptp(visible_points, axis=0), 5)
    low, high = visible_points.min(axis=0) - margin, visible_points.max(axis=0) + margin
    ax = prepare_axes(ax, *names)
    with enable_float64():
        _draw_contours(ax, compute_value, low, high)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    for name, trajectory in trajectories.items():
        # Truncate a diverging run after it leaves the view, or its segments would cover it.
        x, y = trajectory[: _select_visible_iterates(fits[name])[-1] + 2].T
        line = plot_series(ax, x, y, name, marker="." if len(x) <= 60 else None, linewidth=1.2)
        ax.scatter(x[0], y[0], facecolors="white", edgecolors="k", zorder=3)
        x, y = trajectory[-1]
        ax.scatter(x, y, 130, color=line.get_color(), edgecolors="k", marker="*", zorder=3)
    return add_legend(ax)


def _find_min_positive(arrays: list[FloatArray]) -> float:
    values = np.concatenate(arrays)
    return float(values[values > 0].min()) if (values > 0).any() else EPSILON


def _set_x_scale(ax: Axes, x_series: list[FloatArray]) -> None:
    """Use a symlog scale if the longest run is over 30 times as long as the shortest."""
    ends = [x_values[-1] for x_values in x_series if x_values[-1] > 0]
    if ends and max(ends) > 30 * min(ends):
        ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(_find_min_positive(x_series))))
        ax.set_xlim(0, 1.3 * max(ends))
    elif all((x_values % 1 == 0).all() for x_values in x_series):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _describe_objective(
    problem: Problem | ObjectiveFunction,
) -> tuple[list[str], Callable[[FloatArray], float]]:
    """Return the names of the parameters, and the objective as a function of their vector."""
    if isinstance(problem, ObjectiveFunction) or getattr(problem, "model_fn", None):
        with enable_float64():
            objective = problem.create_objective()  # traced once, not for each point
        names = list(problem.parameter_tree.names)
        return names, lambda params: float(objective.evaluate(params).value)
    names = [f"coefficient of {term}" for term in problem.terms]
    if problem.intercept:
        return [*names, "intercept"], lambda params: problem.value(params[:1], params[1])
    return names, lambda params: problem.value(params, 0.0)


def _get_trajectory(fit: AnyFit) -> FloatArray:
    """The two parameters at each recorded iteration, shape (m, 2)."""
    history = fit.history
    arrays = [history.coef, history.intercept]
    if isinstance(fit, FunctionFit):
        arrays = [history.params]
    leaves = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(arrays)]
    if any(array is None for array in arrays):
        raise InputValueError(
            "the fit kept no path", argument="fits", remedy="Call minimize(..., keep_params=True)"
        )
    if getattr(history.coef, "ndim", 0) > 2 or getattr(fit, "auxiliary_params", None):
        cause = "paths needs two parameters; a fit with several outputs or auxiliary ones has more"
        raise InputValueError(cause, argument="fits")
    return np.hstack(leaves)[:, :2]


def _select_visible_iterates(fit: AnyFit) -> IntArray:
    """Return the indices of iterates to keep in view: overshoots, but not divergence."""
    objective = np.asarray(fit.history.objective)
    scale = max(abs(objective[0]), objective[0] - np.nanmin(objective))
    return np.flatnonzero(objective <= objective[0] + 2 * scale)


def _draw_contours(
    ax: Axes, compute_value: Callable[[FloatArray], float], low: FloatArray, high: FloatArray
) -> None:
    x_grid, y_grid = np.linspace(low, high, 60).T  # each point costs a pass over the data
    values = np.ma.masked_invalid(
        [[compute_value(np.array([first, second])) for first in x_grid] for second in y_grid]
    )
    # Quantile levels: evenly spaced levels would leave no contour near the minimum.
    levels = np.unique(np.quantile(values.compressed(), np.linspace(0.18, 0.98, 11) ** 2))
    ax.contour(
        x_grid, y_grid, values, levels, colors="0.75", linewidths=0.7, linestyles="-", zorder=0
    )
