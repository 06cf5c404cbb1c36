import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet", "c=*"])
def test_partition_keys_are_columns(tmp_path, pattern):
    columns = {"x": [0.5, 1.5, 2.5], "c": ["007", "a/b", None], "year": [2024, 2025, 2025]}
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=["c", "year"])
    (tmp_path / "_SUCCESS").touch()
    assert lr.read(tmp_path / pattern).sort_by("x").to_pydict() == columns
    years = lr.read(tmp_path / pattern, columns="year")["year"]
    assert sorted(years.to_pylist()) == columns["year"]


def test_single_file_has_no_partition_keys(tmp_path):
    (directory := tmp_path / "run=3").mkdir()
    pq.write_table(pa.table({"x": [1]}), directory / "t.parquet")
    assert lr.read(directory / "t.parquet").column_names == ["x"]


@pytest.mark.parametrize("arrow_type", [pa.float32(), pa.decimal128(6, 2), pa.decimal128(38, 18)])
def test_na_matches_in_the_stored_precision(tmp_path, arrow_type):
    column = pa.array([Decimal("-99.99"), Decimal("1.5")]).cast(arrow_type)
    pq.write_table(pa.table({"x": column}), path := tmp_path / "t.parquet")
    assert lr.read(path, na=[-99.99]).to_pydict() == {"x": [None, 1.5]}


def test_pandas_index_is_read_only_on_request(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=pd.Index([7, 3, 9], name="id"))
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert lr.read(path).column_names == ["x"]
    assert lr.read(path, columns=["id"]).to_pydict() == {"id": [7, 3, 9]}


def test_temporal_and_list_columns_fit_as_in_a_frame(tmp_path):
    rng, tables = np.random.default_rng(0), []
    for index, zone in enumerate(["UTC", "Etc/UTC"]):
        seconds = rng.integers(86_400, size=(3, 20))
        columns = {
            "clock": [dt.time(s // 3600, s // 60 % 60) for s in seconds[0]],
            "wait": pa.array(seconds[1], pa.duration("s")),
            "when": pa.array(seconds[2] * 1000, pa.timestamp("ms", zone)),
            "embedding": rng.normal(size=(20, 2)).tolist(),
            "y": rng.normal(size=20),
        }
        tables.append(pa.table(columns))
        pq.write_table(tables[-1], tmp_path / f"{index}.parquet")
    frame = pa.concat_tables(table.cast(tables[0].schema) for table in tables)
    expected, actual = (
        lr.minimize(lr.Problem(X, "y", "quadratic")) for X in (frame, lr.scan(tmp_path))
    )
    assert actual.terms == ("clock", "wait", "when", "embedding[0]", "embedding[1]")
    assert_allclose(actual.coef, expected.coef, rtol=1e-6)
