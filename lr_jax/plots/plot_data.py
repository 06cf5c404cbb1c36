"""The data that a fit is plotted against, and the fit's predictions on a grid of that data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.metrics.validation import check_row_count, match_classes
from lr_jax.preprocessing import column_parsing, columns
from lr_jax.preprocessing.batch import Frame, is_frame, is_scan, read_target
from lr_jax.preprocessing.prediction import iterate_batches
lazy from lr_jax.fit import Fit
lazy from lr_jax.function_fit import ModelFit

type Model = Fit | ModelFit

MICROSECONDS_PER_DAY = 86_400e6


class PlotData(NamedTuple):
    """The fit's input columns, with dates and durations in days, and y on the response scale."""

    X: FloatArray  # shape (row_count, column_count)
    names: tuple[str, ...]
    y: FloatArray | None  # for a classifier, 1 marks the positive class; NaN marks a missing value
    offset: float | None  # the mean offset, at which the fit is drawn; None without one

    def compute_bounds(self, relative_margin: float = 0.05) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper corners of the bounding box of X."""
        low, high = np.nanmin(self.X, axis=0), np.nanmax(self.X, axis=0)
        margin = np.where(high > low, relative_margin * (high - low), 0.5)
        return low - margin, high + margin


def get_metadata(model: Model) -> Fit:
    """Return the Fit that holds the schema, link and classes of `model`."""
    metadata = getattr(model, "metadata", model)
    if not isinstance(metadata, Fit):
        cause = f"this plot needs a fit that predicts from rows, not a {type(model).__name__}"
        raise InputTypeError(cause, argument="fits")
    return metadata


def get_column_names(fit: Fit) -> tuple[str, ...]:
    return tuple(fit.schema.column_names) if fit.schema.named else fit.terms


def read_plot_data(fit: Fit, X: Any, y: Any, offset: Any, exposure: Any) -> PlotData:
    """Read X as `fit.predict` does. Rows with missing values are kept, and are not drawn."""
    if is_scan(X):
        raise InputValueError("X is a scan", argument="X", remedy="Plot a sample that is in memory")
    columns.check_index_alignment(X, {"y": y})
    names = get_column_names(fit)
    if is_frame(X):
        frame = Frame(X)
        if not fit.schema.named:  # matched by position, so the frame supplies the names
            used_names = [value for value in (y, offset, exposure) if isinstance(value, str)]
            names = tuple(name for name in frame.column_names if name not in used_names)
            kept_names = [*names, *(v for v in (offset, exposure) if isinstance(v, str))]
            frame.check_columns(kept_names)
            X = {name: frame.get_values(name) for name in kept_names}
        y = read_target(frame.native, y) if isinstance(y, str) else y
    [batch] = iterate_batches(fit.schema, X, offset, exposure=exposure, na=fit.na)
    values = np.asarray(batch.numbers.take(slice(None)).to_dense(), np.float64)
    if np.isinf(values).any() or np.isnan(values).all(axis=0).any():
        raise InputValueError("X must have finite values to draw", argument="X")
    targets = None if y is None else _encode_targets(fit, y)
    if targets is not None:
        check_row_count(len(values), "X", len(targets))
    offsets = batch.compute_offset(allow_zero_exposure=True)
    return PlotData(
        values, names, targets, None if offsets is None else _average_offsets(fit, offsets)
    )


def create_grid_inputs(fit: Fit, grid: FloatArray, names: Sequence[str]) -> Any:
    """Convert rows of numbers, whose columns are `names`, to the types that `fit` was given."""
    if not fit.schema.named:
        return grid
    temporal_types = {
        "date": pa.timestamp("us"),
        "zoned_date": pa.timestamp("us", "UTC"),
        "duration": pa.duration("us"),
        "time": pa.time64("us"),
    }
    inputs: dict[str, Any] = dict(zip(names, grid.T, strict=True))
    for name, (kind, _) in fit.schema.column_types.items():
        if kind in temporal_types:
            microseconds = (inputs[name] * MICROSECONDS_PER_DAY).astype(np.int64)
            inputs[name] = pa.array(microseconds, temporal_types[kind])
    return inputs


def _average_offsets(fit: Fit, offsets: FloatArray) -> float:
    """Under a log link, average the exposures, so that the curve's mean matches that of y."""
    offsets = offsets[~np.isnan(offsets)]
    if fit.link == "exp":
        return float(np.logaddexp.reduce(offsets) - np.log(len(offsets)))
    return float(offsets.mean())


def _encode_targets(fit: Fit, y: Any) -> FloatArray:
    if fit.classes is None:
        return column_parsing.read_numeric_column(y, "y").values
    codes = match_classes(
        columns.to_label_column(column_parsing.read_column(y, "y"), "y"), fit.classes
    )
    return np.where(codes < 0, np.nan, codes)
