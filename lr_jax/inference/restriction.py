"""An objective on an affine subspace of its parameters, for refits under linear constraints."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lr_jax._utils.typing import Array, FloatArray
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.objectives.penalties import SeparablePenalty


@dataclass(frozen=True)
class RestrictedObjective(Objective):
    """`base` at origin + basis·params. An iterate's cache is the iterate of `base`."""

    base: Objective
    origin: FloatArray
    basis: FloatArray  # orthonormal columns
    penalty: SeparablePenalty = SeparablePenalty()  # noqa: RUF009

    @staticmethod
    def from_point(base: Objective, point: FloatArray, basis: FloatArray) -> RestrictedObjective:
        return RestrictedObjective(base, point - basis @ (point @ basis), basis)

    @property
    def parameter_count(self) -> int:
        return self.basis.shape[1]

    @property
    def is_convex(self) -> bool:
        return self.base.is_convex

    @property
    def initial_damping(self) -> float:
        return self.base.initial_damping

    def evaluate(self, params: Array, passes: Any = 0.0) -> Iterate:
        full = self.base.evaluate(self.origin + self.basis @ params, passes)
        return Iterate(params, full.value, full.gradient @ self.basis, full.passes, full)

    def compute_curvature(
        self, iterate: Iterate, is_dense: bool = True, damping: Any = 0.0
    ) -> Curvature:
        return restrict_curvature(
            self.base.compute_curvature(iterate.cache, True, damping), self.basis
        )

    def exclude_unstable_curvature(
        self, iterate: Iterate, step: Array, max_drop: Any
    ) -> tuple[Any, Objective]:
        is_unstable, stable = self.base.exclude_unstable_curvature(
            iterate.cache, self.basis @ step, max_drop
        )
        return is_unstable, replace(self, base=stable)

    def compute_resolution(self, params: Array, diagonal: Array) -> Array:
        full_params = self.origin + self.basis @ params
        return self.base.compute_resolution(full_params, self.basis**2 @ diagonal)


def restrict_curvature(curvature: Curvature, basis: FloatArray) -> Curvature:
    hessian = basis.T @ curvature.hessian @ basis
    return Curvature(hessian, hessian.diagonal(), curvature.scale)


def constrain_basis(basis: FloatArray, constraints: FloatArray) -> FloatArray:
    """Return the part of `basis` that is orthogonal to the independent rows of `constraints`."""
    axes = np.linalg.qr((constraints @ basis).T, mode="complete")[0]
    return basis @ axes[:, len(constraints) :]
