"""A text file, workbook or Parquet dataset as one table in memory."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from lr_jax._utils.formatting import escape_control_characters
from lr_jax.errors import InputValueError
from lr_jax.io.input_format import METADATA_KEY
from lr_jax.io.scanning import PathLike, Scan, scan


def read(path: PathLike, **options: Any) -> pa.Table:
    """Read the table in a delimited text file, a workbook, or a Parquet file or directory.

    Names and cells are trimmed, missing cells are null, and rows keep their order. Anything that
    could be misread raises a ValueError that names the cause and the option that resolves it.

    Args:
        path: The file or directory; `"-"` is standard input.
        columns: The columns to read, in this order; by default all.
        ignore: Columns to leave out.
        text: Columns to keep as typed, such as identifiers or numbered categories.
        separator: The character between cells; by default detected.
        decimal: `"."` or `","`. The other mark may then group thousands.
        header: Whether the first row names the columns; if not, they are `column1`, `column2`, ...
        skip: The number of lines above the table; by default titles are recognised.
        na: Further values that mean a missing cell.
        encoding: Any that Python knows; by default UTF-8, or UTF-16 with a byte-order mark.
        date_format: A `strptime` format, such as `"%d/%m/%Y"`.
        sheet: The name of a workbook's sheet; by default the only one with a table.
        expect: What columns are known to hold: `"number"`, `"date"`, `"duration"`, `"time"`,
            `"boolean"` or a list of labels for each.
        model: A Fit. The file is read as its training data was.

    Example:
        >>> from pathlib import Path
        >>> import lr_jax as lr
        >>> _ = Path("example.csv").write_text("x,y\\n1,2.5\\n2,NA\\n")
        >>> lr.read("example.csv").to_pydict()
        {'x': [1, 2], 'y': [2.5, None]}
    """
    return read_scan(scan(path, **options))


def read_scan(files: Scan) -> pa.Table:
    """Read all the rows of a scan."""
    if not (batches := list(files.batches())):
        raise InputValueError(f"{escape_control_characters(files.files[0])}: it has no rows")
    names = list(files.source.selected_columns.values())
    narrow_types = map(files.source.infer_column_types(names).get, names)
    columns = map(_narrow_column, pa.concat_tables(batches).columns, narrow_types, strict=True)
    metadata = {METADATA_KEY: json.dumps(files.get_input_format())}
    return pa.Table.from_arrays(list(columns), names=files.columns, metadata=metadata)


def _narrow_column(column: pa.ChunkedArray, narrow_type: pa.DataType | None) -> pa.ChunkedArray:
    """Cast to `narrow_type` (int64 or date32) if no value changes."""
    if narrow_type is not None:
        with suppress(pa.ArrowInvalid):
            narrowed = column.cast(narrow_type)
            if narrowed.cast(column.type).equals(column):
                return narrowed
    return column
