"""New rows in every container, read as the training rows were."""

import tracemalloc
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax.preprocessing.features import Feature
from lr_jax.preprocessing.prediction import compute_linear_predictor, iterate_predictions
from lr_jax.preprocessing.schema import Schema

# P(y = 1) is 1/4 where x is 0, and 2/3 where it is 1.
X, Y = np.repeat([0, 0, 1, 1], [2, 6, 4, 2]), np.repeat([1, 0, 1, 0], [2, 6, 4, 2])


def fit_two_values(first, second, **options):
    return lr.minimize(lr.Problem({"x": [(first, second)[x] for x in X]}, Y, **options))


def test_one_record_or_a_list_of_records():
    fit = fit_two_values("a", "b")
    assert_allclose(fit.predict({"note": [1, 2], "x": "b"}), [2 / 3])
    assert_allclose(fit.predict([{"x": "a"}, {"x": "b", "note": 1}]), [1 / 4, 2 / 3])
    assert_allclose(fit.predict(pd.DataFrame({"x": ["b"], "note": [1]}).iloc[0]), [2 / 3])
    assert fit.predict([]).shape == (0,)
    with pytest.raises(ValueError, match="1 in column 'x' .first at row 1"):
        fit.predict([{"x": "a"}, {}])
    with pytest.raises(ValueError, match="no column 'x'"):
        fit.predict({"z": 1})


def test_none_in_a_record_is_a_missing_value_of_any_type():
    fit = fit_two_values(date(2020, 1, 1), date(2020, 1, 2), missing="drop")
    assert np.isnan(fit.predict({"x": None})).all()


def test_durations_and_numbers_are_not_interchangeable():
    fit = fit_two_values(timedelta(0), timedelta(hours=1))
    assert_allclose(fit.predict({"x": np.array([3600], "m8[s]")}), [2 / 3])
    with pytest.raises(TypeError, match="holds a number, but held a duration"):
        fit.predict({"x": [3600]})
    with pytest.raises(TypeError, match="holds a duration, but held a number"):
        fit_two_values(0, 1).predict({"x": timedelta(hours=1)})


def test_time_zones_are_converted_and_required():
    start = pd.Timestamp("2024-05-01 09:00", tz="Asia/Tokyo")
    fit = fit_two_values(start, start + timedelta(hours=1))
    assert_allclose(fit.predict({"x": datetime(2024, 5, 1, tzinfo=UTC)}), [1 / 4])
    with pytest.raises(TypeError, match="without a time zone, but held a date with"):
        fit.predict({"x": datetime(2024, 5, 1, 9)})
    with pytest.raises(TypeError, match="mixes dates with and without"):
        fit.predict({"x": [start, datetime(2024, 5, 1, 9)]})


def test_date_classes_are_returned_as_dates():
    days = [date(2020, 1, 1), date(2020, 1, 2)]
    fit = lr.minimize(lr.Problem(X, [days[y] for y in Y], positive=days[1]))
    assert fit.classify([0, 1]).tolist() == days
    assert fit_two_values(*days, categorical="x").terms == ("x[2020-01-02]",)


@pytest.mark.parametrize(
    "rows",
    [
        {"x": [-999, 1]},
        {"x": np.array([-99.99, 1], np.float32)},
        [{"x": "?"}, {"x": 1.0}],
        np.array([[-999.0], [1]]),
    ],
)
def test_missing_value_codes_are_imputed(rows):
    schema = fit_two_values(0, 1, missing="impute").schema
    z = compute_linear_predictor(schema, np.ones(1), rows, na=("-999", "-99.99", "?"))
    assert_allclose(z, [6 / 14, 1])


def test_missing_value_code_among_labels_is_imputed():
    schema = fit_two_values("a", "b", missing="impute").schema
    rows = pd.DataFrame({"x": [" ?", "b"]})
    assert compute_linear_predictor(schema, np.ones(1), rows, na=("?",)).tolist() == [0, 1]


