"""A linear model as the solver sees it: validated numbers, with no names or labels."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.arrays import pad_last_axis, round_up_size
from lr_jax._utils.typing import Array, IntArray
from lr_jax.config import MAX_COPY_ELEMENT_COUNT, SolverConfig, select_solver_config
from lr_jax.data.categorical import CategoricalMatrix
from lr_jax.data.dense import DenseMatrix, DesignMatrix
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.losses.base import Loss
from lr_jax.objectives.firth import FirthObjective
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.penalties import Penalty
from lr_jax.objectives.preconditioning import Preconditioner
lazy from lr_jax.objectives.custom_penalty import CustomPenaltyObjective


class LinearModel(NamedTuple):
    loss: Loss
    data: PartitionedData
    penalty: Penalty
    has_intercept: bool
    firth: bool = False

    @property
    def config(self) -> SolverConfig:
        loss, shape = self.loss, (self.data.row_count, self.data.column_count)
        config = select_solver_config(*shape, loss.linear_count)
        # An auxiliary parameter adds little to the Hessian's size, but much to its cost.
        by_cost = select_solver_config(*shape, loss.output_count)
        return config._replace(
            is_small=by_cost.is_small,
            reuse_hessian=by_cost.reuse_hessian,
            # Only softmax's outputs are alike enough to share a preconditioner.
            use_gram_preconditioner=config.use_gram_preconditioner and loss.is_shift_invariant,
            # At a kink, the gradient cannot tell which columns matter.
            use_working_set=config.use_working_set and not loss.is_piecewise_linear,
        )

    @property
    def can_materialize(self) -> bool:
        block = self.data.in_memory_block
        return block is not None and isinstance(block.X, DenseMatrix | CategoricalMatrix)

    @property
    def may_be_separated(self) -> bool:
        """Whether some parameter is free to diverge, under a loss that might let it."""
        is_free = self.penalty.get_unpenalized_mask()[not self.has_intercept :]
        has_free = bool(is_free.any() or self.loss.auxiliary_count)
        return self.loss.has_asymptote and not self.firth and has_free

    def create_objective(
        self, preconditioner: Preconditioner | None = None, materialize: bool = False
    ) -> LinearModelObjective:
        """Return the objective over blocks of the data, or over one preconditioned copy."""
        loss, data = self.loss, self.data
        if preconditioner is None:
            preconditioner = Preconditioner.create_identity(data.column_count, self.has_intercept)
        if materialize or self.firth:
            block = self.get_dense_block("firth=True" if self.firth else "this optimizer")
            return create_dense_objective(loss, block, self.penalty, preconditioner, self.firth)
        design = preconditioner.transform_data(data, min_row_width=4 * loss.output_count)
        objective = _select_objective_type(self.penalty)(
            loss, design, np.float64(data.total_weight), preconditioner
        )
        return objective.with_penalty(self.penalty)

    def get_dense_block(self, purpose: str) -> RowBlock:
        """Return all rows as one block, for a method that has to write the matrix out."""
        if (block := self.data.to_host().in_memory_block) is None:
            cause = f"{purpose} needs the data in this process's main memory"
            raise InputValueError(cause, argument="X")
        if not isinstance(block.X, DenseMatrix) and np.prod(block.X.shape) > MAX_COPY_ELEMENT_COUNT:
            cause = (
                f"{purpose} needs a dense copy of X, of at most {MAX_COPY_ELEMENT_COUNT:,} elements"
            )
            raise InputValueError(cause, argument="X")
        return block

    def select_columns(self, column_indices: IntArray) -> LinearModel:
        data = self.data.map_partitions(lambda b: b._replace(X=b.X.select_columns(column_indices)))
        penalty = self.penalty.take(np.append(0, 1 + column_indices))
        return self._replace(data=replace(data, column_count=len(column_indices)), penalty=penalty)

    def with_weights(self, weights: Array) -> LinearModel:
        block = self.data.device_block or self.get_dense_block("resampling")
        return self._replace(data=PartitionedData.from_block(block._replace(weights=weights)))


def create_dense_objective(
    loss: Loss,
    block: RowBlock,
    penalty: Penalty,
    preconditioner: Preconditioner,
    firth: bool = False,
) -> LinearModelObjective:
    design = block._replace(X=preconditioner.materialize(block.X))
    objective_type = FirthObjective if firth else _select_objective_type(penalty)
    return objective_type(loss, design, block.get_weights().sum(), preconditioner).with_penalty(
        penalty
    )


def _select_objective_type(penalty: Penalty) -> type[LinearModelObjective]:
    return LinearModelObjective if penalty.function is None else CustomPenaltyObjective


def pad_objective(objective: LinearModelObjective) -> LinearModelObjective:
    """Repeat the last row with weight 0, so that similar row counts share a compiled program."""
    block: Any = objective.data
    size = round_up_size(block.row_count)
    weights = pad_last_axis(block.get_weights(), size) * (np.arange(size) < block.row_count)
    X, y = DesignMatrix(pad_last_axis(block.X.columns, size)), pad_last_axis(block.y.T, size).T
    offset = None if block.offset is None else pad_last_axis(block.offset, size)
    return replace(objective, data=RowBlock(X, y, weights, offset))
