"""Sums over the blocks of large arrays, against plain NumPy sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import lr_jax as lr
from lr_jax.data import partitioned


@pytest.mark.parametrize("worker_count", [1, 16])
@pytest.mark.parametrize("column_count", [1, 37, 4096])
def test_every_row_counts_once(column_count, worker_count, monkeypatch):
    monkeypatch.setattr(partitioned, "WORKER_COUNT", worker_count)
    rng, row_count = np.random.default_rng(0), 2**21 // column_count + 11
    X, coef = rng.random((row_count, column_count)), rng.normal(size=column_count) / column_count
    y, weights, offset = rng.random((row_count, 3)).T  # strided vectors
    problem = lr.Problem(X, y, weights=weights, offset=offset)

    z, share = X @ coef + 0.5 + offset, weights / weights.sum()
    assert problem.value(coef, 0.5) == pytest.approx(share @ (np.logaddexp(0, z) - y * z), 1e-12)
    assert_allclose(problem.gradient(coef, 0.5)[0], (share * (expit(z) - y)) @ X, rtol=1e-10)
