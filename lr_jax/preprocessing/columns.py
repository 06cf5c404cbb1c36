"""One column of the user's data, as numbers or labels, and the checks on it."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.arrays import is_jax_array
from lr_jax._utils.messages import RowIndex
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.data.device_reductions import VectorSummary, summarize_vector
from lr_jax.errors import InputValueError

MAX_LEVEL_COUNT = 100_000
allow_identifiers = ContextVar("allow_identifiers", default=False)  # lifts that limit, for groups
EPOCH = datetime(1970, 1, 1)

# Every kind of column, with its description in messages. The temporal kinds are stored in days.
KINDS = {
    "number": "a number",
    "boolean": "a boolean",
    "date": "a date without a time zone",
    "zoned_date": "a date with a time zone",
    "duration": "a duration",
    "time": "a time of day",
    "list": "a list of numbers",
    "category": "a label",
}

type Label = Any  # a str, int, float, bool, date or datetime
type RowLocator = Callable[[int], int]  # maps an index in a batch to one in the user's data


class NumericColumn(NamedTuple):
    values: FloatArray  # NaN marks a missing value; the kind "list" has shape (rows, size)
    kind: str = "number"
    names: tuple[str, ...] = ()  # of the entries of a "list" that was read from a frame

    @property
    def row_count(self) -> int:
        return len(self.values)

    def get_missing_mask(self) -> BoolArray:
        mask = np.isnan(self.values)
        return mask if mask.ndim == 1 else mask.any(axis=1)

    def take(self, row_indices: IntArray | BoolArray) -> NumericColumn:
        return self._replace(values=self.values[row_indices])

    def to_label(self, value: float) -> Label:
        """Convert one of the values back to the type that the user gave."""
        if self.kind == "boolean":
            return bool(value)
        if self.kind in ("date", "zoned_date"):
            moment = EPOCH + timedelta(days=value)
            if self.kind == "zoned_date":
                return moment.replace(tzinfo=UTC)
            return moment.date() if float(value).is_integer() else moment
        return int(value) if float(value).is_integer() else float(value)


class DeviceColumn(NumericColumn):
    """A JAX vector, which is copied to the host only if something reads `values`."""

    @staticmethod
    def can_hold(array: Any) -> bool:
        is_vector = is_jax_array(array) and array.ndim == 1 and array.dtype.kind in "biuf"
        return is_vector and array.size > 0 and array.is_fully_addressable

    @staticmethod
    def from_array(array: Any) -> DeviceColumn:
        return DeviceColumn(array, "boolean" if array.dtype.kind == "b" else "number")

    @property
    def array(self) -> Any:
        return self[0]

    @cached_property
    def values(self) -> FloatArray:  # type: ignore[override]
        return np.asarray(self.array).astype(np.float64, copy=False)

    @cached_property
    def summary(self) -> VectorSummary:
        return summarize_vector(self.array)

    @property
    def row_count(self) -> int:
        return len(self.array)

    def take(self, row_indices: IntArray | BoolArray) -> NumericColumn:
        return NumericColumn(self.values[row_indices], self.kind)


class LabelColumn(NamedTuple):
    codes: IntArray  # indices into `labels`; −1 marks a missing value
    labels: list[Label]
    is_declared: bool = False  # by a categorical dtype, whose labels are never merged
    is_ordered: bool = False  # whether the dtype declares the order of `labels`

    @property
    def row_count(self) -> int:
        return len(self.codes)

    def get_missing_mask(self) -> BoolArray:
        return self.codes < 0

    def take(self, row_indices: IntArray | BoolArray) -> LabelColumn:
        return self._replace(codes=self.codes[row_indices])

    def count_labels(self, weights: FloatArray | None = None) -> Counter[Label]:
        """Return the row count, or total weight, of each label that occurs."""
        totals: list[Any] = np.bincount(self.codes + 1, weights, len(self.labels) + 1)[1:].tolist()
        counts: Counter[Label] = Counter()
        for label, total in zip(self.labels, totals, strict=True):
            counts[label] += total
        return +counts

    def mask_labels(self, is_missing: Callable[[Label], bool]) -> LabelColumn:
        """Remove the labels for which `is_missing` is True, and mark their rows as missing."""
        is_kept = [not is_missing(label) for label in self.labels]
        if all(is_kept):
            return self
        lookup = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)
        labels = [label for label, keep in zip(self.labels, is_kept, strict=True) if keep]
        return self._replace(codes=lookup[self.codes], labels=labels)


type Column = NumericColumn | LabelColumn


def to_label_column(column: Column, name: str) -> LabelColumn:
    """Treat each distinct number as a label."""
    if isinstance(column, LabelColumn):
        return column
    values = column.values
    if values.ndim != 1:
        raise create_shape_error(name, values.shape)
    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
    if low < high and ((is_high := values == high) | (values == low)).all():  # needs no sort
        return LabelColumn(is_high.astype(np.intp), [column.to_label(low), column.to_label(high)])
    distinct, codes = np.unique(values, return_inverse=True)
    check_level_count(len(distinct), name)
    labels = list(map(column.to_label, distinct[~np.isnan(distinct)].tolist()))
    return LabelColumn(np.where(codes < len(labels), codes, -1), labels)


def check_level_count(level_count: int, name: str) -> None:
    if level_count > MAX_LEVEL_COUNT and not allow_identifiers.get():
        raise InputValueError(
            f"column {name!r} has more than {MAX_LEVEL_COUNT:,} distinct values, so it looks like "
            "an identifier or free text",
            column=name,
            remedy="Leave it out",
        )


def check_finite(
    column: Column, name: str, locate_row: RowLocator = int, is_feature: bool = False
) -> None:
    """Reject infinite values. `name` is a column of X if `is_feature`, else an argument."""
    if isinstance(column, NumericColumn) and (is_infinite := np.isinf(column.values)).any():
        row = RowIndex(locate_row(int(is_infinite.nonzero()[0][0])))
        raise InputValueError(
            t"{f'column {name!r}' if is_feature else name} is infinite at row {row}",
            argument="X" if is_feature else name,
            column=name if is_feature else None,
        )


def check_complete(column: Column, name: str) -> None:
    if (missing_mask := column.get_missing_mask()).any():
        kind = "label" if isinstance(column, LabelColumn) else "value (NaN)"
        row = RowIndex(int(missing_mask.argmax()))
        raise InputValueError(t"{name} has a missing {kind} in row {row}", argument=name)


def check_weights(weights: FloatArray, locate_row: RowLocator = int) -> None:
    if (is_negative := weights < 0).any():
        index = int(is_negative.argmax())
        row = RowIndex(locate_row(index))
        raise InputValueError(
            t"weights must not be negative, but row {row} has {weights[index]:g}",
            argument="weights",
        )


def check_index_alignment(
    reference: Any, vectors: Mapping[str, Any], reference_name: str = "X"
) -> None:
    """Reject a pandas index that is a permutation of the reference's: rows pair by position."""
    for name, values in vectors.items():
        if not all(hasattr(getattr(item, "index", None), "equals") for item in (reference, values)):
            continue
        expected, actual = reference.index, values.index
        is_reordered = len(expected) == len(actual) and not expected.equals(actual)
        if is_reordered and expected.isin(actual).all():
            raise InputValueError(
                f"{name} has {reference_name}'s index in another order",
                argument=name,
                remedy=f"Pass {name}.loc[{reference_name}.index] to pair rows by index, or "
                f"{name}.to_numpy() to pair them by position",
            )


def create_shape_error(name: str, shape: tuple[int, ...]) -> InputValueError:
    return InputValueError(
        f"{name} must have one value for each row, not the shape {shape}", argument=name
    )
