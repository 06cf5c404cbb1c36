"""A first-order optimizer applied to a few rows at a time.

One `step` makes a round of updates, and then evaluates the full objective once. The row order is
drawn on the host, and a compiled loop runs the wrapped optimizer's own `step` on each batch.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from lr_jax._utils.arrays import round_up_size
from lr_jax._utils.typing import Array, IntArray, PyTree
from lr_jax.config import (
    MAX_CHUNK_ELEMENT_COUNT,
    MAX_COMPILED_MINIBATCH_COLUMNS,
    MAX_ROUND_UPDATE_COUNT,
    MIN_MINIBATCH_ROUND_COUNT,
    MINIBATCH_CHUNK_ELEMENT_COUNT,
)
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.function_model import ModelObjective, densify_block
from lr_jax.optimizers.base import Optimizer
from lr_jax.solvers.batch_sampling import BatchSampler
from lr_jax.solvers.compilation import CompiledLoop
from lr_jax.solvers.recording import isolate_gradient, run_host_step

type Carry = tuple[Array, PyTree]  # the parameters and the wrapped optimizer's state


class MinibatchState(NamedTuple):
    """A minibatch fit's `optimizer_state`."""

    inner_state: PyTree
    batch_count: int  # drawn so far, in this run and those that it continues


class Minibatch(Optimizer):
    """It serves one run on one objective.

    Args:
        data: The rows before preconditioning.
        interval: Updates between evaluations, if the user observes them.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        data: PartitionedData,
        sampler: BatchSampler,
        update_count: int,
        interval: int | None,
        can_compile: bool,
    ) -> None:
        self._optimizer, self._data, self._sampler = optimizer, data, sampler
        self._update_count, self._can_compile = update_count, can_compile
        self._end_index = sampler.drawn_count + update_count
        self._mean_weight = np.float64(data.total_weight / data.row_count)
        self._updates_per_epoch = -(-data.row_count // sampler.batch_size)
        # A round is one epoch, or several on a long run, where evaluations would dominate.
        round_length = min(update_count // MIN_MINIBATCH_ROUND_COUNT, MAX_ROUND_UPDATE_COUNT)
        epoch_count = max(1, round_length // self._updates_per_epoch)
        self.updates_per_round = interval or self._updates_per_epoch * epoch_count
        self._loop: CompiledLoop | None = None

    def count_updates(self, step_count: Any) -> Any:
        return np.minimum(step_count * self.updates_per_round, self._update_count)

    def step(self, objective: Any, iterate: Iterate, state: PyTree) -> tuple[Iterate, PyTree]:
        sampler, carry = self._sampler, (iterate.params, state)
        update_count = min(self.updates_per_round, self._end_index - sampler.drawn_count)
        end = sampler.drawn_count + update_count
        width = max(iterate.params.size, self._data.column_count)
        is_copied = not isinstance(objective.data, RowBlock)
        element_count = MINIBATCH_CHUNK_ELEMENT_COUNT if is_copied else MAX_CHUNK_ELEMENT_COUNT
        chunk_size = element_count // (sampler.batch_size * width)
        chunk_size = min(max(1, chunk_size), round_up_size(self.updates_per_round, 8))
        is_wide = is_copied and self._data.column_count >= MAX_COMPILED_MINIBATCH_COLUMNS
        while sampler.drawn_count < end:
            batches = sampler.draw_batches(min(chunk_size, end - sampler.drawn_count))
            if is_wide or not self._can_compile:
                carry = self._run_on_host(objective, batches, not is_wide, carry)
            else:
                carry = self._run_compiled(objective, batches, chunk_size, carry)
        passes = iterate.passes + update_count / self._updates_per_epoch
        return objective.evaluate(carry[0], passes), carry[1]

    def _run_on_host(
        self, objective: Any, batches: IntArray, is_dense: bool, carry: Carry
    ) -> Carry:
        for indices in batches:
            block = self._sampler.partition.take(indices[indices >= 0])
            data = _transform_rows(objective, block, as_one_block=is_dense)
            total_weight = block.row_count * self._mean_weight
            on_batch: Any = replace(objective, data=data, total_weight=total_weight)
            fraction = block.row_count / self._sampler.batch_size
            on_batch = on_batch if fraction == 1 else _ScaledObjective(on_batch, fraction)
            iterate = on_batch.evaluate(carry[0])
            iterate, state = run_host_step(self._optimizer, on_batch, iterate, carry[1])
            carry = iterate.params, state
        return carry

    def _run_compiled(
        self, objective: Any, batches: IntArray, chunk_size: int, carry: Carry
    ) -> Carry:
        padded: IntArray = np.full((chunk_size, self._sampler.batch_size), -1, np.int32)
        padded[: len(batches)] = batches
        if is_copied := not isinstance(objective.data, RowBlock):
            block = self._sampler.partition.take(padded.ravel())
            objective = replace(
                objective, data=_transform_rows(objective, block, as_one_block=True)
            )
            padded = np.where(padded < 0, -1, np.arange(padded.size).reshape(padded.shape))
        if is_copied or self._loop is None:
            self._loop = CompiledLoop(_run_updates, self._optimizer, objective, self._mean_weight)
        return self._loop(padded, len(batches), carry)


class _ScaledObjective:
    """A short batch's objective, scaled so that each of its rows weighs as any other."""

    def __init__(self, objective: Any, fraction: Any) -> None:
        self._objective, self._fraction, self.penalty = objective, fraction, objective.penalty
        if not self.penalty.is_smooth:
            self.penalty = self.penalty._replace(l1=fraction * self.penalty.l1)

    def evaluate(self, params: Array, passes: Any = 0.0) -> Iterate:
        _, value, gradient, passes, _ = self._objective.evaluate(params, passes)
        return Iterate(params, self._fraction * value, self._fraction * gradient, passes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._objective, name)


