"""The solver loop. It runs every optimizer: from Python, on a batch of fits, or under a trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.control_flow import cond, tree_where, while_loop
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.optimizers.base import Optimizer
from lr_jax.solvers.convergence import ConvergenceReport, check_convergence

# Why stepping stopped. UNBOUNDED means that the objective levels off while the steps do not.
RUNNING, CHECK_DUE, STALLED, NON_FINITE, DIVERGED, UNBOUNDED, CONVERGED, STOPPED = np.arange(8)


class StoppingCriteria(NamedTuple):
    max_step_count: Any
    tol: Any  # None makes exactly `max_step_count` steps
    refinement_tol: Any = np.inf  # after `tol` is met, a few more steps try to reach this
    max_value: Any = np.inf  # the objective has diverged above this
    stop_if_unbounded: Any = False


class SolverState(NamedTuple):
    iterate: Iterate
    optimizer_state: Any
    step_count: Any
    stop_code: Any
    trial_params: Array  # of the last step, even if the objective is not finite there
    optimality: Any  # the optimizer's estimate
    threshold: Any  # of that estimate, below which the convergence test is due


class SolverResult(NamedTuple):
    state: SolverState
    is_finished: Any
    refinements_left: Any = np.int64(config.REFINEMENT_STEP_COUNT)
    suboptimality: Any = np.float64(np.inf)
    min_pivot: Any = np.float64(1)
    newton_direction: Any = None


def create_state(
    objective: Objective, optimizer: Optimizer, iterate: Iterate, threshold: Any = np.inf
) -> SolverState:
    optimizer_state = optimizer.init(objective, iterate)
    optimality = optimizer.estimate_optimality(objective, iterate, optimizer_state)
    code = tree_where(optimality <= threshold, CHECK_DUE, RUNNING)
    threshold = get_namespace(optimality).full(optimality.shape, threshold)[()]
    return SolverState(
        iterate, optimizer_state, np.int64(0), code, iterate.params, optimality, threshold
    )


def should_continue(criteria: StoppingCriteria, state: SolverState) -> Any:
    return (state.stop_code == RUNNING) & (state.step_count < criteria.max_step_count)


def take_step(
    objective: Objective, optimizer: Optimizer, criteria: StoppingCriteria, state: SolverState
) -> SolverState:
    """If the step leads to a point that is not finite, the state keeps the previous one."""
    trial, optimizer_state = optimizer.step(objective, state.iterate, state.optimizer_state)
    is_finite = get_namespace(trial.value).isfinite(trial.value + trial.gradient.sum(axis=-1))
    iterate = tree_where(is_finite, trial, state.iterate)
    code = RUNNING
    optimality = state.optimality
    if criteria.tol is not None:
        optimality = optimizer.estimate_optimality(objective, iterate, optimizer_state)
        # With the Newton step at hand the test is free, and slow progress may need its result.
        is_slow = optimality > config.SLOW_PROGRESS_RATIO * state.optimality
        is_stagnant = optimality > config.STAGNATION_RATIO * state.optimality
        is_slow &= (optimality <= criteria.tol) | is_stagnant
        is_free = optimizer.get_newton_step(optimizer_state)[0]
        is_due = (optimality <= state.threshold) | (is_free & is_slow)
        if optimizer.is_second_order:  # its estimate may have stopped falling
            is_due |= (state.step_count + 1) % config.MAX_UNCHECKED_STEP_COUNT == 0
        code = tree_where(is_due, CHECK_DUE, code)
        code = tree_where(optimizer.has_stalled(optimizer_state), STALLED, code)
    code = tree_where(trial.value > criteria.max_value, DIVERGED, code)
    code = tree_where(is_finite, code, NON_FINITE)
    step_count = state.step_count + (is_finite & (code != STALLED))
    return SolverState(
        iterate, optimizer_state, step_count, code, trial.params, optimality, state.threshold
    )


def run_solver(
    objective: Objective,
    optimizer: Optimizer,
    criteria: StoppingCriteria,
    state: SolverState,
    check: Callable[[Iterate, Any], ConvergenceReport] | None = None,
    advance: Callable[[SolverState], SolverState] | None = None,
) -> SolverResult:
    """Step until the convergence test is due, apply it, and repeat until the run must end.

    Args:
        check: Calls `check_convergence` in other coordinates, or with a subsample.
        advance: Calls `take_step` one or more times, to record the steps or compile them.
    """
    initial_value, tol = state.iterate.value, criteria.tol
    advance = advance or (lambda state: take_step(objective, optimizer, criteria, state))

    def run_round(result: SolverResult) -> SolverResult:
        state = while_loop(lambda state: should_continue(criteria, state), advance, result.state)
        if tol is None:
            return SolverResult(state, np.True_)
        iterate, (has_step, step) = state.iterate, optimizer.get_newton_step(state.optimizer_state)
        is_last = (state.stop_code > CHECK_DUE) | (state.step_count >= criteria.max_step_count)
        previous = tree_where(state.stop_code == STALLED, np.float64(0), result.suboptimality)
        report = cond(
            has_step,
            lambda: check_convergence(objective, iterate, tol, previous, step),
            lambda: (
                check(iterate, previous)
                if check
                else check_convergence(objective, iterate, tol, previous)
            ),
        )
        updated = _update_result(criteria, result, state, report, is_last, initial_value)
        if optimizer.is_second_order:
            return updated
        # Only a test after the next step can show that rounding error has stopped falling.
        is_falling = report.suboptimality < previous / 2
        is_due = is_falling & (report.suboptimality <= report.rounding_level)
        threshold = get_namespace(is_due).where(is_due, np.inf, updated.state.threshold)[()]
        return updated._replace(state=updated.state._replace(threshold=threshold))

    result = SolverResult(state, state.optimality < -np.inf, newton_direction=state.iterate.params)
    return while_loop(lambda result: ~result.is_finished, run_round, result)


def approach_optimum(
    objective: Objective, optimizer: Optimizer, iterate: Iterate, tol: float, max_step_count: int
) -> SolverState:
    """Step until the optimizer's own estimate is within `tol`, for a start that needs no test."""
    criteria = StoppingCriteria(max_step_count, tol)

    def take_untested_step(state: SolverState) -> SolverState:
        state = take_step(objective, optimizer, criteria, state)
        is_early = state.stop_code == CHECK_DUE and state.optimality > tol
        return state._replace(stop_code=RUNNING) if is_early else state

    state, untested = create_state(objective, optimizer, iterate, tol), criteria._replace(tol=None)
    return run_solver(objective, optimizer, untested, state, advance=take_untested_step).state


