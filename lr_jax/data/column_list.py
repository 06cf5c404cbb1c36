"""Columns that lie apart in memory, as a file's reader leaves them.

They are put side by side a block at a time, so the copy is still in cache when it is used. The
products are those of the blocks that `take` returns.
"""

from dataclasses import dataclass

import numpy as np

from lr_jax._utils.typing import Array
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.matrix import RowSelector


@dataclass(frozen=True)
class ColumnListMatrix:
    vectors: list[Array]
    row_count: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, len(self.vectors)

    @property
    def nnz_per_row(self) -> float:
        return len(self.vectors)

    def take(self, rows: RowSelector) -> DenseMatrix:
        row_count = len(range(self.row_count)[rows] if isinstance(rows, slice) else rows)
        values = np.empty((len(self.vectors), row_count))
        for vector, column in zip(self.vectors, values, strict=True):
            column[:] = vector[rows]
        return DenseMatrix(values.T)

    def select_columns(self, column_indices: Array) -> ColumnListMatrix:
        return ColumnListMatrix([self.vectors[index] for index in column_indices], self.row_count)

    def to_dense(self) -> Array:
        return self.take(slice(None)).values
