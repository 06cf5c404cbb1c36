"""A worksheet as a temporary CSV file, so that the rules for text files apply to it too."""

import re
import zipfile
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option
from lr_jax.errors import InputValueError
from lr_jax.io.arrow_utils import make_string_array, set_null
from lr_jax.io.cell_parsers import find_marked_numbers, infer_decimal_mark
from lr_jax.io.read_options import ReadOptions
from lr_jax.io.temporary_files import TemporaryCopy, create_temporary_copy
from lr_jax.io.workbook_limits import check_sheet_size, check_workbook_size

_ERROR_VALUES = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}


def convert_worksheet(
    path: Path, options: ReadOptions, may_infer_decimal: bool
) -> tuple[TemporaryCopy, str | None]:
    """Return the CSV file, and its decimal mark unless that is the default, a point."""
    try:
        check_workbook_size(path)
        workbook = fastexcel.read_excel(path.read_bytes())
        name = _select_sheet(workbook, options.sheet)
        # Loaded as text, numbers keep nine decimals; loaded as floats, the text "007" is 7. Only
        # true numbers and booleans load as booleans, which tells the two apart.
        sheets = (
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
            for dtype in ("string", "float", "boolean")
        )
        text = next(sheets)
        check_sheet_size(text.height, text.width)
        numbers, flags = sheets
        text_batch, errors = text.to_arrow_with_errors()
        number_columns, flag_columns = numbers.to_arrow().columns, flags.to_arrow().columns
    except (fastexcel.FastExcelError, zipfile.BadZipFile, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputValueError(
            f"it is an archive, or a damaged or encrypted workbook ({cause})",
            remedy="Save its table as CSV or .xlsx",
        ) from None
    number_masks = list(map(_get_number_mask, text_batch.columns, flag_columns, strict=True))
    decimal = options.decimal
    if decimal is None and may_infer_decimal:
        samples = map(set_null, number_masks, text_batch.columns, strict=True)
        decimal = _infer_decimal_comma([s[:1000].drop_null().to_pylist() for s in samples], options)
    loads = zip(text_batch.columns, number_columns, number_masks, strict=True)
    columns = [_format_cells(*load, decimal or ".") for load in loads]
    columns = _restore_error_values(columns, errors.errors if errors else [])
    copy = create_temporary_copy(path)
    copy.is_workbook = True
    table = pa.Table.from_arrays(columns, text_batch.column_names)
    csv.write_csv(table, str(copy), csv.WriteOptions(include_header=False))
    return copy, decimal


def _select_sheet(workbook: fastexcel.ExcelReader, requested: str | None) -> str:
    """Return `requested`, or the only visible sheet that can hold a table."""
    names = workbook.sheet_names
    if requested is not None:
        if requested not in names:
            raise InputValueError(
                f"there is no sheet {requested!r}; it has {format_list(names)}", argument="sheet"
            )
        return requested
    if len(names) > 1:
        sheets = (workbook.load_sheet(name, header_row=None) for name in names)
        widths = {s.name: s.width for s in sheets if s.visible == "visible" and s.height > 1}
        names = [name for name in widths if widths[name] > 1] or list(widths) or names[:1]
    if len(names) > 1:
        raise InputValueError(
            f"it has tables on the sheets {format_list(names)}",
            argument="sheet",
            remedy=t"Select one, such as {Option('sheet', names[0])}",
        )
    return names[0]


def _get_number_mask(text: pa.Array, flags: pa.Array) -> pa.Array:
    is_boolean = pc.is_in(text, value_set=make_string_array(["true", "false"]))
    return pc.and_not(flags.is_valid(), is_boolean)


def _infer_decimal_comma(text_columns: list[list[str]], options: ReadOptions) -> str | None:
    """Return "," if the numbers that are stored as text use it, else None."""
    mark, _ = infer_decimal_mark(find_marked_numbers(text_columns))
    return "," if (mark or options.training_format.get("decimal")) == "," else None


def _format_cells(text: pa.Array, numbers: pa.Array, is_number: pa.Array, decimal: str) -> pa.Array:
    """Return the cells as text, with each number exact and each midnight as a plain date."""
    rounded = set_null(pc.invert(is_number), text)
    is_exact = pc.equal(rounded.cast(pa.float64()), numbers)
    exact = pc.if_else(is_exact, rounded, numbers.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
    return pc.if_else(is_number, pc.replace_substring(exact, ".", decimal), text)


def _restore_error_values(
    columns: list[pa.Array], errors: list[fastexcel.CellError]
) -> list[pa.Array]:
    """Spell cells such as #DIV/0! as a CSV export does. They load as nulls."""
    edited: dict[int, list[str]] = {}
    for error in errors:
        row, index = error.offset_position
        if index not in edited:
            edited[index] = [cell or "" for cell in columns[index].to_pylist()]
        code = re.findall(r"Error\((\w+)\)", error.detail) or ["Value"]
        edited[index][row] = _ERROR_VALUES.get(code[0], f"#{code[0].upper()}!")
    return [make_string_array(edited[i]) if i in edited else c for i, c in enumerate(columns)]
