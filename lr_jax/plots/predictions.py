"""Plots of what a fit predicts, over the space of its input columns.

`offset` and `exposure` are as in `fit.predict`. A fit is drawn at their mean over the rows of X.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from lr_jax._utils.arrays import isfinite
from lr_jax._utils.formatting import format_list
from lr_jax.errors import InputValueError
from lr_jax.plots.layers import (
    LINE_COLORS,
    draw_boundary,
    format_response_label,
    prepare_data_axes,
    scatter_classes,
    scatter_data,
    select_color_scale,
)
from lr_jax.plots.plot_data import (
    Model,
    get_column_names,
    get_metadata,
    read_plot_data,
)
from lr_jax.plots.response_grid import (
    compute_view,
    create_pixel_grid,
    evaluate_on_grid,
    get_response_cutoff,
    select_response,
)
from lr_jax.plots.styling import (
    BLUE,
    REFERENCE_LINE_STYLE,
    add_legend,
    escape_text,
    plot_series,
    prepare_axes,
    to_mapping,
)
lazy from lr_jax.fit import Fit


def curve(
    fits: Model | Mapping[str, Model],
    X: Any,
    y: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean response of fits with one input column, over the data.

    Args:
        fits: One fit, or a dict of them by name.
        X: Rows as `fit.predict` takes them. They set the range of the axes.
        y: The target or the name of its column; None hides the points.
        offset: As in `fit.predict`. The fit is drawn at its mean.
        exposure: As `offset`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.overlapping_intervals()
        >>> ax = lr.plots.curve(lr.minimize(lr.Problem(X, y)), X, y)
    """
    fits, first, names = _validate_fits(fits, column_count=1, default="fit")
    data = read_plot_data(first, X, y, offset, exposure)
    grid = np.linspace(*compute_view(fits, data), 500)
    responses = {}
    for name, fit in fits.items():
        mean_offset = read_plot_data(get_metadata(fit), X, None, offset, exposure).offset
        responses[name] = evaluate_on_grid(fit, select_response(fit), grid, names, mean_offset)
    ax = prepare_data_axes(ax, first, data, format_response_label(first, data.offset))
    if data.y is not None and first.classes is not None:
        scatter_classes(ax, first, data.X[:, 0], data.y, data.y)
    elif data.y is not None:
        ax.scatter(data.X[:, 0], data.y, s=12, color=BLUE, alpha=0.6, linewidths=0)
    for name, response in responses.items():
        plot_series(ax, grid[:, 0], response, name, LINE_COLORS)
    return add_legend(ax)


