"""Passes over a scan of files, as batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lr_jax._utils.progress import ProgressBar
from lr_jax.errors import InputTypeError
from lr_jax.preprocessing.batch import Batch, Frame, get_vector_column_names, read_frame
from lr_jax.preprocessing.expressions import Expression


class ScanReader:
    """Yields a scan's partitions in order. Any thread may then decode a partition into a batch."""

    def __init__(
        self,
        scan: Any,
        vectors: Mapping[str, Any],
        features: Sequence[str] | None,
        categorical: Sequence[str],
        **read_options: Any,
    ) -> None:
        """The arguments after `scan` are those of `read_frame`."""
        for name, value in vectors.items():
            if not (value is None or np.isscalar(value) or isinstance(value, Expression)):
                raise InputTypeError(
                    f"with a scan, {name} must be the name of a column", argument=name
                )
        vector_names = get_vector_column_names(vectors)
        if features is None:
            features = [name for name in scan.columns if name not in vector_names]
        # A model without columns still reads one, to count the rows.
        self._column_names = list(dict.fromkeys([*features, *vector_names])) or scan.columns[:1]
        self._scan, self._roles = scan, (vectors, features, categorical)
        self._read_options = read_options

    def iterate_partitions(self) -> Iterator[tuple[Any, int]]:
        """Yield each partition with the index of its first row."""
        row_count = 0
        with ProgressBar("Reading rows", None) as progress:
            for partition in self._scan.iter_partitions(self._column_names, keep_nan=True):
                yield partition, row_count
                progress.update(row_count := row_count + partition.row_count)

    def read_batch(self, indexed_partition: tuple[Any, int]) -> Batch:
        partition, first_row = indexed_partition
        frame = Frame(partition.read())
        return read_frame(frame, *self._roles, first_row=first_row, **self._read_options)
