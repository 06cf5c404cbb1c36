"""One validating pass over the rows, which computes the statistics that encoders are fitted to."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option, RowIndex
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import FloatArray
from lr_jax.data.column_list import ColumnListMatrix
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix
from lr_jax.data.matrix import Matrix
from lr_jax.data.row_block import RowBlock, compute_column_sums
from lr_jax.errors import InputValueError
from lr_jax.preprocessing import columns
from lr_jax.preprocessing.batch import Batch, ColumnType
from lr_jax.preprocessing.columns import (
    Column,
    DeviceColumn,
    Label,
    LabelColumn,
    NumericColumn,
    RowLocator,
)
from lr_jax.preprocessing.labels import format_label, sort_labels
lazy from lr_jax.data.partitioned import PartitionedData

MAX_CLASS_COUNT = 1000
MIN_ROWS_PER_LABEL = 5  # on average, for a label that occurs once to be remarkable
PROBABILITY_SUM_TOLERANCE = 1e-3  # admits float16, and probabilities rounded to four decimals
FINITE_CHECK_ELEMENT_COUNT = 2**21  # summed by one thread at a time
FINITE_CHECK_ROW_LENGTH = 2**12  # divides that count


@dataclass
class ColumnStatistics:
    """Statistics that merge over batches and processes. They exclude dropped rows.

    A subject is the name of a vector, such as "y", or "column 'name'". Subjects are the keys of
    the missing-value counts, `first_missing_rows`, `declared_orders` and `first_label_rows`.
    """

    numeric_column_count: int = -1  # −1 until a batch has been merged
    column_types: dict[str, ColumnType] | None = None
    row_count: int = 0
    dropped_row_count: int = 0
    dropped_missing_counts: Counter[str] = field(default_factory=Counter)
    total_weight: float = 0.0
    column_sums: Any = 0.0  # over the values present; computed only for imputation
    present_counts: Any = 0  # of each numeric column
    missing_counts: Counter[str] = field(default_factory=Counter)
    first_missing_rows: dict[str, int] = field(default_factory=dict)
    level_counts: dict[str, Counter[Label]] = field(default_factory=dict)
    declared_columns: list[str] = field(default_factory=list)  # with a categorical dtype
    declared_orders: dict[str, list[str]] = field(default_factory=dict)
    first_label_rows: dict[str, dict[str, int]] = field(default_factory=dict)  # of rare labels
    y_weights: Counter[Label] = field(default_factory=Counter)  # each label's total weight
    has_probability_target: bool = False  # y has one column for each of `y_counts`
    y_counts: Counter[Label] | None = field(default_factory=Counter)  # None for a continuous y
    y_range: tuple[float, float] | None = (np.inf, -np.inf)  # None for text

    def merge(self, other: ColumnStatistics) -> None:
        if other.numeric_column_count < 0:
            return
        layouts = [s.column_types or s.numeric_column_count for s in (self, other)]
        if self.numeric_column_count >= 0 and layouts[0] != layouts[1]:
            raise InputValueError(
                f"parts of X have different columns: {layouts[0]} and {layouts[1]}", argument="X"
            )
        self.numeric_column_count = other.numeric_column_count
        self.column_types = other.column_types
        self.row_count += other.row_count
        self.dropped_row_count += other.dropped_row_count
        self.total_weight += other.total_weight
        self.column_sums = np.add(self.column_sums, other.column_sums)
        self.present_counts = np.add(self.present_counts, other.present_counts)
        self.missing_counts.update(other.missing_counts)
        self.dropped_missing_counts.update(other.dropped_missing_counts)
        self.first_missing_rows = other.first_missing_rows | self.first_missing_rows
        self.declared_columns = list({*self.declared_columns, *other.declared_columns})
        for name, counts in other.level_counts.items():
            self.level_counts.setdefault(name, Counter()).update(counts)
            columns.check_level_count(len(self.level_counts[name]), name)
        for subject, order in other.declared_orders.items():
            self.declared_orders[subject] = list(
                dict.fromkeys(self.declared_orders.get(subject, []) + order)
            )
        for subject, rows in other.first_label_rows.items():
            self.first_label_rows.setdefault(subject, {}).update(rows)
        self.y_weights.update(other.y_weights)
        self.has_probability_target = other.has_probability_target
        first, second = self.y_counts, other.y_counts
        self.y_counts = None if first is None or second is None else first + second
        ranges = (*self.y_range, *other.y_range) if self.y_range and other.y_range else None
        self.y_range = ranges and (min(ranges[::2]), max(ranges[1::2]))

    def to_json(self) -> dict[str, Any]:
        """Label counts become pairs, since JSON keys cannot be numbers."""
        return vars(self) | {
            "column_sums": np.asarray(self.column_sums).tolist(),
            "present_counts": np.asarray(self.present_counts).tolist(),
            "level_counts": {name: _to_pairs(c) for name, c in self.level_counts.items()},
            "y_counts": None if self.y_counts is None else _to_pairs(self.y_counts),
            "y_weights": _to_pairs(self.y_weights),
        }

    @staticmethod
    def from_json(content: dict[str, Any]) -> ColumnStatistics:
        counters: dict[str, Any] = {
            "level_counts": {name: Counter(dict(c)) for name, c in content["level_counts"].items()},
            "y_counts": None if content["y_counts"] is None else Counter(dict(content["y_counts"])),
            "y_weights": Counter(dict(content["y_weights"])),
        }
        return ColumnStatistics(**(content | counters))

    def add_labels(
        self, subject: str, column: LabelColumn, locate_row: RowLocator
    ) -> Counter[Label]:
        """Record a column's declared order and the rows of its rare labels. Return its counts."""
        counts = column.count_labels()
        if column.is_ordered:
            self.declared_orders[subject] = list(map(format_label, column.labels))
        if 1 in counts.values():
            rows = np.empty(len(column.labels) + 1, np.intp)
            rows[column.codes] = np.arange(column.row_count)
            self.first_label_rows[subject] = {
                format_label(label).strip(): locate_row(int(rows[code]))
                for code, label in enumerate(column.labels)
                if counts[label] == 1
            }
        return counts

    def order_labels(self, subject: str, labels: Collection[Label]) -> list[Label]:
        """Return the labels in the order that their dtype declares, or else sorted."""
        ranks = {text: rank for rank, text in enumerate(self.declared_orders.get(subject, ()))}
        return sorted(
            sort_labels(labels), key=lambda label: ranks.get(format_label(label), len(ranks))
        )

    def describe_rare_labels(self, subject: str, counts: Counter[Label]) -> Message | None:
        """Name the labels that occur once among frequent ones, which are often typing errors."""
        rare_labels = [label for label, count in counts.items() if count == 1]
        if not rare_labels or counts.total() < MIN_ROWS_PER_LABEL * len(counts):
            return None
        rows = self.first_label_rows.get(subject, {})
        parts = [
            t"; {label!r} occurs only once, in row {RowIndex(rows[text])}"
            for label in rare_labels[:3]
            if (text := format_label(label).strip()) in rows
        ]
        rest = f"; so do {len(rare_labels) - 3:,} more labels" if len(rare_labels) > 3 else ""
        return (
            Message(f"{subject}, there are {len(counts):,} labels", *parts, rest) if parts else None
        )

    def describe_missing(self) -> Message:
        locations = [
            t"{', ' * bool(index)}{count:,} in {name} "
            t"(first at row {RowIndex(self.first_missing_rows[name])})"
            for index, (name, count) in enumerate(self.missing_counts.items())
        ]
        rest = f" and others in {len(locations) - 8} more columns" if len(locations) > 8 else ""
        return Message("there are missing values (NaN): ", *locations[:8], rest)


