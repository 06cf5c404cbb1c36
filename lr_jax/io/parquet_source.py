"""Parquet files as typed columns."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from lr_jax._utils.messages import Option
from lr_jax.errors import InputValueError
from lr_jax.io.arrow_utils import cast_to_string, make_string_array, nullify_values, trim_cells
from lr_jax.io.input_format import InputFormat
from lr_jax.io.partitions import PARTITION_BYTES, FileSlice, Partition, add_path_to_errors
from lr_jax.io.read_options import ReadOptions, check_column_count, find_column_indices

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource:
    """A column has the widest of the types that the files give it."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self.paths, self.options = paths, options
        self.types: dict[str, pa.DataType] = {}
        self.keys = {p: _get_partition_keys(p) if options.has_partition_keys else {} for p in paths}
        with add_path_to_errors(paths[0]), _open_file(paths[0]) as file:
            self.names = [field.name.strip() for field in self._get_fields(file, paths[0])]
            check_column_count(len(self.names))
            self.selected_columns, self.text_columns = options.select_columns(self.names)
            expectations = options.get_expectations(self.names)
            self.text_columns |= {n for n, e in expectations.items() if not isinstance(e, str)}
            if options.columns is None:  # as in a frame, a pandas index is not a column
                index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
                self.selected_columns = {
                    output: name
                    for output, name in self.selected_columns.items()
                    if name not in index or name in expectations or name in self.keys[paths[0]]
                }

    def count_rows(self, path: Path) -> int:
        with add_path_to_errors(path), _open_file(path) as file:
            return file.metadata.num_rows

    def get_input_format(self) -> InputFormat:
        return {}

    def get_empty_row_offsets(self) -> list[int]:
        return []

    def infer_column_types(self, names: Sequence[str]) -> dict[str, pa.DataType | None]:
        """Fix the columns' types from every file. No column is narrowed afterwards."""
        types = {name: pa.null() for name in names if name not in self.types}
        for path in self.paths if types else ():
            with add_path_to_errors(path), _open_file(path) as file:
                fields = self._select_fields(file, path, list(types))
                for name, field in zip(list(types), fields, strict=True):
                    types[name] = _unify_types(name, types[name], self._get_type(name, field))
        self.types |= {name: pa.float64() if t == pa.null() else t for name, t in types.items()}
        return dict.fromkeys(names)

    def iter_partitions(self, file_slice: FileSlice, names: Sequence[str]) -> Iterator[Partition]:
        def convert_batch(batch: pa.RecordBatch, start: int) -> list[pa.Array]:
            batch = batch[max(row_range.start - start, 0) : max(row_range.stop - start, 0)]
            columns = (
                batch[f.name] if f.name in stored else _make_key_column(keys[f.name], f, len(batch))
                for f in fields
            )
            return list(map(self._convert_column, names, columns, strict=True))

        def read_row_group(index: int, start: int) -> list[pa.Array]:
            with _open_file(file_slice.path, metadata) as reader:  # a reader is not thread-safe
                table = reader.read_row_group(index, stored_names, use_threads=False)
            return convert_batch(table.combine_chunks().to_batches()[0], start)

        with _open_file(file_slice.path) as file:
            metadata, stop = file.metadata, 0
            fields = self._select_fields(file, file_slice.path, names)
            keys = self.keys[file_slice.path]
            stored = set(file_names := file.schema_arrow.names)
            # With only partition keys requested, one stored column gives the row count.
            stored_names = [field.name for field in fields if field.name in stored] or file_names[
                :1
            ]
            row_range = file_slice.row_range or range(metadata.num_rows)
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                start, stop = stop, stop + group.num_rows
                if (row_count := min(stop, row_range.stop) - max(start, row_range.start)) <= 0:
                    continue
                nbytes = max(8 * len(names) * group.num_rows, group.total_byte_size)
                if nbytes <= 4 * PARTITION_BYTES:
                    yield Partition(row_count, nbytes, partial(read_row_group, index, start))
                    continue
                batch_size = -(-group.num_rows // (1 + nbytes // (2 * PARTITION_BYTES)))
                for batch in file.iter_batches(batch_size, [index], stored_names):
                    yield Partition.from_arrays(convert_batch(batch, start))
                    start += len(batch)

    @cached_property
    def _key_types(self) -> dict[str, pa.DataType]:
        names = {name for keys in self.keys.values() for name in keys}
        values = {n: {keys.get(n, _HIVE_NULL) for keys in self.keys.values()} for n in names}
        return {name: _infer_key_type(values[name] - {_HIVE_NULL}) for name in names}

    def _get_fields(self, file: pq.ParquetFile, path: Path) -> list[pa.Field]:
        stored = [
            field for field in file.schema_arrow if not field.name.startswith("__index_level_")
        ]
        keys = [key for key in self.keys[path] if all(field.name != key for field in stored)]
        return [*stored, *(pa.field(key, self._key_types[key]) for key in keys)]

    def _select_fields(
        self, file: pq.ParquetFile, path: Path, names: Sequence[str]
    ) -> list[pa.Field]:
        fields = self._get_fields(file, path)
        file_names = [field.name.strip() for field in fields]
        return [fields[index] for index in find_column_indices(names, file_names, self.names)]

    def _get_type(self, name: str, field: pa.Field) -> pa.DataType:
        stored = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if self.options.keeps_stored_types:
            return stored
        return pa.string() if name in self.text_columns else _widen_type(name, stored)

    def _convert_column(self, name: str, column: pa.Array) -> pa.Array:
        arrow_type, na = self.types[name], self.options.na
        if self.options.keeps_stored_types:
            return column.cast(arrow_type)
        if arrow_type == pa.string():
            return trim_cells(cast_to_string(column), na)
        if arrow_type not in (pa.float64(), pa.int64()):
            return column.cast(arrow_type)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_decimal(column.type):  # the direct cast is not correctly rounded
            column = column.cast(pa.string()).cast(pa.float64())
        return nullify_values(column, na).cast(arrow_type, safe=arrow_type != pa.float64())


def _open_file(path: Path, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    try:  # a small buffer bounds memory even if the file is one huge row group
        file = pa.OSFile(str(path))
        return pq.ParquetFile(file, metadata=metadata, buffer_size=2**16, pre_buffer=False)
    except pa.ArrowInvalid:
        raise InputValueError("it is truncated, or not a Parquet file") from None


def _get_partition_keys(path: Path) -> dict[str, str]:
    """Parse the directories named key=value that are directly above `path`."""
    names = takewhile(lambda name: "=" in name[1:], (parent.name for parent in path.parents))
    pairs = [name.split("=", 1) for name in names]
    return {unquote(key): unquote(value) for key, value in reversed(pairs)}


def _infer_key_type(values: Collection[str]) -> pa.DataType:
    """Return the first type that restores the text of every value, so that 007 stays text."""
    text = make_string_array(values)
    for arrow_type in (pa.int64(), pa.float64(), pa.date32(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            if text.cast(arrow_type).cast(pa.string()).equals(text):
                return arrow_type
    return pa.string()


def _make_key_column(value: str, field: pa.Field, row_count: int) -> pa.Array:
    if value == _HIVE_NULL:
        return pa.nulls(row_count, field.type)
    return pa.repeat(make_string_array([value]).cast(field.type)[0], row_count)


def _widen_type(name: str, stored: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_integer(stored):
        return pa.int64()
    if _is_numeric(stored):
        return pa.float64()
    if stored in (pa.string(), pa.large_string(), pa.string_view(), pa.uuid()):
        return pa.string()
    is_list = (
        types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored)
    )
    is_vector = is_list and _is_numeric(stored.value_type)
    if is_vector or types.is_temporal(stored) or stored in (pa.bool_(), pa.null()):
        return stored
    raise InputValueError(
        f"column {name!r} has the unsupported type {stored}",
        column=name,
        remedy=t"Pass {Option('ignore', [name])}",
    )


def _is_numeric(arrow_type: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_integer(arrow_type)
        or types.is_floating(arrow_type)
        or types.is_decimal(arrow_type)
    )


def _unify_types(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    zones = {getattr(first, "tz", None), getattr(second, "tz", None)}
    if None not in zones and len(zones) > 1:  # both store UTC instants
        first, second = (pa.timestamp(t.unit, "UTC") for t in (first, second))
    schemas = [pa.schema({name: first}), pa.schema({name: second})]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
