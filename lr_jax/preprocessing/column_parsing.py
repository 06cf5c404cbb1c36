"""Parsing one column from NumPy, pandas, Arrow or plain Python values."""

import sys
from collections.abc import Sequence
from datetime import date, datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import pyarrow as pa

from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing.columns import (
    Column,
    DeviceColumn,
    Label,
    LabelColumn,
    NumericColumn,
    check_level_count,
    create_shape_error,
)


def read_column(
    values: Any, name: str, *, exact_integers: bool = False, allow_lists: bool = False
) -> Column:
    """Parse a list, an array, a series, an Arrow array, or a frame with one column.

    Args:
        exact_integers: Read integers as labels, since float64 merges neighbours above 2**53.
        allow_lists: Accept several numbers for each row, as a column of the kind "list".
    """
    if isinstance(values, DeviceColumn):
        return values
    column = _read_any(values, name, exact_integers)
    if isinstance(column, LabelColumn):
        check_level_count(len(column.labels), name)
    elif column.values.shape[1:] == (1,):
        return NumericColumn(
            column.values[:, 0], "number" if column.kind == "list" else column.kind
        )
    elif column.values.ndim != 1 and not (allow_lists and column.values.ndim == 2):
        raise create_shape_error(name, column.values.shape)
    return column


def read_numeric_column(values: Any, name: str) -> NumericColumn:
    column = read_column(values, name)
    if isinstance(column, LabelColumn):
        raise InputTypeError(
            f"{name} must hold numbers, not labels such as {format_list(column.labels, 3)}",
            argument=name,
        )
    return column


def get_column_keys(frame: Any) -> Any:
    """Return the column names of a pandas, polars or Arrow frame. pandas allows any type."""
    return frame.column_names if hasattr(type(frame), "column_names") else frame.columns


def get_float64_chunks(frame: Any, name: str) -> list[FloatArray]:
    """Return zero-copy views of an Arrow table's float64 column without nulls, or else []."""
    if "pyarrow" not in sys.modules or not isinstance(frame, pa.Table):
        return []
    column = frame[name]
    is_viewable = column.type == pa.float64() and not column.null_count
    return [chunk.to_numpy() for chunk in column.chunks] if is_viewable else []


def fill_masked(values: Any) -> np.ndarray:
    """Convert to an array with NaN for masked values. `np.asarray` would discard the mask."""
    if hasattr(values, "mask") and isinstance(values, np.ma.MaskedArray):
        if not np.ma.is_masked(values):
            return values.data
        is_numeric = values.dtype.kind in "biuf"
        return np.ma.filled(values.astype(np.float64 if is_numeric else object), np.nan)
    return np.asarray(values)


def _read_any(values: Any, name: str, exact_integers: bool) -> Column:
    """Dispatch on the container. NumPy arrays and Python lists do not import pyarrow."""
    if isinstance(values, np.ndarray):
        return _read_numpy(fill_masked(values), name, exact_integers)
    if isinstance(values, NumericColumn | LabelColumn):
        return values
    if isinstance(values, list | tuple):
        return _read_objects(values, name, exact_integers)
    if hasattr(type(values), "columns"):
        return _read_frame_as_column(values, name, exact_integers)
    if hasattr(values, "isna"):
        return _read_pandas(values, name, exact_integers)
    if hasattr(values, "to_arrow"):  # polars, whose 128-bit integers have no Arrow type
        if str(values.dtype).endswith("Int128"):
            return _read_objects(values.to_list(), name, exact_integers)
        return _read_arrow(values.to_arrow(), name, exact_integers)
    if hasattr(values, "null_count"):
        return _read_arrow(values, name, exact_integers)
    return _read_numpy(np.asarray(values), name, exact_integers)


