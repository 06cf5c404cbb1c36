"""Limited-memory BFGS: curvature from the last few steps, with no p × p matrix."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import Array
from lr_jax.config import LBFGS_RESCALE_STEPS, LBFGS_SCALE_GROWTH, MIN_RESCALE_DECREASE, TINY
from lr_jax.errors import InputValueError
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.line_search import search_line


class CorrectionPair(NamedTuple):
    param_difference: Array  # s
    gradient_difference: Array  # y
    rho: Any  # 1 / sᵀy


class LBFGSState(NamedTuple):
    direction: Array
    curvature: Curvature  # its diagonal is the preconditioner
    curvature_value: Any  # the objective's value where that was computed
    pairs: tuple[CorrectionPair, ...] = ()  # the oldest first
    initial_scale: Any = 1.0  # γ
    step_count: int = 0
    has_stalled: Any = np.False_


@dataclass(frozen=True)
class LBFGS(Optimizer):
    """L-BFGS, preconditioned by the Hessian's diagonal, which keeps the last `memory` steps.

    With an l1 penalty each step stays in one orthant (OWL-QN), so zeros are exact.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> lr.minimize(problem, lr.LBFGS(memory=5)).coef.round(3)
        array([2.])
    """

    memory: int = 10
    is_second_order = supports_separable_penalty = True

    def __post_init__(self) -> None:
        if not isinstance(self.memory, int) or self.memory < 1:
            cause = f"memory must be a positive integer, not {self.memory!r}"
            raise InputValueError(cause, argument="memory")

    def init(self, objective: Objective, iterate: Iterate) -> LBFGSState:
        state = LBFGSState(iterate.gradient, _compute_diagonal(objective, iterate), iterate.value)
        return state._replace(direction=_compute_direction(objective, iterate, state))

    def step(
        self, objective: Objective, iterate: Iterate, state: LBFGSState
    ) -> tuple[Iterate, LBFGSState]:
        def project_on_orthant(params: Array) -> Array:
            subgradient = objective.penalty.compute_subgradient(iterate.params, iterate.gradient)
            return params.clip(*objective.penalty.get_linear_region(iterate.params, subgradient))

        project = None if objective.penalty.is_smooth else project_on_orthant
        new, _, is_accepted, _ = search_line(objective, iterate, state.direction, project)
        curvature, value, step_count = state.curvature, state.curvature_value, state.step_count + 1
        is_stale = step_count * (value - new.value) > MIN_RESCALE_DECREASE * curvature.scale
        if is_stale and step_count in LBFGS_RESCALE_STEPS:
            curvature, value = _compute_diagonal(objective, new), new.value
            new = new._replace(passes=new.passes + 1)
        s, y = new.params - iterate.params, new.gradient - iterate.gradient
        if (product := s @ y) > 0:
            pairs = (*state.pairs, CorrectionPair(s, y, 1 / product))[-self.memory :]
            initial_scale = product / (y @ objective.precondition_vector(curvature, y))
        else:  # the curvature condition failed: skip the pair, and lengthen the next step
            pairs = state.pairs if is_accepted else ()
            initial_scale = LBFGS_SCALE_GROWTH * state.initial_scale
        # A failed line search clears the memory once before the run counts as stalled.
        has_stalled = ~is_accepted & (not state.pairs)
        state = LBFGSState(s, curvature, value, pairs, initial_scale, step_count, has_stalled)
        return new, state._replace(direction=_compute_direction(objective, new, state))

    def estimate_optimality(self, objective: Objective, iterate: Iterate, state: Any) -> Array:
        subgradient = objective.penalty.compute_subgradient(iterate.params, iterate.gradient)
        return -(subgradient @ state.direction) / (2 * state.curvature.scale + TINY)

    def has_stalled(self, state: LBFGSState) -> Any:
        return state.has_stalled


def _compute_diagonal(objective: Objective, iterate: Iterate) -> Curvature:
    curvature = objective.compute_curvature(iterate, False, objective.initial_damping)
    diagonal = curvature.diagonal
    return curvature._replace(diagonal=np.where(diagonal > 0, diagonal, 1.0))


def _compute_direction(objective: Objective, iterate: Iterate, state: LBFGSState) -> Array:
    """The two-loop recursion: multiply −gradient by the inverse Hessian that the pairs imply."""
    penalty = objective.penalty
    subgradient = penalty.compute_subgradient(iterate.params, iterate.gradient)
    direction, alphas = -subgradient, []
    for s, y, rho in reversed(state.pairs):
        alphas.append(rho * (s @ direction))
        direction -= alphas[-1] * y
    direction = state.initial_scale * objective.precondition_vector(state.curvature, direction)
    for (s, y, rho), alpha in zip(state.pairs, reversed(alphas), strict=True):
        direction += (alpha - rho * (y @ direction)) * s
    if penalty.is_smooth:
        return direction
    # A variable at a breakpoint may leave it only downhill.
    return direction * (penalty.get_interior_mask(iterate.params) | (direction * subgradient < 0))
