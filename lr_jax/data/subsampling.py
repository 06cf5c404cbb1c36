"""A weighted subsample that represents all rows, for a cheap warm start and Hessian.

It is stratified by row index, so sorted data does not bias it. A column or a target value with
support in only a few sampled rows would be misrepresented, so all such rows are included.
"""

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lr_jax._utils.typing import Array, BoolArray
from lr_jax.config import MIN_SUPPORT_COUNT
from lr_jax.data.distributed import all_gather_pytree
from lr_jax.data.partitioned import PartitionedData, PartitionStream, concatenate_results
from lr_jax.data.row_block import RowBlock, concatenate_blocks


def draw_subsample(data: PartitionedData, size: int) -> PartitionedData | None:
    """Return about `size` rows, or None if so many must be included that it would save nothing."""
    stride, partitions = data.row_count / size, data.partitions
    pool = subsample = data
    if isinstance(partitions, PartitionStream):
        pool = subsample = _gather_rows(data, lambda: [partitions.sample])
    if pool.row_count > size:
        subsample = _gather_rows(
            pool, lambda: [_draw_rows(p, pool.row_count / size) for p in pool.partitions]
        )
    if not subsample.total_weight > 0:
        return None
    medians = estimate_column_medians(subsample)
    support = subsample.reduce(_count_differing_rows, operator.add, medians)
    y = subsample.reduce(lambda block: block.y, concatenate_results)
    targets, counts = np.unique(y, return_counts=True)
    # Only a target with few distinct values, such as classes, can have rare ones.
    rare_row_count = counts[counts < MIN_SUPPORT_COUNT].sum()
    has_rare_targets = y.ndim == 1 and (len(targets) < 2 or 0 < rare_row_count < 0.02 * len(y))
    is_rare = support < MIN_SUPPORT_COUNT
    if not (is_rare.any() or has_rare_targets):
        return subsample
    if support[is_rare].sum() * stride > 2 * size:
        return None

    # One product with random numbers finds the rows in which any rare column is off its median.
    probe = is_rare * np.random.default_rng(0).uniform(1, 2, len(is_rare))
    probe /= np.where(medians == 0, 1, np.abs(medians))
    expected, noise = medians @ probe, 1e-13 * (np.abs(medians) @ probe)

    def redraw_rows(block: RowBlock) -> RowBlock:
        is_required = np.zeros(block.row_count, bool)
        if has_rare_targets:
            is_required |= ~np.isin(block.y, targets[counts >= MIN_SUPPORT_COUNT])
        if is_rare.any():
            is_required |= np.asarray(abs(block.X.matvec(probe) - expected) > noise)
        return _draw_rows(block, stride, is_required)

    return _gather_rows(data, lambda: list(data.map(redraw_rows)))


def estimate_column_medians(data: PartitionedData) -> Array:
    """Return an approximate median of each column, over the rows with non-zero weight."""

    def estimate_block(block: RowBlock) -> Array:
        if block.weights is not None and not block.weights.all():
            block = block.take(np.flatnonzero(block.weights))
        if not block.row_count:
            return np.empty((0, data.column_count))
        return block.X.estimate_column_medians()[None]

    candidates = np.sort(data.reduce(estimate_block, concatenate_results), axis=0)
    return candidates[len(candidates) // 2]


def _count_differing_rows(block: RowBlock, medians: Array) -> Array:
    """Exact only below `MIN_SUPPORT_COUNT`: the first rows usually show that no column is rare."""
    counts = block.X.take(slice(8 * MIN_SUPPORT_COUNT)).count_differing_rows(medians)
    return counts if (counts >= MIN_SUPPORT_COUNT).all() else block.X.count_differing_rows(medians)


def _draw_rows(block: RowBlock, stride: float, is_required: BoolArray | None = None) -> RowBlock:
    count = max(round(block.row_count / stride), 1)
    jitter, stride = np.random.default_rng(block.row_count).random(count), block.row_count / count
    indices, multiplicity = ((np.arange(count) + jitter) * stride).astype(np.intp), np.array(stride)
    if is_required is not None:
        indices = np.union1d(indices, np.flatnonzero(is_required))
        multiplicity = np.where(is_required[indices], 1, stride)
    drawn = block.take(indices)
    return drawn._replace(weights=drawn.get_weights() * multiplicity)


def _gather_rows(data: PartitionedData, draw: Callable[[], list[RowBlock]]) -> PartitionedData:
    block = concatenate_blocks(data.run_with_error_propagation(draw))
    totals = np.array([block.row_count, block.get_weights().sum()])
    if data.distributed:
        totals = np.sum(all_gather_pytree(lambda: totals), axis=0)
    return replace(data, partitions=(block,), row_count=int(totals[0]), total_weight=totals[1])
