"""Rows of an array, a frame or a file in one representation, before encoding."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import RowIndex
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.data.column_list import ColumnListMatrix
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix, should_stay_on_device
from lr_jax.data.matrix import Matrix
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing import column_parsing, columns
from lr_jax.preprocessing.columns import Column, DeviceColumn, LabelColumn, NumericColumn
from lr_jax.preprocessing.expressions import Expression, parse_expression
lazy from lr_jax.data.sparse import SparseMatrix

MIN_THREADED_COPY_ELEMENT_COUNT = 2**23

type ColumnReader = Callable[[Any, str], Column]  # parses (values, name)


class ColumnType(NamedTuple):
    kind: str  # a key of columns.KINDS
    size: int = 0  # the length of a list


@dataclass(frozen=True)
class Batch:
    numbers: Any  # a Matrix or a ColumnListMatrix of the columns that are not categorical
    column_types: dict[str, ColumnType] | None = None  # in order; None for an unnamed matrix
    categories: dict[str, LabelColumn] = field(default_factory=dict)
    vectors: dict[str, Column] = field(default_factory=dict)  # y, weights, offset and exposure
    first_row: int = 0  # the index, in the user's data, of the first row that was read
    source_rows: IntArray | None = None  # among the rows read, unless all were kept

    @property
    def row_count(self) -> int:
        return self.numbers.shape[0]

    @cached_property
    def numeric_indices(self) -> dict[str, int | slice]:
        """The index in `numbers` of each named column; a list takes several columns."""
        indices: dict[str, int | slice] = {}
        start = 0
        for name, (kind, size) in (self.column_types or {}).items():
            if kind != "category":
                indices[name] = slice(start, start + size) if size else start
                start += size or 1
        return indices

    @cached_property
    def numeric_names(self) -> list[str]:
        """The name of the user's column for each column of `numbers`."""
        if self.column_types is None:
            return [f"x{index}" for index in range(self.numbers.shape[1])]
        types = self.column_types
        return [name for name in self.numeric_indices for _ in range(types[name].size or 1)]

    def locate_row(self, index: int) -> int:
        """Return a row's index in the user's data."""
        return self.first_row + int(index if self.source_rows is None else self.source_rows[index])

    def get_vector(self, name: str) -> FloatArray | None:
        """Return the values of "weights", "offset" or "exposure", if given."""
        column = self.vectors.get(name)
        return column.values if isinstance(column, NumericColumn) else None

    def compute_offset(self, allow_zero_exposure: bool = False) -> FloatArray | None:
        """Return offset + log(exposure), or None if there is neither."""
        offset, exposure = self.get_vector("offset"), self.get_vector("exposure")
        if exposure is None:
            return offset
        if (is_invalid := exposure < 0 if allow_zero_exposure else exposure <= 0).any():
            index = int(is_invalid.argmax())
            row = RowIndex(self.locate_row(index))
            raise InputValueError(
                t"exposure must be positive, but row {row} has {exposure[index]:g}",
                argument="exposure",
            )
        with np.errstate(divide="ignore"):
            return np.log(exposure) + (0.0 if offset is None else offset)

    def take(self, row_indices: IntArray) -> Batch:
        """Rows on devices stay there, and their `row_indices` must be sorted."""
        numbers = self.numbers
        take_rows = numbers.select_rows if isinstance(numbers, DeviceMatrix) else numbers.take
        return replace(
            self,
            numbers=take_rows(row_indices),
            categories={name: column.take(row_indices) for name, column in self.categories.items()},
            vectors={name: column.take(row_indices) for name, column in self.vectors.items()},
            source_rows=row_indices if self.source_rows is None else self.source_rows[row_indices],
        )

    def get_incomplete_mask(self, include_features: bool = True) -> BoolArray:
        """Mark the rows with a missing value in a vector, or optionally in a feature."""
        mask = np.zeros(self.row_count, bool)
        if include_features:
            numbers = self.numbers.take(slice(None))
            mask |= np.isnan(numbers.matvec(np.ones(numbers.shape[1])))
        categories = self.categories.values() if include_features else ()
        for column in (*self.vectors.values(), *categories):
            mask |= column.get_missing_mask()
        return mask


