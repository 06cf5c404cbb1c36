"""Newton's method with a reused Hessian: the default where a Hessian costs many gradients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.control_flow import cond, tree_where
from lr_jax._utils.linalg import get_diagonal
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.optimizers.line_search import search_line
from lr_jax.optimizers.newton import Newton, NewtonState, compute_newton_state, update_damping
from lr_jax.optimizers.subproblem import solve_subproblem


@dataclass(frozen=True)
class QuasiNewton(Newton):
    """Correct the Hessian by BFGS updates, and recompute it when progress slows.

    The gradient is exact, so the first Hessian may come from a subsample or a similar problem.
    """

    initial_curvature: Curvature | None = None
    min_hessian_reuse_steps: int = 2

    def init(self, objective: Objective, iterate: Iterate) -> NewtonState:
        if self.initial_curvature is None:
            return super().init(objective, iterate)
        step = solve_subproblem(self.initial_curvature, iterate, objective.penalty)
        zeros = np.zeros(iterate.value.shape)[()]
        return NewtonState(step, zeros, zeros > 0, np.int64(1))

    def step(
        self, objective: Objective, iterate: Iterate, state: NewtonState
    ) -> tuple[Iterate, NewtonState]:
        new, step_size, is_accepted, _ = search_line(objective, iterate, state.step.direction)
        hessian, _, scale = state.step.curvature
        hessian = update_bfgs(hessian, new.params - iterate.params, new.gradient - iterate.gradient)
        curvature = Curvature(hessian, get_diagonal(hessian), scale)
        step = solve_subproblem(curvature, new, objective.penalty)
        is_fast = step.predicted_decrease < state.step.predicted_decrease / config.MIN_REUSE_GAIN
        can_reuse = is_fast | (state.hessian_age < self.min_hessian_reuse_steps)

        def recompute_hessian() -> tuple[Iterate, Any]:
            damping = update_damping(objective, state.damping, step_size)
            has_stalled = ~is_accepted & (state.hessian_age == 0)
            new_state = compute_newton_state(objective, new, damping, has_stalled)
            return new._replace(passes=new.passes + 1), new_state

        return cond(
            can_reuse & is_accepted & (step_size >= config.MIN_REUSE_STEP_SIZE),
            lambda: (new, state._replace(step=step, hessian_age=state.hessian_age + 1)),
            recompute_hessian,
        )


def update_bfgs(hessian: Array, step: Array, gradient_change: Array) -> Array:
    """Apply the least correction that makes hessian·step equal `gradient_change`."""
    xp, expected = get_namespace(hessian, step), (hessian @ step[..., None])[..., 0]
    observed, assumed = xp.vecdot(gradient_change, step), xp.vecdot(expected, step)
    left = xp.stack([gradient_change / observed[..., None], -expected / assumed[..., None]], -1)
    corrected = left @ xp.stack([gradient_change, expected], -2)
    corrected += hessian
    is_positive = (observed > config.MIN_BFGS_CURVATURE * assumed) & (assumed > 0)
    return tree_where(is_positive, corrected, hessian)