def _to_pairs(counts: Counter[Label]) -> list[tuple[Label, float]]:
    return [
        (k if isinstance(k, str | int | float) else format_label(k), n) for k, n in counts.items()
    ]


def merge_statistics(parts: Iterable[ColumnStatistics]) -> ColumnStatistics:
    merged = ColumnStatistics()
    for part in parts:
        merged.merge(part)
    return merged


def compute_statistics(
    batch: Batch, missing: str, has_classes: bool
) -> tuple[ColumnStatistics, Batch]:
    """Return the statistics of the rows that the `missing` policy keeps, and those rows."""
    statistics = count_missing(batch, missing == "impute")
    if statistics.missing_counts and missing != "error":
        original_row_count, missing_counts = batch.row_count, statistics.missing_counts
        batch = drop_incomplete_rows(batch, missing)
        statistics = count_missing(batch, missing == "impute")
        statistics.dropped_row_count = original_row_count - batch.row_count
        statistics.dropped_missing_counts = missing_counts
    if (weights := batch.get_vector("weights")) is not None:
        columns.check_weights(weights, batch.locate_row)
        statistics.total_weight = float(weights.sum())
    for name, column in batch.categories.items():
        statistics.level_counts[name] = statistics.add_labels(
            f"column {name!r}", column, batch.locate_row
        )
        statistics.declared_columns += [name] * column.is_declared
    _summarize_target(statistics, batch, has_classes)
    return statistics, batch


