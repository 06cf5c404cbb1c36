"""Running the solver loop from Python with a history, one step or one compiled chunk at a time."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array
from lr_jax.config import (
    CHUNK_SECONDS,
    INITIAL_CHUNK_STEP_COUNT,
    MAX_CHUNK_ELEMENT_COUNT,
    MAX_CHUNK_GROWTH,
    MAX_CHUNK_STEP_COUNT,
)
from lr_jax.errors import InputTypeError
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.optimizers.base import Optimizer
from lr_jax.solvers.compilation import CompiledLoop
from lr_jax.solvers.convergence import ConvergenceReport
from lr_jax.solvers.loop import (
    CHECK_DUE,
    STOPPED,
    SolverResult,
    SolverState,
    StoppingCriteria,
    run_solver,
    should_continue,
    take_step,
)


def run_recorded(
    objective: Objective,
    optimizer: Optimizer,
    criteria: StoppingCriteria,
    state: SolverState,
    check: Callable[[Iterate, Any], ConvergenceReport] | None,
    recorder: HistoryRecorder,
    is_compiled: bool = False,
) -> SolverResult:
    """`is_compiled` takes the steps in compiled chunks, and otherwise each is one call."""
    chunk_length = INITIAL_CHUNK_STEP_COUNT
    keep_params = recorder.keep_params or recorder.is_observed
    capacity = _get_chunk_capacity(keep_params, state.iterate)

    def notify_observers(state: SolverState, update_count: int) -> SolverState:
        if state.step_count and recorder.callback:
            recorder.callback(
                recorder.update_count + update_count,
                float(state.iterate.value),
                lambda: recorder.expand_params(objective.to_original(state.iterate.params)),
            )
        is_stopped = recorder.is_stopped and state.stop_code <= CHECK_DUE
        return state._replace(stop_code=STOPPED) if is_stopped else state

    def record_state(state: SolverState) -> SolverState:
        params = objective.to_original(state.iterate.params) if keep_params else None
        update_count = int(optimizer.count_updates(state.step_count))
        recorder.add_record(update_count, _create_record(objective, state.iterate), params)
        return notify_observers(state, update_count)

    def advance_one_step(previous: SolverState) -> SolverState:
        state = take_step(objective, host_optimizer, criteria, previous)
        return record_state(state) if state.step_count > previous.step_count else state

    def advance_one_chunk(previous: SolverState) -> SolverState:
        nonlocal chunk_length
        start_time, length = time.perf_counter(), min(chunk_length, capacity)
        if recorder.should_stop:  # it must see each record before the next step
            interval = recorder.interval or 1
            length = min(length, interval - previous.step_count % interval)
        end = min(criteria.max_step_count, previous.step_count + length)
        previous = previous._replace(iterate=previous.iterate._replace(cache=None))
        state, records = run_chunk(criteria._replace(max_step_count=end), previous)
        if not (count := state.step_count - previous.step_count):
            return state
        growth = min(CHUNK_SECONDS / 2 / (time.perf_counter() - start_time), MAX_CHUNK_GROWTH)
        chunk_length = max(1, int(growth * count))
        update_counts = optimizer.count_updates(previous.step_count + np.arange(1, count + 1))
        params = objective.to_original(records[:count, 3:]) if keep_params else None
        recorder.add_records(update_counts, records[:count, :3], params)
        return notify_observers(state, int(update_counts[-1]))

    if is_compiled:
        run_chunk = CompiledLoop(_CHUNK_RUNNERS[keep_params], objective, optimizer)
    host_optimizer: Any = (
        optimizer if optimizer.is_second_order else _WrappedOptimizer(optimizer, run_host_step)
    )
    advance = advance_one_chunk if is_compiled else advance_one_step
    result = run_solver(objective, optimizer, criteria, record_state(state), check, advance)
    recorder.update_count += int(optimizer.count_updates(result.state.step_count))
    recorder.passes += float(result.state.iterate.passes)
    return result


class _WrappedOptimizer:
    """`optimizer`, with `run_step(optimizer, objective, iterate, state)` as its `step`."""

    def __init__(self, optimizer: Optimizer, run_step: Callable[..., Any]) -> None:
        self._optimizer, self.step = optimizer, functools.partial(run_step, optimizer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)


def run_host_step(
    optimizer: Optimizer, objective: Objective, iterate: Iterate, state: Any
) -> tuple[Iterate, Any]:
    """Check what a user's `step` returns, and convert JAX arrays, which the loop would trace."""
    result = optimizer.step(objective, iterate, state)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Iterate)):
        raise InputTypeError(
            f"{type(optimizer).__name__}.step must return "
            "(objective.evaluate(new_params, iterate.passes), new_state)",
            argument="optimizer",
        )
    params, value, gradient, passes, _ = result[0]
    if get_namespace(params, value) is np:
        return result
    on_host = Iterate(np.asarray(params), np.asarray(value)[()], np.asarray(gradient), passes)
    return on_host, result[1]


def isolate_gradient(iterate: Iterate) -> Iterate:
    """Have XLA store the gradient. It would otherwise repeat part of its computation in each
    operation that reads it."""
    return iterate._replace(gradient=jax.lax.optimization_barrier(iterate.gradient))


def _run_isolated_step(optimizer: Optimizer, *arguments: Any) -> tuple[Iterate, Any]:
    iterate, state = optimizer.step(*arguments)
    return isolate_gradient(iterate), state


def _get_chunk_capacity(keep_params: bool, iterate: Iterate) -> int:
    size = iterate.params.size if keep_params else 1
    return max(1, min(MAX_CHUNK_STEP_COUNT, MAX_CHUNK_ELEMENT_COUNT // size))


def _create_record(objective: Objective, iterate: Iterate) -> tuple[Any, ...]:
    return iterate.value, objective.compute_gradient_norm(iterate), iterate.passes


def _run_chunk(
    keep_params: bool,
    objective: Objective,
    optimizer: Optimizer,
    criteria: StoppingCriteria,
    start: SolverState,
) -> tuple[SolverState, Array]:
    isolated: Any = _WrappedOptimizer(optimizer, _run_isolated_step)

    def take_recorded_step(carry: tuple[SolverState, Any]) -> tuple[SolverState, Any]:
        state = take_step(objective, isolated, criteria, carry[0])
        record = jnp.array(_create_record(objective, state.iterate))
        record = jnp.append(record, state.iterate.params) if keep_params else record
        index = carry[0].step_count - start.step_count
        return state, jax.lax.dynamic_update_index_in_dim(
            carry[1], record, index, 0, allow_negative_indices=False
        )

    capacity = _get_chunk_capacity(keep_params, start.iterate)
    records = jnp.zeros((capacity, 3 + keep_params * start.iterate.params.size))
    return jax.lax.while_loop(
        lambda carry: should_continue(criteria, carry[0]), take_recorded_step, (start, records)
    )


_CHUNK_RUNNERS = {keep: functools.partial(_run_chunk, keep) for keep in (False, True)}
