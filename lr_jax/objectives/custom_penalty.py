"""A linear model's objective with the user's own smooth `penalty_fn`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from lr_jax._utils.linalg import get_diagonal
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.function import bind_function
from lr_jax.objectives.krylov import estimate_diagonal
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.penalties import Penalty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CustomPenaltyObjective(LinearModelObjective):
    function: Any = None  # see `Penalty.function`

    @property
    def is_strongly_convex(self) -> bool:
        return False

    def with_penalty(self, penalty: Penalty) -> LinearModelObjective:
        return LinearModelObjective.with_penalty(replace(self, function=penalty.function), penalty)

    def evaluate_penalty(self, params: Array) -> tuple[Array, Array]:
        value, gradient = super().evaluate_penalty(params)
        custom_value, custom_gradient = self._differentiate_penalty(params, None)
        return value + custom_value, gradient + custom_gradient

    def evaluate_with_curvature(self, params: Array) -> tuple[Iterate, Curvature]:
        iterate = self.evaluate(params)
        return iterate, self.compute_curvature(iterate)

    def compute_curvature(
        self, iterate: Iterate, is_dense: bool = True, damping: Any = 0.0
    ) -> Curvature:
        curvature = super().compute_curvature(iterate, is_dense, damping)
        size = self.parameter_count
        if not is_dense:
            diagonal = estimate_diagonal(lambda v: self.multiply_penalty(iterate, v), size)
            return curvature._replace(diagonal=curvature.diagonal + diagonal)
        hessian = curvature.hessian + self._differentiate_penalty(iterate.params, np.eye(size))[2]
        return Curvature(hessian, get_diagonal(hessian), curvature.scale)

    def multiply_hessian(self, iterate: Iterate, vector: Array) -> Array:
        return super().multiply_hessian(iterate, vector) + self.multiply_penalty(iterate, vector)

    def multiply_penalty(self, iterate: Iterate, vector: Array) -> Array:
        return self._differentiate_penalty(iterate.params, vector[None])[2][0]

    def _get_shift_invariant_mask(self) -> Any:
        return np.zeros(self.preconditioner.size, bool)

    @cached_property
    def _differentiate_penalty(self) -> Callable[..., Any]:
        coordinates = LinearModelObjective(self.loss, None, None, self.preconditioner)  # type: ignore[arg-type]
        return bind_function(
            _PreconditionedFunction(self.function, coordinates), self.parameter_count
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _PreconditionedFunction:
    function: Any
    coordinates: LinearModelObjective

    @property
    def program(self) -> Any:
        return self.function.program

    def __call__(self, params: Array) -> Array:
        return self.function(self.coordinates.to_original(params))
