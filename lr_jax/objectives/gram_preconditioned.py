"""A matrix-free objective for many classes, in which one Gram matrix preconditions every class.

A class's Hessian is a Gram matrix of the rows whose membership in it is uncertain. As in linear
discriminant analysis, those rows are modeled by a mean of their own and a covariance that all
classes share. One Cholesky factor and a rank-one update for each class then invert the model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from lr_jax._utils.typing import Array, FloatArray
from lr_jax.config import (
    CLASS_MEAN_FRACTIONS,
    CLASS_RIDGE_FACTOR,
    MIN_SUBSAMPLE_PIVOT,
    TINY,
    VALUE_NOISE,
)
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.base import Loss
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.block_sums import estimate_shared_diagonal
from lr_jax.objectives.linear_model import LinearModelObjective


class ClassPreconditioner(NamedTuple):
    """For class k, diag(unit[k])·(C⁻¹ − update[k]·update[k]ᵀ)·diag(unit[k])."""

    factor: Any  # the Cholesky factor of the shared correlation matrix C, in float32
    unit: FloatArray
    update: FloatArray
    class_curvatures: FloatArray

    def solve_shared(self, rows: FloatArray) -> FloatArray:
        size = np.abs(rows).max() or 1.0  # keeps them in the range of float32
        solution = lapack.spotrs(self.factor, (rows / size).astype(np.float32).T, overwrite_b=True)
        return np.multiply(solution[0].T, size, dtype=np.float64)


@dataclass(frozen=True)
class GramPreconditionedObjective(LinearModelObjective):
    gram: Any = None  # the design's mean Gram matrix
    subsample: Any = None  # an objective on fewer rows, which is enough to find the class means
    value_noise: float = VALUE_NOISE

    @property
    def has_dense_hessian(self) -> bool:
        return False

    def compute_curvature(
        self, iterate: Iterate, is_dense: bool = True, damping: Any = 0.0
    ) -> Curvature:
        """Without `is_dense`, `hessian` is a `ClassPreconditioner`, or None if that is singular."""
        if is_dense:
            return super().compute_curvature(iterate, is_dense, damping)
        if self.subsample is not None and self.probe is None:
            return self.subsample.compute_curvature(iterate, is_dense, damping)
        # An optimizer's first estimate and the convergence test often ask about the same point.
        if self._last_curvature.get("params") is not iterate.params:
            curvature = self._estimate_curvature(iterate.params)
            self._last_curvature.update(params=iterate.params, curvature=curvature)
        return self._last_curvature["curvature"]

    @cached_property
    def _last_curvature(self) -> dict[str, Any]:
        return {}

    def _estimate_curvature(self, params: Array) -> Curvature:
        arguments = self.loss, self.reshape_params(params), self.probe
        *diagonal_sums, residuals, counts, sums = self.data.sum(_sum_class_moments, *arguments)
        # With correct probabilities, a class's absolute gradient is proportional to its curvature.
        curvatures = residuals / (residuals.sum() + TINY) * 2 * diagonal_sums[2] / self.total_weight
        preconditioner = self._create_class_preconditioner(
            curvatures + TINY, counts / self.total_weight, sums / (counts[:, None] + TINY)
        )
        return self._create_curvature(False, *diagonal_sums)._replace(hessian=preconditioner)

    def _create_class_preconditioner(
        self, curvatures: FloatArray, frequencies: FloatArray, means: Any
    ) -> ClassPreconditioner | None:
        ridge = CLASS_RIDGE_FACTOR * self.ridge
        for fraction in CLASS_MEAN_FRACTIONS:
            matrix = (means.T * (-fraction * frequencies)) @ means
            matrix += self.gram
            variances = matrix.diagonal().clip(0)
            unit = _invert_root(curvatures.mean() * variances + ridge)
            matrix *= curvatures.mean() * unit
            matrix *= unit[:, None]
            np.fill_diagonal(matrix, 1 + MIN_SUBSAMPLE_PIVOT)  # which keeps it definite in float32
            factor, failure = lapack.spotrf(matrix.astype(np.float32).T, overwrite_a=True)
            if not failure:
                unit = _invert_root(curvatures[:, None] * variances + ridge)
                scaled_means = means * unit * curvatures[:, None] ** 0.5
                shared = ClassPreconditioner(factor, unit, scaled_means, curvatures)
                solved = shared.solve_shared(scaled_means)  # for the Sherman–Morrison formula
                norms = np.sqrt(1 + np.vecdot(solved, scaled_means))
                return shared._replace(update=solved / norms[:, None])
        return None

    def precondition_vector(self, curvature: Curvature, vector: Array) -> Array:
        if (preconditioner := curvature.hessian) is None:
            return super().precondition_vector(curvature, vector)
        _, unit, update, _ = preconditioner
        rows = vector.reshape(unit.shape) * unit
        solved = preconditioner.solve_shared(rows) - update * np.vecdot(update, rows)[:, None]
        return self.center_class_params((solved * unit).ravel())

    def bound_newton_decrease(self, curvature: Curvature, gradient: Array) -> float:
        """The Hessian is at least the ridge. An intercept has none, but on standardized columns it
        acts like an equal change in every coefficient. Those cross terms cancel the factor ½."""
        if curvature.hessian is None or not self.ridge[1:].all():
            return np.inf
        squares = np.asarray(self.reshape_params(gradient)) ** 2
        intercept_term = squares[:, 0] @ (1 / curvature.hessian.class_curvatures)
        return ((squares[:, 1:] + squares[:, :1]) / self.ridge[1:]).sum() + intercept_term


def _sum_class_moments(block: RowBlock, loss: Loss, params: Array, probe: Any) -> tuple[Array, ...]:
    """Extend `sum_hessian_diagonal` by each class's absolute gradient, row count and sum of rows.

    A row is divided among the classes by its absolute gradient. It keeps the weight that it has in
    `gram`, so that the second moment of the class means cannot exceed `gram`.
    """
    *diagonal_sums, magnitudes = estimate_shared_diagonal(block, loss, params, probe)
    memberships = magnitudes / (magnitudes.sum(axis=0) + TINY) * block.get_weights()
    totals = magnitudes.sum(axis=1), memberships.sum(axis=1)
    return *diagonal_sums, *totals, block.X.rmatvec(memberships)


def _invert_root(values: FloatArray) -> FloatArray:
    return np.where(values > 0, values, 1) ** -0.5
