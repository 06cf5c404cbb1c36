import csv
import datetime as dt
import gzip
import io
import socket
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lr_jax.io import delimited
from lr_jax.io.delimited import DelimitedFile
from lr_jax.io.reading import read

CLEAN = "x,n,city\n1.5,10,Oslo\n-2.25,2000,São Paulo\n,30,Oslo\n"
TABLE = {"x": [1.5, -2.25, None], "n": [10, 2000, 30], "city": ["Oslo", "São Paulo", "Oslo"]}
LONG = "x,n,y\n" + "".join(f"{i / 8},{i},{'ab'[i % 2]}\n" for i in range(30_000))


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options).to_pydict()

    return read_content


FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("Paulo\n", "Paulo\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Oslo", ',  "Oslo"'),
    "empty rows": CLEAN.replace("Oslo\n", "Oslo\n\n  \n,,\n"),
    "bare separators below": CLEAN + ",,\n,,\n",
    "title": "Sales\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-01\nBy,me\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing in header": CLEAN.replace("\n", ",\n", 1),
    "trailing in rows": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "row names": '"",x,n,city\n1,1.5,10,Oslo\n2,-2.25,2000,São Paulo\n3,NA,30,Oslo\n',
    "short header": "x,n,city\nr1,1.5,10,Oslo\nr2,-2.25,2000,São Paulo\nr3,?,30,Oslo\n",
    "typography": CLEAN.replace("-", "−").replace("ão ", "a\u0303o\u00a0"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "aligned": 'x     n\tcity\n 1.5   10\tOslo \n-2.25  2000\t"São Paulo"\nNA  30 Oslo\n',
    "single spaces": 'x n city\n1.5 10 Oslo\n-2.25 2000 "São Paulo"\nNA 30 Oslo\n',
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_format_variants_parse_to_same_table(read_content, form):
    assert read_content(FORMS[form]) == TABLE


@pytest.mark.parametrize(
    ("content", "cause", "options", "expected"),
    [
        ("a\n1\n2\nten\n", "column 'a', row 3: 'ten'.*na=", {"na": ["ten"]}, [1, 2, None]),
        ("a\n1\n2\n3+\n", r"text=\['a'\]", {"text": ["a"]}, ["1", "2", "3+"]),
        ("a\n$1\n$2\n", "row 1: '\\$1' is not a number", {"text": "a"}, ["$1", "$2"]),
        ('a,b\n"1,234",1\n5,2\n', 'decimal="." or decimal=","', {"decimal": "."}, [1234, 5]),
        ('a,b\n"1,234",1\n.5,2\n', "'1,234'.*decimal=", {"decimal": "."}, [1234, 0.5]),
        ("a;b\n1,234;1\n5;2\n", "'1,234'.*decimal=", {"decimal": ","}, [1.234, 5]),
        ("a;b\n1.234;1\n5;2\n", "'1.234'.*decimal=", {"decimal": ","}, [1234, 5]),
        ("a\n01/02/2024\n", "date_format=", {"date_format": "%d/%m/%Y"}, [dt.date(2024, 2, 1)]),
        ("a\n2024-01-02\n2024-02-30\n", "row 2", {"text": "a"}, ["2024-01-02", "2024-02-30"]),
        ("a,2020\nu,1\nv,2\n", "header=True", {"header": True}, ["u", "v"]),
        ("a,b,b\n1,2,3\n", "several columns are named 'b'", {"ignore": ["b"]}, [1]),
        ("a\n1,5\n2,7\n", "separator=", {"separator": ";"}, [1.5, 2.7]),
        ("a\nLi, J\nNg, A\n", "separator=", {"separator": ";"}, ["Li, J", "Ng, A"]),
        ("a  b\n1  2\n 3 4\n", 'separator=" "', {"separator": " "}, [1, 3]),
        ("p,q,r\na,b,c,d\n1,2,3,4\n1,2,3,4\n", "skip=1", {"skip": 1}, [1, 1]),
        ("a\n€é\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, ["€é"]),
        ("a\tb\né\t1\n".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, ["é"]),
    ],
)
def test_ambiguity_error_names_option_that_resolves_it(
    read_content, content, cause, options, expected
):
    with pytest.raises(ValueError, match=f"t.csv: .*{cause}"):
        read_content(content)
    assert read_content(content, **options)["a"] == expected


@pytest.mark.parametrize("content", ["1,u\n2,v\n", "p,x\ne,x\np,y\n", "NA,1\nu,2\nv,3\n"])
def test_missing_header_does_not_drop_first_row(read_content, content):
    with pytest.raises(ValueError, match="header=False"):
        read_content(content)
    assert len(read_content(content, header=False)["column2"]) == content.count("\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 .* 3 cells were expected and 2 found"),
        ("a,b,c\n1,2,3\n4,5,6\n6,7,8,9\n", "line 4 .* 4 found"),
        ("a,b\n1,2\n3,4\n5,6\nw,x,y,z\n", "line 5 .* 4 found"),
        ('a;b\n1;x\n2;"y\n3;z\n', "line 3 has an unmatched quote"),
        ("a,b\nu,1\nv,2\nTotal,3\n", "row 3 .* totals"),
        ("d,b\n2024-01-02,1\n2024-01-03,2\nTotal,3\n", "row 3 .* totals"),
        ("```\na,b,c\n1,2,3\n4,5,6\n```\n", r"line 5 \('```'\) does not fit"),
        ("a,b\n-,kg\n1,2\n3,4\n", "row 1: 'kg'"),
        (LONG + "oops,1,a\n", "column 'x', row 30,001: 'oops'"),
        ("a;b\n" + "1;2\n" * 3000 + "1.234;2\n", "row 3,001: '1.234' .* may group thousands"),
        (LONG + "1_000,1,a\n", "row 30,001: '1_000' is not a number"),
        (LONG + "+-1,1,a\n", r"row 30,001: '\+-1' is not a number"),
        (f"a,b\n1,{'w' * 140_000}\n", "line 2 .* limit of 131,072 characters"),
        ("a,b\n2024-01-02T01:00Z,1\n2024-01-02T01:00,1\n", "row 2: .* has no time zone"),
        (LONG + "1,2\n", "line 30,002"),
        (LONG + "1,2,a,b\n", "line 30,002"),
        (LONG + '1,2,"a\n3,4,b\n', "line 30,002 has an unmatched quote"),
        (LONG + '1,2,"a\n3,4,"b"\n', "line 30,002 has an unmatched quote"),
        (LONG + "0x10,1,a\n", "row 30,001: '0x10' is not a number"),
        (LONG.replace("\n", ",\n") + "1,2,a,b\n", "line 30,002"),
        ("a\n" + "unknown\n" * 2000 + "\n".join(map(str, range(99))), "row 2,001: '0' is a number"),
        (gzip.compress(LONG.encode())[:-2000], "truncated"),
        (b"PK\x03\x04rest", "workbook.*CSV"),
        (b"PAR1rest", "truncated"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a," * 30_000, "limit is 20,000"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_malformed_file_error_names_cause(read_content, content, cause):
    with pytest.raises(ValueError, match=f"t.csv: .*{cause}"):
        read_content(content)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["EU", "NA", "AS", ""], ["EU", "NA", "AS", None]),
        (["red", "NA", "?", "None"], ["red", None, None, "None"]),
        (["1", "None", "-", "n/a", "nan"], [1, None, None, None, None]),
        (["T", "F", "true"], ["T", "F", "true"]),
        (["25-34", "35-44"], ["25-34", "35-44"]),
        (["9007199254740993", "1"], [2**53 + 1, 1]),
        (["1.234,5", "2.000", "+3"], [1234.5, 2000, 3]),
        (["1.234.567", "2.345.678"], [1234567, 2345678]),
        (["1.2.3", "1.2.4"], ["1.2.3", "1.2.4"]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["01/02/2024", "13/02/2024"], [dt.date(2024, 2, 1), dt.date(2024, 2, 13)]),
        (["1/31/2024 1:05 PM"], [dt.datetime(2024, 1, 31, 13, 5)]),
        (["2024-01-02T03:00:00+02:00"], [dt.datetime(2024, 1, 2, 1, tzinfo=dt.UTC)]),
        ([""] * 2000 + ["late"], [None] * 2000 + ["late"]),
        (["1"] * 25_000 + ["1.5"], [1] * 25_000 + [1.5]),
    ],
)
def test_column_type_is_inferred_from_cells(read_content, cells, expected):
    assert read_content("a\tb\n" + "".join(f"{cell}\t0\n" for cell in cells))["a"] == expected


