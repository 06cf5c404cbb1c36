"""The products of a CategoricalMatrix equal those of its indicator columns."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lr_jax.data.categorical import CategoricalMatrix
from lr_jax.data.dense import DenseMatrix


@given(st.lists(st.sampled_from([1, 2, 7, 40, 300]), min_size=1, max_size=5), st.integers(0, 99))
def test_products_equal_those_of_the_indicators(level_counts, seed):
    rng, row_count = np.random.default_rng(seed), 50
    numeric_values, levels = (
        rng.normal(size=(row_count, len(level_counts))),
        [rng.integers(s, size=row_count) for s in level_counts],
    )
    starts = np.cumsum([0, *level_counts])  # each category follows one numeric column
    terms = [
        slice(start + 1, start + size) for start, size in zip(starts, level_counts, strict=False)
    ]
    X = CategoricalMatrix.from_levels(DenseMatrix(numeric_values), levels, terms, starts[-1])
    expected = np.hstack(
        [np.eye(size)[level] for size, level in zip(level_counts, levels, strict=True)]
    )
    expected[:, starts[:-1]] = numeric_values

    coef, weights = rng.normal(size=(3, starts[-1])), rng.random(row_count)
    assert_allclose(X.to_dense(), expected)
    assert_allclose(X.matvec(coef), coef @ expected.T, atol=1e-12)
    assert_allclose(X.rmatvec(weights), weights @ expected, atol=1e-12)
    assert_allclose(X.compute_gram(weights), expected.T * weights @ expected, atol=1e-12)
