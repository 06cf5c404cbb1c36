"""Where a second-order fit starts: a finite point, a subsample's optimum, or the last optimum."""

from typing import NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.linalg import get_diagonal
from lr_jax._utils.typing import Array
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.gram_preconditioned import GramPreconditionedObjective
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.smoothing import summarize_kinks
from lr_jax.optimizers.lbfgs import LBFGS
from lr_jax.optimizers.quasi_newton import QuasiNewton
from lr_jax.solvers.coordinates import compute_mean_gram
from lr_jax.solvers.loop import approach_optimum


class WarmStart(NamedTuple):
    objective: LinearModelObjective
    iterate: Iterate
    curvature: Curvature | None = None  # an approximation, if one is cheap


def find_initial_params(objective: LinearModelObjective) -> Array:
    """Return a constant predictor that suits the loss, or else 0.

    If the loss may be undefined, flat or stationary at 0, return the best of 0 and the
    least-squares fits to a few transformations of y.
    """
    loss, size = objective.loss, objective.parameter_count
    zeros = np.zeros((*np.shape(objective.total_weight), size))
    is_intercept = (np.arange(size) == 0) & (objective.preconditioner.scale[..., :1] != 0)
    if loss.is_piecewise_linear:
        return zeros + is_intercept * summarize_kinks(objective)[0]
    if loss.link == "exp" and loss.is_exponential_family and is_intercept.any():
        total, exposure = objective.data.reduce(_sum_target_and_exposure, np.add)
        log_rate = np.nan_to_num(np.log(total / exposure), nan=0, posinf=0, neginf=0)
        return zeros + is_intercept * log_rate[..., None]
    if isinstance(objective, GramPreconditionedObjective):
        return _search_first_step(objective.subsample or objective)
    if loss.coef_shape or loss.can_start_at_zero:
        return zeros

    def sum_moments(block: RowBlock) -> Array:
        y, ones = np.asarray(block.y), np.ones(block.y.shape)
        targets = np.stack([y, np.log(abs(y) + (y == 0)), ones, -ones, 0 * ones])
        targets -= 0 if block.offset is None else block.offset
        return np.asarray(
            block.X.rmatvec(np.where(block.get_weights() > 0, targets, 0) * block.get_weights())
        )

    total_weight = np.asarray(objective.total_weight)[..., None]
    moments = objective.data.reduce(sum_moments, np.add) / total_weight
    candidates = list(moments * (np.arange(moments.shape[-1]) == 0))  # constant predictors
    if size <= config.MAX_DENSE_HESSIAN_SIZE:
        gram = np.asarray(compute_mean_gram(objective.data, total_weight[..., None]))
        cutoff = gram.shape[-1] * np.finfo(gram.dtype).eps
        candidates += list(np.matvec(np.linalg.pinv(gram, hermitian=True, rtol=cutoff), moments))
    candidates = [zeros, *map(objective.tile_outputs, candidates)]
    iterates = [objective.evaluate(objective.penalty.prox(params, 0.0)) for params in candidates]
    values = np.array([iterate.value + 0 * iterate.gradient.sum(axis=-1) for iterate in iterates])
    best = np.where(np.isfinite(values), values, np.inf).argmin(axis=0)[None, ..., None]
    return np.take_along_axis(np.array([iterate.params for iterate in iterates]), best, 0)[0]


def _sum_target_and_exposure(block: RowBlock) -> tuple[Array, Array]:
    weights, exposure = block.get_weights(), 1 if block.offset is None else np.exp(block.offset)
    total = np.asarray((weights * block.y).sum(axis=-1))
    return total, np.asarray((weights * exposure).sum(axis=-1))


def _search_first_step(objective: LinearModelObjective) -> Array:
    """Return the best multiple of the preconditioned gradient at 0, a linear discriminant."""
    iterate = objective.evaluate(np.zeros(objective.parameter_count))
    curvature = objective.compute_curvature(iterate, is_dense=False)
    direction = -objective.precondition_vector(curvature, iterate.gradient)
    arguments = objective.loss, objective.reshape_params(direction)
    totals, weight = objective.data.sum(_sum_values_along_line, *arguments)
    step_sizes = np.array(config.START_STEP_SIZES)
    values = totals / weight + step_sizes**2 * objective.evaluate_penalty(direction)[0]
    step_size = step_sizes[np.where(np.isfinite(values), values, np.inf).argmin()]
    return step_size * direction if step_size else iterate.params


