"""Sparse storage. On a CPU, SciPy's products are 3 to 4 times faster than XLA's scatter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lr_jax._utils.typing import Array
from lr_jax.data.dense import MEDIAN_ROW_COUNT, DenseMatrix
from lr_jax.data.matrix import RowSelector


@dataclass(frozen=True)
class SparseMatrix:
    values: Any  # a float64 CSR array without duplicate entries

    @staticmethod
    def from_scipy(matrix: Any) -> SparseMatrix:
        values = sparse.csr_array(matrix, dtype=np.float64)
        if not values.has_canonical_format:
            values = values.copy()  # sum_duplicates writes to arrays that the caller may share
            values.sum_duplicates()
        return SparseMatrix(values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def nnz_per_row(self) -> float:
        return self.values.nnz / max(self.shape[0], 1)

    def matvec(self, coef: Array) -> Array:
        return (self.values @ coef.T).T

    def rmatvec(self, values: Array) -> Array:
        return (self.values.T @ values.T).T

    def compute_gram(self, weights: Array) -> Array:
        weighted = self.values.data * np.repeat(weights, np.diff(self.values.indptr))
        return (self.values.T @ self._with_data(weighted).values).toarray()

    def compute_gram_diagonal(self, weights: Array) -> Array:
        return self._with_data(self.values.data**2).rmatvec(weights)

    def to_dense(self) -> Array:
        return self.values.toarray()

    def take(self, rows: RowSelector) -> SparseMatrix:
        if not isinstance(rows, slice):
            return SparseMatrix(self.values[rows])
        # SciPy's slicing and its constructor both copy, but consecutive rows can share the arrays.
        start, stop, _ = rows.indices(self.shape[0])
        pointers = self.values.indptr[start : stop + 1]
        entries = slice(pointers[0], pointers[-1])
        block: Any = sparse.csr_array((stop - start, self.shape[1]))
        block.data, block.indices = self.values.data[entries], self.values.indices[entries]
        block.indptr = pointers - pointers[0]
        return SparseMatrix(block)

    def select_columns(self, column_indices: Any) -> SparseMatrix:
        return SparseMatrix(self.values[:, column_indices])

    def append_rows(self, others: list[SparseMatrix]) -> SparseMatrix:
        return SparseMatrix(sparse.vstack([m.values for m in (self, *others)], format="csr"))

    def subtract_center(self, center: Array) -> SparseMatrix:
        """Only a column that is mostly non-zero has a non-zero median, so this stays sparse."""
        if not center.any():
            return self
        ones = sparse.csr_array(np.ones((self.shape[0], 1)))
        return SparseMatrix(self.values - ones @ sparse.csr_array(center[None]))

    def estimate_column_medians(self) -> Array:
        medians, stride = np.zeros(self.shape[1]), -(-self.shape[0] // MEDIAN_ROW_COUNT)
        filled = np.flatnonzero(self.count_differing_rows(medians) > self.shape[0] / 2)
        rows = self.values[::stride][:, filled].toarray()
        medians[filled] = DenseMatrix(rows).estimate_column_medians()
        return medians

    def count_differing_rows(self, medians: Array) -> Array:
        return np.bincount(self.values.indices, minlength=self.shape[1])

    def _with_data(self, data: Array) -> SparseMatrix:
        matrix = self.values
        return SparseMatrix(sparse.csr_array((data, matrix.indices, matrix.indptr), self.shape))
