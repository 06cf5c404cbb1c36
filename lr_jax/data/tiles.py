"""Sums over a large row-major array, which XLA reads in place one cache-sized tile at a time.

Each tile stays in the L2 cache between matvec and rmatvec, which halves the time of a pass. JAX
shares a NumPy buffer only if it is 64-byte aligned, so each call gets a flat window that starts a
few elements early. Windows have a fixed length, so the row count causes no compilation.
"""

import functools
import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import allocate_aligned, to_numpy, use_host_backend
from lr_jax._utils.threads import WORKER_COUNT, map_in_threads
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.config import MAX_PROGRAM_COUNT, TILE_ELEMENT_COUNT, TILE_WINDOW_ELEMENT_COUNT
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock

MARGIN = 8  # rows at each end of the array, into which an aligned window may extend
EDGE_TILE_COUNT = 3  # holds both margins and an incomplete tile


def can_tile(data: PartitionedData) -> bool:
    """Return whether the rows are one large row-major float64 array."""
    block = data.in_memory_block
    if block is None or not isinstance(block.X, DenseMatrix):
        return False
    values: Any = block.X.values
    is_large = values.size >= 2 * TILE_WINDOW_ELEMENT_COUNT
    is_suitable = values.dtype == np.float64 and values.flags.c_contiguous
    return is_large and is_suitable and MARGIN * values.shape[1] <= TILE_ELEMENT_COUNT


@dataclass(frozen=True)
class TiledData(PartitionedData):
    """Data that passes `can_tile`. Tiles skip `transform`, which would add half to the time of
    their compilation, so the caller applies it to the arguments and the result."""

    def sum_tiles[T](self, function: Callable[..., T], *args: Any) -> T:
        tile_length, window_size = self._get_tile_shape()
        tile_count = (self.row_count - 2 * MARGIN) // tile_length
        (block,) = self.partitions

        def sum_span(span: tuple[int, int] | None) -> Any:
            if span is None:
                return self.sum_edges(function, *args)
            origin = min(span[0], tile_count - window_size)
            rows = slice(start := MARGIN + origin * tile_length, start + window_size * tile_length)
            flat = block.X.values.reshape(-1)
            first, last = rows.start * block.X.shape[1], rows.stop * block.X.shape[1]
            lead = flat[first:].ctypes.data % 64 // 8
            window = flat[first - lead : last - lead + MARGIN]
            tiles = span[0] - origin, span[1] - origin
            return self._call_program(function, window, lead, block.take(rows), tiles, args)

        call_count = WORKER_COUNT * -(-tile_count // (WORKER_COUNT * window_size))
        spans = pairwise(tile_count * index // call_count for index in range(call_count + 1))
        return jax.tree.map(lambda *terms: sum(terms), *map_in_threads(sum_span, [*spans, None]))

    def sum_edges[T](self, function: Callable[..., T], *args: Any) -> T:
        """Sum the rows outside the tiles. It is cheap, so it also serves to compile early."""
        return self._call_program(function, *self._edge_window, (0, EDGE_TILE_COUNT), args)

    @functools.cached_property
    def _edge_window(self) -> tuple[FloatArray, int, RowBlock]:
        """A window that starts with those rows. The rest is neither written nor read."""
        (tile_length, window_size), (block,) = self._get_tile_shape(), self.partitions
        count = 2 * MARGIN + (self.row_count - 2 * MARGIN) % tile_length
        edges = block.take(np.arange(MARGIN - count, MARGIN))

        def pad_rows(values: Array | None, extra: int = 0) -> Any:
            if values is None:
                return None
            tile_size = tile_length * values[0].size
            padded = allocate_aligned(window_size * tile_size + extra)
            padded[: EDGE_TILE_COUNT * tile_size] = 0
            padded[: values.size] = values.ravel()
            return padded if extra else padded.reshape(-1, *values.shape[1:])

        vectors = map(pad_rows, (edges.y, edges.get_weights(), edges.offset))
        return pad_rows(edges.X.values, MARGIN), 0, RowBlock(edges.X, *vectors)

    @functools.cached_property
    def _unit_weights(self) -> FloatArray:
        weights = allocate_aligned(operator.mul(*self._get_tile_shape()))
        weights.fill(1)
        return weights

    def _get_tile_shape(self) -> tuple[int, int]:
        """Return the rows in a tile, and the tiles in a window."""
        width = next(iter(self.partitions)).X.shape[1]
        tile_length = min(TILE_ELEMENT_COUNT // width // MARGIN * MARGIN, 512)
        return tile_length, min(TILE_WINDOW_ELEMENT_COUNT // (tile_length * width), 256)

    def _call_program[T](
        self,
        function: Callable[..., T],
        window: Array,
        lead: int,
        block: RowBlock,
        span: tuple[int, int],
        args: Any,
    ) -> T:
        weights = self._unit_weights if block.weights is None else block.weights
        shape = self._get_tile_shape()[0], block.X.shape[1]
        program = _create_program(function, shape, jax.tree.structure((block[1], block[3], args)))
        return program(window, lead, (block.y, weights, block.offset), span, args)


@functools.lru_cache(maxsize=MAX_PROGRAM_COUNT)
def _create_program(
    function: Callable[..., Any], shape: tuple[int, int], key: Any
) -> Callable[..., Any]:
    length, width = shape

    @jax.jit
    def sum_tiles(window: Any, lead: Any, vectors: Any, span: Any, args: Any) -> Any:
        @jax.jit  # traced once, for its shape and for the loop
        def evaluate_tile(index: Array) -> Any:
            values = jax.lax.dynamic_slice_in_dim(
                window, lead + index * length * width, length * width
            )
            rows = jax.tree.map(
                lambda v: jax.lax.dynamic_slice_in_dim(v, index * length, length), vectors
            )
            return function(RowBlock(DenseMatrix(values.reshape(shape)), *rows), *args)

        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape), evaluate_tile.eval_shape(span[0]))
        return jax.lax.fori_loop(
            span[0],
            span[1],
            lambda i, sums: jax.tree.map(operator.add, sums, evaluate_tile(i)),
            zeros,
        )

    lock, is_compiled = threading.Lock(), threading.Event()

    @use_host_backend()
    def call_program(*arguments: Any) -> Any:
        if not is_compiled.is_set():
            with lock:  # threads that arrive together would each compile it
                result = sum_tiles(*arguments)
                is_compiled.set()
            return to_numpy(result)
        return to_numpy(sum_tiles(*arguments))

    return call_program
