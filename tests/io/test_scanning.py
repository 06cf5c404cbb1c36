import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lr_jax.io import parquet_source, scanning
from lr_jax.io.scanning import scan


def write_table(path, **columns):
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(columns), path)
    else:
        pq.write_table(pa.table(columns), path, row_group_size=7)
    return path


def read_values(files, name="x"):
    return [value for batch in files.batches() for value in batch[name].to_pylist()]


@pytest.fixture(params=["csv", "parquet"])
def suffix(request):
    return request.param


@pytest.fixture
def small_batches(monkeypatch):
    for module in (scanning, parquet_source):
        monkeypatch.setattr(module, "PARTITION_BYTES", 32)


def test_batches_keep_file_order_and_one_schema(tmp_path, suffix, small_batches):
    paths = [
        write_table(tmp_path / f"0.{suffix}", x=[1, 2], s=[None, None]),
        write_table(tmp_path / f"1.{suffix}", s=["a", "b"], x=[2.5, 3.0]),
    ]
    files = scan(tmp_path / f"*.{suffix}")
    assert (files.files, files.columns) == (paths, ["x", "s"])
    assert files.nbytes == sum(path.stat().st_size for path in paths)
    assert read_values(files) == read_values(files) == [1, 2, 2.5, 3]
    schema = pa.schema({"x": pa.float64(), "s": pa.string()})
    for index in range(2):
        assert {b.schema for b in scan(paths).share(index, 2).batches()} == {schema}
    assert next(files.batches(["S"])).column_names == ["S"]


@pytest.mark.parametrize("n", [3_000_000, 5_000_000])  # decoded whole, and piece by piece
def test_batches_have_a_bounded_size(tmp_path, n):
    x = np.arange(float(n))
    pq.write_table(pa.table({"x": x, "y": x}), path := tmp_path / "t.parquet", len(x))
    batches = list(scan(path).batches())
    assert all(15e6 < batch.nbytes < 33e6 for batch in batches[:-1]) and len(batches) > 1
    np.testing.assert_array_equal(pa.concat_tables(batches)["x"], x)


def test_an_irregular_row_after_several_batches_neither_drops_nor_repeats(tmp_path):
    rows = [f"{i},{'w' * 2000}\n" for i in range(20_000)]
    (path := tmp_path / "t.csv").write_text("".join(["x,s\n", *rows[:-5], ",\n", *rows[-5:]]))
    assert read_values(scan(path)) == list(range(20_000))


def test_invalid_cell_in_unread_column_is_ignored(tmp_path):
    files = scan(write_table(tmp_path / "t.csv", x=[1, 2], d=["01/02/2024", "02/02/2024"]))
    assert next(files.batches(["x"])).to_pydict() == {"x": [1, 2]}
    with pytest.raises(ValueError, match="date_format"):
        next(files.batches())


@given(sizes=st.lists(st.integers(0, 30), min_size=1, max_size=4), count=st.integers(1, 5))
def test_shares_partition_the_rows(tmp_path_factory, sizes, count):
    directory, ends = tmp_path_factory.mktemp("shares"), np.cumsum([0, *sizes])
    for i in range(len(sizes)):
        write_table(directory / f"{i}.parquet", x=np.arange(ends[i], ends[i + 1]))
    shares = [read_values(scan(directory / "*").share(i, count)) for i in range(count)]
    assert sorted(x for share in shares for x in share) == list(range(sum(sizes)))
    assert all(share == sorted(share) for share in shares)
    if len(sizes) < count:
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_shares_of_text_files_are_balanced_and_may_be_empty(tmp_path):
    paths = [write_table(tmp_path / f"{i}.csv", x=[1] * n) for i, n in enumerate([40, 100, 50])]
    assert [scan(paths).share(i, 2).files for i in range(2)] == [[paths[1]], paths[::2]]
    assert read_values(scan(paths).share(3, 4)) == []
    with pytest.raises(ValueError, match="no share 2"):
        scan(paths).share(2, 2)


def test_a_change_between_passes_is_an_error(tmp_path, suffix):
    files = scan(path := write_table(tmp_path / f"t.{suffix}", x=[1, 2]))
    assert read_values(files) == [1, 2]
    write_table(path, x=[1, 2, 3])
    with pytest.raises(ValueError, match=f"t.{suffix}: it has changed"):
        read_values(files)
    path.unlink()
    with pytest.raises(ValueError, match=f"t.{suffix}: No such file"):
        read_values(files)


def test_a_change_during_a_pass_is_an_error(tmp_path, suffix, small_batches):
    paths = [write_table(tmp_path / f"{i}.{suffix}", x=range(50)) for i in range(4)]
    batches = scan(paths).batches()
    next(batches)
    paths[3].write_bytes(paths[3].read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"3.{suffix}: it has changed"):
        list(batches)


@pytest.mark.parametrize(
    ("other", "cause"), [({"x": [1], "z": [2]}, "columns differ.*'z'"), ({"x": ["word"]}, "x")]
)
def test_schema_mismatch_error_names_file(tmp_path, suffix, other, cause):
    paths = [
        write_table(tmp_path / f"a.{suffix}", x=[1]),
        write_table(tmp_path / f"b.{suffix}", **other),
    ]
    with pytest.raises(ValueError, match=f"b.{suffix}: .*{cause}"):
        read_values(scan(paths))


def test_a_truncated_parquet_file_fails_before_any_batch(tmp_path, small_batches):
    paths = [write_table(tmp_path / f"{i}.parquet", x=range(50)) for i in range(2)]
    paths[1].write_bytes(paths[1].read_bytes()[:-9])
    with pytest.raises(ValueError, match="1.parquet: it is truncated"):
        next(scan(paths).batches())


def test_reading_threads_end_with_their_consumer(tmp_path, suffix, small_batches):
    batches = scan(
        [write_table(tmp_path / f"{i}.{suffix}", x=range(50)) for i in range(3)]
    ).batches()
    before = set(threading.enumerate())
    next(batches)
    readers = set(threading.enumerate()) - before
    del batches
    assert readers and not any(reader.is_alive() for reader in readers)


def test_scan_rejects_paths_without_files(tmp_path):
    for paths, cause in [
        (tmp_path / "*", "no such"),
        (tmp_path, "not a regular"),
        ([], "no files"),
    ]:
        with pytest.raises(ValueError, match=cause):
            scan(paths)
