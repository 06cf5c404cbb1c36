"""Files read batch by batch, in bounded memory."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from lr_jax._utils.formatting import escape_control_characters
from lr_jax.errors import InputValueError
from lr_jax.io.arrow_utils import nullify_nan
from lr_jax.io.file_kinds import FileKind, detect_kind
from lr_jax.io.input_format import InputFormat
from lr_jax.io.partitions import PARTITION_BYTES, FileSlice, Partition, add_path_to_errors
from lr_jax.io.read_options import ReadOptions, match_columns
from lr_jax.io.temporary_files import create_temporary_copy, get_original_path
lazy from lr_jax.io.excel import convert_worksheet
lazy from lr_jax.io.parquet_source import ParquetSource
lazy from lr_jax.io.text_source import TextSource

type PathLike = str | os.PathLike[str]
type Source = TextSource | ParquetSource


def scan(paths: PathLike | Iterable[PathLike], *, model: Any = None, **options: Any) -> Scan:
    """Open CSV files, workbooks or Parquet files as one table, to be read in batches.

    `paths` is a file, a glob such as `"data/*.parquet"`, a directory of Parquet files, a pipe,
    `"-"` for standard input, or a list of these. The options are those of `read`. Of a regular
    file, only the start is read until batches are requested.

    Example:
        >>> from pathlib import Path
        >>> import lr_jax as lr
        >>> _ = Path("example.csv").write_text("x,y\\n1,2.5\\n2,NA\\n")
        >>> sum(len(batch) for batch in lr.scan("example*.csv").batches())
        2
    """
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = [path for pattern in patterns for path in _expand_pattern(os.fspath(pattern))]
    if not files:
        raise InputValueError("no files were given", argument="paths")
    # A file that is named alone is read without the keys of its directories.
    is_dataset = len(files) > 1 or files[0].name != Path(patterns[0]).name
    read_options = ReadOptions(**options, has_partition_keys=is_dataset).with_model(model)
    for index, path in enumerate(files):
        if _read_kind(path) == FileKind.WORKBOOK:
            with add_path_to_errors(path):  # as among text files, the first sets the decimal mark
                files[index], read_options.decimal = convert_worksheet(
                    path, read_options, not index
                )
    signatures = {path: _get_signature(path) for path in files}
    slices = tuple(FileSlice(path, signatures[path][0]) for path in files)
    return Scan(_open_source(files, read_options), slices, signatures)


@dataclass(frozen=True, repr=False, eq=False)
class Scan:
    """The files that `scan` found, or one process's share of them."""

    source: Source
    slices: tuple[FileSlice, ...]
    signatures: dict[Path, tuple[int, ...]]

    @property
    def files(self) -> list[Path]:
        return [get_original_path(file_slice.path) for file_slice in self.slices]

    @property
    def columns(self) -> list[str]:
        return list(self.source.selected_columns)

    @property
    def nbytes(self) -> int:
        """The size on disk."""
        return sum(file_slice.nbytes for file_slice in self.slices)

    @property
    def known_row_count(self) -> int:
        """The number of rows according to metadata; 0 for text files."""
        return sum(map(len, self._get_row_ranges()))

    def __repr__(self) -> str:
        return f"Scan({len(self.slices)} files, {len(self.columns)} columns, {self.nbytes:,} bytes)"

    def share(self, index: int, count: int) -> Scan:
        """Return share `index` of `count`. Shares are disjoint, balanced, and may be empty."""
        if not 0 <= index < count:
            raise InputValueError(f"there is no share {index} among {count}", argument="index")
        if len(self.slices) < count and (row_ranges := self._get_row_ranges()):
            return replace(self, slices=_share_rows(self.slices, row_ranges, index, count))
        return replace(self, slices=_share_files(self.slices, index, count))

    def batches(
        self, columns: Sequence[str] | None = None, keep_nan: bool = False
    ) -> Generator[pa.Table]:
        """Yield the rows in file order, 16 to 32 MB at a time, prefetched in a thread.

        A NaN becomes a null like any other missing cell, unless `keep_nan` skips that step.
        """
        partitions = self.iter_partitions(columns, keep_nan)
        return _prefetch_batches(batch for p in partitions for batch in _split_table(p.read()))

    def iter_partitions(
        self, columns: Sequence[str] | None = None, keep_nan: bool = False
    ) -> Generator[Partition]:
        """Yield the same rows in partitions up to twice as large, for the caller's threads."""
        return _merge_partitions(self._iter_stored_partitions(columns, keep_nan))

    def with_options(self, *, model: Any = None, **changes: Any) -> Scan:
        """Return the same rows under other options. A pipe or workbook is not read again."""
        options = replace(self.source.options, **changes).with_model(model)
        if options == self.source.options:
            return self
        return replace(self, source=_open_source(self.source.paths, options))

    def get_input_format(self) -> InputFormat:
        """Describe how the columns that have been read so far were parsed."""
        return {"na": list(self.source.options.na), **self.source.get_input_format()}

    def _get_row_ranges(self) -> list[range]:
        """Return the rows of each slice, or nothing if the source cannot count them."""
        count_rows = getattr(self.source, "count_rows", None)
        return [s.row_range or range(count_rows(s.path)) for s in self.slices] if count_rows else []

    def _iter_stored_partitions(
        self, columns: Sequence[str] | None, keep_nan: bool
    ) -> Generator[Partition]:
        with add_path_to_errors(self.source.paths[0]):
            requested = match_columns(self.columns if columns is None else columns, self.columns)
        if not requested:
            raise InputValueError("no columns were requested", argument="columns")
        names = [self.source.selected_columns[name] for name in requested.values()]
        self._check_unchanged(*(file_slice.path for file_slice in self.slices))
        self.source.infer_column_types(list(dict.fromkeys(names)))

        def read_table(path: Path, partition: Partition) -> pa.Table:
            with self._guard_file(path):
                arrays = partition.read() if keep_nan else list(map(nullify_nan, partition.read()))
            return pa.Table.from_arrays(arrays, names=list(requested))

        for file_slice in self.slices:
            with self._guard_file(file_slice.path):
                for partition in self.source.iter_partitions(file_slice, names):
                    yield partition._replace(read=partial(read_table, file_slice.path, partition))

    @contextmanager
    def _guard_file(self, path: Path) -> Iterator[None]:
        try:
            with add_path_to_errors(path):
                yield
        except ValueError:
            self._check_unchanged(path)  # a concurrent modification is the likelier cause
            raise
        self._check_unchanged(path)

    def _check_unchanged(self, *paths: Path) -> None:
        for path in paths:
            with add_path_to_errors(path):
                if _get_signature(path) != self.signatures[path]:
                    raise InputValueError("it has changed since it was first opened")


