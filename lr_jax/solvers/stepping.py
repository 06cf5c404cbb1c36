"""Running an optimizer on any objective: on minibatches, compiled, or from an earlier state."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from lr_jax import config
from lr_jax._utils.typing import PyTree
from lr_jax.data.partitioned import PartitionedData
from lr_jax.errors import InputValueError
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.optax_adapter import OptaxAdapter
from lr_jax.solvers import loop
from lr_jax.solvers.batch_sampling import BatchSampler
from lr_jax.solvers.convergence import ConvergenceReport
from lr_jax.solvers.minibatch import Minibatch, MinibatchState
from lr_jax.solvers.recording import run_recorded


class StepOptions(NamedTuple):
    precondition: bool = False
    batch_size: int | None = None
    seed: Any = None  # of the order of the rows in minibatches; None keeps them in order
    optimizer_state: PyTree = None


def run_optimizer(
    objective: Objective,
    optimizer: Optimizer,
    start: Iterate,
    criteria: loop.StoppingCriteria,
    recorder: HistoryRecorder,
    options: StepOptions,
    data: PartitionedData | None = None,
    check: Callable[[Iterate, Any], ConvergenceReport] | None = None,
    is_traceable: bool = True,
) -> tuple[loop.SolverResult, PyTree]:
    """Return the result, and the state from which `optimizer_state=` continues.

    `is_traceable` says whether `objective` can be passed to `jit`. Minibatches come from `data`.
    """
    state = loop.create_state(objective, optimizer, start, np.inf if criteria.tol else -np.inf)
    previous, batch_index = options.optimizer_state, 0
    if isinstance(previous, MinibatchState):
        previous, batch_index = previous
    if previous is not None:
        state = state._replace(optimizer_state=_match_state(previous, state.optimizer_state))
    can_compile = _can_compile(objective, optimizer, start)
    if options.batch_size is None or data is None:
        arguments = criteria, state, check, recorder, can_compile and is_traceable
        result = run_recorded(objective, optimizer, *arguments)
        return result, result.state.optimizer_state
    batch_size, update_count = min(options.batch_size, data.row_count), criteria.max_step_count
    epoch = -(-data.row_count // batch_size)
    interval = recorder.interval or (epoch if recorder.is_observed else None)
    with closing(BatchSampler(data, batch_size, options.seed, batch_index)) as sampler:
        minibatch = Minibatch(optimizer, data, sampler, update_count, interval, can_compile)
        criteria = criteria._replace(max_step_count=-(-update_count // minibatch.updates_per_round))
        state = state._replace(optimality=minibatch.estimate_optimality(objective, start, None))
        result = run_recorded(objective, minibatch, criteria, state, check, recorder)
    return result, MinibatchState(result.state.optimizer_state, sampler.drawn_count)


def calls_objective(optimizer: Optimizer, tree: PyTree) -> bool:
    return isinstance(optimizer, OptaxAdapter) and optimizer.inspect(tree).calls_objective


def compute_max_value(start_value: Any, origin_value: Any = 0.0) -> float:
    """Return the objective above which a run has diverged."""
    size = abs(start_value) + abs(origin_value)
    return config.DIVERGENCE_FACTOR * (size if 0 < size < np.inf else abs(start_value) + 1)


def _can_compile(objective: Objective, optimizer: Optimizer, start: Iterate) -> bool:
    if jax.config.jax_disable_jit or jax.tree_util.all_leaves([optimizer]):
        return False
    if isinstance(optimizer, OptaxAdapter):
        return optimizer.inspect(objective.unravel(start.params)).state_types is not None
    return True


def _match_state(given: PyTree, initial: PyTree) -> PyTree:
    """A state whose structure `init` does not fix, such as a growing history, cannot be checked."""
    structures: Any = jax.tree.structure(given), jax.tree.structure(initial)
    is_checkable = all(hasattr(leaf, "shape") for leaf in jax.tree.leaves((given, initial)))
    is_optax = any(type(node).__module__.startswith("optax") for node in _list_nodes(initial))
    if structures[0] == structures[1]:
        is_valid = not is_checkable or jax.tree.map(np.shape, given) == jax.tree.map(
            np.shape, initial
        )
    else:
        is_valid = not is_optax
    if not is_valid:
        raise InputValueError(
            "optimizer_state does not fit this optimizer and these parameters",
            argument="optimizer_state",
            remedy="Pass fit.optimizer_state of a run with the same optimizer",
        )
    return given


def _list_nodes(state: PyTree) -> list[Any]:
    return jax.tree.leaves(state, is_leaf=lambda node: hasattr(node, "_fields"))