@pytest.mark.parametrize("container", ["pandas", "polars", "fixed size", "matrix", "scan"])
def test_list_column_gives_one_term_for_each_entry(container, tmp_path):
    rng = np.random.default_rng(0)
    matrix, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    pq.write_table(pa.table({"e": matrix.tolist(), "y": y}), tmp_path / "rows.parquet")
    table = {
        "pandas": lambda: pd.DataFrame({"e": list(matrix), "y": y}),
        "polars": lambda: pl.DataFrame({"e": matrix.tolist(), "y": y}),
        "fixed size": lambda: pl.DataFrame({"e": matrix, "y": y}),
        "matrix": lambda: {"e": matrix, "y": y},
        "scan": lambda: lr.scan(tmp_path / "rows.parquet"),
    }[container]()
    fit = lr.minimize(lr.Problem(table, "y", "quadratic", intercept=False))
    assert fit.terms == ("e[0]", "e[1]", "e[2]")
    assert_allclose(fit.coef, np.linalg.lstsq(matrix, y)[0])
    assert_allclose(fit.predict(table), matrix @ fit.coef)
    assert_allclose(fit.predict({"e": [1, 0, 0]}), fit.coef[:1])
    with pytest.raises(TypeError, match="lists of 2 numbers, but of 3"):
        fit.predict({"e": [1, 0]})


def test_null_list_is_missing_and_ragged_lists_are_rejected():
    problem = lr.Problem({"e": [[1, 2], None, [3, 6]]}, [0, 1, 1], missing="impute")
    assert problem.data.in_memory_block.X.to_dense()[1].tolist() == [2, 4]
    with pytest.raises(ValueError, match="'e' holds lists of 1 to 2 values"):
        lr.Problem({"e": [[1, 2], [3]]}, [0, 1])


def test_many_classes_are_predicted_in_bounded_blocks():
    rng = np.random.default_rng(0)
    rows, coef = rng.normal(size=(40_000, 2)), rng.normal(size=(1000, 2))
    tracemalloc.start()
    best = compute_linear_predictor(Schema(2), coef, rows, transform=lambda z: z.argmax(axis=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 1000 * 8
    assert best[::97].tolist() == (rows[::97] @ coef.T).argmax(axis=1).tolist()
    assert max(z.size for z in iterate_predictions(Schema(2), coef, rows[:3000])) <= 2**20


def test_missing_row_in_a_late_block_is_located():
    rows = np.zeros((70_000, 1))
    rows[69_000] = np.nan
    with pytest.raises(ValueError, match="row 69000"):
        compute_linear_predictor(Schema(1), np.ones(1), rows)
    z = compute_linear_predictor(Schema(1, missing="drop"), np.ones(1), rows)
    assert np.flatnonzero(np.isnan(z)).tolist() == [69_000]


def test_name_comparisons_grow_linearly_with_the_text_columns():
    class CountedName(str):
        comparison_count = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            CountedName.comparison_count += 1
            return str.__eq__(self, other)

    names = [CountedName(f"c{index}") for index in range(1000)]
    schema = Schema(1000, tuple(Feature(name, "category", ("a", "b")) for name in names), True)
    z = compute_linear_predictor(schema, np.ones(1000), dict.fromkeys(names, ("a", "b")))
    assert z.tolist() == [0, 1000]
    assert CountedName.comparison_count < 20 * 1000


def test_exposure_scales_the_predicted_count():
    table = {"x": [0, 0, 1, 1], "years": [1, 3, 2, 2], "claims": [1, 3, 5, 7]}
    fit = lr.minimize(lr.Problem(table, "claims", "poisson", exposure="years"))
    assert_allclose(fit.predict(table), [1, 3, 6, 6])
    assert_allclose(fit.predict({"x": [0, 1]}, exposure=1), [1, 3])
    assert fit.predict({"x": 1, "years": 0}).tolist() == [0]
    with pytest.raises(ValueError, match="exposure must be positive, but row 1 has 0"):
        lr.Problem(table, "claims", "poisson", exposure=[1, 0, 1, 1])
    with pytest.raises(ValueError, match="log link"):
        lr.Problem(table, "claims", "quadratic", exposure="years")
