"""Fitting some columns, with the others held at 0: a working set, or the non-empty ones."""

import numpy as np

from lr_jax._utils.typing import Array, IntArray
from lr_jax.config import MAX_USED_COLUMN_FRACTION, TOLERANCE
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.second_order import Solver


def find_used_columns(model: LinearModel) -> IntArray | None:
    """Return the non-empty columns of a wide sparse matrix, if they are worth selecting."""
    block = model.data.in_memory_block
    matrix = getattr(block.X, "values", None) if block else None
    if model.config.use_dense_hessian or not hasattr(matrix, "indices"):
        return None
    is_used = np.zeros(model.data.column_count, bool)
    is_used[matrix.indices] = True  # type: ignore[union-attr]
    return np.flatnonzero(is_used) if is_used.mean() < MAX_USED_COLUMN_FRACTION else None


class ColumnSubsetSolver:
    """Has the `solve` method of `Solver`, over the parameters of the whole model."""

    def __init__(self, model: LinearModel, columns: IntArray) -> None:
        self.columns, self._solver = columns, Solver(model.select_columns(columns))

    def solve(
        self,
        penalty: Penalty,
        initial_params: Array | None = None,
        max_iter: int | None = None,
        tol: float = TOLERANCE,
        recorder: HistoryRecorder | None = None,
    ) -> Solution:
        indices, recorder = np.append(0, 1 + self.columns), recorder or HistoryRecorder()

        def expand_params(params: Array) -> Array:
            expanded = np.zeros((*params.shape[:-1], len(penalty.l2)))
            expanded[..., indices] = params
            return expanded

        def expand_columns(columns: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(self.columns[list(columns)].tolist())

        recorder.expand_params = expand_params
        start = None if initial_params is None else initial_params[..., indices]
        solution = self._solver.solve(penalty.take(indices), start, max_iter, tol, recorder)
        if separation := solution.separation:
            separation = separation._replace(columns=expand_columns(separation.columns))
        params, aliased = expand_params(solution.params), expand_columns(solution.aliased)
        return solution._replace(params=params, aliased=aliased, separation=separation)
