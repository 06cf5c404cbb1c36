"""Plots of the table that `lr.infer` returns: coefficients, a column's effect, and residuals."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError
from lr_jax.losses.links import MULTICLASS_LINKS
from lr_jax.plots.plot_data import create_grid_inputs, get_column_names, get_metadata
from lr_jax.plots.styling import (
    BLUE,
    ORANGE,
    PALETTE,
    REFERENCE_LINE_STYLE,
    add_legend,
    escape_text,
    plot_series,
    prepare_axes,
    set_date_ticks,
    to_mapping,
)
from lr_jax.preprocessing.batch import is_scan
from lr_jax.preprocessing.features import FeatureReader
from lr_jax.preprocessing.prediction import iterate_batches

GRID_SIZE = 200
MAX_PLOTTED_TERM_COUNT = 100
MAX_PLOTTED_ROW_COUNT = 5000
MARKERS = "osD^vPX"


class Table(Protocol):
    """The members of `lr.infer`'s result that the plots use."""

    fit: Any
    terms: tuple[str, ...]
    level: float

    def to_dict(self) -> dict[str, list[Any]]: ...
    def predict(self, X: Any, *, offset: Any, exposure: Any) -> tuple[FloatArray, ...]: ...
    def get_influence(self) -> Any: ...


def coefficients(
    tables: Table | Mapping[str, Table], *, ratios: bool = False, ax: Axes | None = None
) -> Axes:
    """Each coefficient but the intercept, with its interval. An arrow marks an infinite end.

    Args:
        tables: One result of `infer`, or a dict of them by name.
        ratios: Draw odds ratios or rate ratios, on a logarithmic axis.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> problem = lr.Problem(X, y)
        >>> table = lr.infer(problem, lr.minimize(problem))
        >>> ax = lr.plots.coefficients(table, ratios=True)
    """
    tables = to_mapping(tables)
    entries = {name: _read_entries(table, ratios) for name, table in tables.items()}
    labels = list(dict.fromkeys(label for _, rows in entries.values() for label in rows))
    if len(labels) > MAX_PLOTTED_TERM_COUNT:
        cause = f"{len(labels):,} terms are too many to plot; the limit is {MAX_PLOTTED_TERM_COUNT}"
        raise InputValueError(cause, argument="tables")
    quantities = " or ".join(dict.fromkeys(quantity for quantity, _ in entries.values()))
    levels = ", ".join(dict.fromkeys(f"{100 * table.level:.10g}%" for table in tables.values()))
    ax = prepare_axes(ax, f"{quantities}, with {levels} interval", "")
    neutral, infinite = (1.0, (0.0, np.inf)) if ratios else (0.0, (-np.inf, np.inf))
    values = np.array(
        [neutral, *(v for _, rows in entries.values() for row in rows.values() for v in row)]
    )
    values = values[(values > infinite[0]) & (values < infinite[1])]
    ends = np.array([values.min(), values.max()])
    if ratios:
        ends = np.log(ends)
    ends += np.array([-0.08, 0.08]) * (np.ptp(ends) or 1)
    left, right = np.exp(ends) if ratios else ends
    for index, (name, (_, rows)) in enumerate(entries.items()):
        estimate, lower, upper = np.array(list(rows.values())).T
        shift = 0.6 * ((index + 0.5) / len(entries) - 0.5)
        y = np.array([labels.index(label) for label in rows]) + shift
        color, marker = PALETTE[index % len(PALETTE)], MARKERS[index % len(MARKERS)]
        ax.hlines(y, lower.clip(left, right), upper.clip(left, right), color=color)
        ax.plot(estimate, y, marker, color=color, label=escape_text(name))
        for edge, arrow, is_cut in ((left, "<", lower < left), (right, ">", upper > right)):
            if is_cut.any():  # an empty line that is not clipped would break the layout
                ax.plot(np.full(is_cut.sum(), edge), y[is_cut], arrow, color=color, clip_on=False)
    ax.axvline(neutral, **REFERENCE_LINE_STYLE)
    if ratios:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        ax.xaxis.set_minor_formatter(
            FormatStrFormatter("%g") if right < 12 * left else NullFormatter()
        )
    ax.set(xlim=(left, right), ylim=(len(labels) - 0.5, -0.5))
    ax.set_yticks(range(len(labels)), list(map(escape_text, labels)))
    return add_legend(ax)


