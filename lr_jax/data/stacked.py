"""Designs for a batch of fits: one for each member, or one that all members weight differently."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.dense import DesignMatrix


class StackedMatrix(NamedTuple):
    """Each member has its own rows. Rows of weight 0 pad the members to one length."""

    columns: FloatArray  # (members, columns, rows)
    has_outputs: bool = False  # whether vectors have an axis of outputs after that of the members

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns.shape[2], self.columns.shape[1]

    def matvec(self, coef: Array) -> Array:
        if self.has_outputs and coef.ndim == 3:
            return coef @ self.columns
        return (coef[..., None, :] @ self.columns)[..., 0, :]

    def rmatvec(self, values: Array) -> Array:
        if self.has_outputs and values.ndim == 3:
            return values @ self.columns.mT
        return (self.columns @ values[..., None])[..., 0]

    def compute_gram(self, weights: Array) -> Array:
        columns, (row_count, size) = self.columns, self.shape
        if not 4 < size < 8 or row_count < 100:
            return (columns * weights[..., None, :]) @ columns.mT
        # BLAS has no fast tile for these sizes, and dot products can use the symmetry.
        gram = np.empty((len(columns), size, size))
        for index in range(size):
            products = np.vecdot(columns[:, index:], (columns[:, index] * weights)[:, None])
            gram[:, index, index:] = gram[:, index:, index] = products
        return gram


class PairProductMatrix:
    """Stores the product of each pair of columns, so that all Gram matrices take one product."""

    def __init__(self, design: DesignMatrix) -> None:
        self.shape, self.matvec, self.rmatvec = design.shape, design.matvec, design.rmatvec
        first, second = np.triu_indices(design.shape[1])
        self._products = design.columns[first] * design.columns[second]
        self._indices = np.empty((design.shape[1],) * 2, np.intp)
        self._indices[first, second] = self._indices[second, first] = np.arange(len(first))

    def compute_gram(self, weights: Array) -> Array:
        return (weights @ self._products.T)[..., self._indices]


class SharedMatrix(NamedTuple):
    """One design for members whose rows have different curvatures, as along a penalty path.

    `combine_weights` reduces the members' normalized weights to one vector, so that one Gram
    matrix serves all. Their minimum gives a lower bound on each member's own matrix, and their mean
    an estimate. With None, each member gets its own.
    """

    X: Any
    combine_weights: Callable[..., Array] | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    def matvec(self, coef: Array) -> Array:
        return self.X.matvec(coef)

    def rmatvec(self, values: Array) -> Array:
        return self.X.rmatvec(values)

    def compute_gram(self, weights: Array) -> Array:
        if self.combine_weights is None:
            return np.stack([self.X.compute_gram(row) for row in weights])
        totals = np.abs(weights).sum(axis=-1, keepdims=True) + 1e-300
        shared = self.combine_weights(weights / totals, axis=0)
        return totals[..., None] * self.X.compute_gram(shared)
