"""The coordinates that an optimizer works in.

The original parameters are (intercept, *coef). The optimizer's multiply the design

    ([1, X] − center) · scale · whitening_matrix

so the intercept is an ordinary column. A scale of 0 disables a column, which is how a model
without an intercept holds it at 0. The whitening matrix may have fewer columns than rows, and so
omit the directions that the data cannot identify.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from lr_jax._utils.arrays import absolute, get_namespace
from lr_jax._utils.typing import Array
from lr_jax.config import MAX_IMPLICIT_CENTER
from lr_jax.data.dense import DesignMatrix
from lr_jax.data.matrix import LinearOperator, Matrix
from lr_jax.data.partitioned import PartitionedData


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Preconditioner:
    center: Array  # (1 + columns,), with 0 first
    scale: Array  # (1 + columns,)
    whitening_matrix: Any = None  # (1 + columns, size)
    inverse: Any = None  # (size, 1 + columns), a left inverse of the whitening matrix
    # If so, each row must be whitened before it is multiplied, or digits cancel.
    is_ill_conditioned: bool = field(default=False, metadata={"static": True})

    @staticmethod
    def create_identity(column_count: int, has_intercept: bool) -> Preconditioner:
        scale = np.ones(1 + column_count)
        scale[0] = has_intercept
        return Preconditioner(np.zeros(1 + column_count), scale)

    @property
    def is_diagonal(self) -> bool:
        return self.whitening_matrix is None

    @property
    def size(self) -> int:
        return len(self.scale) if self.is_diagonal else self.whitening_matrix.shape[1]

    @property
    def has_far_center(self) -> bool:
        return bool(absolute(self.center * self.scale).max() > MAX_IMPLICIT_CENTER)

    def to_original(self, params: Array) -> Array:
        params = (params if self.is_diagonal else params @ self.whitening_matrix.T) * self.scale
        return _add_to_intercept(params, -(params @ self.center))

    def from_original(self, params: Array) -> Array:
        params = _add_to_intercept(params, params @ self.center) * self._invert_scale()
        return params if self.is_diagonal else params @ self.inverse.T

    def gradient_to_original(self, gradient: Array) -> Array:
        gradient = gradient if self.is_diagonal else gradient @ self.inverse
        gradient = gradient * self._invert_scale()
        return gradient + gradient[..., :1] * self.center

    def gradient_from_original(self, gradient: Array) -> Array:
        gradient = (gradient - gradient[..., :1] * self.center) * self.scale
        return gradient if self.is_diagonal else gradient @ self.whitening_matrix

    def transform_ridge(self, l2: Array) -> Array:
        """Return the ridge's Hessian: its diagonal, or the matrix if there is whitening."""
        l2 = l2 * self.scale**2
        if self.is_diagonal:  # a disabled column has no curvature; any ridge gives it some
            return l2 + (self.scale == 0)
        return (self.whitening_matrix.T * l2) @ self.whitening_matrix

    def with_whitening(
        self, matrix: Array, inverse: Array, is_ill_conditioned: bool = False
    ) -> Preconditioner:
        return Preconditioner(self.center, self.scale, matrix, inverse, is_ill_conditioned)

    def compute_log_determinant(self) -> Array:
        """Return log |det ∂original/∂params|, over the parameters that are in use."""
        xp, matrix = get_namespace(self.scale), self.whitening_matrix
        if self.is_diagonal:
            return xp.log(self.scale + (self.scale == 0)).sum()
        # The whitening matrix is triangular once its zero rows are omitted.
        pivots = matrix[xp.arange(len(matrix)), (matrix != 0).argmax(axis=1)]
        return xp.log(xp.where(pivots != 0, abs(pivots) * self.scale, 1)).sum()

    def materialize(self, X: LinearOperator) -> DesignMatrix:
        values = X.to_dense()
        if (xp := get_namespace(values, self.scale)) is np:
            columns = np.empty((1 + values.shape[1], len(values)))
            columns[0] = 1
            np.subtract(values.T, self.center[1:, None], out=columns[1:])
        else:
            columns = xp.vstack([xp.ones(len(values)), values.T]) - self.center[:, None]
        columns *= self.scale[:, None]
        return DesignMatrix(columns if self.is_diagonal else self.whitening_matrix.T @ columns)

    def transform_data(
        self, data: PartitionedData, materialize: bool = False, min_row_width: int = 0
    ) -> PartitionedData:
        """Return the design, block by block, without a copy of X where that is accurate."""
        if materialize or self.is_ill_conditioned:
            width = max(min_row_width, len(self.scale))
            return data.with_transform(Partial(Preconditioner.materialize, self), self.size, width)
        # As a pytree, the transform is an argument of a device's program and not a constant in it.
        transform = Partial(_wrap_centered_matrix if self.has_far_center else _wrap_matrix, self)
        return data.with_transform(transform, self.size, min_row_width)

    def _invert_scale(self) -> Array:
        return (self.scale != 0) / (self.scale + (self.scale == 0))


class PreconditionedMatrix(NamedTuple):
    """The design as an operator: vectors are transformed, and the matrix is left as it is."""

    X: Matrix
    preconditioner: Preconditioner

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.preconditioner.size

    def matvec(self, params: Array) -> Array:
        params = self.preconditioner.to_original(params)
        return self.X.matvec(params[..., 1:]) + params[..., :1]

    def rmatvec(self, values: Array) -> Array:
        sums = [values.sum(axis=-1, keepdims=True), self.X.rmatvec(values)]
        return self.preconditioner.gradient_from_original(
            get_namespace(*sums).concat(sums, axis=-1)
        )

    def compute_gram(self, weights: Array) -> Array:
        X, preconditioner = self.subtract_center()  # squaring doubles the digits that it would cost
        sums = X.rmatvec(weights)
        xp = get_namespace(sums)
        gram = xp.block([[weights.sum(), sums], [sums[:, None], X.compute_gram(weights)]])
        return preconditioner.gradient_from_original(preconditioner.gradient_from_original(gram).T)

    def compute_gram_diagonal(self, weights: Array) -> Array:
        if not self.preconditioner.is_diagonal:
            return self.compute_gram(weights).diagonal()
        X, preconditioner = self.subtract_center()
        squares = X.compute_gram_diagonal(weights)
        return get_namespace(squares).append(weights.sum(), squares) * preconditioner.scale**2

    def to_dense(self) -> Array:
        return self.preconditioner.materialize(self.X).to_dense()

    def subtract_center(self) -> PreconditionedMatrix:
        center = self.preconditioner.center
        X = self.X.subtract_center(center[1:])
        return PreconditionedMatrix(X, replace(self.preconditioner, center=0 * center))


def _wrap_matrix(preconditioner: Preconditioner, X: Matrix) -> PreconditionedMatrix:
    return PreconditionedMatrix(X, preconditioner)


def _wrap_centered_matrix(preconditioner: Preconditioner, X: Matrix) -> PreconditionedMatrix:
    return PreconditionedMatrix(X, preconditioner).subtract_center()


def _add_to_intercept(params: Array, amount: Array) -> Array:
    xp = get_namespace(params, amount)
    return xp.concat([params[..., :1] + amount[..., None], params[..., 1:]], axis=-1)