def _read_frame_as_column(frame: Any, name: str, exact_integers: bool) -> Column:
    keys = list(get_column_keys(frame))
    if len(keys) == 1:
        return _read_any(frame[keys[0]], name, exact_integers)
    entries = [read_numeric_column(frame[key], name).values for key in keys]
    return NumericColumn(np.array(entries).T, "list", tuple(map(str, keys)))


def _read_numpy(array: np.ndarray, name: str, exact_integers: bool) -> Column:
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.dtype.kind in "iu" and exact_integers and array.ndim == 1 and array.size:
        if int(array.max()) - int(low := array.min()) < len(array):  # needs no sort
            offsets = np.subtract(array, low, dtype=np.intp, casting="unsafe")
            is_present = np.bincount(offsets) > 0
            labels = [int(low) + offset for offset in np.flatnonzero(is_present).tolist()]
            return LabelColumn(
                offsets if is_present.all() else (is_present.cumsum() - 1)[offsets], labels
            )
        distinct, codes = np.unique(array, return_inverse=True)
        return LabelColumn(codes, distinct.tolist())
    if array.dtype.kind in "biuf":
        kind = "list" if array.ndim == 2 else "boolean" if array.dtype.kind == "b" else "number"
        return NumericColumn(array.astype(np.float64, copy=False), kind)
    if array.ndim != 1:
        raise create_shape_error(name, array.shape)
    if array.dtype.kind in "OUT":
        return _read_objects(array.tolist(), name, exact_integers)
    return _read_arrow(_convert_to_arrow(array, name), name, exact_integers)


def _read_objects(values: Sequence[Any], name: str, exact_integers: bool) -> Column:
    types = set(map(type, values)) - {type(None)}
    has_text = any(issubclass(item, str) for item in types)
    has_integers = any(issubclass(item, Integral) and item is not bool for item in types)
    is_numeric = all(issubclass(item, Real | np.bool) for item in types)
    if has_text or (is_numeric and has_integers and exact_integers):
        try:
            indices = {label: index for index, label in enumerate(dict.fromkeys(values))}
        except TypeError:
            raise _create_mixed_types_error(name, types) from None
        codes = np.fromiter(map(indices.__getitem__, values), np.intp, len(values))
        column = LabelColumn(codes, list(map(_to_label, indices))).mask_labels(_is_null)
        if has_text and not all(isinstance(label, str) for label in column.labels):
            raise _create_mixed_types_error(name, types)
        return column
    if is_numeric:
        is_boolean = types & {bool, np.bool} and all(
            isinstance(value, bool | np.bool) or _is_null(value) for value in values
        )
        try:
            return NumericColumn(
                np.array(values, np.float64), "boolean" if is_boolean else "number"
            )
        except OverflowError:
            raise InputValueError(
                f"{name!r} holds an integer beyond float64", column=name
            ) from None
    if all(issubclass(item, list | tuple | np.ndarray) for item in types):
        return _read_arrow(_convert_to_arrow(list(values), name), name, exact_integers)
    moments = (value for value in values if isinstance(value, date) and not _is_null(value))
    if len({getattr(moment, "tzinfo", None) is None for moment in moments}) > 1:
        raise InputTypeError(f"{name!r} mixes dates with and without a time zone", column=name)
    if any(issubclass(item, datetime) for item in types):  # Arrow would truncate them to dates
        values = [datetime(v.year, v.month, v.day) if type(v) is date else v for v in values]
    return _read_arrow(_convert_to_arrow(values, name), name, exact_integers)


def _read_pandas(values: Any, name: str, exact_integers: bool) -> Column:
    dtype = values.dtype
    if dtype.name.startswith("interval") or (dtype.name.startswith("period") and exact_integers):
        values = values.astype("category")
    if values.dtype.name == "category":
        array = getattr(values, "array", values)
        labels = list(map(_to_label, array.categories))
        # `astype("category")` sorts text, which declares no order: "10" would precede "9".
        is_default_order = array.categories.inferred_type == "string" and labels == sorted(labels)
        is_ordered = bool(array.ordered) or not is_default_order
        return LabelColumn(array.codes.astype(np.intp), labels, True, is_ordered)
    if isinstance(dtype, np.dtype) or dtype.name.startswith("Sparse"):
        return _read_numpy(values.to_numpy(), name, exact_integers)
    return _read_arrow(
        _convert_to_arrow(getattr(values, "array", values), name), name, exact_integers
    )


