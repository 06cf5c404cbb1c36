"""Size limits of a workbook, checked before it is loaded.

The loader allocates the whole rectangle around a sheet's values, and aborts the process if that
fails. One stray cell far from the table is enough.
"""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from lr_jax.errors import InputValueError

MAX_WORKBOOK_BYTES = 2 * 2**30  # uncompressed
MAX_SHEET_CELL_COUNT = 25_000_000  # loading takes about 120 bytes for each

_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')  # includes formatted empty cells
_NON_EMPTY_CELL = re.compile(rb'[<:]c r="([A-Z]+)(\d+)"[^>/]*>')
_CHUNK_BYTES = 2**22


def check_workbook_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        _check_byte_count(path.stat().st_size)
        return
    with zipfile.ZipFile(path) as archive:
        _check_byte_count(sum(member.file_size for member in archive.infolist()))
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                declared = _DIMENSION.findall(sheet.read(2**12))
                if not declared or math.prod(_get_extent(declared)) > MAX_SHEET_CELL_COUNT:
                    sheet.seek(0)
                    check_sheet_size(*_get_extent(_iter_cell_references(sheet)))


def check_sheet_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_SHEET_CELL_COUNT:
        raise InputValueError(
            f"a sheet has values as far as row {row_count:,} and column {column_count:,}; "
            f"the limit is {MAX_SHEET_CELL_COUNT:,} cells",
            remedy="Delete any stray cells, or save the table as CSV",
        )


def _check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_WORKBOOK_BYTES:
        raise InputValueError(
            f"it has {byte_count:,} bytes uncompressed; the limit is {MAX_WORKBOOK_BYTES:,}",
            remedy="Save its table as CSV",
        )


def _iter_cell_references(sheet: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    chunk = b""
    while following := sheet.read(_CHUNK_BYTES):
        chunk = chunk[-256:] + following  # a tag may span two reads
        yield from _NON_EMPTY_CELL.findall(chunk)


def _get_extent(references: Iterable[tuple[bytes, bytes]]) -> tuple[int, int]:
    """Return the last row and column among references such as (b"AB", b"7")."""
    last_rows = dict(references)  # by column; rows are stored in order
    columns = (sum((c - 64) * 26**i for i, c in enumerate(name[::-1])) for name in last_rows)
    return max(map(int, last_rows.values()), default=0), max(columns, default=0)
