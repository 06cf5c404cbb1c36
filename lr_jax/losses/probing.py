"""Facts about each row's loss that are found by evaluating it on a grid of z."""

import numpy as np

from lr_jax._utils.arrays import isfinite
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives

# Dense enough to catch a doubly exponential tail just before its gradient underflows.
_MAGNITUDES = np.concatenate([0.107 * 1.23 ** np.arange(56), np.geomspace(1e5, 1e30, 11)])
_RECESSION_GRID = np.concatenate([-_MAGNITUDES[:20][::-1], _MAGNITUDES])
_TAIL_GRADIENT_RATIO = 1e-6  # a loss that attains its minimum has a larger last non-zero slope


def compute_recession_signs(loss: Loss, y: Array) -> FloatArray:
    """Return ±1 where a row's loss decreases to an asymptote as z goes that way, else 0."""
    targets, inverse = np.unique(np.asarray(y), return_inverse=True)
    signs = np.zeros(len(targets))
    for sign in (1.0, -1.0):
        # One probe rules out most targets, which matters when they are all distinct.
        slopes = sign * _evaluate_linear(loss, np.full(len(targets), sign * 30), targets)[1]
        candidates = np.flatnonzero(~(slopes > 0))
        for indices in np.array_split(candidates, 1 + len(candidates) // 1024):
            signs[indices[_has_asymptote(loss, targets[indices], sign)]] = sign
    return signs[inverse]


def _evaluate_linear(loss: Loss, z: Array, y: Array) -> tuple[Array, Array]:
    """Return the values and slopes in a scalar z, with auxiliary parameters at initial values."""
    if not loss.auxiliary_count:
        return compute_derivatives(loss, z, y)[:2]
    predictors = np.zeros((1 + loss.auxiliary_count, len(z)))
    predictors[0] = z
    rows = compute_derivatives(loss, predictors, y)
    return rows.value, rows.gradient[0]


def _has_asymptote(loss: Loss, targets: Array, sign: float) -> Array:
    y, z = np.meshgrid(targets, sign * _RECESSION_GRID)
    values, slopes = (a.reshape(z.shape) for a in _evaluate_linear(loss, z.ravel(), y.ravel()))
    descent = np.where(isfinite(values + slopes), -sign * slopes, 0)
    peak, columns = descent.max(axis=0, initial=0), np.arange(len(targets))
    is_significant = abs(descent) > 1e-13 * peak  # smaller slopes may be rounding error
    last = len(z) - 1 - is_significant[::-1].argmax(axis=0)
    is_monotonic = ((descent > 0) | ~is_significant).all(axis=0) & (peak > 0)
    # A minimum that is narrower than the grid shows as a rise in value.
    rises = np.fmax.reduce(np.diff(values, axis=0), axis=0, where=isfinite(values[1:]), initial=0)
    is_vanishing = descent[last, columns] <= _TAIL_GRADIENT_RATIO * peak
    return is_monotonic & is_vanishing & (rises <= 1e-3 * peak)


def estimate_max_curvature(loss: Loss, y: Array, offset: Array | None) -> Array:
    """Return a bound on each row's |∂²loss/∂z²|, or an estimate if the loss states none.

    The estimate is the maximum over a grid of z, among points whose loss does not exceed that at
    the start, z = offset.
    """
    if loss.max_curvature is not None:
        return np.full(len(y), loss.max_curvature)
    y, start = np.asarray(y), np.zeros(len(y)) if offset is None else np.asarray(offset)
    if loss.predictor_shape:  # Gershgorin's bound at the start
        z = start * (np.arange(loss.output_count)[:, None] < loss.linear_count)
        units = (np.broadcast_to(unit[:, None], z.shape) for unit in np.eye(loss.output_count))
        sums = [abs(compute_derivatives(loss, z, y, None, u).hessian).sum(axis=0) for u in units]
        return np.max(sums, axis=0)
    start_values, bounds = compute_derivatives(loss, start, y).value, np.zeros(len(y))
    grid = np.linspace(-4, 4, 49)
    for z in (start, y, *(np.full(len(y), z) for z in np.sinh(grid))):
        values, _, hessian = compute_derivatives(loss, z, y)
        bounds = np.fmax(bounds, np.where(values > start_values, 0, abs(hessian)))
    return bounds
