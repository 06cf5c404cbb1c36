"""The order in which minibatches take the rows."""

import itertools
import math
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from lr_jax._utils.typing import IntArray
from lr_jax.config import MAX_SHUFFLE_ELEMENT_COUNT, MIN_PERMUTATION_ROW_COUNT
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock, concatenate_blocks


class BatchSampler:
    """Draws batches of indices into `partition`, in which −1 pads a short batch.

    The sequence depends only on `seed`, so a resumed run skips `start` batches and continues it.
    With `seed=None` the rows keep their order.
    """

    def __init__(self, data: PartitionedData, batch_size: int, seed: Any, start: int = 0) -> None:
        self._data, self.batch_size, self._resources = data, batch_size, ExitStack()
        self._entropy = None if seed is None else int(np.random.default_rng(seed).integers(2**63))
        self._groups, self._batches = self._generate_groups(start), np.empty((0, 0), np.int32)
        self.partition: Any = None
        self.drawn_count = start

    def draw_batches(self, max_count: int) -> IntArray:
        while not len(self._batches):
            self.partition, self._batches = next(self._groups)
        drawn, self._batches = self._batches[:max_count], self._batches[max_count:]
        self.drawn_count += len(drawn)
        return drawn

    def close(self) -> None:
        self._resources.close()

    def _generate_groups(self, skip_count: int) -> Iterator[tuple[RowBlock, Any]]:
        """Yield the batches of one partition, or of several epochs if there are few rows."""
        data, epoch_count, first = self._data, 1, 0
        partitions: Any = data.partitions
        if not data.is_streamed and len(partitions) == 1:
            epoch_count = max(1, MIN_PERMUTATION_ROW_COUNT // data.row_count)
            group_size = epoch_count * math.ceil(data.row_count / self.batch_size)
            first, skip_count = divmod(skip_count, group_size)
        elif self._entropy is not None:
            file = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            partitions = _ShuffledPartitions(data, np.random.default_rng(self._entropy), file)
        for index in itertools.count(first):
            if self._entropy is None:
                rng = None
            else:
                rng = np.random.default_rng([self._entropy, index + 1])
            for partition in partitions:
                batches = self._order_rows(partition.row_count, epoch_count, rng)
                yield partition, batches[skip_count:]
                skip_count = max(skip_count - len(batches), 0)

    def _order_rows(self, row_count: int, epoch_count: int, rng: Any) -> IntArray:
        order = np.full((epoch_count, row_count + -row_count % self.batch_size), -1, np.int32)
        indices = order[:, :row_count]
        indices[:] = np.arange(row_count)
        if rng is not None:
            rng.permuted(indices, axis=1, out=indices)
        return order.reshape(-1, self.batch_size)


class _ShuffledPartitions:
    """An external shuffle. Files may be sorted, even by label, so the rows are dealt at random
    into partitions that each fit in memory and represent all the data."""

    def __init__(self, data: PartitionedData, rng: np.random.Generator, file: Any) -> None:
        self._file, self._offsets = file, list[list[int]]()
        for partition in data.partitions:
            if not self._offsets:
                size = data.row_count * (1 + partition.X.nnz_per_row)
                self._offsets = [[] for _ in range(math.ceil(size / MAX_SHUFFLE_ELEMENT_COUNT))]
            order, count = rng.permutation(partition.row_count), len(self._offsets)
            for start, index in enumerate(rng.permutation(count)[: len(order)]):
                self._offsets[index].append(file.tell())
                pickle.dump(partition.take(np.sort(order[start::count])), file, protocol=5)

    def __iter__(self) -> Iterator[RowBlock]:
        for offsets in filter(None, self._offsets):
            yield concatenate_blocks(list(map(self._read_block, offsets)))

    def _read_block(self, offset: int) -> RowBlock:
        self._file.seek(offset)
        return pickle.load(self._file)