def drop_incomplete_rows(batch: Batch, missing: str) -> Batch:
    """y and the other vectors are never imputed, so "impute" also drops rows that lack them."""
    if missing == "error":
        return batch
    is_incomplete = batch.get_incomplete_mask(include_features=missing == "drop")
    return batch.take(np.flatnonzero(~is_incomplete)) if is_incomplete.any() else batch


def count_missing(batch: Batch, with_sums: bool = False) -> ColumnStatistics:
    """Count the missing values of every column, and reject infinite values."""
    row_count, column_count = batch.numbers.shape
    statistics = ColumnStatistics(
        column_count, batch.column_types, row_count, total_weight=float(row_count)
    )

    def inspect_column(column: Column, name: str, is_feature: bool) -> None:
        columns.check_finite(column, name, batch.locate_row, is_feature)
        if (missing_mask := column.get_missing_mask()).any():
            key = f"column {name!r}" if is_feature else name
            statistics.missing_counts[key] = max(
                statistics.missing_counts[key], int(missing_mask.sum())
            )
            statistics.first_missing_rows.setdefault(
                key, batch.locate_row(int(missing_mask.argmax()))
            )

    statistics.column_sums = np.zeros(column_count)
    statistics.present_counts = np.full(column_count, row_count)
    if row_count and column_count and (with_sums or not _is_finite(batch.numbers)):
        sums = _sum_columns(batch.numbers)
        # A finite sum proves that its column is finite, so only the other columns are searched.
        for index in np.flatnonzero(~np.isfinite(sums)).tolist():
            values = np.asarray(batch.numbers.select_columns([index]).to_dense(), np.float64)[:, 0]
            inspect_column(NumericColumn(values), batch.numeric_names[index], True)
            sums[index] = np.nansum(values)
            statistics.present_counts[index] -= np.isnan(values).sum()
        statistics.column_sums = sums
    for name, labels in batch.categories.items():
        inspect_column(labels, name, True)
    for name, column in batch.vectors.items():
        if isinstance(column, DeviceColumn) and column.summary.is_finite:
            continue
        if isinstance(column, LabelColumn) or not math.isfinite(column.values.sum()):
            inspect_column(column, name, False)
    is_dense = isinstance(batch.numbers, DenseMatrix | ColumnListMatrix | DeviceMatrix)
    if statistics.missing_counts and not is_dense:
        raise InputValueError(t"{statistics.describe_missing()}; sparse data must be complete")
    return statistics


def _sum_columns(X: Any) -> FloatArray:
    if isinstance(X, ColumnListMatrix):
        return np.array([vector.sum() for vector in X.vectors])
    if isinstance(X, DeviceMatrix):
        return X.sum_columns()
    if isinstance(X, DenseMatrix):
        return np.asarray(X.values).sum(axis=0, dtype=np.float64)
    block = RowBlock(X, np.broadcast_to(0.0, X.shape[0]))
    return np.array(PartitionedData.from_block(block).sum(compute_column_sums))


