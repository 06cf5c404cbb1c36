"""A piecewise-linear objective's smoothed form, and the lower bound that a Newton step on it gives.

For any slopes a within each row's range, loss ≥ a·(z − kink). So the objective is at least

    L(θ) = Σ weight·a·(z − kink) / Σ weight + penalty(θ)

whose minimum is the dual objective at a. The smoothed slopes, extrapolated along a Newton step,
make L stationary at the end of that step, so its minimum is known.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array
from lr_jax.config import (
    BISECTION_RANGE,
    BISECTION_STEP_COUNT,
    EPSILON,
    KINK_SAMPLE_SIZE,
    NULL_MODEL_WIDTH,
    RESOLUTION_ULP_COUNT,
)
from lr_jax.data.partitioned import concatenate_results
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.losses.piecewise_linear import PiecewiseLinearLoss, SmoothedLoss
from lr_jax.objectives.block_sums import evaluate_rows
from lr_jax.objectives.linear_model import LinearModelObjective


class DualityGap(NamedTuple):
    """The sum of the first two fields bounds the suboptimality."""

    complementarity: float  # the objective minus the minimum of L
    infeasibility: float  # for the slope of L that remains, where a had to be clipped
    rounding_level: float


def smooth_objective(objective: LinearModelObjective, width: float) -> LinearModelObjective:
    loss, data = objective.loss, objective.data
    assert isinstance(loss, PiecewiseLinearLoss)

    def extend_target(block: RowBlock) -> RowBlock:
        xp = get_namespace(block.y)
        rows = xp.broadcast_arrays(loss.get_kink(block.y), loss.get_level(block.y), width)
        return block._replace(y=xp.stack(rows).T)

    data = extend_target(data) if isinstance(data, RowBlock) else data.map_partitions(extend_target)
    return replace(objective, loss=SmoothedLoss(), data=data)


def summarize_kinks(objective: LinearModelObjective) -> tuple[float, float]:
    """Return the approximate median of the kinks less the offset, and their spread around it.

    The spread is the median of the non-zero distances, so neither outliers nor ties set it.
    """
    loss = objective.loss
    assert isinstance(loss, PiecewiseLinearLoss)

    def summarize_block(block: RowBlock) -> Array:
        kinks = loss.get_kink(block.y) - (0 if block.offset is None else block.offset)
        kinks = np.asarray(kinks)[np.asarray(block.get_weights() > 0)]
        sample = kinks[:: 1 + len(kinks) // KINK_SAMPLE_SIZE]
        is_sampled = len(kinks) > KINK_SAMPLE_SIZE
        return np.append(sample, [kinks.min(), kinks.max()]) if is_sampled else kinks

    kinks = objective.data.reduce(summarize_block, concatenate_results)
    distances = np.abs(kinks - (center := float(np.quantile(kinks, 0.5, method="lower"))))
    if not distances.any():
        return center, abs(center) or 1.0
    return center, float(np.quantile(distances[distances > 0], 0.5, method="lower"))


def compute_balanced_subgradient(objective: LinearModelObjective, params: Array) -> Array:
    """Return a subgradient at the optimum `params` whose intercept component is 0.

    The rows at their kinks may take any slope in their range. Bisection finds their common one.
    """
    width = NULL_MODEL_WIDTH * summarize_kinks(objective)[1]
    smoothed, shift = smooth_objective(objective, width), 0.0
    unit = (np.arange(len(params)) == 0) * width
    for step in BISECTION_RANGE * 0.5 ** np.arange(BISECTION_STEP_COUNT):
        gradient = smoothed.evaluate(params + shift * unit).gradient
        shift -= step * np.sign(gradient[0])
    return gradient


def compute_duality_gap(
    smoothed: LinearModelObjective, params: Array, step: Array, radius: float
) -> DualityGap:
    """`radius` is the distance within which each standardized parameter's optimum is sought."""
    sums = smoothed.data.sum(_sum_dual_terms, smoothed.loss, params, step)
    slack, slope, rounding_level = (total / smoothed.total_weight for total in sums)
    end, penalty = smoothed.penalty.prox(params + step, 0.0), smoothed.penalty
    start_gradient, end_gradient = (smoothed.evaluate_penalty(p)[1] for p in (params, end))
    change = (slope + (start_gradient + end_gradient) / 2) @ (end - params)
    complementarity = slack - change - penalty.compute_change(params, end)
    residual = np.abs(penalty.compute_subgradient(end, slope + end_gradient))
    # A ridge bounds the distance to the minimum of L by itself.
    ridge = smoothed.ridge if smoothed.preconditioner.is_diagonal else 0.0
    infeasibility = np.fmin(residual * radius, residual**2 / (2 * ridge)).sum()
    return DualityGap(abs(complementarity), infeasibility, rounding_level)


def create_hessian_product(
    smoothed: LinearModelObjective, params: Array, damping: float
) -> Callable[[Array], Array]:
    """Return the damped Hessian's product with a vector. Rows in memory are differentiated once."""

    def weigh_by_curvature(block: RowBlock) -> RowBlock:
        z = np.asarray(block.take(slice(None)).compute_predictor(original[1:])) + original[0]
        _, gradient, hessian = compute_derivatives(loss, z, block.y, block.weights)
        extra = loss.compute_damping(z, block.y, gradient, block.weights)
        return block._replace(weights=hessian + damping * extra)

    def multiply_block(block: RowBlock, vector: Array) -> Array:
        return block.X.rmatvec(block.get_weights() * block.X.matvec(vector))

    loss, original = smoothed.loss, smoothed.to_original(params)
    data = smoothed.data
    if isinstance(data, RowBlock):  # its columns are already preconditioned
        original = np.append(0.0, params)
        data = weigh_by_curvature(data)
    else:
        data = data.map_partitions(weigh_by_curvature)
    return lambda v: data.sum(multiply_block, v) / smoothed.total_weight + smoothed.ridge * v


def _sum_dual_terms(
    block: RowBlock, loss: SmoothedLoss, params: Array, step: Array
) -> tuple[Array, Array, Array]:
    """Return the sums of loss − a·(z − kink), of a·x, and of the residuals' rounding error."""
    z, (_, gradient, hessian) = evaluate_rows(block._replace(weights=None), loss, params)
    (kink, level, _), weights = block.y.T, block.get_weights()
    xp, residual = get_namespace(z), z - kink
    slopes = xp.clip(gradient + hessian * block.X.matvec(step), -level, 1 - level)
    slack = (xp.where(residual > 0, 1 - level, -level) - slopes) * residual
    resolution = RESOLUTION_ULP_COUNT * EPSILON * (xp.abs(z) + xp.abs(params[0]))
    rounding = weights @ (resolution * (abs(residual) <= resolution))
    return weights @ slack, block.X.rmatvec(weights * slopes), rounding