def _expand_pattern(pattern: str) -> list[Path]:
    name = escape_control_characters(pattern)
    if re.match(r"[A-Za-z][\w+.-]+://", pattern):
        raise InputValueError(f"{name}: only local files are read", remedy="Download it first")
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111
    if pattern == "-" or path.is_fifo():
        return [_copy_pipe(path)]
    matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    files = [Path(match) for match in sorted(matches)]
    # A glob that matches only directories, such as data/year=*, selects partitions.
    files = [file for file in files if file.is_file()] or [
        file for directory in files for file in _find_parquet_files(directory)
    ]
    if not files:
        cause = "it is not a regular file, a pipe or a directory of Parquet files"
        raise InputValueError(
            f"{name}: {cause if matches else 'there is no such file'}", argument="paths"
        )
    return [file.absolute() for file in files]


def _find_parquet_files(directory: Path) -> list[Path]:
    """Skip metadata and unfinished output, whose names start with an underscore or a dot."""

    def is_hidden(path: Path) -> bool:
        return any(re.fullmatch("[._][^=]*", part) for part in path.relative_to(directory).parts)

    files = (
        path for path in sorted(directory.rglob("*")) if path.is_file() and not is_hidden(path)
    )
    return [path for path in files if _read_kind(path) == FileKind.PARQUET]