def _convert_to_arrow(values: Any, name: str) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InputTypeError(
            f"{name!r} must hold values of one plain type: {error}", column=name
        ) from None


def _read_arrow(array: Any, name: str, exact_integers: bool) -> Column:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    types, dtype = pa.types, array.type
    is_declared = types.is_dictionary(dtype)
    is_text = types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype)
    is_exact = exact_integers and (types.is_integer(dtype) or getattr(dtype, "scale", 1) == 0)
    if is_declared or is_text or is_exact:
        encoded = array if is_declared else array.dictionary_encode()
        check_level_count(len(encoded.dictionary), name)
        codes = encoded.indices.to_numpy(zero_copy_only=False)
        codes = np.nan_to_num(codes, nan=-1) if encoded.indices.null_count else codes
        labels = list(map(int if is_exact else _to_label, encoded.dictionary.to_pylist()))
        column = LabelColumn(codes.astype(np.intp), labels, is_declared, encoded.type.ordered)
        return column.mask_labels(_is_null) if is_declared else column
    if types.is_timestamp(dtype) or types.is_date(dtype):
        elapsed = array.to_numpy(zero_copy_only=False) - np.datetime64(0, "D")
        kind = "zoned_date" if getattr(dtype, "tz", None) else "date"
        return NumericColumn(elapsed / np.timedelta64(1, "D"), kind)
    if types.is_duration(dtype):
        elapsed = array.to_numpy(zero_copy_only=False)
        return NumericColumn(elapsed / np.timedelta64(1, "D"), "duration")
    if types.is_time(dtype):
        nanoseconds = array.cast(pa.time64("ns")).cast(pa.int64())
        return NumericColumn(nanoseconds.to_numpy(zero_copy_only=False) / 86_400e9, "time")
    if hasattr(array, "value_lengths") and not types.is_map(dtype):
        return _read_arrow_lists(array, name)
    try:
        values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise InputTypeError(
            f"{name!r} holds {dtype}",
            column=name,
            remedy="Use numbers, text, booleans, dates or lists of numbers",
        ) from None
    return NumericColumn(values, "boolean" if types.is_boolean(dtype) else "number")


def _read_arrow_lists(array: Any, name: str) -> Column:
    """Read lists of equal length. A null list is a row of missing values."""
    is_present = array.is_valid().to_numpy(zero_copy_only=False)
    sizes = array.value_lengths().drop_null().to_numpy()
    size = int(sizes[0]) if len(sizes) else 1
    if (sizes != size).any():
        raise InputValueError(
            f"{name!r} holds lists of {sizes.min():,} to {sizes.max():,} values; every list must "
            "have the same length",
            column=name,
        )
    entries = _read_arrow(array.flatten(), name, False)
    if size == 1 and is_present.all():
        return entries
    if isinstance(entries, LabelColumn) or entries.kind not in ("number", "boolean"):
        raise InputTypeError(f"{name!r} holds {array.type}, not lists of numbers", column=name)
    values = entries.values.reshape(len(sizes), size)
    if not is_present.all():
        values, present_values = np.full((len(array), size), np.nan), values
        values[is_present] = present_values
    return NumericColumn(values, "list")


def _to_label(value: Any) -> Label:
    """Keep plain values and dates. Others, such as intervals and periods, become their text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | date) or _is_null(value) else str(value)


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _create_mixed_types_error(name: str, types: set[type]) -> InputTypeError:
    names = format_list(sorted(item.__name__ for item in types))
    return InputTypeError(f"{name!r} must hold values of one plain type, not {names}", column=name)
