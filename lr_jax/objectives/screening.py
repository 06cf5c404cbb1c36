"""A smoothed objective on few rows: those near their kinks, and two that stand for the rest.

The loss of a row far from its kink is linear. So all such rows on one side act as their mean row
with their total weight, for as long as none crosses over. Each weight includes the row's slope.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lr_jax import config
from lr_jax._utils.typing import Array
from lr_jax.data.dense import DesignMatrix
from lr_jax.data.partitioned import concatenate_results
from lr_jax.data.row_block import RowBlock
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.preconditioning import PreconditionedMatrix


def screen_rows(
    smoothed: LinearModelObjective, params: Array, distance: float, row_count: int
) -> LinearModelObjective | None:
    """Keep the rows within `distance` of their kinks. Return None if that saves too little."""
    min_count = max(config.MIN_SCREENED_ROW_COUNT, config.SCREENED_ROWS_PER_PARAMETER * len(params))
    max_count = min(
        config.MAX_SCREENED_FRACTION * row_count, config.MAX_SUBSAMPLE_ELEMENT_COUNT / len(params)
    )
    if min_count > max_count:
        return None
    stride = min_count // config.SCREENING_SAMPLE_SIZE

    def sample_distances(block: RowBlock) -> Array:
        return abs(np.asarray(block.compute_predictor(params) - block.y[:, 0])[::stride])

    sample = np.sort(smoothed.data.reduce(sample_distances, concatenate_results))
    distance = max(distance, sample[int(len(sample) * min_count / row_count)])
    if np.mean(sample <= distance) * row_count > max_count:
        return None
    near, far = smoothed.data.reduce(_split_rows, concatenate_results, params, distance)
    weights = (totals := far.sum(axis=0))[:, -1:]
    means = totals / (weights + (weights == 0))
    means[:, -1:], means[:, -3] = weights, (1, 0)  # the levels whose slopes are −1 and 1
    means = means[weights[:, 0] > 0]
    columns = np.vstack([near, means]).T.copy()
    block = RowBlock(DesignMatrix(columns[:-4]), columns[-4:-1].T, columns[-1])
    return replace(smoothed, data=block)


def _split_rows(block: RowBlock, params: Array, distance: float) -> tuple[Array, Array]:
    """Return (*x, *y, weight) for each near row, and its weighted sum for each side."""
    y, weights, X = np.array(block.y, order="F"), np.asarray(block.get_weights()), block.X
    y[:, 0] -= 0 if block.offset is None else np.asarray(block.offset)
    residuals = np.asarray(X.matvec(params)) - y[:, 0]
    rows = np.flatnonzero((abs(residuals) <= distance) & (weights > 0))
    X_near = X._replace(X=X.X.take(rows)) if isinstance(X, PreconditionedMatrix) else X.take(rows)
    is_below, is_above, level = residuals < -distance, residuals > distance, y[:, 1]
    sides = weights * np.stack([is_below * level, is_above * (1 - level)])
    near: list[Any] = [X_near.to_dense(), y[rows], weights[rows]]
    far: list[Any] = [X.rmatvec(sides), sides @ y, sides.sum(axis=1)]
    return np.column_stack(near), np.column_stack(far)[None]