def _update_result(
    criteria: StoppingCriteria,
    previous: SolverResult,
    state: SolverState,
    report: ConvergenceReport,
    is_last: Any,
    initial_value: Array,
) -> SolverResult:
    is_converged, suboptimality, allowed, rounding_level, step = report
    xp, scale = get_namespace(suboptimality), step.curvature.scale
    is_exhausted = previous.refinements_left <= 0
    is_refined = ~(suboptimality > criteria.refinement_tol * scale) | is_exhausted
    is_slow = suboptimality > config.SLOW_PROGRESS_RATIO**2 * previous.suboptimality
    # Under partial separation the suboptimality is small but unstable. Under complete separation
    # it vanishes together with the scale.
    decrease = initial_value - state.iterate.value
    is_negligible = xp.fmin(suboptimality, scale) <= criteria.tol * decrease
    is_vanishing = is_negligible & (suboptimality > config.VANISHING_SCALE_RATIO * scale)
    has_leveled_off = ((suboptimality <= allowed) & is_slow) | is_vanishing
    is_unbounded = criteria.stop_if_unbounded & has_leveled_off & ~is_converged
    code = tree_where(is_last, state.stop_code, tree_where(is_unbounded, UNBOUNDED, RUNNING))
    code = tree_where(is_converged & (is_refined | is_last), CONVERGED, code)
    # Recalibrate the optimizer's estimate against the measured suboptimality.
    ratio = xp.fmin(xp.maximum(allowed, rounding_level) / suboptimality, config.MAX_THRESHOLD_RATIO)
    ratio = tree_where(
        ratio > 0, xp.maximum(ratio, config.MIN_THRESHOLD_RATIO), config.SLOW_PROGRESS_RATIO**2
    )
    threshold = xp.fmin(state.threshold, state.optimality * ratio)
    threshold = xp.where(is_converged, np.inf, threshold)[()]
    return SolverResult(
        state._replace(stop_code=code, threshold=threshold),
        is_last | (code != RUNNING),
        previous.refinements_left - is_converged,
        suboptimality,
        step.min_pivot,
        step.direction,
    )