def _sum_values_along_line(block: RowBlock, loss: Loss, direction: Array) -> tuple[Array, Array]:
    """Return the loss of every few rows at each of `START_STEP_SIZES`, and those rows' weight."""
    rows, count = slice(None, None, config.START_ROW_STRIDE), len(config.START_STEP_SIZES)
    change, weights = block.X.matvec(direction)[:, rows], block.get_weights()[rows]
    xp, offset = get_namespace(change), 0 if block.offset is None else block.offset[rows]
    z = xp.concat([size * change + offset for size in config.START_STEP_SIZES], axis=-1)
    values = compute_derivatives(loss, z, xp.concat([block.y[rows]] * count)).value
    return values.reshape(count, -1) @ weights, weights.sum()


def start_from_subsamples(
    objective: LinearModelObjective,
    subsamples: list[LinearModelObjective],
    row_counts: list[int],
    params: Array,
    gram: Array | None,
) -> WarmStart:
    """Fit each subsample from the optimum of the next smaller one, whose Gram matrix is `gram`."""
    params = initial_params = objective.penalty.prox(params, 0.0)
    iterate, curvature = subsamples[-1].evaluate(params), None
    initial_value = iterate.value
    is_dense = objective.has_dense_hessian
    if gram is not None and len(gram) == len(params) > config.MAX_CHEAP_HESSIAN_SIZE:
        # At a constant predictor, every row has about the same curvature.
        _, diagonal, scale = subsamples[-1].compute_curvature(
            iterate, False, objective.initial_damping
        )
        hessian = gram * (diagonal - objective.ridge).sum() / gram.trace() + objective.ridge_hessian
        curvature = Curvature(hessian, get_diagonal(hessian), scale)
    for subsample, row_count in zip(subsamples[::-1], row_counts[::-1], strict=True):
        optimizer = QuasiNewton(curvature) if is_dense else LBFGS()
        tol = config.SUBSAMPLE_TOLERANCE_FACTOR * len(params) / row_count
        if has_all_rows := row_count == objective.data.row_count:
            tol = config.FLOAT32_TOLERANCE
        iterate = iterate if subsample is subsamples[-1] else subsample.evaluate(params)
        state = approach_optimum(
            subsample, optimizer, iterate, tol, config.MAX_SUBSAMPLE_STEP_COUNT
        )
        is_usable = state.optimality <= tol or (has_all_rows and subsample.is_strongly_convex)
        iterate = state.iterate if is_usable else subsample.evaluate(initial_params)
        params = iterate.params
        if is_dense:
            curvature = subsample.compute_curvature(iterate)
    scale = (curvature or state.optimizer_state.curvature).scale
    iterate = objective.evaluate(params, state.iterate.passes * has_all_rows)
    if iterate.value <= initial_value + scale / config.SUBSAMPLE_EXCESS_DIVISOR:
        return WarmStart(objective, iterate, curvature)
    # The subsample misrepresents the data.
    params = objective.penalty.prox(find_initial_params(subsamples[-1]), 0.0)
    return WarmStart(objective, objective.evaluate(params, iterate.passes))


def start_from_optimum(last: WarmStart, objective: LinearModelObjective) -> WarmStart:
    """Change only the penalty's terms, which needs no pass over the data."""
    params, value, gradient, _, cache = last.iterate
    old, new = last.objective.evaluate_penalty(params), objective.evaluate_penalty(params)
    iterate = Iterate(params, value - old[0] + new[0], gradient - old[1] + new[1], 0.0, cache)
    if last.curvature is None or np.array_equal(objective.ridge, last.objective.ridge):
        return WarmStart(objective, iterate, last.curvature)
    hessian = last.curvature.hessian + (objective.ridge_hessian - last.objective.ridge_hessian)
    return WarmStart(
        objective, iterate, Curvature(hessian, get_diagonal(hessian), last.curvature.scale)
    )
