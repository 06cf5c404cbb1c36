"""One block's contribution to each sum of `LinearModelObjective`. Every function is traceable."""

from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array
from lr_jax.config import EPSILON, RESOLUTION_ULP_COUNT
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import PointwiseDerivatives, compute_derivatives

type Cache = tuple[Array, PointwiseDerivatives] | None  # z, and the derivatives there


class StabilityProbe(NamedTuple):
    """A row is unstable if `step` lowers its curvature by more than the fraction `max_drop`."""

    step: Array
    max_drop: Any


def compute_predictor(block: RowBlock, loss: Loss, params: Array) -> Array:
    """Return z, of shape (*batch, *loss.predictor_shape, rows), from `reshape_params`."""
    return apply_design(block, loss, params, block.offset)


def apply_design(block: RowBlock, loss: Loss, params: Array, offset: Array | None = None) -> Array:
    """An auxiliary parameter becomes an output that is the same in every row."""
    if not loss.auxiliary_count:
        z = block.X.matvec(params)
        return z if offset is None else z + offset
    coef, auxiliary = params[..., : -loss.auxiliary_count], params[..., -loss.auxiliary_count :]
    z = block.X.matvec(coef.reshape(*coef.shape[:-1], *loss.coef_shape, -1))
    z = (z if offset is None else z + offset).reshape(*coef.shape[:-1], loss.linear_count, -1)
    xp = get_namespace(z, params)
    constant = xp.broadcast_to(auxiliary[..., None], (*auxiliary.shape, z.shape[-1]))
    return xp.concat([z, constant], axis=-2)


def apply_transpose(block: RowBlock, loss: Loss, values: Array) -> Array:
    """Apply the transpose of `apply_design`."""
    if not loss.auxiliary_count:
        return block.X.rmatvec(values)
    count = loss.linear_count
    linear = block.X.rmatvec(values[..., :count, :] if loss.coef_shape else values[..., 0, :])
    parts = linear.reshape(*values.shape[:-2], -1), values[..., count:, :].sum(axis=-1)
    return get_namespace(*parts).concat(parts, axis=-1)


def evaluate_with_cache(block: RowBlock, loss: Loss, params: Array) -> tuple[Array, Array, Cache]:
    z = compute_predictor(block, loss, params)
    rows = compute_derivatives(loss, z, block.y, block.weights)
    cache = None if loss.predictor_shape else (z, rows)
    return rows.value.sum(axis=-1), apply_transpose(block, loss, rows.gradient), cache


def sum_value_and_gradient(block: RowBlock, loss: Loss, params: Array) -> tuple[Array, Array]:
    return evaluate_with_cache(block, loss, params)[:2]


def sum_original_derivatives(
    block: RowBlock, loss: Loss, intercept: Array, coef: Array
) -> tuple[Array, Array, Array]:
    """Return a scalar loss's value and its derivatives by `intercept` and `coef`, on X itself."""
    z = block.compute_predictor(coef) + intercept
    value, gradient, _ = compute_derivatives(loss, z, block.y, block.weights)
    return value.sum(), gradient.sum(), block.X.rmatvec(gradient)


def sum_hessian(
    block: RowBlock, loss: Loss, params: Array, probe: Any, damping: Any, cache: Cache
) -> tuple[Array, Array, Array]:
    """Return the Hessian, and the sums of the rows' absolute gradients and curvatures."""
    block = _exclude_unstable_rows(block, loss, params, probe)
    if not loss.predictor_shape:
        hessian, *sums = _differentiate_scalar(block, loss, params, damping, cache)
        return block.X.compute_gram(hessian), *sums  # type: ignore[return-value]
    # One column of the rows' Hessians at a time keeps memory at outputs × rows.
    z, count, trace = compute_predictor(block, loss, params), loss.output_count, 0
    xp, grams = get_namespace(z), {}
    for a in range(count):
        unit = xp.broadcast_to(np.eye(count)[:, a : a + 1], z.shape)
        _, gradient, column = compute_derivatives(loss, z, block.y, block.weights, unit)
        trace += abs(column[..., a, :]).sum(axis=-1) * (a < loss.linear_count)
        for b in range(a, count):
            grams[a, b] = _sum_hessian_block(block, loss, a, b, column[..., b, :])
            grams[b, a] = grams[a, b].swapaxes(-1, -2)
    hessian = xp.block([[grams[a, b] for b in range(count)] for a in range(count)])
    # Auxiliary parameters have other units than z, so they stay out of the tolerance's scale.
    gradient_sum = xp.abs(gradient[..., : loss.linear_count, :]).sum(axis=(-2, -1))
    return hessian, gradient_sum / 2, trace / 2  # type: ignore[return-value]


def _sum_hessian_block(block: RowBlock, loss: Loss, a: int, b: int, curvature: Array) -> Array:
    """Return the part of the Hessian that couples the outputs a ≤ b."""
    if a >= loss.linear_count:
        return curvature.sum(axis=-1)[..., None, None]
    if b >= loss.linear_count:
        return block.X.rmatvec(curvature)[..., None]
    sign = 1 if a == b else -1  # softmax's weights are then positive, which is faster
    return sign * block.X.compute_gram(sign * curvature)


def sum_all_derivatives(block: RowBlock, loss: Loss, params: Array) -> tuple[Array, ...]:
    value, gradient, cache = evaluate_with_cache(block, loss, params)
    return value, gradient, *sum_hessian(block, loss, params, None, None, cache)


