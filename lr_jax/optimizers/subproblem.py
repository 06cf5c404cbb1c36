"""The Newton step: the minimum of a quadratic model plus the separable penalty."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.control_flow import cond, tree_where, while_loop
from lr_jax._utils.linalg import get_diagonal, solve_positive_definite
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.penalties import SeparablePenalty

type FreeSolver = Callable[[Array, Any], tuple[Array, Any]]  # of a vector and a mask


class NewtonStep(NamedTuple):
    direction: Array
    # ½·gᵀH⁻¹g, which no change of units alters. It is infinite if the model has no minimum.
    predicted_decrease: Any
    min_pivot: Any  # of the Hessian over its diagonal: 0 if it is singular or indefinite
    curvature: Curvature


def solve_subproblem(
    curvature: Curvature,
    iterate: Iterate,
    penalty: SeparablePenalty,
    solve_free: FreeSolver | None = None,
) -> NewtonStep:
    """Minimize  gᵀd + ½·dᵀHd + penalty(params + d)  over d, shifting H until that is possible.

    `solve_free` replaces `solve_positive_definite` on H, to reuse a factorization.
    """
    hessian, params, gradient = curvature.hessian, iterate.params, iterate.gradient
    xp = get_namespace(hessian, gradient)

    def solve_model(matrix: Array, solve_free: FreeSolver | None = None) -> NewtonStep:
        if penalty.is_smooth:
            direction, pivot = solve_positive_definite(matrix, -gradient)
            return NewtonStep(direction, abs(xp.vecdot(gradient, direction)) / 2, pivot, curvature)
        solve_free = solve_free or partial(solve_positive_definite, matrix)
        end, pivot, is_solved = _solve_active_set(matrix, iterate, penalty, solve_free)
        decrease = -xp.vecdot(gradient, end - params) - penalty.compute_change(params, end)
        # Negative curvature between two faces can make the direction an ascent direction.
        noise = config.VALUE_NOISE * xp.vecdot(abs(gradient), xp.abs(end) + xp.abs(params))
        pivot = tree_where(decrease < -noise, pivot * np.nan, pivot)
        decrease = tree_where(is_solved, abs(decrease) / 2, np.float64(np.inf))
        return NewtonStep(end - params, decrease, pivot, curvature)

    def solve_shifted_model() -> NewtonStep:
        diagonal = abs(curvature.diagonal)
        slope = abs(penalty.compute_subgradient(params, gradient))
        # With no curvature at all, the step is made as long as the parameters.
        step_length = 1 + xp.abs(params).max(-1, keepdims=True)
        floor = (diagonal == 0) * (slope / step_length + (slope == 0))

        def increase_shift(state: tuple[NewtonStep, Any]) -> tuple[NewtonStep, Any]:
            is_small = state[1] < config.MAX_SMALL_SHIFT
            shift = state[1] * tree_where(is_small, config.SMALL_SHIFT_GROWTH, config.SHIFT_GROWTH)
            damping = shift[..., None] * (diagonal + floor / config.MAX_SEMIDEFINITE_SHIFT) + floor
            return solve_model(hessian + damping[..., None] * np.eye(params.shape[-1])), shift

        min_shift, max_shift = config.SHIFT_RANGE
        shifted, shift = while_loop(
            lambda state: ~(state[0].min_pivot > 0) & (state[1] < max_shift),
            increase_shift,
            (step, xp.full(iterate.value.shape, min_shift)[()]),
        )
        has_minimum = (shift < config.MAX_SEMIDEFINITE_SHIFT) & ~(floor * slope).any(axis=-1)
        decrease = tree_where(has_minimum, shifted.predicted_decrease, np.float64(np.inf))
        return NewtonStep(shifted.direction, decrease, 0 * shift, curvature)

    step = solve_model(hessian, solve_free)
    return cond(step.min_pivot > 0, lambda: step, solve_shifted_model)


class _ActiveSetState(NamedTuple):
    params: Array
    gradient: Array  # of the quadratic model
    is_free: Any
    min_pivot: Any
    is_solved: Any
    round_count: Any


def _solve_active_set(
    hessian: Array, start: Iterate, penalty: SeparablePenalty, solve_free: FreeSolver
) -> tuple[Array, Any, Any]:
    """Solve for the free variables; fix those that reach a breakpoint, or else free more."""
    xp = get_namespace(hessian, start.gradient)
    diagonal = xp.abs(get_diagonal(hessian))

    def select_free(params: Array, gradient: Array) -> tuple[Any, Any]:
        """Return the interior and the entering variables, and whether none enters."""
        is_interior = penalty.get_interior_mask(params)
        slope = xp.abs(penalty.compute_subgradient(params, gradient))
        is_violated = ~is_interior & (slope > config.MIN_KKT_VIOLATION * xp.abs(gradient))
        score = xp.where(is_violated, slope**2 / diagonal, 0)
        is_entering = score >= config.MIN_ENTERING_SCORE * score.max(axis=-1, keepdims=True)
        return is_interior | (is_violated & is_entering), ~is_violated.any(axis=-1)

    def run_round(state: _ActiveSetState) -> _ActiveSetState:
        params, gradient, is_free = state[:3]
        subgradient = penalty.compute_subgradient(params, gradient)
        is_needed = is_free & ~state.is_solved[..., None]  # spares a batch's finished members
        step, pivot = solve_free(-subgradient, is_needed)
        lower, upper = penalty.get_linear_region(params, subgradient)
        projected = xp.minimum(xp.maximum(params + step, lower), upper)
        is_blocked = projected != params + step

        def move_to(end: Array, is_fixed: Any) -> tuple[Array, Array, Array, Any]:
            product = (hessian @ (end - params)[..., None])[..., 0]
            change = xp.vecdot(gradient + product / 2, end - params)
            return change + penalty.compute_change(params, end), end, gradient + product, is_fixed

        def stop_at_breakpoint() -> tuple[Any, ...]:
            """Fix every blocked variable if that is better than stopping at the first."""
            fractions = xp.where(is_blocked, (projected - params) / step, 1)
            fraction = fractions.min(axis=-1, keepdims=True)
            is_first = is_blocked & (fractions == fraction)
            stopped = move_to(xp.where(is_first, projected, params + fraction * step), is_first)
            _, end, end_gradient, is_fixed = tree_where(full[0] < stopped[0], full, stopped)
            return end, end_gradient, is_free & ~is_fixed, state.is_solved

        full = move_to(projected, is_blocked)
        result = cond(
            is_blocked.any(axis=-1),
            stop_at_breakpoint,
            lambda: (*full[1:3], *select_free(*full[1:3])),
        )
        return _ActiveSetState(*result[:3], pivot, result[3], state.round_count + 1)  # type: ignore[call-arg]

    def should_continue(state: _ActiveSetState) -> Any:
        extra_rounds = config.ACTIVE_SET_ROUNDS_PER_PARAMETER * diagonal.shape[-1]
        has_rounds = state.round_count < config.BASE_ACTIVE_SET_ROUNDS + extra_rounds
        return ~state.is_solved & (state.min_pivot > 0) & has_rounds

    ones, (is_free, _) = xp.ones(start.value.shape)[()], select_free(start.params, start.gradient)
    state = _ActiveSetState(start.params, start.gradient, is_free, ones, ones < 0, np.int64(0))
    state = while_loop(should_continue, run_round, state)
    return state.params, state.min_pivot, state.is_solved
