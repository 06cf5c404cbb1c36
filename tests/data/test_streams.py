"""Files that are read again on every pass."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lr_jax as lr
from lr_jax.io.scanning import Scan
from tests.data import cases


@pytest.fixture(params=["parquet", "csv"])
def files(request, tmp_path):
    cases.write_files(tmp_path, request.param)
    return sorted(tmp_path.glob(f"*.{request.param}"))


def test_files_sorted_by_label_with_a_late_category(files, monkeypatch):
    assert set(lr.read(files[0])["y"].to_pylist()) == {"no"}
    # Small batches, so that most hold one label and only the last holds every city.
    monkeypatch.setattr("lr_jax.io.scanning.PARTITION_BYTES", 1)
    scan, (X, y) = lr.scan(files), cases.create_arrays()
    X = np.delete(X, 5, axis=1)  # an unpenalized model has no term for the first city
    assert len(list(scan.batches())) >= 3
    fit, expected = lr.minimize(lr.Problem(scan, "y")), lr.minimize(lr.Problem(X, y), lr.Newton())
    assert "oslo" in fit.terms[-1]
    assert fit.classes == ("no", "yes")
    assert fit.passes <= 8
    assert fit.objective == pytest.approx(expected.objective, rel=1e-10)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-3)
    np.testing.assert_allclose(
        fit.decision_function(scan), X @ fit.coef + fit.intercept, atol=1e-12
    )


@pytest.mark.parametrize("change", ["truncated", "grown", "removed"])
def test_error_names_changed_file(files, change):
    problem, content = lr.Problem(lr.scan(files), "y"), files[1].read_bytes()
    if change == "removed":
        files[1].unlink()
    else:
        files[1].write_bytes(content[: len(content) // 2] if change == "truncated" else 2 * content)
    with pytest.raises(ValueError, match=files[1].name):
        lr.minimize(problem)


def test_error_names_file_with_mismatched_columns(files):
    other = cases.create_frame()[:10].rename(columns={"c": "z"})
    getattr(other, f"to_{files[2].suffix[1:]}")(files[2], index=False)
    with pytest.raises(ValueError, match=files[2].name):
        lr.Problem(lr.scan(files), "y")


def test_statistics_pass_draws_subsample_and_later_reads_count_as_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("lr_jax.preprocessing.reservoir.MAX_SUBSAMPLE_ELEMENT_COUNT", 40_000)
    rng, reads, iter_partitions = np.random.default_rng(0), [], Scan.iter_partitions
    X = np.sort(rng.normal(size=(200_000, 3)), axis=0)
    X[:, 1:] = rng.normal(size=(len(X), 2))
    y = 1.0 * (rng.logistic(size=len(X)) < X @ [1, -1, 0.5])
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    pq.write_table(table, tmp_path / "rows.parquet")
    monkeypatch.setattr(
        Scan, "iter_partitions", lambda *a, **k: reads.append(1) or iter_partitions(*a, **k)
    )

    problem = lr.Problem(lr.scan(tmp_path / "rows.parquet"), "y")
    subsample, fit = problem.data.partitions.sample, lr.minimize(problem)
    assert 4_000 < subsample.row_count < 11_000
    assert subsample.weights.sum() == pytest.approx(len(X))
    assert subsample.y.mean() == pytest.approx(y.mean(), abs=0.03)
    assert len(reads) == 1 + fit.passes <= 6
    lr.infer(problem, fit)
    assert len(reads) == 1 + fit.passes + 3
    assert fit.objective == pytest.approx(
        lr.minimize(lr.Problem(X, y), lr.Newton()).objective, 1e-9
    )
