"""Regular delimited text, parsed by Arrow in parallel chunks.

Arrow repairs invalid quoting silently, so each chunk's quoting is checked first. Any chunk that
Python's `csv` might parse differently raises ArrowInvalid.
"""

import os
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lr_jax._utils.threads import WORKER_COUNT
from lr_jax.io.arrow_utils import make_binary_array, trim_cells

MAX_LINE_LENGTH = 2**24
_PARSER_THREAD_COUNT = min(WORKER_COUNT, 8)  # each holds about three copies of its chunk
_MAX_QUOTED_LINE_COUNT = 1000  # of a cell that spans the end of a chunk

type CellBatch = dict[int, pa.Array]  # by column index


class ParserHints(NamedTuple):
    """The columns that Arrow may convert as it parses, which is faster than casting text."""

    numeric_indices: Collection[int] = ()
    decimal: str = "."
    missing_values: Collection[str] = ()  # of those columns


@dataclass(frozen=True)
class ChunkParser:
    separator: str
    cell_count: int
    indices: Collection[int]  # of the columns to return
    empty_indices: Collection[int]  # of those among them that must have no value
    hints: ParserHints

    def iter_batches(self, file: IO[bytes], chunk_bytes: int) -> Iterator[CellBatch]:
        """Yield the rest of `file`, which is at the start of a row."""
        with ThreadPoolExecutor(_PARSER_THREAD_COUNT, "lr_jax.parse") as executor:
            chunks, buffer_size = _iter_chunks(file, chunk_bytes), _PARSER_THREAD_COUNT + 1
            for batches in executor.map(self._parse_chunk, chunks, buffersize=buffer_size):
                yield from batches

    def _parse_chunk(self, chunk: bytes) -> list[CellBatch]:
        with get_core_semaphore(os.getpid()):
            if b'"' in chunk and not self._has_strict_quoting(chunk):
                raise pa.ArrowInvalid
            with suppress(pa.ArrowInvalid):  # the column's own parser cleans or rejects the cell
                return self._read_batches(chunk, self.hints.numeric_indices)
            return self._read_batches(chunk, ())

    def _has_strict_quoting(self, chunk: bytes) -> bool:
        """Return True if every quote that opens a cell has no padding, and one that closes it."""
        terminators = rf"\x{ord(self.separator):02x}\r\n"
        cell = f'(?:"(?:[^"]|"")*"| *(?:[^" {terminators}][^{terminators}]*)?)'
        pattern = f"^(?:{cell}[{terminators}])*{cell}$"
        return pc.match_substring_regex(make_binary_array([chunk]), pattern)[0].as_py()

    def _read_batches(self, chunk: bytes, numeric_indices: Collection[int]) -> list[CellBatch]:
        types = {str(i): pa.string() for i in self.indices}
        types |= {str(i): pa.float64() for i in numeric_indices}
        if (has_quotes := b'"' in chunk) and b"\r" in chunk:  # line breaks in cells, as in `csv`
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        table = csv.read_csv(
            pa.BufferReader(chunk),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(chunk) + 1,
                column_names=list(map(str, range(self.cell_count))),
            ),
            csv.ParseOptions(
                delimiter=self.separator,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=self.cell_count > 1,
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(self.hints.missing_values),
                decimal_point=self.hints.decimal,
            ),
        )
        return [self._validate_batch(batch) for batch in table.to_batches() if len(batch)]

    def _validate_batch(self, batch: pa.RecordBatch) -> CellBatch:
        """Trim the text. Reject a value in an empty column, and a row that may be empty."""
        columns = [trim_cells(c) if pa.types.is_string(c.type) else c for c in batch.columns]
        cells = dict(zip(self.indices, columns, strict=True))
        if any(cells[i].null_count < len(batch) for i in self.empty_indices) or (
            all(column.null_count for column in columns)
            and reduce(pc.and_, (column.is_null() for column in columns)).true_count
        ):
            raise pa.ArrowInvalid
        return cells


@cache
def get_core_semaphore(process_id: int) -> threading.Semaphore:
    """Parsing leaves a core to any thread that holds this. A forked child needs its own."""
    return threading.Semaphore(WORKER_COUNT)


def _iter_chunks(file: IO[bytes], chunk_bytes: int) -> Iterator[bytes]:
    """Yield whole lines, extended where possible to an even number of quotes."""
    while head := file.read(chunk_bytes):
        parts, quote_count = [head], head.count(b'"') if b'"' in head else 0
        while len(parts) == 1 or (quote_count % 2 and len(parts) <= _MAX_QUOTED_LINE_COUNT):
            parts.append(line := file.readline(MAX_LINE_LENGTH))
            quote_count += line.count(b'"')
            if len(line) == MAX_LINE_LENGTH:
                raise pa.ArrowInvalid
        yield b"".join(parts)
