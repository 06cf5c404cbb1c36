import datetime as dt
import gc

import pytest
import xlsxwriter

import lr_jax as lr


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(**sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for index, row in enumerate(rows):
                    for column, cell in enumerate(row):
                        if str(cell).startswith("#"):
                            sheet.write_formula(index, column, "=1/0", None, cell)
                        else:
                            sheet.write(index, column, cell)
        return path

    return write_workbook


def test_cells_keep_their_values(write_workbook):
    path = write_workbook(
        data=[
            ["Sales"],
            [],
            ["x", "id", "day", "member"],
            [1.234567890123e-12, "007", dt.date(2024, 2, 1), True],
            ["NA", 12345678901234, dt.date(2024, 3, 1), False],
            ["#N/A", "A7", None, True],
            [5.267, "1.50", dt.date(2024, 4, 1), True],
        ]
    )
    assert lr.read(path, text="id").to_pydict() == {
        "x": [1.234567890123e-12, None, None, 5.267],
        "id": ["007", "12345678901234", "A7", "1.50"],
        "day": [dt.date(2024, 2, 1), dt.date(2024, 3, 1), None, dt.date(2024, 4, 1)],
        "member": ["true", "false", "true", "true"],
    }


def test_decimal_comma_applies_only_to_text_cells(write_workbook):
    path = write_workbook(data=[["a", "b"], [5.267, "1,5"], [1.125, "2.000"]])
    assert lr.read(path).to_pydict() == {"a": [5.267, 1.125], "b": [1.5, 2000]}
    path = write_workbook(data=[["x", "y"], ["1.000", 1.125], ["2.000", 2.125]])
    fit = lr.minimize(lr.Problem(lr.read(path, decimal=","), "y", "quadratic"))
    assert lr.read(path, model=fit).to_pydict() == {"x": [1000, 2000], "y": [1.125, 2.125]}


@pytest.mark.parametrize("cell", ["oops", "#DIV/0!"])
def test_late_text_in_numeric_column_is_rejected(write_workbook, cell):
    path = write_workbook(data=[["a", "b"], *([i, 1] for i in range(1500)), [cell, 1]])
    with pytest.raises(ValueError, match=f"book.xlsx: column 'a', row 1,501: '{cell}'"):
        lr.read(path)


def test_sheet_is_selected_only_if_unambiguous(write_workbook):
    notes, table = [["Exported"], ["today"]], [["a", "b"], [1, 2]]
    assert lr.read(write_workbook(notes=notes, data=table)).to_pydict() == {"a": [1], "b": [2]}
    path = write_workbook(may=table, june=[["a", "b"], [3, 4]])
    with pytest.raises(ValueError, match="'may', 'june'.*sheet="):
        lr.read(path)
    with pytest.raises(ValueError, match="no sheet 'july'"):
        lr.read(path, sheet="july")
    assert lr.read(path, sheet="june").to_pydict() == {"a": [3], "b": [4]}


def test_empty_workbook_is_rejected(write_workbook):
    with pytest.raises(ValueError, match="book.xlsx: it has no rows"):
        lr.read(write_workbook(data=[]))


def test_temporary_copy_is_deleted_with_the_scan(write_workbook, tmp_path, monkeypatch):
    path = write_workbook(data=[["a", "b"], [1, 2]])
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    files = lr.scan(path)
    assert files.files == [path] and len(list(directory.iterdir())) == 1
    del files
    gc.collect()
    assert not list(directory.iterdir())


@pytest.mark.parametrize("cell", ["note", None])
def test_distant_value_is_rejected_but_distant_format_is_not(tmp_path, cell):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["a", 1])
        sheet.write(999_999, 15_999, cell, workbook.add_format({"bold": True}))
    if cell is None:
        assert lr.read(path).to_pydict() == {"a": [1]}
    else:
        with pytest.raises(ValueError, match="row 1,000,000 and column 16,000; the limit is 25,"):
            lr.read(path)


def test_uncompressed_size_is_limited(write_workbook, monkeypatch):
    path = write_workbook(data=[["a", "b"], *[[1, 2]] * 500])
    monkeypatch.setattr("lr_jax.io.workbook_limits.MAX_WORKBOOK_BYTES", path.stat().st_size)
    with pytest.raises(ValueError, match="book.xlsx: .* bytes uncompressed; the limit is"):
        lr.read(path)
