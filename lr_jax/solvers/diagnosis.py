"""How a fit ended, and the message that gives the cause and the remedy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lr_jax._utils.arrays import isfinite
from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option, RowIndex
from lr_jax._utils.typing import Array
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.block_sums import evaluate_rows
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.solvers import loop
from lr_jax.solvers.separation import Separation
from lr_jax.status import Status


class Solution(NamedTuple):
    params: Array  # original: (intercept, *coef), with one row for each output of the loss
    value: float
    gradient_norm: float
    status: Status
    aliased: tuple[int, ...] = ()  # columns that are held at 0
    dependent: tuple[int, ...] = ()  # aliased columns that follow the optimizer's path
    separation: Separation | None = None
    hint: str = ""  # the specific cause and remedy, which replace the general ones


class _SuggestedStrength(float):
    def __repr__(self) -> str:
        return np.format_float_scientific(float(self), trim="-", exp_digits=1)


UNBOUNDED_HINT = Message(
    "the objective has stopped falling while the coefficients keep growing, so there may be no ",
    t"finite optimum. Add a penalty such as {Option('l2', _SuggestedStrength(1e-4))}.",
)
_STATUSES = {
    loop.CONVERGED: Status.CONVERGED,
    loop.STALLED: Status.STALLED,
    loop.NON_FINITE: Status.DIVERGED,
    loop.DIVERGED: Status.DIVERGED,
}


def diagnose_result(objective: LinearModelObjective, result: loop.SolverResult) -> Solution:
    """Translate the loop's stop code, and look for the cause of a failure in the rows."""
    state, hint = result.state, ""
    iterate, status = state.iterate, _STATUSES.get(state.stop_code, Status.MAX_ITER)
    if not isfinite(iterate.gradient).all():
        status, hint = Status.STALLED, describe_non_finite_row(objective, iterate.params)
    elif status == Status.STALLED:
        hint = describe_non_finite_row(objective, iterate.params + result.newton_direction)
        hint = hint or _describe_stall(result)
    params, norm = objective.to_original(iterate.params), objective.compute_gradient_norm(iterate)
    return Solution(params, float(iterate.value), float(norm), status, hint=hint)


def check_start(objective: LinearModelObjective, iterate: Iterate) -> None:
    if not isfinite(iterate.value):
        row = describe_non_finite_row(objective, iterate.params, with_remedy=False)
        raise InputValueError(
            Message(f"the objective is {iterate.value} at the start", ": " * bool(row), row),
            remedy=t"Rescale y or the offset, or give {Option('init')} a point where it is finite",
        )


def describe_non_finite_row(
    objective: LinearModelObjective, params: Array, with_remedy: bool = True
) -> str:
    """Name the first row at which the loss or its gradient is not finite, if there is one."""
    loss, first_row = objective.loss, 0

    def evaluate_block(block: RowBlock) -> tuple[Array, ...]:
        z, rows = evaluate_rows(block, loss, objective.reshape_params(params))
        return tuple(map(np.asarray, (z, block.y, rows.value, rows.gradient)))

    data = objective.data
    blocks = [evaluate_block(data)] if isinstance(data, RowBlock) else data.map(evaluate_block)
    for z, y, values, gradients in blocks if isfinite(params).all() else ():
        slopes = gradients.reshape(-1, len(y)).sum(axis=0)
        if len(indices := np.flatnonzero(~isfinite(values + slopes))):
            index, is_defined = indices[0], isfinite(values[indices[0]])
            name, value = ("gradient of the loss", slopes) if is_defined else ("loss", values)
            if is_defined:
                remedy = (
                    "Autodiff differentiates both branches of jnp.where, and sqrt, norm and powers "
                    "below 1 have no derivative at 0: guard their argument, not their result."
                )
            else:
                remedy = (
                    "Either z has left the loss's domain, or a probability rounded to 0 or 1: "
                    "write log σ(z) as jax.nn.log_sigmoid(z), and log(1 − σ(z)) as log_sigmoid(−z)."
                )
            row, point = RowIndex(first_row + int(index)), np.round(z[..., index], 6)
            cause = (
                t"the {name} is {value[index]} at row {row}, where z = {point} and y = {y[index]}"
            )
            return Message(cause, f". {remedy}" * with_remedy)
        first_row += len(y)
    return ""


def describe_solution(
    solution: Solution, update_count: int, get_term: Callable[[int], str]
) -> Message:
    after, hint = f"after {update_count:,} update{'' if update_count == 1 else 's'}", solution.hint
    match solution.status:
        case Status.CONVERGED:
            message = Message(f"Converged {after}.", " " * bool(hint), hint)
        case Status.MAX_ITER:
            remedy = hint or t"Raise {Option('max_iter')}, or use the default optimizer."
            message = Message(
                f"Stopped at max_iter {after}, not known to be at the optimum. ", remedy
            )
        case Status.SEPARATED:
            message = _describe_separation(solution.separation, get_term)
        case status:
            message = Message(f"{status.capitalize()} {after}: ", hint)
    if solution.dependent:
        names = format_list(map(get_term, solution.dependent))
        return Message(message, f" The optimum is not unique: {names} depend on earlier columns.")
    if not solution.aliased:
        return message
    names = format_list(map(get_term, solution.aliased))
    return Message(
        message,
        f" Aliased columns ({len(solution.aliased):,}): {names}. Each is constant or a combination "
        "of earlier columns, so its coefficient is set to 0. Drop them, or add an l2 penalty.",
    )


def _describe_stall(result: loop.SolverResult) -> str:
    if result.min_pivot == 0 and not result.state.iterate.gradient.any():
        return Message(
            "the gradient is 0, but the curvature is not positive: the objective is flat here, or "
            "at a maximum or a saddle. ",
            t"Give {Option('init')} another start.",
        )
    return (
        f"the line search found no lower point, yet the suboptimality is estimated as "
        f"{result.suboptimality:.2g}. The loss may have kinks, or no positive curvature here. "
        "Use a smooth loss, add an l2 penalty, or start from another point."
    )


def _describe_separation(separation: Separation | None, get_term: Callable[[int], str]) -> Message:
    assert separation is not None
    names = format_list(map(get_term, separation.columns)) or "the intercept"
    return Message(
        f"The data is completely separated, chiefly by {names}: every row"
        if separation.is_complete
        else f"The data is separated by {names}: some rows",
        " can be predicted perfectly, so no finite optimum exists and the size of these "
        "coefficients means nothing. ",
        t"Add a penalty such as {Option('l2', _SuggestedStrength(1e-4))}, or use Firth's ",
        t"correction ({Option('firth', True)}) for logistic fits.",
    )