def sum_hessian_diagonal(
    block: RowBlock, loss: Loss, params: Array, probe: Any, damping: Any, cache: Cache
) -> tuple[Array, Array, Array]:
    """Like `sum_hessian`, from absolute curvatures, and averaged over softmax's outputs."""
    if loss.is_shift_invariant:
        return estimate_shared_diagonal(block, loss, params, probe)[:3]
    block = _exclude_unstable_rows(block, loss, params, probe)
    if not loss.predictor_shape:
        hessian, *sums = _differentiate_scalar(block, loss, params, damping, cache)
        return block.X.compute_gram_diagonal(abs(hessian)), *sums  # type: ignore[return-value]
    z = compute_predictor(block, loss, params)
    xp, diagonals, trace = get_namespace(z), [], 0
    for a, unit in enumerate(np.eye(loss.output_count)[..., None]):  # their units may differ
        direction = np.broadcast_to(unit, z.shape)
        _, gradient, column = compute_derivatives(loss, z, block.y, block.weights, direction)
        curvature, is_linear = abs(column[a]), a < loss.linear_count
        total = curvature.sum(keepdims=True)
        diagonals.append(block.X.compute_gram_diagonal(curvature) if is_linear else total)
        trace += total[0] * is_linear
    gradient_sum = xp.abs(gradient[: loss.linear_count]).sum()
    return xp.concat(diagonals), gradient_sum / 2, trace / 2  # type: ignore[return-value]


def estimate_shared_diagonal(
    block: RowBlock, loss: Loss, params: Array, probe: Any
) -> tuple[Array, Array, Array, Array]:
    """Return softmax's `sum_hessian_diagonal`, and the absolute gradient of each row."""
    block = _exclude_unstable_rows(block, loss, params, probe)
    z = compute_predictor(block, loss, params)
    # Hutchinson's estimate costs one product instead of one for each output.
    direction = np.random.default_rng(0).standard_normal(z.shape)
    _, gradient, product = compute_derivatives(loss, z, block.y, block.weights, direction)
    traces, magnitudes = abs((product * direction).sum(axis=0)), get_namespace(z).abs(gradient)
    diagonal = block.X.compute_gram_diagonal(traces / loss.output_count)
    return diagonal, magnitudes.sum() / 2, traces.sum() / 2, magnitudes


def sum_hessian_product(
    block: RowBlock, loss: Loss, params: Array, probe: Any, vector: Array
) -> Array:
    block = _exclude_unstable_rows(block, loss, params, probe)
    z, change = compute_predictor(block, loss, params), apply_design(block, loss, vector)
    return apply_transpose(block, loss, _multiply_curvature(block, loss, z, change))


def count_unstable_rows(
    block: RowBlock, loss: Loss, params: Array, probe: StabilityProbe, cache: Cache
) -> Array:
    return _find_unstable_rows(block, loss, params, probe, cache).sum(axis=-1)


def _differentiate_scalar(
    block: RowBlock, loss: Loss, params: Array, damping: Any, cache: Cache
) -> tuple[Array, Array, Array]:
    """`damping` adds that multiple of `Loss.compute_damping` to the curvature."""
    z, (_, gradient, hessian) = cache or evaluate_rows(block, loss, params)
    xp = get_namespace(z, damping)
    if damping is not None:
        extra = loss.compute_damping(z, block.y, gradient, block.weights)
        hessian = hessian + xp.asarray(damping)[..., None] * extra
    return hessian, xp.abs(gradient).sum(axis=-1), abs(hessian).sum(axis=-1)


def evaluate_rows(block: RowBlock, loss: Loss, params: Array) -> tuple[Array, PointwiseDerivatives]:
    z = compute_predictor(block, loss, params)
    return z, compute_derivatives(loss, z, block.y, block.weights)


def _multiply_curvature(block: RowBlock, loss: Loss, z: Array, change: Array) -> Array:
    if loss.predictor_shape:
        return compute_derivatives(loss, z, block.y, block.weights, change).hessian
    return compute_derivatives(loss, z, block.y, block.weights).hessian * change


def _find_unstable_rows(
    block: RowBlock, loss: Loss, params: Array, probe: StabilityProbe, cache: Cache = None
) -> Array:
    change, decay = apply_design(block, loss, probe.step), loss.max_curvature_decay
    if (
        decay is not None
        and isinstance(change, np.ndarray)
        and decay * max(change.max(initial=0), -change.min(initial=0)) <= probe.max_drop
    ):
        # A short step cannot lower the curvature so far.
        return np.zeros(change[..., 0, :].shape if loss.predictor_shape else change.shape, bool)
    z = cache[0] if cache else compute_predictor(block, loss, params)
    product = cache[1].hessian * change if cache else _multiply_curvature(block, loss, z, change)
    before, after = product * change, _multiply_curvature(block, loss, z + change, change) * change
    intercept = 0 if loss.auxiliary_count else abs(params[..., :1])
    magnitude = get_namespace(z).abs(z) + intercept
    is_resolved = abs(change) > RESOLUTION_ULP_COUNT * EPSILON * magnitude
    if loss.predictor_shape:
        before, after, is_resolved = before.sum(-2), after.sum(-2), is_resolved.any(-2)
    return is_resolved & (before - after > probe.max_drop * abs(before))


def _exclude_unstable_rows(
    block: RowBlock, loss: Loss, params: Array, probe: StabilityProbe | None
) -> RowBlock:
    if probe is None:
        return block
    is_stable = ~_find_unstable_rows(block, loss, params, probe)
    return block._replace(weights=block.get_weights() * is_stable)
