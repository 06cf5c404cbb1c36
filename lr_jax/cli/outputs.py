"""Outputs: written atomically, never over an input, and with spreadsheet formulas escaped."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import csv
lazy from pyarrow.parquet import ParquetWriter

from lr_jax._utils.formatting import escape_control_characters
from lr_jax.errors import InputValueError
from lr_jax.io.arrow_utils import cast_to_string
from lr_jax.io.atomic_write import write_atomically
from lr_jax.io.file_kinds import FileKind, check_replaceable

_FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER_PATTERN = r"^[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?$"
_STANDARD_OUTPUT = (None, "-", "/dev/stdout")


def check_outputs(inputs: Iterable[str | Path], outputs: Iterable[str | Path | None]) -> None:
    """Refuse an output that is an input under any name, before any work is done."""
    existing = [Path(path) for path in outputs if path and Path(path).is_file()]
    for source in filter(os.path.exists, inputs):
        for path in filter(Path(source).samefile, existing):
            raise InputValueError(f"{str(path)!r} is an input, so it is not overwritten")


def check_table_output(out: str | None) -> None:
    """Raise unless `write_tables` can write to `out` without replacing another kind of file."""
    if out is None or out in _STANDARD_OUTPUT:
        if sys.stdout is None:
            raise InputValueError("standard output is closed", remedy="Name a file with --out")
    elif (suffix := Path(out).suffix.lower()) in (".xlsx", ".xls", ".ods", ".json"):
        raise InputValueError(f"--out cannot write {suffix}", remedy="Use .csv, .tsv or .parquet")
    else:
        kinds = {".parquet": FileKind.PARQUET, ".gz": FileKind.GZIP}
        check_replaceable(out, kinds.get(suffix, FileKind.TEXT))


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(_to_json_value(content), allow_nan=False))


def _to_json_value(value: Any) -> Any:
    """Convert arrays to lists, and non-finite numbers to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if isinstance(value, date):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_tables(tables: Iterator[pa.Table], out: str | None) -> None:
    """Write Parquet or text according to the suffix of `out`, or CSV to standard output."""
    if out is None or out in _STANDARD_OUTPUT:
        for lines in _encode_delimited(tables, ","):
            text = lines.decode()
            is_terminal = sys.stdout.isatty()
            sys.stdout.write(
                "\n".join(map(escape_control_characters, text.split("\n"))) if is_terminal else text
            )
        return
    name = out.lower()
    with write_atomically(out) as temporary_path:
        if name.endswith(".parquet"):
            _write_parquet(tables, temporary_path)
            return
        separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        with pa.output_stream(temporary_path, "gzip" if name.endswith(".gz") else None) as file:
            for lines in _encode_delimited(tables, separator):
                file.write(lines)


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables)
    with pa.OSFile(str(path), "wb") as file, ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _encode_delimited(tables: Iterator[pa.Table], separator: str) -> Iterator[bytes]:
    for index, table in enumerate(tables):
        names = ["'" * bool(re.match(_FORMULA_PATTERN, name)) + name for name in table.column_names]
        options = csv.WriteOptions(include_header=index == 0, delimiter=separator)
        escaped = pa.table(list(map(_escape_formulas, table.columns)), names=names)
        csv.write_csv(escaped, lines := pa.BufferOutputStream(), options)
        yield lines.getvalue().to_pybytes()


def _escape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to each text that a spreadsheet would run as a formula."""
    if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return cells
    cells = cast_to_string(cells.combine_chunks())
    is_formula = pc.and_not(
        *(pc.match_substring_regex(cells, p) for p in (_FORMULA_PATTERN, _NUMBER_PATTERN))
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
