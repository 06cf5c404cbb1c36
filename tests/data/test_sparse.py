"""Sparse matrices too wide for a Hessian."""

import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import lr_jax as lr
from lr_jax.data.sparse import SparseMatrix

ROW_COUNT = 2000


def create_dataset(column_count):
    rng = np.random.default_rng(0)
    indices = (
        np.repeat(np.arange(ROW_COUNT), 20),
        (column_count * rng.random(20 * ROW_COUNT) ** 3).astype(np.int32),
    )
    X = sparse.csr_array(
        (rng.normal(1, size=20 * ROW_COUNT), [v.astype(np.int32) for v in indices]),
        (ROW_COUNT, column_count),
    )
    return X, X[:, :30] @ rng.normal(size=30) + rng.logistic(size=ROW_COUNT)


@pytest.mark.parametrize(
    ("loss", "penalty", "reference"),
    [
        # scikit-learn's ridge has no ½ on the penalty, and its lasso has one on the loss.
        ("quadratic", {"l2": 1e-3}, Ridge(1e-3 * ROW_COUNT / 2, solver="sparse_cg", tol=1e-13)),
        ("quadratic", {"l1": 2e-2}, Lasso(2e-2 / 2, tol=1e-13, max_iter=10**5)),
        (
            "logistic",
            {"l2": 1e-3},
            LogisticRegression(alpha=1e-3 * ROW_COUNT, solver="newton-cg", tol=1e-10),
        ),
    ],
    ids=["ridge", "lasso", "logistic ridge"],
)
def test_wide_fits_match_scikit_learn(loss, penalty, reference):
    X, y = create_dataset(3000)
    y = y > 0 if loss == "logistic" else y
    problem = lr.Problem(X, y, loss, **penalty)
    fit, coef, intercept = (
        lr.minimize(problem),
        reference.fit(X, y).coef_.ravel(),
        np.sum(reference.intercept_),
    )
    assert fit.objective == pytest.approx(problem.value(coef, intercept), rel=1e-9)
    np.testing.assert_allclose(fit.coef, coef, atol=2e-4)
    np.testing.assert_allclose(fit.decision_function(X), X @ coef + intercept, atol=1e-3)
    if "l1" in penalty:
        assert np.array_equal(fit.coef != 0, coef != 0)


@pytest.mark.parametrize("penalty", [{"l2": 1e-2}, {"l1": 5e-3}], ids=["ridge", "lasso"])
def test_wide_matrix_is_never_densified(penalty):
    X, y = create_dataset(100_000)
    tracemalloc.start()
    try:
        assert lr.minimize(lr.Problem(X, y > 0, **penalty)).converged
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 10


def test_duplicate_entries_are_summed_without_mutating_input():
    X = sparse.csr_array(([1.0, 2.0, 4.0], [1, 1, 0], [0, 2, 3]))
    assert SparseMatrix.from_scipy(X).compute_gram_diagonal(np.ones(2)).tolist() == [16, 9]
    assert X.data.tolist() == [1, 2, 4]


@given(st.integers(0, 2**32), st.integers(0, 11), st.integers(1, 20))
def test_block_products_match_dense_rows(seed, start, length):
    rng, row_slice = np.random.default_rng(seed), slice(start, start + length)
    values = rng.normal(size=(12, 5)) * (rng.random((12, 5)) < 0.3)
    block, X = SparseMatrix.from_scipy(values).take(row_slice), values[row_slice]
    coef, weights = rng.normal(size=(3, 5)), rng.normal(size=len(X))
    np.testing.assert_allclose(block.matvec(coef), coef @ X.T, atol=1e-12)
    np.testing.assert_allclose(block.rmatvec(weights), weights @ X, atol=1e-12)
    np.testing.assert_allclose(block.compute_gram(weights), X.T * weights @ X, atol=1e-12)
    np.testing.assert_allclose(block.compute_gram_diagonal(weights), weights @ X**2, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "variant", "columns"),
    [
        ("logistic", "graded", "'x5'"),
        ("logistic", "difference", "'x[56]', 'x[56]'"),
        ("softmax", "difference", "'x[56]', 'x[56]'"),
        ("logistic", "outlier", None),
    ],
)
def test_separation_is_proved_on_thousands_of_columns(loss, variant, columns):
    rng, row_count, class_count = np.random.default_rng(0), 20_000, 3 if loss == "softmax" else 2
    shape = row_count, 2100 if class_count == 2 else 700
    X = sparse.random_array(shape, density=0.01, rng=rng, data_sampler=rng.standard_normal).tolil()
    y = rng.integers(class_count, size=row_count)
    is_marked = (y == 1) & (np.arange(row_count) % 50 == 0)
    x6 = X[:, [6]].toarray()[:, 0]
    x5 = {
        "graded": is_marked * rng.uniform(0.1, 1, row_count),
        "difference": x6 + is_marked,
        "outlier": y + rng.normal(size=row_count) + 100 * is_marked,
    }
    X[:, 5] = x5[variant][:, None]
    fit = lr.minimize(lr.Problem(X.tocsr(), y, loss), warn=False)
    assert fit.status == ("separated" if columns else "converged")
    assert not columns or re.search(f"separated by {columns}:", fit.message)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_empty_columns_get_zero_and_change_no_other_coefficient(loss):
    rng = np.random.default_rng(0)
    used = sparse.random_array((300, 40), density=0.2, rng=rng, format="csr")
    X = sparse.csr_array((used.data, used.indices * 100, used.indptr), (300, 4000))
    y = rng.integers(2 if loss == "logistic" else 3, size=300)
    expected, actual = (lr.minimize(lr.Problem(matrix, y, loss, l2=0.01)) for matrix in (used, X))
    np.testing.assert_allclose(actual.coef[..., ::100], expected.coef, atol=1e-12)
    assert np.count_nonzero(actual.coef) == expected.coef.size