def boundary(
    fits: Model | Mapping[str, Model],
    X: Any,
    y: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The line on which each fit with two input columns predicts its cutoff, over the data.

    Args:
        fits: One fit, or a dict of them by name.
        X: Rows as `fit.predict` takes them. They set the range of the axes.
        y: The target or the name of its column; None hides the points.
        offset: As in `fit.predict`. The fit is drawn at its mean.
        exposure: As `offset`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> fit = lr.minimize(lr.Problem(X, y))
        >>> ax = lr.plots.boundary(fit, X, y)
    """
    fits, first, names = _validate_fits(fits, column_count=2, default="boundary")
    if any(get_metadata(fit).link == "exp" for fit in fits.values()):
        cause = "a fit with a log link has no cutoff, and so no boundary"
        raise InputValueError(cause, argument="fits", remedy="Use heatmap")
    data = read_plot_data(first, X, y, offset, exposure)
    view = compute_view(fits, data)
    ax = prepare_data_axes(ax, first, data)
    scatter_data(ax, first, data)
    for name, fit in fits.items():
        mean_offset = read_plot_data(get_metadata(fit), X, None, offset, exposure).offset
        draw_boundary(ax, fit, name, view, names, mean_offset)
    return add_legend(ax)


def heatmap(
    fit: Model,
    X: Any,
    y: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean response of a fit with two input columns, with the data and any boundary.

    Args:
        fit: A `Fit` or a `ModelFit`.
        X: Rows as `fit.predict` takes them. They set the range of the axes.
        y: The target or the name of its column; None hides the points.
        offset: As in `fit.predict`. The fit is drawn at its mean.
        exposure: As `offset`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> fit = lr.minimize(lr.Problem(X, y))
        >>> ax = lr.plots.heatmap(fit, X, y)
    """
    fits, metadata, names = _validate_fits(fit, column_count=2)
    data = read_plot_data(metadata, X, y, offset, exposure)
    low, high = view = compute_view(fits, data)
    values = evaluate_on_grid(
        fit, select_response(fit), create_pixel_grid(view), names, data.offset
    )
    ax = prepare_data_axes(ax, metadata, data)
    extent = (low[0], high[0], low[1], high[1])
    image = ax.imshow(
        values, origin="lower", extent=extent, aspect="auto", **select_color_scale(metadata)
    )
    label = format_response_label(metadata, data.offset)
    ax.figure.colorbar(image, ax=ax, label=escape_text(label))
    scatter_data(ax, metadata, data, image.norm)
    if fit.classes is not None:
        draw_boundary(ax, fit, "boundary", view, names, data.offset)
    return add_legend(ax)


def profile(
    fits: Model | Mapping[str, Model],
    start: ArrayLike,
    end: ArrayLike,
    *,
    offset: float | None = None,
    exposure: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean response along the segment from `start` to `end`: a slice of the heat map.

    Args:
        fits: One fit, or a dict of them by name.
        offset: The value at which to draw a fit that has an offset.
        exposure: As `offset`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> fit = lr.minimize(lr.Problem(X, y))
        >>> ax = lr.plots.profile(fit, start=(0, 0), end=(10, 10))
    """
    ends = [np.atleast_1d(np.asarray(point, np.float64)) for point in (start, end)]
    if ends[0].ndim != 1 or ends[0].shape != ends[1].shape or not isfinite(ends).all():
        raise InputValueError(
            "start and end must each hold one finite number per column", argument="start"
        )
    fits, first, names = _validate_fits(fits, column_count=len(ends[0]))
    fraction, grid = np.linspace(0, 1, 500), np.linspace(ends[0], ends[1], 500)
    for fit in fits.values():
        for argument, value in {"offset": offset, "exposure": exposure}.items():
            if value is None and getattr(get_metadata(fit).schema, argument):
                raise InputValueError(
                    f"the model was fitted with an {argument}",
                    argument=argument,
                    remedy=f"Pass {argument}=, the value at which to draw it",
                )
    total_offset = (offset or 0.0) + (0.0 if exposure is None else float(np.log(exposure)))
    coordinates = (", ".join(f"{value:g}" for value in point) for point in ends)
    xlabel = "fraction of the way from ({}) to ({})".format(*coordinates)
    ax = prepare_axes(ax, xlabel, format_response_label(first))
    for name, fit in fits.items():
        plot_series(
            ax,
            fraction,
            evaluate_on_grid(fit, select_response(fit), grid, names, total_offset),
            name,
        )
    classifiers = [get_metadata(fit) for fit in fits.values() if fit.classes is not None]
    for cutoff in set(map(get_response_cutoff, classifiers)):
        ax.axhline(cutoff, **REFERENCE_LINE_STYLE)
    return add_legend(ax)


def _validate_fits(
    fits: Model | Mapping[str, Model], column_count: int, default: str = ""
) -> tuple[Mapping[str, Model], Fit, tuple[str, ...]]:
    """Return the fits by name, the metadata of the first, and the columns of the axes."""
    fits = to_mapping(fits, default)
    first, *_ = metadata = [get_metadata(fit) for fit in fits.values()]
    reference = next((fit for fit in metadata if fit.schema.named), first)
    for fit in metadata:
        names, column_types = get_column_names(fit), fit.schema.column_types
        if non_numeric := [
            name for name, (kind, size) in column_types.items() if kind == "category" or size
        ]:
            cause = f"this plot needs numeric columns, but the fit uses {format_list(non_numeric)}"
        elif np.ndim(fit.coef) > 1 or fit.link == "ordinal" or len(fit.classes or ()) > 2:
            cause = (
                f"this plot needs one output, but the {fit.loss} fit predicts "
                f"{len(fit.classes or fit.coef)} values for each row"
            )
        elif len(names) != column_count:
            cause = (
                f"this plot needs {column_count} feature{'s' * (column_count > 1)} and one output, "
                f"but the fit has the columns {format_list(names)}"
            )
        elif fit.schema.named and set(names) != set(get_column_names(reference)):
            cause = (
                f"the fits have different columns: {format_list(get_column_names(reference))} "
                f"against {format_list(names)}"
            )
        elif fit.classes and fit.classes[::-1] == first.classes:
            cause = f"the fits have opposite positive classes: {format_list(fit.classes)}"
        else:
            continue
        raise InputValueError(cause, argument="fits")
    return fits, first, get_column_names(reference)
