"""The linear discriminant: a rescaled least-squares fit that starts a binary model.

It needs no derivative of the loss, and is about as near the optimum as two or three Newton steps.
"""

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.linalg import solve_positive_definite
from lr_jax._utils.typing import Array
from lr_jax.data.row_block import RowBlock
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel

_LOG_ODDS_SCALES: dict[str | None, float] = {"sigmoid": 1.0, "probit": 0.6}  # z over the log-odds


def has_discriminant_start(model: LinearModel) -> bool:
    """A user's loss has none, since it may not be finite in the tails."""
    is_binary = model.loss.link in _LOG_ODDS_SCALES and model.loss.is_exponential_family
    return is_binary and model.has_intercept and not model.data.has_offset


def fit_discriminant(objective: LinearModelObjective, gram: Array) -> Array:
    """Return the discriminant, or 0 where that is a poor start. The objective may be a batch.

    `gram` is the mean Gram matrix of the design, whose first column must be 1.
    """
    moments = objective.data.sum(_sum_moments) / objective.total_weight[..., None]
    rate, unit = moments[..., :1], _LOG_ODDS_SCALES[objective.loss.link]
    variance = rate * (1 - rate)
    ridge = objective.ridge_hessian * (unit**2 / variance)[..., None]
    coef, pivot = solve_positive_definite(gram + ridge, moments)
    r_squared = ((coef * moments).sum(axis=-1, keepdims=True) - rate**2) / variance
    slope = 1 / (variance * (1 - r_squared))
    midpoint = rate + (0.5 - rate) * r_squared  # between the classes' mean fitted values
    params = slope * coef
    params[..., :1] += np.log(rate / (1 - rate)) - slope * midpoint
    is_regular = pivot > config.MIN_FLOAT64_RCOND
    is_moderate = objective.data.sum(_count_extreme_rows, params) == 0
    return np.where((is_regular & is_moderate)[..., None], unit * params, 0)


def _sum_moments(block: RowBlock) -> Array:
    return block.X.rmatvec(block.get_weights() * block.y)


def _count_extreme_rows(block: RowBlock, params: Array) -> Array:
    """Count the rows with too little curvature to correct their log-odds."""
    z = block.X.matvec(params)
    xp = get_namespace(z)
    error = xp.abs(z) * xp.where(z > 0, 1 - block.y, block.y)
    is_moderate = (error < config.MAX_DISCRIMINANT_ERROR) & (xp.abs(z) < config.MAX_DISCRIMINANT)
    return (~is_moderate).sum(axis=-1)
