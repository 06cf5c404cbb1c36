"""Many fits at once: a leading batch axis through the solver loop and its convergence test.

Groups, resamples and the penalties of a path differ only in their objective. A member that does
not clearly converge here is left to `Solver`, which fits it alone and diagnoses it.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import isfinite, retain_freed_memory
from lr_jax._utils.typing import BoolArray, IntArray, PyTree
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.objectives.model import LinearModel
from lr_jax.optimizers.newton import Newton
from lr_jax.solvers import loop
from lr_jax.solvers.convergence import ConvergenceReport
from lr_jax.solvers.loop import SolverResult, SolverState

ALL_MEMBERS = slice(None)

type MemberSelector = IntArray | slice


def can_batch(model: LinearModel) -> bool:
    """Return True if Newton's method on the model's plain objective finds its optimum."""
    is_special = model.firth or model.loss.is_piecewise_linear or model.loss.has_vector_target
    return (
        model.data.in_memory_block is not None and model.penalty.is_elastic_net and not is_special
    )


def solve_batch(
    select_objective: Callable[[MemberSelector], Objective],
    optimizer: Newton,
    iterate: Iterate,
    tol: float,
    *,
    margin: float = config.QUASI_NEWTON_MARGIN,
    max_step_count: int = config.MAX_BATCH_STEP_COUNT,
    min_initial_pivot: float = -np.inf,
    check: Callable[[Iterate, Any], ConvergenceReport] | None = None,
) -> SolverResult:
    """Run every member from `iterate`. One that has finished costs nothing in later steps.

    Args:
        select_objective: Returns the objective of the given members.
        margin: The test is due when the optimizer's estimate is below `tol` / `margin`.
        min_initial_pivot: A member whose first Hessian has a smaller pivot takes no step.
        check: As for `run_solver`.
    """
    retain_freed_memory()
    objective, member_count = select_objective(ALL_MEMBERS), len(iterate.value)
    criteria = loop.StoppingCriteria(max_step_count, tol, stop_if_unbounded=True)

    def step_until_due(state: SolverState) -> SolverState:
        """A test covers the whole batch, so slow progress in one member does not trigger it."""
        indices, current = np.arange(member_count), objective
        is_running = np.broadcast_to(loop.should_continue(criteria, state), len(indices))
        finished = []
        while is_running.any():
            if not is_running.all():
                finished.append((indices, state))
                indices, state = indices[is_running], take_members(state, is_running)
                current = select_objective(indices)
            state = loop.take_step(current, optimizer, criteria, state)
            is_running = (state.stop_code <= loop.CHECK_DUE) & (state.optimality > state.threshold)
            is_running &= state.step_count < max_step_count
        return _merge_members([*finished, (indices, state)], member_count) if finished else state

    state = loop.create_state(objective, optimizer, iterate, tol / margin)
    is_rejected = state.optimizer_state.step.min_pivot < min_initial_pivot
    code = np.where(is_rejected | ~isfinite(iterate.value), loop.STALLED, state.stop_code)
    state = state._replace(stop_code=code)
    return loop.run_solver(objective, optimizer, criteria, state, check, step_until_due)


def get_converged_mask(result: SolverResult, min_pivot: float = config.MIN_GRAM_RCOND) -> BoolArray:
    """Return which members passed the convergence test at an optimum that is clearly unique."""
    return (result.state.stop_code == loop.CONVERGED) & (result.min_pivot > min_pivot)


def take_members[T](tree: T, members: Any) -> T:
    """Index the batch axis of each leaf. A scalar leaf is shared by all members."""
    return jax.tree.map(lambda leaf: leaf[members] if getattr(leaf, "ndim", 0) else leaf, tree)


def _merge_members(parts: list[tuple[IntArray, PyTree]], member_count: int) -> PyTree:
    """Where parts share a member, the later one overwrites the earlier."""
    index_arrays, trees = zip(*parts, strict=True)

    def merge_leaves(*leaves: Any) -> Any:
        merged = np.empty((member_count, *np.shape(leaves[0])[1:]), np.result_type(*leaves))
        for indices, leaf in zip(index_arrays, leaves, strict=True):
            merged[indices] = leaf
        return merged

    return jax.tree.map(merge_leaves, *trees)
