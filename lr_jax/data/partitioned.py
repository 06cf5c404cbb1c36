"""Rows from any source, and reductions over them."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain
from typing import Any

import numpy as np
lazy import jax

from lr_jax._utils.progress import refresh_progress
from lr_jax._utils.threads import WORKER_COUNT, map_in_threads
from lr_jax._utils.typing import Array
from lr_jax.config import MAX_BLOCKS_PER_TASK, MIN_THREADED_COLUMN_COUNT, MIN_THREADED_ELEMENT_COUNT
from lr_jax.data.blocks import split_rows
from lr_jax.data.device_block import DeviceBlock, wrap_device_block
from lr_jax.data.distributed import all_gather_pytree
from lr_jax.data.row_block import RowBlock

MAX_PARTITIONS_IN_FLIGHT = min(WORKER_COUNT + 1, 8)  # of a stream


@dataclass(frozen=True)
class PartitionStream:
    """Partitions that are read again on every pass, each encoded by the thread that uses it."""

    read: Callable[[], Iterator[Any]]
    encode: Callable[[Any], RowBlock]
    sample: RowBlock  # drawn at random, and weighted to represent all rows

    def __iter__(self) -> Iterator[RowBlock]:
        return map(self.encode, self.read())


@dataclass(frozen=True)
class PartitionedData:
    """All the rows of a problem. The counts are totals over every process."""

    partitions: tuple[RowBlock, ...] | PartitionStream  # this process's rows; never empty
    row_count: int
    column_count: int
    total_weight: float
    distributed: bool = False
    transform: Callable[[Any], Any] | None = None  # applied to each block's matrix
    min_row_width: int = 0  # see `split_rows`
    is_costly: bool = False  # whether the work on each row repays threads even if X is small

    @staticmethod
    def from_block(block: RowBlock) -> PartitionedData:
        weight: Any = float(block.row_count) if block.weights is None else block.weights.sum()
        partitions = (wrap_device_block(block),)
        return PartitionedData(partitions, block.row_count, block.X.shape[1], weight)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.partitions, PartitionStream)

    @property
    def has_offset(self) -> bool:
        source = self.partitions
        return (
            source.sample if isinstance(source, PartitionStream) else source[0]
        ).offset is not None

    @property
    def in_memory_block(self) -> RowBlock | None:
        """The rows as one block, if they are all in this process's main memory."""
        return None if self.device_block else self.resident_block

    @property
    def device_block(self) -> DeviceBlock | None:
        """This process's rows, if they are on devices."""
        block = None if isinstance(self.partitions, PartitionStream) else self.partitions[0]
        return block if isinstance(block, DeviceBlock) else None

    @property
    def resident_block(self) -> RowBlock | None:
        """The rows as one block, if all are in this process's main memory or on its devices."""
        if isinstance(self.partitions, PartitionStream) or self.distributed:
            return None
        return self.device_block.to_row_block() if self.device_block else self.partitions[0]

    def to_host(self) -> PartitionedData:
        """Copy any rows on devices to main memory, for a method that rewrites them all."""
        if not self.device_block:
            return self
        return self.map_partitions(lambda block: block._replace(X=block.X.to_host()))

    def with_transform(
        self, transform: Callable[[Any], Any], column_count: int, min_row_width: int = 0
    ) -> PartitionedData:
        return replace(
            self, transform=transform, column_count=column_count, min_row_width=min_row_width
        )

    def map_partitions(self, function: Callable[[RowBlock], RowBlock]) -> PartitionedData:
        """Apply `function` now to partitions in memory, or on each pass to those of a stream."""
        if block := self.device_block:
            return replace(self, partitions=(wrap_device_block(function(block.to_row_block())),))
        if not isinstance(stream := self.partitions, PartitionStream):
            return replace(self, partitions=tuple(map(function, stream)))
        sample = function(stream.sample)
        mapped = PartitionStream(stream.read, lambda raw: function(stream.encode(raw)), sample)
        return replace(self, partitions=mapped)

    def map[T](self, function: Callable[[RowBlock], T]) -> Iterator[T]:
        """Yield `function(block)` for each of this process's blocks, in order."""
        return chain.from_iterable(self._run_tasks(lambda blocks: list(map(function, blocks))))

    def reduce[T](self, function: Callable[..., T], combine: Callable[..., Any], *args: Any) -> T:
        """Combine `function(block, *args)` over all blocks, leaf by leaf, in a fixed order."""

        def merge_pair(first: Any, second: Any) -> Any:
            if not isinstance(first, tuple):
                return combine(first, second)
            return jax.tree.map(combine, first, second)

        def reduce_task(blocks: Iterable[RowBlock]) -> T:
            return functools.reduce(merge_pair, (function(block, *args) for block in blocks))

        def reduce_locally() -> T:
            return functools.reduce(merge_pair, self._run_tasks(reduce_task))

        refresh_progress()
        if not self.distributed:
            return reduce_locally()
        return functools.reduce(merge_pair, all_gather_pytree(reduce_locally))

    def sum[T](self, function: Callable[..., T], *args: Any) -> T:
        """Sum a traceable function over all blocks, each on the device that holds it."""
        if not (block := self.device_block):
            return self.reduce(function, operator.add, *args)

        def sum_locally() -> T:
            return block.sum_blocks(function, self.transform, self.min_row_width, args)

        refresh_progress()
        if not self.distributed:
            return sum_locally()
        parts = all_gather_pytree(sum_locally)
        return jax.tree.map(lambda *terms: functools.reduce(operator.add, terms), *parts)

    def run_with_error_propagation(self, work: Callable[[], Any]) -> Any:
        """Return this process's `work()`. If it fails in any process, all of them raise."""
        results: list[Any] = []
        if self.distributed:
            all_gather_pytree(lambda: results.append(work()))
        return results[0] if results else work()

    def _run_tasks[T](self, run_task: Callable[[Iterable[RowBlock]], T]) -> Iterator[T]:
        """Call `run_task` on groups of consecutive blocks, in worker threads."""

        def list_spans(partitions: Iterable[RowBlock]) -> list[tuple[RowBlock, slice]]:
            return [(p, rows) for p in partitions for rows in split_rows(p, self.min_row_width)]

        def run_spans(spans: Iterable[tuple[RowBlock, slice]]) -> T:
            blocks, transform = (p.take(rows) for p, rows in spans), self.transform
            return run_task((b._replace(X=transform(b.X)) for b in blocks) if transform else blocks)

        if isinstance(stream := self.partitions, PartitionStream):
            return map_in_threads(
                lambda raw: run_spans(list_spans([stream.encode(raw)])),
                stream.read(),
                MAX_PARTITIONS_IN_FLIGHT,
            )
        spans = list_spans(stream)
        element_count = sum(p.row_count * p.X.nnz_per_row for p in stream)
        is_wide = max(self.column_count, self.min_row_width // 16) >= MIN_THREADED_COLUMN_COUNT
        if element_count < MIN_THREADED_ELEMENT_COUNT and not (is_wide or self.is_costly):
            return iter([run_spans(spans)])
        task_size = min(1 + len(spans) // (8 * WORKER_COUNT), MAX_BLOCKS_PER_TASK)
        return map_in_threads(run_spans, batched(spans, task_size, strict=False))


def concatenate_results(first: Array, second: Array) -> Array:
    """The `combine` of `reduce` that keeps every block's result."""
    return np.concatenate([first, second])
