"""The layers of a prediction plot: labelled axes, the data's points, and a decision boundary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap, Normalize

from lr_jax._utils.typing import FloatArray
from lr_jax.plots.plot_data import (
    Model,
    PlotData,
    get_metadata,
)
from lr_jax.plots.response_grid import (
    View,
    compute_line_ends,
    create_pixel_grid,
    evaluate_on_grid,
    get_response_cutoff,
    is_linear,
)
from lr_jax.plots.styling import (
    AMBER,
    BLACK,
    BLUE,
    GREEN,
    ORANGE,
    PINK,
    SKY,
    escape_text,
    plot_series,
    prepare_axes,
    set_date_ticks,
)
lazy from lr_jax.fit import Fit

LINE_COLORS = (BLACK, GREEN, PINK, AMBER, SKY)  # blue and orange stand for the classes
_UNIT_LABELS = {"duration": " (days)", "time": " (fraction of a day)", "zoned_date": " (UTC)"}
_CLASS_COLORMAP = LinearSegmentedColormap.from_list("classes", ["#8FCDF0", "white", "#F5C27A"])


def format_response_label(fit: Fit, offset: float | None = None) -> str:
    label = fit.target or "y"
    if fit.classes is not None:
        event = f"{label} = {fit.classes[1]}"
        label = f"probability that {event}" if fit.predicts_probability else f"score for {event}"
    if offset is None:
        return label
    if fit.link == "exp":
        return f"{label} (fit at the mean exposure, {np.exp(offset):.4g})"
    return f"{label} (fit at the mean offset, {offset:.4g})"


def select_color_scale(fit: Fit) -> dict[str, Any]:
    if fit.predicts_probability:
        return {"cmap": _CLASS_COLORMAP, "norm": Normalize(0, 1)}
    if fit.classes is not None:
        return {"cmap": _CLASS_COLORMAP, "norm": CenteredNorm(get_response_cutoff(fit))}
    return {"cmap": "viridis"}


def prepare_data_axes(ax: Axes | None, fit: Fit, data: PlotData, *ylabel: str) -> Axes:
    """Label and bound an axis for each column of the data. One column needs a `ylabel`."""
    kinds = [feature.kind for feature in fit.schema.features or ()] or ["number"] * len(data.names)
    labels = [
        name + _UNIT_LABELS.get(kind, "") for name, kind in zip(data.names, kinds, strict=True)
    ]
    ax = prepare_axes(ax, *labels, *ylabel)
    for axis, kind in zip((ax.xaxis, ax.yaxis), kinds, strict=False):
        set_date_ticks(axis, kind)
    if not ylabel:
        low, high = data.compute_bounds()
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return ax


def scatter_data(ax: Axes, fit: Fit, data: PlotData, norm: Any = None) -> None:
    """The rows by class if y has two, else shaded by y, on the scale `norm` of a heat map."""
    if data.y is None:
        return
    x_values, y_values = data.X.T
    if np.isin(data.y[~np.isnan(data.y)], (0, 1)).all():
        scatter_classes(ax, fit, x_values, y_values, data.y)
        return
    color_scale = select_color_scale(fit) | ({"norm": norm} if norm else {})
    collection = ax.scatter(
        x_values, y_values, c=data.y, s=18, edgecolors="k", linewidths=0.3, **color_scale
    )
    if norm is None:
        ax.figure.colorbar(collection, ax=ax, label=escape_text(fit.target or "y"))


def scatter_classes(
    ax: Axes, fit: Fit, x_values: FloatArray, y_values: FloatArray, y: FloatArray
) -> None:
    style: dict[str, Any] = {"s": 22 if len(y) <= 300 else 12, "edgecolors": "w", "linewidths": 0.3}
    for code, (color, marker) in enumerate([(BLUE, "o"), (ORANGE, "^")]):
        label = escape_text(f"{fit.target or 'y'} = {(fit.classes or (0, 1))[code]}")
        rows = y == code
        ax.scatter(x_values[rows], y_values[rows], color=color, marker=marker, label=label, **style)


def draw_boundary(
    ax: Axes, model: Model, name: str, view: View, names: Sequence[str], offset: float | None
) -> None:
    fit = get_metadata(model)
    if is_linear(model) and fit.inverse_link is None:
        order = [fit.terms.index(name) for name in names] if fit.schema.named else [0, 1]
        level = fit.threshold - fit.intercept - (offset or 0.0)
        points = compute_line_ends(fit.coef[order], level, view)
        label = name if len(points) else f"{name} (none in view)"
        plot_series(ax, points[:, 0], points[:, 1], label, LINE_COLORS)
        return
    grid = create_pixel_grid(view)
    # A user's inverse link has no known inverse, so its cutoff stays on the response scale.
    method, level = (
        (model.predict, fit.cutoff)
        if fit.inverse_link
        else (model.decision_function, fit.threshold)
    )
    values = evaluate_on_grid(model, method, grid, names, offset)
    is_visible = np.nanmin(values) < level < np.nanmax(values)
    line = plot_series(ax, [], [], name if is_visible else f"{name} (none in view)", LINE_COLORS)
    if is_visible:  # a contour has no legend entry, so it takes the style of the empty line
        style: dict[str, Any] = {"colors": line.get_color(), "linestyles": line.get_linestyle()}
        ax.contour(grid[..., 0], grid[..., 1], values, [level], **style)