@pytest.mark.parametrize(
    ("what", "cells", "expected"),
    [
        ("boolean", ["TRUE", "no", "1", "NA"], [True, False, True, None]),
        ("date", ["31.01.2024", ""], [dt.datetime(2024, 1, 31), None]),
        (["007", "A7"], ["007", "NA"], ["007", None]),
        (["1 May 2024", "never"], ["1 May 2024"], ["1 May 2024"]),
        (["EU", "US"], ["NA"], ["NA"]),
        (["?", "red"], ["?", "NA"], ["?", None]),
    ],
)
def test_expect_overrides_type_inference(read_content, what, cells, expected):
    content = "A\tb\n" + "".join(f"{cell}\t0\n" for cell in cells)
    assert read_content(content, expect={"a": what, "absent": "date"})["A"] == expected


@pytest.mark.parametrize(
    ("what", "cell", "cause"),
    [
        ("date", "45163", "row 1: '45163' may be a spreadsheet's serial number for a day"),
        ("date", "soon", "row 1: 'soon' does not match date_format"),
        ("boolean", "2", "row 1: '2' is neither true nor false"),
        ("dates", "1", "expect=.* must hold"),
    ],
)
def test_expect_rejects_other_types(read_content, what, cell, cause):
    with pytest.raises(ValueError, match=cause):
        read_content(f"a,b\n{cell},0\n", expect={"a": what})


