"""Reductions of a JAX array on its own device: a vector's summary, and sums by segment."""

from typing import NamedTuple

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy from scipy import sparse

from lr_jax._utils.arrays import is_jax_array, round_up_size
from lr_jax._utils.typing import Array, FloatArray, IntArray
from lr_jax.data.device_programs import run_program


class VectorSummary(NamedTuple):
    low: float
    high: float
    counts: dict[float, int]  # of those two values
    is_finite: bool


def summarize_vector(vector: Array) -> VectorSummary:
    low, high, low_count, high_count, total = np.asarray(
        run_program(_compute_summary, (), vector)
    ).tolist()
    counts = {low: int(low_count), high: int(high_count)}
    return VectorSummary(low, high, counts, bool(np.isfinite(total)))


def _compute_summary(vector: Array) -> Array:
    low, high = (vector := vector.astype(np.float64)).min(), vector.max()
    return jnp.stack([low, high, (vector == low).sum(), (vector == high).sum(), vector.sum()])


def sum_segments(rows: Array, weights: FloatArray, segment_indices: IntArray) -> FloatArray:
    """Return the weighted sum of each segment's rows, computed on the host or the rows' device."""
    if not is_jax_array(rows):
        return sparse.coo_array((weights, (segment_indices, np.arange(len(rows))))) @ rows
    count = int(segment_indices.max()) + 1
    sums = run_program(_sum_segments, (round_up_size(count, 1),), rows, weights, segment_indices)
    return np.asarray(sums)[:count]


def _sum_segments(count: int, rows: Array, weights: Array, segment_indices: Array) -> Array:
    return jax.ops.segment_sum(rows * weights[:, None], segment_indices, count)