def _transform_rows(objective: Any, block: RowBlock, as_one_block: bool) -> Any:
    """Return the user's rows as the `data` of `objective`."""
    if isinstance(objective, ModelObjective):
        return densify_block(block, block.row_count)
    if not as_one_block:
        return objective.preconditioner.transform_data(PartitionedData.from_block(block))
    design = objective.preconditioner.materialize(block.X)
    return block._replace(X=design, weights=block.get_weights())


def _run_updates(
    optimizer: Optimizer,
    objective: Any,
    mean_weight: Array,
    batches: Array,
    batch_count: Array,
    carry: Carry,
) -> Carry:
    # Dividing by the expected weight of a batch, not its actual one, keeps the gradient unbiased.
    weights, size = objective.data.weights / mean_weight, batches.shape[1]
    block = objective.data._replace(X=DenseMatrix(objective.data.X.to_dense()), weights=weights)

    def run_update(index: Array, carry: Carry) -> Carry:
        indices: Any = jax.lax.dynamic_index_in_dim(
            batches, index, keepdims=False, allow_negative_indices=False
        )
        count = 1.0
        if size == 1:  # it is never short, and a slice is cheaper than a gather
            batch = jax.tree.map(
                lambda rows: jax.lax.dynamic_slice_in_dim(
                    rows, indices[0], 1, allow_negative_indices=False
                ),
                block,
            )
        else:
            is_used = indices >= 0
            batch = jax.tree.map(lambda rows: rows[indices * is_used], block)
            count = is_used.sum(dtype=np.float64)
            batch = batch._replace(weights=batch.weights * is_used / count)
        on_batch: Any = replace(objective, data=batch, total_weight=np.float64(1))
        on_batch = on_batch if size == 1 else _ScaledObjective(on_batch, count / size)
        iterate = isolate_gradient(on_batch.evaluate(carry[0]))
        iterate, state = optimizer.step(on_batch, iterate, carry[1])
        return iterate.params, state

    return jax.lax.fori_loop(0, batch_count, run_update, carry)
