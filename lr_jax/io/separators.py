"""The separator of a delimited text file, detected by DuckDB unless only one is possible."""

import csv
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

lazy import duckdb

SEPARATORS = ",;\t|"
_DUCKDB_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


def detect_separator(lines: Sequence[str], decimal: str | None) -> str:
    if declaration := re.fullmatch("sep=(.)", lines[0].rstrip("\n")):  # Excel's convention
        return declaration[1]
    separator, column_count, skipped_count = _sniff_dialect(lines)
    if separator == "," and (skipped_count or decimal == ","):
        # Decimal commas in every cell look like separators in all lines but the header.
        table_lines = lines[max(skipped_count - 1, 0) :]
        for candidate in filter(table_lines[0].count, ";\t|"):
            if len({line.count(candidate) for line in table_lines}) == 1:
                return candidate
    # Cells may contain single spaces, so tabs yield only to runs of spaces between numbers.
    if column_count == 1 or (separator == "\t" and any(re.search(r"\d  +-?\d", s) for s in lines)):
        rows = csv.reader(map(normalize_whitespace, lines), delimiter=" ", skipinitialspace=True)
        with suppress(csv.Error):
            if len(counts := set(map(len, rows))) == 1 and min(counts) > max(column_count, 2):
                return " "
    return separator


def _sniff_dialect(lines: Sequence[str]) -> tuple[str, int, int]:
    """Return the separator, the column count and the number of lines above the table."""
    candidates = list(filter("".join(lines).__contains__, SEPARATORS))
    if len(candidates) == 1:  # importing and starting DuckDB takes 0.1 s
        with suppress(csv.Error):
            counts = set(map(len, csv.reader(lines, delimiter=candidates[0], strict=True)))
            if len(counts) == 1 and min(counts) > 1:
                return candidates[0], min(counts), 0
    query = """SELECT Delimiter, len(Columns), SkipRows FROM sniff_csv(
        ?, null_padding = ?, quote = ?, comment = '', all_varchar = true, parallel = false)"""
    with (
        tempfile.TemporaryDirectory() as directory,
        duckdb.connect(config=_DUCKDB_CONFIG) as connection,
    ):
        (path := Path(directory, "head.csv")).write_text("".join(lines), encoding="utf-8")
        # Ragged rows and unmatched quotes must not hide the separator: they are reported later.
        for leniency in ((False, '"'), (True, '"'), (True, "")):
            with suppress(duckdb.Error):
                [dialect] = connection.execute(query, [str(path), *leniency]).fetchall()
                _, column_count, skipped_count = dialect
                if column_count > 1 and 2 * skipped_count <= len(lines):
                    return dialect
    return ",", 1, 0


def normalize_whitespace(line: str) -> str:
    return line.replace("\t", " ").strip() + "\n"