def _is_finite(X: Matrix) -> bool:
    """Return True if one flat sum proves X finite. It is three times faster than column sums."""
    if isinstance(X, ColumnListMatrix):
        return math.isfinite(sum(map(np.add.reduce, X.vectors)))
    values = X.values if isinstance(X, DenseMatrix) else None
    if not (isinstance(values, np.ndarray) and values.flags.forc):
        return False
    if values.dtype.kind != "f":
        return True
    flat, size = values.ravel(order="K"), FINITE_CHECK_ELEMENT_COUNT
    if len(flat) <= size:
        return math.isfinite(flat.sum())
    # A matrix-vector product reads several rows at once, which is a quarter faster than a sum.
    ones = np.ones(FINITE_CHECK_ROW_LENGTH, flat.dtype)
    body, tail = np.split(flat, [len(flat) - len(flat) % len(ones)])
    chunks = (body[k : k + size].reshape(-1, len(ones)) for k in range(0, len(body), size))
    return math.isfinite(
        sum(map_in_threads(lambda rows: np.dot(rows, ones).sum(), chunks), tail.sum())
    )


def _summarize_target(statistics: ColumnStatistics, batch: Batch, has_classes: bool) -> None:
    """Record y's labels unless it is continuous, and its range unless it is text."""
    y, weights, locate_row = batch.vectors["y"], batch.get_vector("weights"), batch.locate_row
    if isinstance(y, DeviceColumn) and y.summary.is_finite and weights is None:
        low, high, end_counts, _ = y.summary
        statistics.y_range = low, high
        if sum(end_counts.values()) == y.row_count:
            counts = Counter({y.to_label(end): count for end, count in end_counts.items()})
            statistics.y_counts, statistics.y_weights = counts, counts.copy()
            return
        if not has_classes:
            statistics.y_counts = None
            return
    if isinstance(y, NumericColumn) and y.values.ndim == 2:
        _check_probabilities(y.values, locate_row)
        statistics.y_counts = Counter(y.names or range(y.values.shape[1]))
        statistics.has_probability_target = True
        return
    if weights is not None and not weights.all():
        row_indices = np.flatnonzero(weights)
        y, weights = y.take(row_indices), weights[row_indices]

        def locate_row(index: int) -> int:
            return batch.locate_row(int(row_indices[index]))

    if isinstance(y, NumericColumn):
        low, high = float(y.values.min(initial=np.inf)), float(y.values.max(initial=-np.inf))
        statistics.y_range = low, high
        masks = {y.to_label(end): y.values == end for end in {low, high} if math.isfinite(end)}
        counts = Counter({label: int(np.count_nonzero(mask)) for label, mask in masks.items()})
        if counts.total() == y.row_count:  # at most two values, found without a sort
            statistics.y_counts, statistics.y_weights = counts, counts.copy()
            if weights is not None:
                totals: Any = {label: float(weights @ mask) for label, mask in masks.items()}
                statistics.y_weights = Counter(totals)
            return
        if not has_classes or math.isnan(low):
            statistics.y_counts = None
            return
        if len(distinct := np.unique(y.values)) > MAX_CLASS_COUNT:
            raise InputValueError(
                f"y has {len(distinct):,} distinct values, such as "
                f"{format_list(distinct[:3].tolist())}: they are not classes",
                argument="y",
            )
        y = columns.to_label_column(y, "y")
    is_numeric = y.labels and all(isinstance(label, int | float) for label in y.labels)
    statistics.y_range = (min(y.labels), max(y.labels)) if is_numeric else None
    statistics.y_counts = counts = statistics.add_labels("y", y, locate_row)
    statistics.y_weights = counts.copy() if weights is None else y.count_labels(weights)


def _check_probabilities(y: FloatArray, locate_row: RowLocator) -> None:
    is_invalid = (y < 0).any(axis=1) | (abs(y.sum(axis=1) - 1) > PROBABILITY_SUM_TOLERANCE)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InputValueError(
            t"y must hold class probabilities, which are not negative and add up to 1, but row "
            t"{RowIndex(locate_row(index))} has {format_list(y[index].tolist())}",
            argument="y",
            remedy=t"Divide counts by their row totals, and pass the totals as {Option('weights')}",
        )