class Frame:
    """The columns of a pandas, polars or Arrow frame, a dict of columns, or a list of records."""

    def __init__(self, native: Any) -> None:
        if isinstance(native, list | tuple):
            if not all(isinstance(record, Mapping) for record in native):
                raise InputTypeError("X mixes records with other values", argument="X")
            keys: Any = dict.fromkeys(key for record in native for key in record)
        elif isinstance(native, Mapping):
            keys = native
        else:
            if not any(hasattr(type(native), name) for name in ("iloc", "get_column", "to_pylist")):
                native = nw.from_native(native).lazy().collect().to_arrow()
            keys = column_parsing.get_column_keys(native)
        self.native, self._keys = native, {str(key): key for key in keys}
        if len(self._keys) < len(keys):
            [(name, count)] = Counter(map(str, keys)).most_common(1)
            raise InputValueError(
                f"X has {count} columns named {name!r}", argument="X", column=name
            )

    @property
    def column_names(self) -> Collection[str]:
        return self._keys.keys()

    def get_values(self, name: str) -> Any:
        key = self._keys[name]
        if isinstance(self.native, list | tuple):
            return [record.get(key) for record in self.native]
        return self.native[key]

    def count_rows(self) -> int:
        if not isinstance(self.native, Mapping):
            return len(self.native)
        return max((len(v) for v in self.native.values() if is_sequence(v)), default=0)

    def check_alignment(self, names: Sequence[str], vectors: Mapping[str, Any]) -> None:
        """Reject pandas series whose index is in another order: vectors, or columns of a dict."""
        if not isinstance(self.native, Mapping):
            return columns.check_index_alignment(self.native, vectors)
        items = {name: self.get_values(name) for name in names} | dict(vectors)
        first = next((name for name, values in items.items() if hasattr(values, "iloc")), None)
        return None if first is None else columns.check_index_alignment(items[first], items, first)

    def check_columns(self, names: Collection[str]) -> None:
        if absent := [name for name in dict.fromkeys(names) if name not in self._keys]:
            raise InputValueError(
                f"X has no column {format_list(absent)}; it has {format_list(self._keys)}",
                argument="X",
                column=absent[0],
            )


def is_frame(X: Any) -> bool:
    """Return True for what `Frame` reads. SciPy's DOK matrix is a dict, but not a frame."""
    if isinstance(X, np.ndarray):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    if isinstance(X, Mapping):
        return not hasattr(X, "tocsr")
    return (hasattr(type(X), "columns") or hasattr(X, "columns")) and not is_scan(X)


def is_scan(X: Any) -> bool:
    module = sys.modules.get("lr_jax.io.scanning")
    return module is not None and isinstance(X, module.Scan)


def get_vector_column_names(vectors: Mapping[str, Any]) -> list[str]:
    """Return the columns that y, weights, offset and exposure are read from."""
    names = [value for value in vectors.values() if isinstance(value, str)]
    y = vectors.get("y")
    return [*y.column_names, *names] if isinstance(y, Expression) else names


def read_array(X: Any, vectors: Mapping[str, Any], has_classes: bool = False) -> Batch:
    for name, values in vectors.items():
        if isinstance(values, str):
            raise InputTypeError(
                f"{name}={values!r} names a column, but X is not a frame or a scan", argument=name
            )
    matrix, y = _read_matrix(X), vectors.get("y")
    if isinstance(matrix, DeviceMatrix) and DeviceColumn.can_hold(y):
        vectors = {**vectors, "y": DeviceColumn.from_array(y)}
    return Batch(matrix, vectors=_read_vectors(vectors, matrix.shape[0], has_classes))


def read_frame(
    frame: Frame,
    vectors: Mapping[str, Any],
    features: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    *,
    has_classes: bool = False,
    read_feature: ColumnReader | None = None,
    first_row: int | None = None,
) -> Batch:
    """Read `features`, by default every column that `vectors` does not name.

    Args:
        has_classes: Whether y holds class labels or class probabilities.
        read_feature: Replaces the parser of features, to check them against a fitted model.
        first_row: Given for a partition of a scan. That is read once, so its numeric columns are
            not copied into one matrix.
    """
    vector_names, categorical = get_vector_column_names(vectors), set(categorical)
    if features is None:
        features = [name for name in frame.column_names if name not in vector_names]
    frame.check_columns([*features, *vector_names, *sorted(categorical)])
    frame.check_alignment([*features, *vector_names], vectors)
    types, chunked_columns, categories, row_counts = {}, [], {}, {}
    for name in features:
        is_plain = name not in categorical and read_feature is None
        if is_plain and (chunks := column_parsing.get_float64_chunks(frame.native, name)):
            types[name] = ColumnType("number")
            chunked_columns.append(chunks)
            continue
        values = frame.get_values(name)
        if read_feature is None:
            column = column_parsing.read_column(
                values, name, exact_integers=name in categorical, allow_lists=True
            )
        else:
            column = read_feature(values, name)
        row_counts[column.row_count] = name
        if isinstance(column, LabelColumn) or name in categorical:
            types[name] = ColumnType("category")
            categories[name] = columns.to_label_column(column, name)
        else:
            types[name] = ColumnType(column.kind, *column.values.shape[1:])
            chunked_columns += [[entry] for entry in np.atleast_2d(column.values.T)]
    if len(row_counts) > 1:
        lengths = " and ".join(f"{count:,} in {name!r}" for count, name in row_counts.items())
        raise InputValueError(f"the columns of X differ in length: {lengths}", argument="X")
    row_count = next(iter(row_counts)) if row_counts else frame.count_rows()
    matrix = (_stack_columns if first_row is None else _list_columns)(chunked_columns, row_count)
    vectors = {
        name: _resolve_vector(frame, value, first_row or 0) for name, value in vectors.items()
    }
    parsed_vectors = _read_vectors(vectors, row_count, has_classes)
    return Batch(matrix, types, categories, parsed_vectors, first_row or 0)