def effect(
    table: Table,
    X: Any,
    column: str | None = None,
    *,
    by: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean response against one column of X, with its confidence band.

    The other columns are held at their median or their commonest level, an offset at its mean,
    and an exposure at 1.

    Args:
        table: The result of `infer`.
        X: Rows as `table.predict` takes them.
        column: The name of the column on the horizontal axis, if there are several.
        by: The name of a category, to draw one curve for each of its levels.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.overlapping_intervals()
        >>> problem = lr.Problem(X, y)
        >>> ax = lr.plots.effect(lr.infer(problem, lr.minimize(problem)), X)
    """
    fit = get_metadata(table.fit)
    schema = fit.schema
    columns, offset = _read_columns(fit, X)
    names, levels = list(columns), {f.name: f.levels for f in schema.features or () if f.levels}
    column = names[0] if column is None and len(names) == 1 else column
    if column not in names:
        raise InputValueError(
            f"column must be one of {format_list(names)}, not {column!r}", argument="column"
        )
    if by is not None and (by == column or by not in levels):
        cause = f"by must name another category of the model, not {by!r}"
        raise InputValueError(cause, argument="by")
    if column in levels:
        x: np.ndarray = np.arange(len(levels[column]))
    else:
        x = np.linspace(np.nanmin(columns[column]), np.nanmax(columns[column]), GRID_SIZE)
    typical = [
        np.bincount(v[v >= 0]).argmax() if n in levels else np.nanmedian(v)
        for n, v in columns.items()
    ]
    grid = np.tile(np.array(typical, np.float64), (len(x), 1))
    grid[:, names.index(column)] = x
    curves: list[tuple[str, FloatArray]] = []
    for code, level in enumerate(levels[by] if by else [""]):
        if by:
            grid[:, names.index(by)] = code
        inputs = create_grid_inputs(fit, grid, names)
        for name, labels in levels.items():
            inputs[name] = [labels[int(index)] for index in inputs[name]]
        bands = np.array(
            table.predict(inputs, offset=offset, exposure=1.0 if schema.exposure else None)
        )
        prefix = [f"{by}: {level}"] * bool(by)
        if bands.ndim == 2:
            curves.append(("".join(prefix), bands))
            continue
        for label, band in zip(
            fit.classes or range(bands.shape[2]), bands.transpose(2, 0, 1), strict=True
        ):
            curves.append((", ".join([*prefix, str(label)]), band))
    ax = prepare_axes(ax, column, _format_response(fit))
    for index, (name, (mean, lower, upper)) in enumerate(curves):
        if column in levels:
            shifted = x + 0.5 * ((index + 0.5) / len(curves) - 0.5)
            color = PALETTE[index % len(PALETTE)]
            ax.vlines(shifted, lower, upper, color=color)
            ax.plot(
                shifted, mean, MARKERS[index % len(MARKERS)], color=color, label=escape_text(name)
            )
        else:
            line = plot_series(ax, x, mean, name)
            ax.fill_between(x, lower, upper, color=line.get_color(), alpha=0.18, linewidth=0)
    if column in levels:
        ax.set_xticks(x, list(map(escape_text, levels[column])))
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif schema.named:
        set_date_ticks(ax.xaxis, schema.column_types[column].kind)
    return add_legend(ax)


def residuals(table: Table, *, ax: Axes | None = None) -> Axes:
    """Pearson residuals against the linear predictor, with their means in bins of equal size.

    Under a correct model, the means lie within about two standard errors of 0.

    Args:
        table: The result of `infer`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> problem = lr.Problem(X, y)
        >>> table = lr.infer(problem, lr.minimize(problem))
        >>> ax = lr.plots.residuals(table)
    """
    influence = table.get_influence()
    z, values = influence.linear_predictor, influence.pearson_residuals
    if z.ndim > 1:
        raise InputValueError("a residual plot needs a model with one output", argument="table")
    is_drawn = np.isfinite(values) & (influence.leverage != 0)  # rows of weight 0 have none
    z, values = z[is_drawn], values[is_drawn]
    ax = prepare_axes(ax, "linear predictor", "Pearson residual")
    shown = np.random.default_rng(0).permutation(len(z))[:MAX_PLOTTED_ROW_COUNT]
    shown = np.union1d(shown, np.argsort(-abs(values))[:100])  # a sample keeps the outliers
    ax.scatter(z[shown], values[shown], s=9, color=BLUE, alpha=0.45, linewidths=0)
    if len(z) >= 20:
        # Edges are quantiles, so tied rows share a bin, whatever their order in the data.
        edges = np.quantile(z, np.linspace(0, 1, min(int(len(z) ** 0.5) // 2, 20) + 1)[1:-1])
        indices = np.searchsorted(edges, z)
        bins = [rows for index in np.unique(indices) if (rows := indices == index).sum() > 1]
        centers, means = ([array[rows].mean() for rows in bins] for array in (z, values))
        margins = [2 * values[rows].std(ddof=1) / rows.sum() ** 0.5 for rows in bins]
        ax.errorbar(
            centers,
            means,
            margins,
            fmt="o-",
            color=ORANGE,
            markersize=4,
            label="bin mean ± 2 standard errors",
        )
    ax.axhline(0, **REFERENCE_LINE_STYLE)
    return add_legend(ax)


def _read_entries(table: Table, ratios: bool) -> tuple[str, dict[str, tuple[float, ...]]]:
    """Return the name of the quantity, and its estimate and interval by term."""
    columns, quantity, keys = table.to_dict(), "coefficient", ["coef", "lower", "upper"]
    if ratios:
        kind = next((kind for kind in ("odds", "rate") if f"{kind}_ratio" in columns), None)
        if kind is None:
            raise InputValueError(
                "these coefficients are not log-odds or log-rates", argument="ratios"
            )
        quantity = f"{kind} ratio"
        keys = [f"{kind}_{suffix}" for suffix in ("ratio", "lower", "upper")]
    prefixes = [f"{label}: " for label in columns.get("class", ())] or [""] * len(table.terms)
    rows = zip(
        prefixes, columns["term"], zip(*map(columns.__getitem__, keys), strict=True), strict=True
    )
    return quantity, {
        prefix + term: values
        for prefix, term, values in rows
        if term != "Intercept" or len(table.terms) == 1
    }


def _read_columns(fit: Any, X: Any) -> tuple[dict[str, Any], float | None]:
    """Return each input column, as numbers or as level indices, and the mean offset."""
    schema = fit.schema
    if is_scan(X) or any(kind.size for kind in schema.column_types.values()):
        raise InputValueError(
            "an effect plot needs rows in memory, with no list column", argument="X"
        )
    offset = 0.0 if schema.offset is True else None  # it was given apart from X
    [batch] = iterate_batches(
        schema, X, offset, exposure=1.0 if schema.exposure else None, na=fit.na
    )
    if (offsets := batch.get_vector("offset")) is not None:
        offset = float(np.nanmean(offsets))
    numbers = iter(np.asarray(batch.numbers.take(slice(None)).to_dense()).T)
    reader = FeatureReader(schema.features or (), batch, "baseline")
    categories = schema.categorical_names
    columns = {
        name: reader.get_codes(name) if name in categories else next(numbers)
        for name in get_column_names(fit)
    }
    return columns, offset


def _format_response(fit: Any) -> str:
    if fit.classes and fit.predicts_probability:
        is_binary = fit.link not in MULTICLASS_LINKS
        return f"probability of {fit.target or 'y'}" + f" = {fit.classes[1]}" * is_binary
    return f"predicted {fit.target or 'y'}" + " per unit of exposure" * bool(fit.schema.exposure)