def test_read_narrows_integers_and_dates(tmp_path):
    (path := tmp_path / "t.data").write_text("i,f,d,s\n1,1.0,2024-01-02,yes\n")
    assert read(path).schema.types == [pa.int64(), pa.float64(), pa.date32(), pa.string()]


def test_a_row_of_missing_values_is_kept(read_content):
    assert read_content("a,b\n1,2\nNA,NA\n,\n3,4\n") == {"a": [1, None, 3], "b": [2, None, 4]}


def test_na_matches_numbers_by_value(read_content):
    assert read_content("a;b\n-200,0;-200\n1,5;2\n", na=[-200]) == {
        "a": [None, 1.5],
        "b": [None, 2],
    }


def test_column_selection_ignores_case(read_content):
    content = "ID ,Age,bad\n007,1,2\nNA,2,x\n"
    assert read_content(content, columns=["age", "id"], text=["Id"]) == {
        "age": [1, 2],
        "id": ["007", "NA"],
    }
    assert list(read_content(content, ignore=["BAD"], text=["id"])) == ["id", "Age"]
    with pytest.raises(ValueError, match="no column 'ages'; did you mean 'Age'"):
        read_content(content, columns=["ages"])


@pytest.mark.parametrize("name", ["t[1].csv", "*.csv", 'it\'s "so".csv', "a\\[b].csv"])
def test_file_and_column_names_are_not_interpreted(read_content, name):
    read_content("other\n0\n", "t1.csv")
    assert read_content('"a""); --",b\n1,2\n', name) == {'a"); --': [1], "b": [2]}


def test_errors_escape_control_characters(read_content):
    with pytest.raises(ValueError, match="row 2") as caught:
        read_content("\x1b[2Ja\n1\n\x1b[31m\n")
    assert "\x1b" not in str(caught.value)


def test_urls_are_refused_without_connecting():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(ValueError, match="only local files"):
            read(f"http://127.0.0.1:{server.getsockname()[1]}/t.csv")
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("form", ["clean", "crlf", "title", "decimal commas", "row names", "gzip"])
def test_regular_files_are_parsed_by_arrow_alone(read_content, monkeypatch, form):
    calls, records = [], DelimitedFile._iter_records
    monkeypatch.setattr(
        DelimitedFile, "_iter_records", lambda *args: calls.append(0) or records(*args)
    )
    assert read_content(FORMS[form]) == TABLE
    assert len(calls) == 1  # for the sample


@pytest.mark.parametrize("partition_bytes", [1, 70, 150])
def test_chunks_end_between_rows(read_content, monkeypatch, partition_bytes):
    calls, records = [], DelimitedFile._iter_records
    monkeypatch.setattr(
        DelimitedFile, "_iter_records", lambda *args: calls.append(0) or records(*args)
    )
    monkeypatch.setattr(delimited, "PARTITION_BYTES", partition_bytes)
    rows = '1,plain\n2,"a\r\n3,b\n""c"""\n - ,"d,e"\n\n' * 5 + '4,5" pipe'
    assert read_content("x,s\n" + rows) == {
        "x": [1, 2, None] * 5 + [4],
        "s": ["plain", 'a\n3,b\n"c"', "d,e"] * 5 + ['5" pipe'],
    }
    assert len(calls) == 1  # for the sample


