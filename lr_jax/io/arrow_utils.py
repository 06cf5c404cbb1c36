"""Arrow helpers that do not import pandas, as `pa.array` and `pa.scalar` do."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def make_binary_array(values: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def make_string_array(values: Iterable[str]) -> pa.Array:
    return make_binary_array(list(map(str.encode, values))).view(pa.string())


def cast_to_string(cells: pa.Array) -> pa.Array:
    """Also format the types that Arrow cannot cast or casts to raw bytes: UUIDs, lists, binary."""
    types = pa.types
    is_binary = types.is_binary(cells.type) or types.is_fixed_size_binary(cells.type)
    if not (is_binary or cells.type == pa.uuid() or types.is_nested(cells.type)):
        return cells.cast(pa.string())
    values = (v.hex() if isinstance(v, bytes) else str(v) for v in cells.to_pylist())
    return set_null(cells.is_null(), make_string_array(values))


def find_first_true(mask: pa.Array) -> int:
    return pc.indices_nonzero(mask)[0].as_py()


def set_null(mask: pa.Array, cells: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.nulls(1, cells.type)[0], cells) if mask.true_count else cells


def nullify_nan(cells: pa.Array) -> pa.Array:
    return set_null(pc.is_nan(cells), cells) if pa.types.is_floating(cells.type) else cells


def nullify_values(cells: pa.Array, values: Collection[str]) -> pa.Array:
    """Replace `values` by nulls. Numeric cells match by value, so "-200" matches -200.0."""
    if pa.types.is_string(cells.type):
        return set_null(pc.is_in(cells, value_set=make_string_array(values)), cells)
    if not (numbers := [value for value in values if _is_float_literal(value)]):
        return cells
    value_set = make_string_array(numbers).cast(pa.float64())
    if pa.types.is_floating(cells.type):  # -99.99 is another number in single precision
        value_set = value_set.cast(cells.type, safe=False).cast(pa.float64())
    return set_null(pc.is_in(cells.cast(pa.float64(), safe=False), value_set=value_set), cells)


def trim_cells(cells: pa.Array, missing_values: Collection[str] = ()) -> pa.Array:
    """Strip whitespace, and replace empty cells and `missing_values` by nulls."""
    return nullify_values(pc.utf8_trim_whitespace(cells), ["", *missing_values])


@lru_cache(1024)  # called with the same missing values for each column of each batch
def _is_float_literal(value: str) -> bool:
    try:
        return value.isascii() and "_" not in value and not np.isnan(float(value))
    except ValueError:
        return False
