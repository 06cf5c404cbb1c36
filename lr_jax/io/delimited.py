"""One file of delimited text: the layout of its table, and its cells in batches.

Arrow parses regular text. From the first irregular chunk Python's `csv` takes over, and reports
any invalid line.
"""

import codecs
import csv
import gzip
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from lr_jax._utils.messages import Option
from lr_jax.errors import InputValueError
from lr_jax.io.arrow_utils import make_string_array, trim_cells
from lr_jax.io.cell_parsers import (
    DATE_LIKE,
    MISSING_NUMBERS,
    MISSING_VALUES,
    NUMBER_LIKE,
    matches_majority,
)
from lr_jax.io.file_kinds import FileKind, detect_kind
from lr_jax.io.partitions import PARTITION_BYTES
from lr_jax.io.read_options import ReadOptions, check_column_count
from lr_jax.io.regular_text import MAX_LINE_LENGTH, CellBatch, ChunkParser, ParserHints
from lr_jax.io.separators import SEPARATORS, detect_separator, normalize_whitespace

_SAMPLE_ROW_COUNT = 1000
_SAMPLE_CHARACTER_COUNT = 2**20
_MIN_BATCH_ROW_COUNT = 128  # amortizes the overhead of each column of a wide file
_VALUE_LIKE = re.compile(f"{NUMBER_LIKE.pattern}|{DATE_LIKE.pattern}")

type Row = list[str]


