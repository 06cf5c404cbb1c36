"""The protocols that every matrix storage implements.

Vectors over rows or columns keep that axis last, so leading axes of classes or batch members
broadcast.
"""

from typing import Any, Protocol

from lr_jax._utils.typing import Array, IntArray

type RowSelector = slice | IntArray


class LinearOperator(Protocol):
    """The four products that an objective is made of."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def matvec(self, coef: Array, /) -> Array:
        """Return X·coef, of shape (..., rows)."""

    def rmatvec(self, values: Array, /) -> Array:
        """Return Xᵀ·values, of shape (..., columns)."""

    def compute_gram(self, weights: Array) -> Array:
        """Return Xᵀ·diag(weights)·X."""

    def compute_gram_diagonal(self, weights: Array) -> Array: ...

    def to_dense(self) -> Array: ...


class Matrix(LinearOperator, Protocol):
    """A storage for the user's columns."""

    @property
    def nnz_per_row(self) -> float:
        """The mean count of stored elements in a row, which sets the length of a block."""

    def take(self, rows: RowSelector) -> Matrix:
        """Return these rows in float64."""

    def select_columns(self, column_indices: Any) -> Matrix: ...

    def append_rows(self, others: list[Any]) -> Matrix: ...

    def subtract_center(self, center: Array) -> Matrix:
        """Subtract a result of `estimate_column_medians`, which is 0 for a sparse column."""

    def estimate_column_medians(self) -> Array: ...

    def count_differing_rows(self, medians: Array) -> Array:
        """Return the count of rows in which each column differs from its median."""
