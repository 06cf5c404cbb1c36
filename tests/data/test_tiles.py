"""Passes over a large array in compiled tiles, against a gradient derived by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import lr_jax as lr
from lr_jax._utils.arrays import enable_float64
from lr_jax.data import tiles
from lr_jax.errors import InputValueError
from lr_jax.solvers.design_cache import DesignCache

COLUMN_COUNT, TILE_LENGTH = 60, 272


@pytest.fixture(autouse=True)
def use_short_windows(monkeypatch):
    monkeypatch.setattr(tiles, "TILE_WINDOW_ELEMENT_COUNT", 16 * TILE_LENGTH * COLUMN_COUNT)


@pytest.mark.parametrize(
    ("extra_row_count", "lead", "center", "noise_scale", "is_tiled"),
    [
        (2 * tiles.MARGIN, 0, 5, 1, True),  # no incomplete tile
        (2 * tiles.MARGIN - 1, 3, 5, 1, True),  # the longest incomplete tile
        (100, 7, 0, 3e-4, True),
        (100, 1, 1e6, 1, False),  # X itself would lose six digits
    ],
)
@enable_float64()
def test_tiles_sum_every_row_once(extra_row_count, lead, center, noise_scale, is_tiled):
    rng, row_count = np.random.default_rng(0), 37 * TILE_LENGTH + extra_row_count
    X = rng.normal(size=lead + row_count * COLUMN_COUNT)[lead:].reshape(row_count, COLUMN_COUNT)
    X[:, 1] = X[:, 0] + noise_scale * X[:, 1]
    X += center
    y, weights, offset = rng.integers(2, size=row_count), *rng.random((2, row_count))
    model = lr.Problem(X, y, weights=weights, offset=offset).model
    objective = DesignCache(model).precondition(model.penalty, is_iterative=True).objective
    assert isinstance(objective.data, tiles.TiledData) == is_tiled

    params = rng.normal(0, 0.1, objective.parameter_count)
    design = objective.preconditioner.materialize(model.data.partitions[0].X).to_dense()
    z, iterate = design @ params + offset, objective.evaluate(params)
    expected = np.average(np.logaddexp(0, z) - y * z, weights=weights)
    assert iterate.value == pytest.approx(expected, rel=1e-12)
    assert_allclose(iterate.gradient, weights * (expit(z) - y) @ design / weights.sum(), atol=1e-12)


@pytest.mark.parametrize("index", [0, 2**21, -1])
def test_large_array_with_one_missing_value_is_rejected(index):
    X = np.ones((2**15 + 1, 65), np.float32)
    X.flat[index] = np.nan
    with pytest.raises(InputValueError, match="missing values"):
        lr.Problem(X, np.arange(len(X)) % 2)
