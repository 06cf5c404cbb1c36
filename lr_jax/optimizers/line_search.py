"""Backtracking line search with the Armijo condition."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import absolute, get_namespace
from lr_jax._utils.control_flow import cond, tree_where, while_loop
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Iterate, Objective


class LineSearchState(NamedTuple):
    iterate: Iterate
    step_size: Any  # to try next; once `is_accepted`, the one taken
    is_accepted: Any
    trial_count: Any


def search_line(
    objective: Objective,
    start: Iterate,
    direction: Array,
    project: Callable[[Array], Array] | None = None,
) -> LineSearchState:
    """Try the full step, then shorter ones. If none is accepted, the result is at `start`."""
    xp, penalty = get_namespace(start.params, direction), objective.penalty

    def try_step(state: LineSearchState) -> LineSearchState:
        params = start.params + state.step_size[..., None] * direction
        params = project(params) if project else penalty.prox(params, 0.0)
        trial, step = objective.evaluate(params, state.iterate.passes), params - start.params
        penalty_change = penalty.compute_change(start.params, params)
        predicted_change = xp.vecdot(start.gradient, step) + penalty_change
        end_slope = xp.vecdot(trial.gradient, step) + penalty_change
        actual_change = trial.value - start.value
        # Near the optimum, rounding hides the change in value; the trapezoidal rule recovers it.
        is_noise = absolute(actual_change) <= objective.value_noise * absolute(start.value)
        is_noise |= xp.vecdot(step, step) <= config.STEP_NOISE**2 * xp.vecdot(params, params)
        change = tree_where(is_noise, (predicted_change + end_slope) / 2, actual_change)
        is_finite = xp.isfinite(end_slope + actual_change)
        is_sufficient = change <= config.ARMIJO_COEFFICIENT * predicted_change
        is_accepted = is_finite & is_sufficient & (predicted_change < 0)

        def shorten_step() -> Array:
            """Interpolate a parabola, within safe bounds."""
            low, high = config.BACKTRACKING_RANGE
            factor = predicted_change / (2 * (predicted_change - change))
            factor = xp.fmin(xp.fmax(factor, low), high)
            ascent_factor = config.ASCENT_BACKTRACKING * step.any(axis=-1)
            factor = xp.where((predicted_change < 0) | ~is_finite, factor, ascent_factor)
            limit = config.MAX_STEP_GROWTH * (1 + absolute(start.params).max(axis=-1))
            return xp.minimum(state.step_size * factor, limit / absolute(direction).max(axis=-1))

        step_size = cond(is_accepted, lambda: state.step_size, shorten_step)
        return LineSearchState(trial, step_size, is_accepted, state.trial_count + 1)

    def should_continue(state: LineSearchState) -> Any:
        has_trials = state.trial_count < config.MAX_LINE_SEARCH_TRIALS
        return ~state.is_accepted & (state.step_size > 0) & has_trials

    ones = xp.ones(start.value.shape)[()]
    state = while_loop(
        should_continue, try_step, LineSearchState(start, ones, ones < 0, np.int64(0))
    )
    return cond(
        state.is_accepted,
        lambda: state,
        lambda: state._replace(iterate=start._replace(passes=state.iterate.passes)),
    )
