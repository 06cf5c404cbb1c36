"""The chord method: Newton's method with one factorization of the Hessian for several steps.

It fits a lasso from a good start, as along a path. A factorization then costs more than the few
steps that a current Hessian would save.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from lr_jax import config
from lr_jax._utils.linalg import solve_positive_definite
from lr_jax._utils.typing import Array, BoolArray, FloatArray
from lr_jax.data.dense import DesignMatrix
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.linear_model import compute_tolerance_scale
from lr_jax.optimizers.line_search import search_line
from lr_jax.optimizers.newton import Newton
from lr_jax.optimizers.subproblem import NewtonStep, solve_subproblem


class BlockCholesky:
    """Solves for the free variables of a matrix, of which the first `block_size` stay free.

    That block is factorized once. Another free set costs only a solve in its Schur complement.
    """

    def __init__(self, matrix: FloatArray, block_size: int) -> None:
        self._matrix = matrix
        self._factorize_block(block_size)

    def solve_free_variables(self, vector: Array, is_free: BoolArray) -> tuple[Array, Any]:
        """Return what `solve_positive_definite` does."""
        if not is_free[: self._size].all():
            self._factorize_block(int(is_free.argmin()))
        if not ((size := self._size) and self._min_pivot > 0):
            return solve_positive_definite(self._matrix, vector, is_free)
        head = blas.dtrsv(self._factor, vector[:size], lower=True)
        residual, is_free = vector[size:] - head @ self._coupling, is_free[size:]
        tail, pivot = solve_positive_definite(self._complement, residual, is_free)
        head = blas.dtrsv(self._factor, head - self._coupling @ tail, lower=True, trans=1)
        # The pivots of the complement are relative to its own diagonal, which is smaller.
        pivot *= self._diagonal_ratios[is_free].min(initial=1)
        return np.concatenate([head, tail]), np.minimum(pivot, self._min_pivot)

    def _factorize_block(self, size: int) -> None:
        matrix, diagonal, self._size = self._matrix, self._matrix.diagonal(), size
        if size:
            factor, failure = lapack.dpotrf(matrix[:size, :size].T, lower=True, clean=False)
            self._min_pivot = np.nan if failure else min(factor.diagonal() ** 2 / diagonal[:size])
            coupling = blas.dtrsm(1.0, factor, matrix[size:, :size].T, lower=True)
            self._factor, self._coupling = factor, coupling
            self._complement = matrix[size:, size:] - coupling.T @ coupling
            self._diagonal_ratios = self._complement.diagonal() / diagonal[size:]


class ChordState(NamedTuple):
    step: NewtonStep
    cholesky: BlockCholesky
    row_curvatures: Array  # from which the Hessian was computed
    # The current Hessian is at least this multiple of that one, so it can serve the test.
    hessian_bound: Any
    has_stalled: Any


@dataclass(frozen=True)
class ChordNewton(Newton):
    """For a `LinearModelObjective` over one `RowBlock`, with a scalar predictor.

    Args:
        stable_count: This many leading parameters are expected to stay nonzero.
    """

    stable_count: int = 0

    def init(self, objective: Any, iterate: Iterate) -> Any:
        """Use a float32 Gram matrix, which costs half, unless its pivots are too small."""
        X = objective.data.X
        if isinstance(X, DesignMatrix):
            state = self._factorize_hessian(objective, iterate, X.columns.astype(np.float32))
            if state.step.min_pivot > config.MIN_SUBSAMPLE_PIVOT:
                return state
        return self._factorize_hessian(objective, iterate)

    def step(self, objective: Any, iterate: Iterate, state: Any) -> tuple[Iterate, Any]:
        iterate, step_size, is_accepted, _ = search_line(objective, iterate, state.step.direction)
        if not is_accepted:
            return iterate, state._replace(has_stalled=np.True_)
        hessian, diagonal, _ = state.step.curvature
        curvature = Curvature(hessian, diagonal, _compute_scale(objective, iterate))
        step = solve_subproblem(
            curvature, iterate, objective.penalty, state.cholesky.solve_free_variables
        )
        is_fast = step.predicted_decrease < state.step.predicted_decrease / config.MIN_CHORD_GAIN
        is_imprecise = step.min_pivot <= config.MIN_SUBSAMPLE_PIVOT < state.step.min_pivot
        if step_size < 1 or is_imprecise or not is_fast:
            return iterate, self.init(objective, iterate)
        bound = _compute_hessian_bound(iterate.cache[1].hessian, state.row_curvatures)
        return iterate, state._replace(step=step, hessian_bound=bound)

    def estimate_optimality(self, objective: Any, iterate: Iterate, state: Any) -> Array:
        step = self.get_newton_step(state)[1]
        return step.predicted_decrease / (step.curvature.scale + config.TINY)

    def get_newton_step(self, state: Any) -> tuple[Any, NewtonStep]:
        """A Hessian that is at least c·H predicts at most 1/c times the decrease that H does."""
        if not state.hessian_bound > config.MIN_HESSIAN_BOUND:
            return np.False_, state.step
        decrease = state.step.predicted_decrease / state.hessian_bound
        return np.True_, state.step._replace(predicted_decrease=decrease)

    def _factorize_hessian(
        self, objective: Any, iterate: Iterate, columns: Array | None = None
    ) -> ChordState:
        X = objective.data.X if columns is None else DesignMatrix(columns)
        row_curvatures = iterate.cache[1].hessian
        hessian = np.ascontiguousarray(X.compute_gram(row_curvatures / objective.total_weight))
        hessian.flat[:: len(hessian) + 1] += objective.ridge
        curvature = Curvature(hessian, hessian.diagonal(), _compute_scale(objective, iterate))
        is_interior = objective.penalty.get_interior_mask(iterate.params)[: self.stable_count]
        cholesky = BlockCholesky(hessian, int(np.append(is_interior, False).argmin()))
        step = solve_subproblem(
            curvature, iterate, objective.penalty, cholesky.solve_free_variables
        )
        return ChordState(step, cholesky, row_curvatures, 1.0, np.False_)


def _compute_scale(objective: Any, iterate: Iterate) -> Array:
    _, gradient, hessian = iterate.cache[1]
    return compute_tolerance_scale(abs(gradient).sum(), abs(hessian).sum(), objective.total_weight)


def _compute_hessian_bound(current: Any, previous: Any) -> float:
    """Return a c ≤ 1 with `current` ≥ c·`previous` in every row, or 0 if there is none."""
    if min(current.min(), previous.min()) < 0:
        return 0.0
    return float(np.fmin.reduce(current / previous, initial=1.0))
