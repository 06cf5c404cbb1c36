"""A random sample of a scan's rows, drawn during validation so that it costs no extra pass."""

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.config import MAX_SUBSAMPLE_ELEMENT_COUNT
from lr_jax.preprocessing.batch import Batch


class Reservoir:
    """Each row gets a uniform random key, and is kept while that is below a falling threshold."""

    def __init__(self, expected_row_count: int) -> None:
        """`expected_row_count`, or 0 if unknown, avoids storing rows that would be evicted."""
        self._expected_row_count, self._row_count = expected_row_count, 0
        self._rng, self._threshold = np.random.default_rng(0), 1.0
        self._samples: list[tuple[Batch, FloatArray]] = []

    def add(self, batch: Batch) -> None:
        self._row_count += batch.row_count
        nnz_per_row = 1 + batch.numbers.shape[1] + len(batch.categories)
        capacity = MAX_SUBSAMPLE_ELEMENT_COUNT / nnz_per_row
        self._threshold = min(self._threshold, capacity / (self._expected_row_count + 1))
        while self._row_count * self._threshold > capacity:
            self._threshold /= 2
            self._samples = [self._filter_rows(*sample) for sample in self._samples]
        self._samples.append(self._filter_rows(batch, self._rng.random(batch.row_count)))

    def drain(self) -> tuple[list[Batch], float]:
        """Remove and return the sampled rows, with their inverse sampling probability."""
        batches, self._samples = [batch for batch, _ in self._samples if batch.row_count], []
        return batches, self._row_count / max(sum(batch.row_count for batch in batches), 1)

    def _filter_rows(self, batch: Batch, keys: FloatArray) -> tuple[Batch, FloatArray]:
        row_indices = np.flatnonzero(keys < self._threshold)
        return batch.take(row_indices), keys[row_indices]