def test_parquet_types_are_widened(tmp_path):
    columns = {
        " f ": pa.array([0.5, np.nan], pa.float32()),
        "i": pa.array([7, -1], pa.int8()),
        "d": [Decimal("1.25"), None],
        "s": pa.array([" a ", ""]).dictionary_encode(),
        "b": [True, False],
        "id": [1, 2],
        "nested": [["a"], ["b"]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t[0].pq")
    with pytest.raises(ValueError, match=r"ignore=\['nested'\]"):
        read(path)
    expected = {"f": [0.5, None], "i": [7, None], "d": [1.25, None], "s": ["a", None]}
    expected |= {"b": [True, False], "id": ["1", "2"]}
    assert read(path, ignore=["nested"], text=["id"], na=["-1"]).equals(pa.table(expected))


WORDS = st.text('ab ,;"\n#é', max_size=6).map(lambda word: f"w{word}w")
FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(FLOATS, WORDS, st.integers(-(2**62), 2**62)), min_size=1, max_size=9),
    separator=st.sampled_from(",;\t|"),
    ends=st.lists(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]), min_size=1, max_size=2),
)
def test_csv_module_output_round_trips(tmp_path_factory, rows, separator, ends):
    content = ""
    for i, row in enumerate([("x", "w", "n"), *rows]):
        csv.writer(line := io.StringIO(), delimiter=separator).writerow(row)
        content += line.getvalue().removesuffix("\r\n") + ends[i % len(ends)]
    (path := tmp_path_factory.mktemp("csv") / "t.csv").write_bytes(content.encode())
    assert [tuple(row.values()) for row in read(path, decimal=".").to_pylist()] == rows


@pytest.mark.parametrize(
    ("name", "options", "pandas_options"),
    [
        (
            "AirQualityUCI.csv",
            {"ignore": "Date"},
            {"sep": ";", "decimal": ",", "usecols": range(1, 15)},
        ),
        ("Heart.csv", {}, {"index_col": 0}),
        ("adult.data", {"header": False}, {"header": None, "skipinitialspace": True}),
        ("bank.csv", {}, {"sep": ";"}),
        ("breast-cancer-data.csv", {}, {"usecols": range(32)}),
        ("student-dropout.csv", {}, {"sep": ";"}),
        ("winequality-red.csv", {}, {"sep": ";"}),
    ],
)
def test_irregular_files_match_pandas(reference_data, name, options, pandas_options):
    path = reference_data / "messy" / name
    frame = pd.read_csv(path, na_values="?", **pandas_options)
    expected = pa.Table.from_pandas(frame, preserve_index=False)
    table = read(path, **options)
    assert [c.to_pylist() for c in table.columns] == [c.to_pylist() for c in expected.columns]


def test_reading_imports_neither_jax_nor_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("d;x;s\n2024-01-02;1.000,5;é\n;;\n2024-01-03;-;NA\n", "utf-8")
    (tmp_path / "b.csv").write_text(CLEAN, "utf-8")
    pq.write_table(pa.table(TABLE), tmp_path / "c.parquet")
    script = """
import sys
import lr_jax.cli.fit  # which imports JAX while it reads
from lr_jax.io.reading import read
for name in ("a.csv", "b.csv", "c.parquet"):
    read(name, na=["10"])
assert not {"jax", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
@pytest.mark.parametrize("title", ["", "Prices\n"])
def test_decimal_comma_in_every_cell_is_not_the_separator(read_content, title, options):
    actual = read_content(f"{title}a;b\n1,5;2,25\n3,5;4,75\n", **options)
    assert actual == {"a": [1.5, 3.5], "b": [2.25, 4.75]}


def test_tabs_separate_cells_that_contain_spaces(read_content):
    actual = read_content("first name\tn\nAnn Lee\t1\nBo Ng\t2\n")
    assert actual == {"first name": ["Ann Lee", "Bo Ng"], "n": [1, 2]}


def test_missing_column_error_suggests_space_separator(read_content):
    with pytest.raises(ValueError, match="no column 'sat'.*separator=\" \""):
        read_content("gpa sat\n3.1 1200\n2.9 1100\n", columns=["sat"])


def test_backslash_in_file_name_is_literal(read_content, tmp_path):
    (tmp_path / "a").mkdir()
    read_content("x,y\n0,0\n", "a/[1].csv")
    assert read_content("x,y\n1,2\n", "a\\[1].csv") == {"x": [1], "y": [2]}


@pytest.mark.parametrize("date_format", ["%d/%d/%Y", "%Q"])
def test_invalid_date_format_is_rejected(read_content, date_format):
    with pytest.raises(ValueError, match="date_format=.* must be a strptime format"):
        read_content(CLEAN, date_format=date_format)
