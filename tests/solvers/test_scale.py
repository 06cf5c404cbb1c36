"""Fits are equivariant under the scale and origin of each column, and invariant to its dtype."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lr_jax as lr

X, Y = np.repeat([0, 0, 1, 1], [2, 6, 4, 2]), np.repeat([1, 0, 1, 0], [2, 6, 4, 2])

seeds = st.integers(0, 2**32 - 1)
losses = st.sampled_from(["logistic", "quadratic", "poisson", "softmax"])


def fit_problem(*args, **options):
    return lr.minimize(lr.Problem(*args, **options))


def make_dataset(seed, loss):
    """Return 30 rows. The first 12 repeat four points with every class, preventing separation."""
    rng = np.random.default_rng(seed)
    X, class_count = rng.normal(size=(30, 3)), 2 if loss == "logistic" else 3
    X[:12] = np.repeat(X[:4], 3, axis=0)
    return rng, X, np.append(np.arange(12) % class_count, rng.integers(class_count, size=18))


@pytest.mark.parametrize("scale", [1e-100, 1e-5, 1e9, 1e100])
def test_coef_scales_inversely_with_column(scale):
    assert_allclose(fit_problem(X * scale, Y).coef, np.log(6) / scale, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("origin", [1_800_000_000, 1_800_000_000_000])
def test_timestamp_column_keeps_precision(dtype, origin):
    fit = fit_problem((origin + 3600 * X).astype(dtype), Y)
    assert_allclose(fit.coef, np.log(6) / 3600, rtol=1e-10)


def test_indicator_keeps_precision_with_large_column():
    a, flag = np.repeat([0, 1, 2], 2), np.tile([0, 1], 3)
    y = 1 + 2 * a + 5 * flag + np.array([0.1, -0.1, -0.2, 0.2, 0.1, -0.1])
    fit = fit_problem(np.column_stack([a * 1e7, flag]), y, "quadratic")
    assert_allclose([fit.intercept, *fit.coef], [1, 2e-7, 5], rtol=1e-12)


def test_float32_rows_are_summed_in_float64():
    X = np.repeat(np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]) + 4000, 5000, axis=0)
    assert_allclose(fit_problem(X, 1 + 2 * (X[:, 0] - 4000), "quadratic").coef, [2, 0], atol=1e-10)


def test_rare_events_give_exact_log_odds_ratio():
    y = np.isin(np.arange(40_000), [0, 20_000, 20_001, 20_002, 20_003])
    assert fit_problem(np.repeat([0, 1], 20_000), y).coef[0] == pytest.approx(1.3864444, abs=1e-7)


def test_coef_is_invariant_to_target_shift():
    _, X, y = make_dataset(0, "quadratic")
    assert_allclose(
        fit_problem(X, y + 1e9, "quadratic").coef, fit_problem(X, y, "quadratic").coef, atol=1e-6
    )


@pytest.mark.parametrize("size", [1e-12, 1e12])
@pytest.mark.parametrize("loss", ["quadratic", "poisson"])
def test_predictions_scale_with_target(loss, size):
    _, X, y = make_dataset(0, loss)
    assert_allclose(
        fit_problem(X, y * size, loss).predict(X), fit_problem(X, y, loss).predict(X) * size
    )


@given(seeds, losses)
def test_coef_is_invariant_to_row_order(seed, loss):
    rng, X, y = make_dataset(seed, loss)
    order = rng.permutation(30)
    assert_allclose(
        fit_problem(X[order], y[order], loss).coef, fit_problem(X, y, loss).coef, atol=1e-10
    )


@given(seeds, losses)
def test_fit_is_equivariant_to_affine_column_transforms(seed, loss):
    rng, X, y = make_dataset(seed, loss)
    units, origins = 10 ** rng.uniform(-9, 9, 3) * rng.choice([-1, 1], 3), rng.normal(0, 1e4, 3)
    expected, transformed = fit_problem(X, y, loss), fit_problem((X + origins) * units, y, loss)
    assert_allclose(transformed.coef * units, expected.coef, atol=1e-8)
    assert_allclose(transformed.predict((X + origins) * units), expected.predict(X), atol=1e-8)


@given(seeds, losses, st.sampled_from([0, 0.1]))
def test_integer_weights_match_repeated_rows(seed, loss, l2):
    rng, X, y = make_dataset(seed, loss)
    counts = rng.integers(0, 3, 30).clip(np.arange(30) < 12)
    weighted = fit_problem(X, y, loss, weights=counts, l2=l2)
    repeated = fit_problem(X.repeat(counts, axis=0), y.repeat(counts), loss, l2=l2)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-10)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-12)
