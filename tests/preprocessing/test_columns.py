"""Column types as libraries provide them, and the levels that they give."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import lr_jax as lr

Y = np.arange(12.0)
SIZES = ["mid", "high", "low"] * 4
ORDER = ["low", "mid", "high"]
LARGE_CODES = [2**60 + 1, 2**60 + 2] * 6


def get_terms(values, **options):
    return lr.Problem({"x": values}, Y, "quadratic", **options).terms


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(SIZES, ORDER, ordered=True),
        pd.Series(pd.Categorical(SIZES, ["unused", *ORDER])),
        pl.Series(SIZES, dtype=pl.Enum(ORDER)),
        pa.array(pd.Categorical(SIZES, ORDER, ordered=True)),
    ],
)
def test_declared_order_gives_the_baseline_and_the_class_order(values):
    assert get_terms(values) == ("x[mid]", "x[high]")
    assert lr.Problem(Y, values, "softmax").classes == tuple(ORDER)


def test_order_of_appearance_is_not_a_declared_order():
    assert get_terms(pl.Series(SIZES, dtype=pl.Categorical)) == ("x[low]", "x[mid]")
    assert get_terms(pd.Series(["9", "10"] * 6, dtype="category")) == ("x[10]",)


def test_reference_levels_choose_the_baseline():
    assert get_terms(SIZES, reference_levels={"x": "MID"}) == ("x[high]", "x[low]")
    assert get_terms([1, 2] * 6, categorical="x", reference_levels={"x": 2.0}) == ("x[1]",)
    with pytest.raises(ValueError, match="'huge' does not occur in column 'x'"):
        get_terms(SIZES, reference_levels={"x": "huge"})
    with pytest.raises(ValueError, match="'x', which is not a category.*categorical="):
        get_terms([1, 2] * 6, reference_levels={"x": 2})
    with pytest.raises(TypeError, match="reference_levels="):
        get_terms(SIZES, categorical={"x": "low"})


def test_bins_and_periods_have_readable_names_in_order():
    assert get_terms(pd.cut(Y + 1, [0, 5, 10, 15])) == ("x[(5, 10]]", "x[(10, 15]]")
    quarters = pd.Series(pd.period_range("2020Q1", periods=3, freq="Q").repeat(4))
    expected = ("x[2020Q2]", "x[2020Q3]")
    assert (
        get_terms(quarters, categorical="x") == get_terms(quarters.astype("category")) == expected
    )


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pl.Series, pa.array])
def test_large_integer_codes_stay_distinct(convert):
    assert get_terms(convert(LARGE_CODES), categorical="x") == (f"x[{2**60 + 2}]",)
    assert lr.Problem(Y, convert(LARGE_CODES), "softmax").classes == tuple(LARGE_CODES[:2])


@pytest.mark.parametrize(
    "values",
    [
        pa.DictionaryArray.from_arrays([0, 1, 2] * 4, ["a", None, "b"]),
        ["a", np.nan, "b"] * 4,
        np.ma.array(["a", "c", "b"] * 4, mask=[0, 1, 0] * 4),
        pd.Series(["a", pd.NA, "b"] * 4, dtype=object),
    ],
)
def test_null_labels_are_missing(values):
    with pytest.raises(ValueError, match="4 in column 'x' .first at row 1"):
        get_terms(values)
    assert get_terms(values, missing="drop") == ("x[b]",)


FLAGS = np.arange(12) % 2


@pytest.mark.parametrize(
    "X",
    [
        pd.get_dummies(pd.Series(FLAGS), sparse=True, drop_first=True),
        pa.record_batch({"x": FLAGS}),
        frozendict(x=FLAGS),
        pl.DataFrame({"x": FLAGS}).cast(pl.Int128),
        pl.LazyFrame({"x": FLAGS}),
        {"x": jnp.asarray(FLAGS)},
        [{"x": flag} for flag in FLAGS],
    ],
    ids=lambda X: type(X).__name__,
)
def test_containers_are_read(X):
    assert_allclose(lr.Problem(X, Y, "quadratic").data.in_memory_block.X.to_dense()[:, 0], FLAGS)


def test_integers_beyond_64_bits_are_numbers():
    problem = lr.Problem(pd.DataFrame({"x": [2**70, 1]}), [0, 1])
    assert problem.data.in_memory_block.X.to_dense()[:, 0].tolist() == [2.0**70, 1]


@pytest.mark.parametrize(
    ("X", "error", "cause"),
    [
        (pd.DataFrame(np.eye(2), columns=[1, "1"]), ValueError, "2 columns named '1'"),
        (sparse.csr_array(np.eye(2) * 1j), TypeError, "real numbers"),
        ({"x": pd.Series([1, 2]), "z": pd.Series([1, 2])[::-1]}, ValueError, "another order"),
        ({"x": [1j, 2]}, TypeError, "plain type"),
        ({"x": [1, "a"]}, TypeError, "plain type"),
        ({"x": [1, 2], "z": [1, 2, 3]}, ValueError, "2 in 'x' and 3 in 'z'"),
        ({"x": [1, 2], "z": [None, None]}, ValueError, "'z' lacks 2 of 2 values, so it is empty"),
    ],
)
def test_invalid_columns_are_rejected(X, error, cause):
    with pytest.raises(error, match=cause) as caught:
        lr.Problem(X, [0, 1])
    assert isinstance(caught.value, lr.InputError)


def test_labels_whose_case_may_matter_are_not_merged():
    genotypes = ["AA", "Aa", "aa", "unknown"] * 3
    with pytest.raises(ValueError, match="'AA', 'Aa', 'aa'.*exact_labels=True"):
        get_terms(genotypes)
    assert len(get_terms(genotypes, exact_labels=True)) == 3
    assert get_terms(["Bern"] * 5 + ["Oslo"] * 6 + ["oslo"]) == ("x[Oslo]",)
    assert get_terms(["Bern", "Oslo", "Oslo", "OSLO"] * 3) == ("x[Oslo]",)


def test_label_that_occurs_once_is_named_with_its_original_row():
    labels = [None, *["Absent", "Present"] * 10, "Absent."]
    problem = lr.Problem({"x": labels}, np.arange(22) % 3 == 0, missing="drop")
    assert "'Absent.' occurs only once, in row 21" in problem.notes[-1]
    with pytest.raises(ValueError, match="'Absent.' occurs only once, in row 21"):
        lr.Problem(np.arange(22), labels, missing="drop")
