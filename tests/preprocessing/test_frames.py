"""Frames, against least squares on a design that is written out by hand."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr

ROW_COUNT = 40
_rng = np.random.default_rng(0)
DAYS = _rng.integers(19_000, 20_000, ROW_COUNT).tolist()
COLUMNS = {
    "age": _rng.normal(40, 10, ROW_COUNT).tolist(),
    "city": _rng.choice(["rome", "bern", "oslo"], ROW_COUNT, p=[0.6, 0.2, 0.2]).tolist(),
    "member": (_rng.random(ROW_COUNT) < 0.5).tolist(),
    "joined": [date(1970, 1, 1) + timedelta(days) for days in DAYS],
    "y": _rng.normal(size=ROW_COUNT).tolist(),
}
Y = np.array(COLUMNS["y"])
TERMS = ("age", "city[oslo]", "city[rome]", "member", "joined")
CITY = np.array(COLUMNS["city"])
DESIGN = np.column_stack([COLUMNS["age"], CITY == "oslo", CITY == "rome", COLUMNS["member"], DAYS])


def create_typed_pandas_frame(columns):
    create_frame = pd.DataFrame(columns).convert_dtypes()
    return create_frame.astype({"city": "category", "joined": "datetime64[ns]"})


def create_typed_polars_frame(columns):
    return pl.DataFrame(columns).cast({"city": pl.Categorical, "joined": pl.Datetime("ms")})


@pytest.fixture(
    params=[pd.DataFrame, pl.DataFrame, create_typed_pandas_frame, create_typed_polars_frame]
)
def create_frame(request):
    return lambda **changes: request.param(COLUMNS | changes)


def fit_least_squares(X, **options):
    return lr.minimize(lr.Problem(X, "y", "quadratic", **options))


def assert_least_squares(fit, design, y):
    expected = np.linalg.lstsq(design - design.mean(axis=0), y - y.mean())[0]
    assert_allclose(fit.coef, expected, rtol=1e-8)


def replace_value(name, row, value=None):
    return {name: [value if i == row else old for i, old in enumerate(COLUMNS[name])]}


COLUMNS_WITH_MISSING = (
    replace_value("age", 1)
    | replace_value("city", 2)
    | replace_value("member", 3)
    | replace_value("joined", 4)
)


def test_categories_booleans_and_dates_are_encoded(create_frame):
    fit = fit_least_squares(create_frame())
    assert (fit.terms, fit.target, fit.n) == (TERMS, "y", ROW_COUNT)
    assert_least_squares(fit, DESIGN, Y)
    assert_allclose(fit.predict(create_frame()), DESIGN @ fit.coef + fit.intercept, atol=1e-10)


def test_weights_and_offset_by_name(create_frame):
    counts, offset = np.arange(ROW_COUNT) % 3, np.linspace(0, 1, ROW_COUNT)
    table = create_frame(w=counts, o=offset)
    fit = fit_least_squares(table, weights="w", offset="o")
    assert_least_squares(fit, DESIGN.repeat(counts, axis=0), (Y - offset).repeat(counts))
    assert_allclose(fit.predict(table) - fit.predict(table, offset=0), offset, atol=1e-10)


@pytest.mark.parametrize("name", COLUMNS)
def test_missing_value_error_names_column_and_row(create_frame, name):
    with pytest.raises(ValueError, match=f"1 in .*{name}.*row 5"):
        fit_least_squares(create_frame(**replace_value(name, 5)))


def test_drop_excludes_incomplete_rows(create_frame):
    table = create_frame(**COLUMNS_WITH_MISSING, **replace_value("y", 0))
    fit = fit_least_squares(table, missing="drop")
    assert fit.n == ROW_COUNT - 5
    assert_least_squares(fit, DESIGN[5:], Y[5:])
    assert np.flatnonzero(np.isnan(fit.predict(table))).tolist() == [1, 2, 3, 4]


def test_impute_fills_features_but_never_the_target(create_frame):
    table = create_frame(**COLUMNS_WITH_MISSING, **replace_value("y", 0))
    design = DESIGN.copy()
    design[2, 1:3] = 0, 1
    for row, column in ((1, 0), (3, 3), (4, 4)):
        design[row, column] = np.delete(DESIGN[:, column], [0, row]).mean()
    fit = fit_least_squares(table, missing="impute")
    assert_least_squares(fit, design[1:], Y[1:])
    assert_allclose(fit.predict(table), design @ fit.coef + fit.intercept, atol=1e-10)


def test_prediction_matches_columns_by_name_in_either_library(create_frame):
    fit = fit_least_squares(create_frame())
    other = {"note": ["n/a"] * ROW_COUNT} | dict(reversed(COLUMNS.items()))
    for library in (pd.DataFrame, pl.DataFrame):
        assert_allclose(fit.predict(library(other)), fit.predict(create_frame()), atol=1e-10)
        assert_allclose(
            fit.predict(library(other)[7:8]), fit.predict(create_frame())[7], atol=1e-10
        )
    with pytest.raises(ValueError, match="no column 'age'"):
        fit.predict(pd.DataFrame(other).drop(columns="age"))


def test_unseen_level_is_rejected_or_scored_as_baseline(create_frame):
    fit, table = fit_least_squares(create_frame()), create_frame(**replace_value("city", 6, "kyiv"))
    with pytest.raises(ValueError, match="'city'.*'kyiv'.*row 6.*unseen="):
        fit.predict(table)
    as_baseline = fit.predict(create_frame(**replace_value("city", 6, "bern")))
    assert_allclose(fit.predict(table, unseen="baseline"), as_baseline)


def test_case_variants_of_a_level_are_merged_with_a_note():
    table = pd.DataFrame(COLUMNS | replace_value("city", 0, f" {CITY[0].upper()}"))
    fit = fit_least_squares(table)
    assert_least_squares(fit, DESIGN, Y)
    assert "one label" in fit.notes[0]
    assert len(lr.Problem(table, "y", "quadratic", exact_labels=True).terms) == len(TERMS) + 1


def test_numbers_as_categories_sort_by_value(create_frame):
    problem = lr.Problem(
        create_frame(age=[10, 9, 100, 9] * 10), "y", "quadratic", categorical=["age"]
    )
    assert problem.terms[:2] == ("age[10]", "age[100]")


def test_identifier_column_is_rejected(create_frame):
    with pytest.raises(ValueError, match="'name'.*identifier"):
        fit_least_squares(create_frame(name=[f"person {i}" for i in range(ROW_COUNT)]))


def test_misaligned_series_is_rejected():
    table = pd.DataFrame(COLUMNS)
    with pytest.raises(ValueError, match="index"):
        lr.Problem(table[["age"]], table["y"].sort_values(), "quadratic")


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [0, 2, 1], [2, 0]])
def test_columns_sharing_one_buffer_are_read_in_order(order):
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    problem, coef = lr.Problem(pd.DataFrame(X)[order], Y, "quadratic"), np.add(order, 1)
    assert problem.value(coef) == pytest.approx(((X[:, order] @ coef - Y) ** 2).mean())


def test_an_empty_column_that_drops_every_row_is_named():
    columns = {"x": [1.0, None, 3.0], "note": [np.nan] * 3, "y": [0, 1, 1]}
    with pytest.raises(ValueError, match="column 'note' lacks 3"):
        lr.Problem(columns, "y", missing="drop")
