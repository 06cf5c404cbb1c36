"""Why gradient descent, optax or a user's optimizer did not converge, from its history."""

from collections.abc import Callable

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import isfinite
from lr_jax._utils.messages import Message, Option
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Objective
from lr_jax.solvers import loop
from lr_jax.status import Status


def diagnose_steps(
    objective: Objective,
    result: loop.SolverResult,
    values: Array,
    tol: float,
    describe_step_size: Callable[[], str],
    describe_non_finite: Callable[[Array, bool], str],
    scaling_remedy: str = "",
) -> tuple[Status, str]:
    """Return the status and the hint. `describe_non_finite` takes parameters, and whether to add
    a remedy; it returns "" if it finds no cause."""
    state, changes = result.state, np.diff(values[len(values) // 2 :])
    if state.stop_code == loop.NON_FINITE and values[-1] <= values[0]:
        if not isfinite(state.trial_params).all():
            norm = objective.compute_gradient_norm(state.iterate)
            return Status.DIVERGED, (
                f"the optimizer's update is not finite, although the objective is {values[-1]:.6g} "
                f"and the gradient norm is {norm:.2g}. It may have divided 0 by 0 at the optimum."
            )
        if isfinite(objective.evaluate(state.trial_params).value):
            return Status.DIVERGED, describe_non_finite(state.trial_params, True)
    # A large step can raise the objective temporarily, so a run of fixed length is allowed more.
    rise, is_long = values[-1] - values[0], len(values) > config.MIN_TREND_LENGTH
    max_rise = (0 if tol else config.FIXED_RUN_RISE_FACTOR) * abs(values[0])
    is_rising = is_long and (changes > 0).all() and rise > max_rise
    if is_rising or state.stop_code in (loop.DIVERGED, loop.NON_FINITE):
        cause = describe_non_finite(state.trial_params, False)
        cause = cause or f"the objective grew from {values[0]:.6g} to {values[-1]:.6g}"
        return Status.DIVERGED, Message(cause, ". ", describe_step_size())
    if not tol:
        return Status.MAX_ITER, ""
    recent = values[-max(len(values) // config.RECENT_RECORD_DIVISOR, 3) :]
    if is_long and np.ptp(recent) <= config.STALL_ULP_COUNT * config.EPSILON * abs(values[-1]):
        params = np.array2string(
            np.asarray(objective.to_original(state.iterate.params)), precision=4, threshold=8
        )
        return Status.STALLED, (
            f"the optimizer stopped moving at the parameters {params}, which is not the "
            f"optimum: the objective can fall by about {result.suboptimality:.2g} more. Weight "
            "decay, frozen parameters and a step that decays to 0 all have this effect."
        )
    if len(changes) and (rise > 0 or (changes > 0).mean() > config.MAX_RISING_FRACTION):
        cause = f"The objective went from {values[0]:.6g} to {values[-1]:.6g}"
        return Status.MAX_ITER, Message(
            cause, ", and is not falling steadily. ", describe_step_size()
        )
    remedy = t"Raise {Option('max_iter')}, or use the default optimizer."
    return Status.MAX_ITER, Message(remedy, scaling_remedy)
