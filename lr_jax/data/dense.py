"""Dense storages: the user's array, and a design matrix that has been written out."""

from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array
from lr_jax.data.matrix import RowSelector

MEDIAN_ROW_COUNT = 31


class DenseMatrix(NamedTuple):
    """An array of any real dtype and memory order, on the host or traced."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def nnz_per_row(self) -> float:
        return self.shape[1]

    def matvec(self, coef: Array) -> Array:
        return self.values @ coef if coef.ndim == 1 else coef @ self.values.T

    def rmatvec(self, values: Array) -> Array:
        matrix = self.values
        if values.ndim > 1 or not isinstance(matrix, np.ndarray):
            return values @ matrix
        # `@` holds the GIL when its result is short; `dot` and `einsum` release it.
        return np.dot(values, matrix) if matrix.flags.forc else np.einsum("i,ij", values, matrix)

    def compute_gram(self, weights: Array) -> Array:
        return DesignMatrix(self.values.T).compute_gram(weights)

    def compute_gram_diagonal(self, weights: Array) -> Array:
        return DenseMatrix(self.values * self.values).rmatvec(weights)

    def to_dense(self) -> Array:
        return self.values

    def take(self, rows: RowSelector) -> DenseMatrix:
        values = self.values
        if isinstance(rows, slice) or not isinstance(values, np.ndarray) or not values.flags.forc:
            values = values[rows]
        else:  # gather along the contiguous axis
            values = values.take(rows, 0) if values.flags.c_contiguous else values.T.take(rows, 1).T
        return DenseMatrix(values.astype(np.float64, copy=False))

    def select_columns(self, column_indices: Any) -> DenseMatrix:
        return DenseMatrix(self.values[:, column_indices])

    def append_rows(self, others: list[DenseMatrix]) -> DenseMatrix:
        return DenseMatrix(np.concatenate([matrix.values for matrix in (self, *others)]))

    def subtract_center(self, center: Array) -> DenseMatrix:
        return DenseMatrix(self.values - center)

    def estimate_column_medians(self) -> Array:
        rows = np.sort(np.asarray(self.values[:: -(-self.shape[0] // MEDIAN_ROW_COUNT)]), axis=0)
        return rows[len(rows) // 2]

    def count_differing_rows(self, medians: Array) -> Array:
        return np.asarray((self.values != medians).sum(axis=0))


class DesignMatrix(NamedTuple):
    """A preconditioned copy, stored column by column so that products vectorize over the rows.

    Products use the dtype of `columns`: float32 for a subsample, or extended precision for
    iterative refinement. Vectors go in and come out as float64.
    """

    columns: Array  # (columns, rows)

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns.shape[1], self.columns.shape[0]

    @property
    def nnz_per_row(self) -> float:
        return self.shape[1]

    def matvec(self, coef: Array) -> Array:
        return _multiply_vectors(coef, self.columns)

    def rmatvec(self, values: Array) -> Array:
        if (xp := get_namespace(values, self.columns)) is not np:
            return xp.inner(values, self.columns)  # XLA is 4 times slower on `@ columns.T`
        return _multiply_vectors(values, self.columns.T)

    def compute_gram(self, weights: Array) -> Array:
        columns = self.columns  # a Hessian never needs extended precision
        columns = columns.astype(np.float64) if columns.dtype.itemsize > 8 else columns
        weights = weights.astype(columns.dtype, copy=False)
        if weights.ndim == 1 and get_namespace(columns, weights) is np and weights.min() >= 0:
            scaled = columns * np.sqrt(weights)
            gram = np.dot(scaled, scaled.T)  # BLAS sees the symmetry and does half the work
        else:
            gram = (columns * weights[..., None, :]) @ columns.T
        return gram.astype(np.float64, copy=False)

    def compute_gram_diagonal(self, weights: Array) -> Array:
        return _multiply_vectors(weights, (self.columns * self.columns).T)

    def to_dense(self) -> Array:
        return self.columns.T

    def take(self, rows: RowSelector) -> DesignMatrix:
        return DesignMatrix(self.columns[:, rows])


def _multiply_vectors(vectors: Array, matrix: Array) -> Array:
    if matrix.dtype == np.float64:
        return vectors @ matrix
    return (vectors.astype(matrix.dtype) @ matrix).astype(np.float64)
