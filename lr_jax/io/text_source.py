"""Delimited text files as typed columns."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from lr_jax._utils.messages import Option
from lr_jax.errors import InputValueError
from lr_jax.io import cell_parsers
from lr_jax.io.arrow_utils import nullify_values
from lr_jax.io.cell_parsers import MISSING_NUMBERS, NUMBER_LIKE, CellError, CellParser, DateParser
from lr_jax.io.delimited import DelimitedFile
from lr_jax.io.input_format import InputFormat, TextFormat
from lr_jax.io.partitions import FileSlice, Partition, add_path_to_errors
from lr_jax.io.read_options import ReadOptions, filter_present_columns, find_column_indices
from lr_jax.io.regular_text import ParserHints

_TOTALS_LABEL = "(?i)^(grand )?totals?:?$"


class NumberFormat(NamedTuple):
    decimal: str | None  # None if a point may be either the decimal or the grouping mark
    allows_grouping: bool = False
    is_assumed: bool = False


class TextSource:
    """Each file has its own layout. The first file with values in a column sets its parser."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self.paths, self.options, self.na = paths, options, frozenset(options.na)
        self.parsers: dict[str, CellParser] = {}
        # For each file that was read to its end: its row count, and its `empty_row_offsets`.
        self._row_counts: dict[Path, tuple[int, list[int]]] = {}
        with add_path_to_errors(paths[0]):
            self.first_file = DelimitedFile(paths[0], options)
            self.names = self.first_file.names
            self.selected_columns, self.text_columns = options.select_columns(self.names)
            self.expectations = options.get_expectations(self.names)

    def infer_column_types(self, names: Sequence[str]) -> dict[str, pa.DataType | None]:
        """Fix the columns' types. Return the narrower type that each may turn out to fit."""
        samples = self._sample_columns([name for name in names if name not in self.parsers])
        with add_path_to_errors(self.paths[0]):
            self.parsers |= {name: self._create_parser(name, samples[name]) for name in samples}
        return {name: self.parsers[name].narrow_type for name in names}

    def iter_partitions(self, file_slice: FileSlice, names: Sequence[str]) -> Iterator[Partition]:
        indices = self._locate_columns(file := self._open_file(file_slice.path), names)
        hints = ParserHints(
            [i for name, i in indices.items() if getattr(self.parsers[name], "is_plain", False)],
            self._number_format.decimal or ".",
            MISSING_NUMBERS | self.na,
        )
        row_count = 0
        for batch in file.iter_batches(indices.values(), hints):
            start, row_count, label = row_count, row_count + len(batch[0]), str(batch[0][-1])
            if re.match(_TOTALS_LABEL, label) and all(row[0] != label for row in file.sample[:-1]):
                raise InputValueError(
                    f"row {row_count:,} starts with {label!r}",
                    row=row_count - 1,
                    remedy="Remove this row of totals",
                )
            yield Partition.from_arrays(
                [self._parse_column(name, batch[indices[name]], start) for name in names]
            )
        self._row_counts[file_slice.path] = row_count, file.empty_row_offsets

    def get_empty_row_offsets(self) -> list[int]:
        """After a pass, return the number of data rows above each row of empty cells."""
        start, offsets = 0, list[int]()
        for row_count, file_offsets in map(self._row_counts.__getitem__, self.paths):
            offsets += [start + offset for offset in file_offsets]
            start += row_count
        return offsets

    def get_input_format(self) -> InputFormat:
        text_format = TextFormat(separator=self.first_file.separator)
        number_format = self._number_format
        has_marks = self._marked_numbers and not self.first_file.is_workbook
        if number_format.decimal and (has_marks or self.options.decimal):
            text_format["decimal"] = number_format.decimal
        parsers = {output: self.parsers.get(name) for output, name in self.selected_columns.items()}
        if formats := {n: p.format for n, p in parsers.items() if isinstance(p, DateParser)}:
            text_format["date_formats"] = formats
        is_assumed = number_format.is_assumed and "decimal" in text_format
        return {"text_format": text_format, "is_decimal_assumed": is_assumed}

    def _open_file(self, path: Path) -> DelimitedFile:
        return self.first_file if path == self.paths[0] else DelimitedFile(path, self.options)

    def _locate_columns(self, file: DelimitedFile, names: Sequence[str]) -> dict[str, int]:
        indices = find_column_indices(names, file.names, self.names)
        return {name: file.column_indices[i] for name, i in zip(names, indices, strict=True)}

    @cached_property
    def _marked_numbers(self) -> set[str]:
        """The sampled numbers with a point or a comma, in the expected numeric columns if any."""
        file = self.first_file
        expected = {name for name, kind in self.expectations.items() if kind == "number"}
        columns = (
            [row[index] for row in file.sample]
            for name, index in zip(file.names, file.column_indices, strict=True)
            if name in expected or not expected
        )
        return cell_parsers.find_marked_numbers(columns)

    @cached_property
    def _number_format(self) -> NumberFormat:
        if self.options.decimal:
            return NumberFormat(self.options.decimal, allows_grouping=True)
        decimal, allows_grouping = cell_parsers.infer_decimal_mark(self._marked_numbers)
        if self.first_file.is_workbook:  # its numeric cells were converted with a point
            return NumberFormat(".", allows_grouping and decimal == ".")
        if decimal:
            return NumberFormat(decimal, allows_grouping)
        separator, training = self.first_file.separator, self.options.training_format
        if "decimal" in training and training.get("separator") == separator:
            return NumberFormat(training["decimal"], allows_grouping=True)
        # Locales that separate cells by semicolons group thousands by points.
        is_ambiguous = separator == ";" or training.get("decimal") == ","
        return NumberFormat(None if is_ambiguous else ".", is_assumed=bool(self._marked_numbers))

    def _sample_columns(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Return the first cells of each column, reading on where they are all missing."""
        with add_path_to_errors(self.paths[0]):
            indices = self._locate_columns(self.first_file, names)
        samples = {name: [row[i] for row in self.first_file.sample] for name, i in indices.items()}
        missing_values = MISSING_NUMBERS | self.na
        empty = [name for name in names if name not in self.text_columns]
        for path in self.paths:
            if not (empty := [name for name in empty if missing_values >= set(samples[name])]):
                break
            with add_path_to_errors(path):
                indices = self._locate_columns(file := self._open_file(path), empty)
                for batch in file.iter_batches(indices.values(), ParserHints()):
                    for name in empty:
                        values = nullify_values(batch[indices[name]], missing_values).drop_null()
                        samples[name] += values[:1000].to_pylist()
                    if not (empty := [n for n in empty if missing_values >= set(samples[n])]):
                        break
        return samples

    def _create_parser(self, name: str, sample: Sequence[str]) -> CellParser:
        date_format = self.options.date_format
        if name in self.text_columns:
            return cell_parsers.TextParser(self.na | {""}, is_verbatim=True)
        try:
            if (expected := self.expectations.get(name, "number")) == "number":
                decimal, allows_grouping, _ = self._number_format
                return cell_parsers.infer_parser(
                    sample, self.na, decimal, allows_grouping, date_format
                )
            formats = self.options.training_format.get("date_formats", {})
            keys = filter_present_columns(formats, [name])
            return cell_parsers.create_expected_parser(
                expected, sample, self.na, date_format, formats[keys[0]] if keys else None
            )
        except InputValueError as error:
            raise InputValueError(
                t"column {name!r}: {error.cause}", column=name, remedy=error.remedy
            ) from None

    def _parse_column(self, name: str, cells: pa.Array, start_row: int) -> pa.Array:
        try:
            return self.parsers[name].parse(cells)
        except CellError as error:
            row, value = start_row + (error.row or 0), cells[error.row].as_py()[:60]
            alternative = t". To read the column as labels, pass {Option('text', [name])}"
            if row or NUMBER_LIKE.match(value):
                units = ""
            else:
                units = "If this row holds units, remove it. "
            raise InputValueError(
                t"column {name!r}, row {row + 1:,}: {value!r} {error.cause}",
                column=name,
                row=row,
                remedy=t"{units}{error.remedy}{'' if name in self.expectations else alternative}",
            ) from None