def read_target(table: Any, target: str) -> Column:
    """Read the column `target`, or compute a formula's response such as `log(y)`."""
    frame = Frame(table)
    y = target if target in frame.column_names else parse_expression(target)
    frame.check_columns(get_vector_column_names({"y": y}))
    return column_parsing.read_column(_resolve_vector(frame, y, 0), target, allow_lists=True)


def _resolve_vector(frame: Frame, value: Any, first_row: int) -> Any:
    """Replace a column's name or an expression with its values."""

    def read_numbers(name: str) -> FloatArray:
        column = column_parsing.read_column(frame.get_values(name), name)
        if isinstance(column, LabelColumn):
            raise InputValueError(
                f"{value.text} needs numbers, but column {name!r} holds "
                f"{format_list(column.labels, 3)}",
                argument="formula",
                column=name,
            )
        return column.values

    if isinstance(value, Expression):
        return NumericColumn(value.evaluate(read_numbers, lambda index: first_row + index))
    return frame.get_values(value) if isinstance(value, str) else value


def is_sequence(value: Any) -> bool:
    return (
        hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def _read_matrix(X: Any) -> Matrix:
    is_sparse, is_on_device = hasattr(X, "tocsr"), should_stay_on_device(X)
    is_array = type(X) is np.ndarray or is_sparse or is_on_device
    values = X if is_array else column_parsing.fill_masked(X)
    if values.ndim not in (1, 2):
        raise InputValueError(
            f"X must have one row for each sample, not the shape {values.shape}", argument="X"
        )
    if values.dtype.kind in "cmM":
        raise InputTypeError(
            f"X must hold real numbers, not {values.dtype}; put dates in a frame", argument="X"
        )
    if is_on_device:
        return DeviceMatrix.from_array(X)
    if is_sparse:
        return SparseMatrix.from_scipy(X.reshape(-1, 1) if X.ndim == 1 else X)
    if values.dtype.kind not in "biuf":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputTypeError(
                f"X must hold numbers, or be a frame if it has text: {error}", argument="X"
            ) from None
    return DenseMatrix(values.reshape(-1, 1) if values.ndim == 1 else values)


def _read_vectors(
    vectors: Mapping[str, Any], row_count: int, has_classes: bool
) -> dict[str, Column]:
    parsed = {}
    for name, values in vectors.items():
        if values is None:
            continue
        if name in ("offset", "exposure") and np.isscalar(values):
            values = np.full(row_count, values)
        parsed[name] = column = (
            column_parsing.read_column(
                values, name, exact_integers=has_classes, allow_lists=has_classes
            )
            if name == "y"
            else column_parsing.read_numeric_column(values, name)
        )
        if column.row_count != row_count:
            raise InputValueError(
                f"X has {row_count:,} rows but the length of {name} is {column.row_count:,}",
                argument=name,
            )
    return parsed


def _list_columns(chunked_columns: list[list[FloatArray]], row_count: int) -> ColumnListMatrix:
    return ColumnListMatrix(
        [chunks[0] if len(chunks) == 1 else np.concatenate(chunks) for chunks in chunked_columns],
        row_count,
    )


def _stack_columns(chunked_columns: list[list[FloatArray]], row_count: int) -> DenseMatrix:
    """Return a view if the columns are evenly spaced in one buffer, as in pandas; else a copy."""
    vectors = [chunks[0] for chunks in chunked_columns]
    if vectors and (first := vectors[0]).base is not None:
        shares_buffer = all(
            len(v) == row_count and v.base is first.base and v.strides == first.strides
            for v in vectors
        )
        addresses = [v.ctypes.data for v in vectors] if shares_buffer else []
        if len(column_strides := {b - a for a, b in pairwise(addresses)}) == 1:
            shape, strides = (row_count, len(vectors)), (first.strides[0], *column_strides)
            return DenseMatrix(
                np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)
            )
    matrix = np.empty((len(vectors), row_count))
    apply = map_in_threads if matrix.size > MIN_THREADED_COPY_ELEMENT_COUNT else map
    list(apply(lambda j: np.concatenate(chunked_columns[j], out=matrix[j]), range(len(matrix))))
    return DenseMatrix(matrix.T)
