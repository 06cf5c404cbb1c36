"""A block of rows: the unit that every sum is taken over."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import Array
from lr_jax.data.matrix import RowSelector


class RowBlock(NamedTuple):
    X: Any  # a Matrix, or the LinearOperator of one in preconditioned coordinates
    y: Array
    weights: Array | None = None  # with a leading axis for a batch of fits
    offset: Array | None = None

    @property
    def row_count(self) -> int:
        return self.y.shape[0]

    def get_weights(self) -> Array:
        return np.ones(self.row_count) if self.weights is None else self.weights

    def compute_predictor(self, params: Array) -> Array:
        z = self.X.matvec(params)
        return z if self.offset is None else z + self.offset

    def take(self, rows: RowSelector) -> RowBlock:
        weights, offset = (None if v is None else v[rows] for v in (self.weights, self.offset))
        return RowBlock(self.X.take(rows), self.y[rows], weights, offset)

    # One block is a data set too, and the only kind that a compiled loop can hold.

    def reduce[T](self, function: Callable[..., T], combine: Any, *args: Any) -> T:
        return function(self, *args)

    def sum[T](self, function: Callable[..., T], *args: Any) -> T:
        return function(self, *args)


def compute_column_sums(block: RowBlock) -> Array:
    return block.X.rmatvec(block.get_weights())


def concatenate_blocks(blocks: Sequence[RowBlock]) -> RowBlock:
    first, *others = blocks
    if not others:
        return first
    columns = zip(*(block[1:] for block in blocks), strict=True)
    vectors: Any = (None if column[0] is None else np.concatenate(column) for column in columns)
    return RowBlock(first.X.append_rows([block.X for block in others]), *vectors)