class DelimitedFile:
    """The `names` and `column_indices` of the columns, and a trimmed `sample` of the first rows."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.is_workbook = getattr(path, "is_workbook", False)
        self.empty_row_offsets: list[int] = []  # the number of data rows above each row like ",,"
        with path.open("rb") as file:
            self.is_gzipped = detect_kind(file.read(4)) == FileKind.GZIP
        with self._open_file("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding = "utf-16" if is_utf16 else "utf-8" if self.is_workbook else options.encoding
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        self.encoding = "utf-8-sig" if is_utf8 else encoding
        self.start_line = skip = options.skip or 0  # the number of lines above the first data row
        lines, has_lone_carriage_return = self._read_head()
        if not (body := [line for line in lines[skip:] if line.strip()][:100]):
            raise InputValueError("it has no rows")
        check_column_count(max(map(body[0].count, options.separator or SEPARATORS)) + 1)
        if self.is_workbook:
            self.separator = ","
        else:
            self.separator = options.separator or detect_separator(body, options.decimal)
        records = list(islice(self._iter_records(), min(_SAMPLE_ROW_COUNT, len(lines))))
        rows = [[cell.strip() for cell in row] for _, row in records]
        self._locate_table([line_number for line_number, _ in records], rows)
        is_plain_separator = self.separator.isascii() and self.separator != " "
        self.is_regular = is_utf8 and is_plain_separator and not has_lone_carriage_return

    def iter_batches(self, indices: Collection[int], hints: ParserHints) -> Iterator[CellBatch]:
        """Yield column 0 and `indices` as trimmed text, or as float64 where `hints` allow."""
        row_count = 0
        if self.is_regular and self.sample:
            with suppress(pa.ArrowInvalid):
                for batch in self._parse_with_arrow({0, *indices, *self.empty_indices}, hints):
                    row_count += len(batch[0])
                    yield batch
                return
        empty_row_offsets: list[int] = []
        records = islice(self._iter_records(empty_row_offsets), row_count, None)
        rows = (self._validate_row(*record) for record in records)
        while chunk := list(islice(rows, max(200_000 // self.cell_count, _MIN_BATCH_ROW_COUNT))):
            yield {i: trim_cells(make_string_array([r[i] for r in chunk])) for i in {0, *indices}}
        self.empty_row_offsets = empty_row_offsets

    def _open_file(self, mode: str, encoding: str | None = None) -> IO[Any]:
        open_file: Any = gzip.open if self.is_gzipped else open
        return open_file(self.path, mode, encoding=encoding)

    def _read_head(self) -> tuple[list[str], bool]:
        """Return the first lines, and whether any ends in a carriage return alone."""
        with self._open_file("rt", self.encoding) as file:
            lines = [*islice(file, self.start_line), file.readline(MAX_LINE_LENGTH)]
            if len(lines[-1]) == MAX_LINE_LENGTH:
                raise InputValueError(
                    f"its first line exceeds the limit of {MAX_LINE_LENGTH:,} characters"
                )
            if "\0" in lines[-1]:
                raise UnicodeError
            lines += file.readlines(max(_SAMPLE_CHARACTER_COUNT, 20 * len(lines[-1])))
            newlines = getattr(file, "newlines", None)
            return lines, "\r" in (newlines if isinstance(newlines, tuple) else [newlines])

    def _iter_records(
        self, empty_row_offsets: list[int] | None = None
    ) -> Iterator[tuple[int, Row]]:
        """Yield each non-empty row below `start_line`, with the number of its last line."""
        line_number = start_line = self.start_line
        row_count = 0
        with self._open_file("rt", self.encoding) as file:
            lines: Iterator[str] = islice(file, start_line, None)
            if self.separator == " ":
                lines = map(normalize_whitespace, lines)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for row in reader:
                    line_number = start_line + reader.line_num
                    if any(map(str.strip, row)):
                        row_count += 1
                        yield line_number, row
                    # A blank line, like an empty row of a workbook, is a row of empty cells only
                    # in a table of one column.
                    elif empty_row_offsets is not None and (
                        self.cell_count == 1 or (row[1:] and not self.is_workbook)
                    ):
                        empty_row_offsets.append(row_count)
            except csv.Error as error:
                cause = f"line {line_number + 1:,} has an unmatched quote"
                if "field limit" in str(error):
                    cause += f", or a cell over the limit of {csv.field_size_limit():,} characters"
                raise InputValueError(f"{cause} ({error})") from None

    def _locate_table(self, line_numbers: list[int], rows: list[Row]) -> None:
        if not rows:
            raise InputValueError("it has no rows")
        header: Row = []
        if self.options.header is not False:
            index = _count_title_rows(rows) if self.options.skip is None else 0
            header, self.start_line = rows[index], line_numbers[index]
            line_numbers, rows = line_numbers[index + 1 :], rows[index + 1 :]
            if self.options.header is None and _looks_like_data(header, rows):
                raise InputValueError(
                    f"line {self.start_line} looks like data, not column names",
                    argument="header",
                    remedy=t"Pass {Option('header', False)} to name the columns column1, "
                    t"column2, ..., or {Option('header', True)} if these are the names",
                )
        self.cell_count = Counter(map(len, rows or [header])).most_common(1)[0][0]
        self._name_columns(header, rows)
        self.sample = list(map(self._validate_row, line_numbers, rows, strict=True))

    def _name_columns(self, header: Row, rows: Sequence[Row]) -> None:
        """Drop the columns that have neither a name nor a value, and R's row names."""
        count, names = self.cell_count, header or [""] * self.cell_count
        used = {i for row in rows if len(row) == count for i, cell in enumerate(row) if cell}
        has_row_names = bool(header) and _could_be_row_names([row[0] for row in rows])
        if has_row_names and 1 < len(names) == count - 1 and len(names) in used and names[0]:
            names = ["", *names]
        if len(names) <= max(used, default=0) or count < _count_to_last_value(names):
            raise InputValueError(
                f"line {self.start_line} has {_count_to_last_value(names)} column names, but the "
                f"rows have {count} cells",
                remedy=t"Check {Option('separator')}, or pass {Option('skip', self.start_line)} "
                t"if the line is a title",
            )
        self.empty_indices = [i for i in range(count) if not (i in used or any(names[i : i + 1]))]
        if not header:  # without names, only trailing separators are certainly not columns
            self.empty_indices = [i for i in self.empty_indices if i > max(used)]
        dropped = {*self.empty_indices, *([0] if has_row_names and not names[0] else [])}
        self.column_indices = [i for i in range(count) if i not in dropped]
        self.names = [names[i] or f"column{i + 1}" for i in self.column_indices]
        check_column_count(len(self.names))

    def _validate_row(self, line_number: int, row: Row) -> Row:
        if len(row) == self.cell_count and not self.empty_indices:
            return row
        expected = self.column_indices[-1] + 1
        extra_cells = row[self.cell_count :] + [row[i] for i in self.empty_indices if i < len(row)]
        if len(row) < expected or any(map(str.strip, extra_cells)):
            actual = max(_count_to_last_value(row), min(len(row), expected))
            raise InputValueError(
                f"line {line_number:,} ({self.separator.join(row)[:40]!r}) does not fit the table: "
                f"{expected} cells were expected and {actual} found",
                remedy=t"Correct or remove it, or check {Option('separator')} and {Option('skip')}",
            )
        return row

    def _parse_with_arrow(
        self, indices: Collection[int], hints: ParserHints
    ) -> Iterator[CellBatch]:
        parser = ChunkParser(self.separator, self.cell_count, indices, self.empty_indices, hints)
        line_length = len(self.separator.join(self.sample[0])) + 1
        min_row_count = _MIN_BATCH_ROW_COUNT if len(indices) > 1000 else 1
        row_count = max(PARTITION_BYTES // (8 * len(indices) + line_length), min_row_count)
        with self._open_file("rb") as file:
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            for _ in islice(file, self.start_line):
                pass
            yield from parser.iter_batches(file, row_count * line_length)


def _count_values(row: Row) -> int:
    return len(row) - row.count("")


def _count_to_last_value(row: Row) -> int:
    """Return the number of cells up to the last non-empty one."""
    return len(list(dropwhile("".__eq__, reversed(row))))


def _could_be_row_names(cells: Sequence[str]) -> bool:
    fraction = re.compile(r"-?\d*[.,]\d+")
    return len(set(cells)) == len(cells) and not matches_majority(fraction, cells)


def _looks_like_data(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return True if `row` has numbers or dates above such columns, or labels that recur."""
    pairs = [
        (cell, [value for value in column if value not in MISSING_NUMBERS])
        for cell, column in zip(row, zip(*rows_below[:200], strict=False), strict=False)
        if cell not in MISSING_NUMBERS
    ]
    if above_values := [cell for cell, column in pairs if matches_majority(_VALUE_LIKE, column)]:
        return all(map(_VALUE_LIKE.fullmatch, above_values))
    match_count = sum(cell in column or bool(_VALUE_LIKE.fullmatch(cell)) for cell, column in pairs)
    return 2 * match_count >= len(pairs) > 0


def _count_title_rows(rows: Sequence[Row]) -> int:
    """Count the rows above the header that hold only a title, or a label and its value."""
    width = max(map(_count_values, rows))
    titles = list(takewhile(lambda row: _count_values(row) <= min(2, width - 1), rows))
    header, *rows_below = rows[len(titles) :]
    if not (titles and rows_below) or _looks_like_data(header, rows_below):
        return 0
    if any(_VALUE_LIKE.fullmatch(cell) or cell in MISSING_VALUES - {""} for cell in header):
        return 0
    if max(map(_count_values, titles)) < width - 1:
        return len(titles) if _count_values(header) >= width - 1 else 0
    # A title this wide may be R's header, so the next row must be names above numbers.
    is_header = _count_values(header) == width and any(map(_VALUE_LIKE.fullmatch, rows_below[0]))
    return len(titles) if is_header else 0
