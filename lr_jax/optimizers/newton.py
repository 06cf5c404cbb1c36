"""Newton's method."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.line_search import search_line
from lr_jax.optimizers.subproblem import NewtonStep, solve_subproblem


class NewtonState(NamedTuple):
    step: NewtonStep  # from the current iterate
    damping: Any  # see `Objective.initial_damping`
    has_stalled: Any
    hessian_age: Any  # steps since the Hessian was computed from all rows


@dataclass(frozen=True)
class Newton(Optimizer):
    """θ ← θ − t·H⁻¹∇J(θ), with t from a line search.

    H is shifted where it is not positive definite, so every step descends even on a non-convex
    loss. With an l1 penalty, the step minimizes the quadratic model plus that penalty.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> lr.minimize(problem, lr.Newton()).coef.round(3)
        array([2.])
    """

    max_iter, is_second_order, supports_separable_penalty = 500, True, True

    def init(self, objective: Objective, iterate: Iterate) -> NewtonState:
        damping = get_namespace(iterate.value).full(iterate.value.shape, objective.initial_damping)
        return compute_newton_state(objective, iterate, damping[()], damping < 0)

    def step(
        self, objective: Objective, iterate: Iterate, state: NewtonState
    ) -> tuple[Iterate, NewtonState]:
        iterate, step_size, is_accepted, _ = search_line(objective, iterate, state.step.direction)
        damping = update_damping(objective, state.damping, step_size)
        state = compute_newton_state(objective, iterate, damping, ~is_accepted)
        return iterate._replace(passes=iterate.passes + 1), state

    def estimate_optimality(self, objective: Objective, iterate: Iterate, state: Any) -> Array:
        return state.step.predicted_decrease / (state.step.curvature.scale + config.TINY)

    def has_stalled(self, state: NewtonState) -> Any:
        return state.has_stalled

    def get_newton_step(self, state: NewtonState) -> tuple[Any, NewtonStep]:
        return (state.hessian_age == 0) & (state.damping < config.MAX_EXACT_DAMPING), state.step


def compute_newton_state(
    objective: Objective, iterate: Iterate, damping: Any, has_stalled: Any
) -> NewtonState:
    curvature = objective.compute_curvature(iterate, damping=damping)
    step = solve_subproblem(curvature, iterate, objective.penalty)
    return NewtonState(step, damping, has_stalled, np.int64(0))


def update_damping(objective: Objective, damping: Any, step_size: Any) -> Any:
    """Increase it after a short step. After full steps, decrease it, and soon to 0."""
    if not objective.initial_damping:
        return damping
    xp = get_namespace(step_size, damping)
    increased = damping / xp.maximum(step_size, config.MIN_DAMPING_STEP_SIZE)
    increased = xp.clip(increased, config.MIN_INCREASED_DAMPING, 1)
    decreased = (damping > config.MIN_DAMPING) * damping / config.DAMPING_DECAY
    return xp.where(step_size < config.SHORT_STEP_SIZE, increased, decreased)[()]
