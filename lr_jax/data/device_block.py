"""Sums over rows on devices: one compiled program for each shard, whose result reaches the host."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import jax
lazy import jax.numpy as jnp

from lr_jax._utils.arrays import is_jax_array
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import Array, PyTree
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix, FusedMatrix, Shard, ShardView, get_block_capacity
from lr_jax.data.device_programs import place_array, run_program
from lr_jax.data.matrix import RowSelector
from lr_jax.data.row_block import RowBlock


class DeviceBlock(RowBlock):
    """Rows whose X is a `DeviceMatrix`. Its y may be the caller's JAX array, of any real dtype."""

    def to_row_block(self) -> RowBlock:
        """Return the same view of X, with every vector on the host."""
        return RowBlock(self.X, self._host_y, self.weights, self.offset)

    def take(self, rows: RowSelector) -> RowBlock:
        if isinstance(rows, slice):
            return self.to_row_block().take(rows)
        values, *vectors = self.X.gather_rows(rows, self._shard_vectors)
        return RowBlock(DenseMatrix(values), *vectors)

    def sum_blocks(
        self, function: Callable[..., Any], transform: Any, min_row_width: int, args: PyTree
    ) -> Any:
        """Sum the traceable `function(block, *args)` over the blocks of `transform(X)`."""
        X, partial_type = self.X, jax.tree_util.Partial
        if not (transform is None or isinstance(transform, partial_type)):
            transform = partial_type(transform)
        capacity = get_block_capacity(max(X.column_count, min_row_width))

        def sum_shard(item: tuple[Shard, Any]) -> Any:
            shard, vectors = item
            statics = function, shard.row_count, -(-shard.row_count // capacity)
            sums = run_program(_sum_blocks, statics, X.get_view(shard), vectors, transform, args)
            return jax.device_get(sums)

        sums = map_in_threads(sum_shard, zip(X.shards, self._shard_vectors, strict=True))
        return jax.tree.map(lambda *terms: functools.reduce(operator.add, terms), *sums)

    @functools.cached_property
    def _host_y(self) -> Array:
        return np.asarray(self.y).astype(np.float64) if is_jax_array(self.y) else self.y

    @functools.cached_property
    def _shard_vectors(self) -> list[tuple[Any, ...]]:
        """Each shard's y, weights and offset, on its device."""
        return [
            tuple(
                None if v is None else _place_rows(v, span, shard.values.device) for v in self[1:]
            )
            for shard, span in self.X.iterate_spans()
        ]


def wrap_device_block(block: RowBlock) -> RowBlock:
    return DeviceBlock(*block) if isinstance(block.X, DeviceMatrix) else block


def _place_rows(vector: Any, span: slice, device: Any) -> Array:
    """Return `vector[span]` on `device`, without a transfer if a shard of it is there already."""
    for shard in vector.addressable_shards if is_jax_array(vector) else ():
        if shard.device == device and shard.index[0].indices(len(vector)) == span.indices(
            len(vector)
        ):
            return shard.data
    return place_array(np.asarray(vector)[span], device)


def _sum_blocks(
    function: Callable[..., Any],
    row_count: int,
    block_count: int,
    view: ShardView,
    vectors: tuple[Any, ...],
    transform: Any,
    args: PyTree,
) -> Any:
    """Blocks have one length, so the last overlaps its predecessor, with weight 0 in those rows."""
    length = -(-row_count // block_count)

    @jax.jit  # traced once, for its shape and for the loop
    def evaluate_block(index: Array) -> Any:
        start = jnp.minimum(index * length, row_count - length)
        y, weights, offset = jax.tree.map(
            lambda v: jax.lax.dynamic_slice_in_dim(v, start, length).astype(np.float64), vectors
        )
        if row_count % length:
            is_new = start + jnp.arange(length) >= index * length
            weights = jnp.where(is_new, 1.0 if weights is None else weights, 0.0)
        weights = jnp.ones(length) if weights is None else weights  # not a constant of NumPy's
        X = FusedMatrix(view.slice_rows(start, length))
        return function(RowBlock(transform(X) if transform else X, y, weights, offset), *args)

    if block_count == 1:
        return evaluate_block(np.int64(0))
    return jax.lax.fori_loop(
        np.int64(0),
        np.int64(block_count),
        lambda index, sums: jax.tree.map(operator.add, sums, evaluate_block(index)),
        jax.tree.map(jnp.zeros_like, evaluate_block.eval_shape(np.int64(0))),
    )