def _copy_pipe(path: Path) -> Path:
    """A pipe can be read only once, and a scan makes several passes."""
    copy = create_temporary_copy(path)
    with add_path_to_errors(path), copy.open("wb") as destination:
        if path.is_fifo():
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, destination)
        elif sys.stdin is not None:
            shutil.copyfileobj(sys.stdin.buffer, destination)
    return copy


def _read_kind(path: Path) -> FileKind:
    with add_path_to_errors(path), path.open("rb") as file:
        kind = detect_kind(file.read(4))
    return FileKind.PARQUET if path.suffix.lower() == ".parquet" else kind


def _get_signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def _open_source(paths: Sequence[Path], options: ReadOptions) -> Source:
    is_parquet = [_read_kind(path) == FileKind.PARQUET for path in paths]
    if len(set(is_parquet)) > 1:
        with add_path_to_errors(paths[is_parquet.index(not is_parquet[0])]):
            raise InputValueError("Parquet and text files cannot be read together")
    return ParquetSource(paths, options) if is_parquet[0] else TextSource(paths, options)


def _share_files(slices: Sequence[FileSlice], index: int, count: int) -> tuple[FileSlice, ...]:
    """Assign each file, largest first, to the share with the fewest bytes so far."""
    share_sizes, selected = [0] * count, []
    for file_index in sorted(range(len(slices)), key=lambda i: -slices[i].nbytes):
        smallest = share_sizes.index(min(share_sizes))
        share_sizes[smallest] += slices[file_index].nbytes
        if smallest == index:
            selected.append(file_index)
    return tuple(slices[file_index] for file_index in sorted(selected))


def _share_rows(
    slices: Sequence[FileSlice], row_ranges: Sequence[range], index: int, count: int
) -> tuple[FileSlice, ...]:
    """Assign an equal number of consecutive rows to each share."""
    row_count, selected = sum(map(len, row_ranges)), []
    start, stop = row_count * index // count, row_count * (index + 1) // count
    for (path, nbytes, _), row_range in zip(slices, row_ranges, strict=True):
        if overlap := row_range[max(start, 0) : max(stop, 0)]:
            selected.append(FileSlice(path, nbytes * len(overlap) // len(row_range), overlap))
        start, stop = start - len(row_range), stop - len(row_range)
    return tuple(selected)


def _merge_partitions(partitions: Generator[Partition]) -> Generator[Partition]:
    """Concatenate small partitions, without copying, up to about `PARTITION_BYTES`."""

    def concatenate(group: list[Partition], nbytes: int) -> Partition:
        row_count = sum(partition.row_count for partition in group)
        return Partition(row_count, nbytes, lambda: pa.concat_tables(p.read() for p in group))

    group, nbytes = [], 0
    with closing(partitions):
        for partition in (partition for partition in partitions if partition.row_count):
            group.append(partition)
            nbytes += partition.nbytes
            if nbytes >= 0.9 * PARTITION_BYTES:
                yield concatenate(group, nbytes)
                group, nbytes = [], 0
    if group:
        yield concatenate(group, nbytes)


def _split_table(table: pa.Table) -> Iterator[pa.Table]:
    """Split a row group that was decoded whole into equal batches of bounded size."""
    length = -(-len(table) // (1 + table.nbytes // (2 * PARTITION_BYTES)))
    return (table.slice(start, length) for start in range(0, len(table), length))


def _prefetch_batches(batches: Generator[pa.Table]) -> Generator[pa.Table]:
    """Compute each batch while the previous one is in use. The thread ends with the consumer."""
    with closing(batches), ThreadPoolExecutor(1, "lr_jax.scan") as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch
