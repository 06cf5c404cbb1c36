"""The scales by which `standardize=True` makes penalties independent of the columns' units."""

from typing import Any

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.data.subsampling import estimate_column_medians
from lr_jax.errors import InputValueError

# A standard deviation below this fraction of the column's mean is rounding error.
CONSTANT_COLUMN_TOLERANCE = 1e-13


def compute_term_scales(data: PartitionedData) -> FloatArray:
    """Return each term's weighted standard deviation, dividing by the total weight as glmnet does.

    A constant term gets its absolute value, or 1 if that is 0, so that it is still penalized.
    """
    means, scales = compute_column_moments(data)
    is_constant = scales <= CONSTANT_COLUMN_TOLERANCE * abs(means)
    return np.where(is_constant, np.where(means == 0, 1, abs(means)), scales)


def compute_column_moments(data: PartitionedData) -> tuple[FloatArray, FloatArray]:
    """Return the means and standard deviations. Centering on the medians avoids cancellation."""
    medians = np.asarray(estimate_column_medians(data))

    def sum_moments(block: RowBlock) -> FloatArray:
        X, weights = block.X.subtract_center(medians), block.get_weights()
        return np.array([X.rmatvec(weights), X.compute_gram_diagonal(weights)])

    shifts, mean_squares = data.reduce(sum_moments, np.add) / data.total_weight
    return medians + shifts, np.sqrt(np.maximum(mean_squares - shifts**2, 0))


def get_scale_exponents(standardize: Any) -> tuple[int, int]:
    """Return the powers of a term's scale that multiply its l2 and its l1 strength."""
    if isinstance(standardize, str) and standardize in ("l2", "l1"):
        return (2, 0) if standardize == "l2" else (0, 1)
    if not (standardize is None or isinstance(standardize, bool | np.bool)):
        raise InputValueError(
            f'standardize must be True, False, "l1" or "l2", not {standardize!r}',
            argument="standardize",
        )
    return (2, 1) if standardize else (0, 0)
