"""A lasso path on many columns: each penalty in turn, on a working set.

The last two optima predict the next one, and which columns enter or leave there. The gradient of
the columns outside the working set is checked afterwards.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import isfinite
from lr_jax._utils.threads import limit_blas_threads
from lr_jax._utils.typing import Array, BoolArray, FloatArray, IntArray
from lr_jax.data.dense import DenseMatrix, DesignMatrix
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.block_sums import evaluate_rows
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.objectives.preconditioning import PreconditionedMatrix, Preconditioner
from lr_jax.optimizers.chord import ChordNewton
from lr_jax.solvers import loop
from lr_jax.solvers.batch import get_converged_mask
from lr_jax.solvers.coordinates import standardize_columns
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.run import scale_tolerance
from lr_jax.status import Status


class _PathPoint(NamedTuple):
    """In standardized coordinates, over all columns."""

    l1: FloatArray
    params: FloatArray
    gradient: FloatArray  # of the mean loss


class WidePath:
    """Parameters go in and come out in original coordinates."""

    def __init__(self, model: LinearModel) -> None:
        self._model, self._tol = model, scale_tolerance(config.TOLERANCE, model)
        block: Any = model.data.in_memory_block
        self._block = block
        self._standard = standardize_columns(model.data, model.has_intercept)
        self._design = self._standard.transform_data(model.data)
        # A Hessian with more elements than a fraction of X costs more than matrix-free steps.
        element_count = model.data.row_count * self._block.X.nnz_per_row
        affordable_size = (config.MAX_HESSIAN_FRACTION * element_count) ** 0.5
        self._max_size = np.clip(
            affordable_size, config.MAX_DENSE_HESSIAN_SIZE, config.MAX_FACTORIZED_SIZE
        )
        self._optima: list[_PathPoint] = []  # the last two
        self._last_params: Array | None = None
        # The dense working set, whose columns the next one reuses, and each parameter's row in it.
        self._columns = np.full((1, model.data.row_count), self._standard.scale[0])
        self._column_rows = np.append(0, np.full(model.data.column_count, -1))

    @limit_blas_threads()
    def solve_penalty(self, penalty: Penalty, previous: FloatArray) -> Solution | None:
        """Return None if `penalty` must be fitted alone. `previous` is the last optimum."""
        if penalty.l1 is None:
            return None
        l1 = penalty.l1 * self._standard.scale
        if previous is not self._last_params:
            self._optima = [self._create_point(previous, penalty)]
        point = self._extrapolate_optima(l1)
        is_required = (self._optima[-1].params != 0) | (l1 == 0)
        while True:
            indices, stable_count = self._select_working_set(point, is_required)
            if len(indices) > self._max_size:
                return None
            objective = self._create_objective(indices, penalty)
            iterate = self._minimize(objective, point.params[indices], stable_count)
            if iterate is None or not isfinite(iterate.value):
                return None
            params = np.zeros(len(l1))
            params[indices], is_required[indices] = iterate.params, True
            point = _PathPoint(l1, params, self._compute_gradient(iterate.cache[1].gradient))
            if (is_required | (abs(point.gradient) <= (1 + config.TOLERANCE) * l1)).all():
                break
        self._optima = [*self._optima[-1:], point]
        self._last_params = self._standard.to_original(params)
        return Solution(self._last_params, float(iterate.value), np.nan, Status.CONVERGED)

    def _create_point(self, original: FloatArray, penalty: Penalty) -> _PathPoint:
        params = np.asarray(self._standard.from_original(original))
        indices = np.union1d(0, np.flatnonzero(params))
        block: Any = self._create_objective(indices, penalty).data
        slopes = evaluate_rows(block, self._model.loss, params[indices])[1].gradient
        return _PathPoint(np.full(len(params), np.nan), params, self._compute_gradient(slopes))

    def _extrapolate_optima(self, l1: FloatArray) -> _PathPoint:
        """Take the parameters as linear in the strength's logarithm, and the gradient in itself.

        A parameter that would cross 0 stops there.
        """
        first, last = self._optima[0], self._optima[-1]
        strengths = np.array([first.l1.sum(), last.l1.sum(), l1.sum()])
        log_ratio, ratio = (np.divide(*np.diff(v)[::-1]) for v in (np.log(strengths), strengths))
        if not 0 < log_ratio <= config.MAX_EXTRAPOLATION:
            return last._replace(l1=l1)
        params = last.params + log_ratio * (last.params - first.params)
        params = np.where((params * last.params > 0) | (l1 == 0), params, 0)
        return _PathPoint(l1, params, last.gradient + ratio * (last.gradient - first.gradient))

    def _select_working_set(
        self, point: _PathPoint, is_required: BoolArray
    ) -> tuple[IntArray, int]:
        """Return its indices, and the count of leading ones that should stay nonzero."""
        required = np.flatnonzero(is_required)
        changes = abs(self._optima[-1].params[required]) - abs(self._optima[0].params[required])
        margins = abs(point.params[required]) + changes.clip(max=0) - np.sqrt(np.mean(changes**2))
        margins[point.l1[required] == 0] = np.inf
        ratios = abs(point.gradient) / point.l1
        candidates = np.flatnonzero(~is_required & (ratios > config.MIN_CANDIDATE_RATIO))
        limit = max(len(required), config.MIN_WORKING_SET_GROWTH)
        candidates = candidates[np.argsort(-ratios[candidates], kind="stable")[:limit]]
        required = required[np.argsort(-margins, kind="stable")]
        return np.append(required, candidates), int((margins > 0).sum())

    def _create_objective(self, indices: IntArray, penalty: Penalty) -> LinearModelObjective:
        """`indices` starts with the intercept's."""
        X, standard = self._block.X, self._standard
        preconditioner = Preconditioner(standard.center[indices], standard.scale[indices])
        if isinstance(X, DenseMatrix):
            X = DesignMatrix(self._gather_columns(indices))
        else:
            X = PreconditionedMatrix(X.select_columns(indices[1:] - 1), preconditioner)
            X = X.subtract_center()
        total_weight = np.float64(self._model.data.total_weight)
        objective = LinearModelObjective(
            self._model.loss, self._block._replace(X=X), total_weight, preconditioner
        )
        return objective.with_penalty(penalty.take(indices))

    def _gather_columns(self, indices: IntArray) -> FloatArray:
        """Read only new columns from X, since a column of a row-major array is slow to read."""
        rows, standard = self._column_rows[indices], self._standard
        self._columns, new = self._columns.take(rows, axis=0), indices[rows < 0]
        centered = self._block.X.values.T[new - 1] - standard.center[new, None]
        self._columns[rows < 0] = centered * standard.scale[new, None]
        self._column_rows[:] = -1
        self._column_rows[indices] = np.arange(len(indices))
        return self._columns

    def _minimize(
        self, objective: LinearModelObjective, params: Array, stable_count: int
    ) -> Iterate | None:
        optimizer = ChordNewton(stable_count)
        if not isfinite((iterate := objective.evaluate(params)).value):
            return None
        criteria = loop.StoppingCriteria(
            config.MAX_BATCH_STEP_COUNT, self._tol, stop_if_unbounded=True
        )
        state = loop.create_state(objective, optimizer, iterate, self._tol)
        result = loop.run_solver(objective, optimizer, criteria, state)
        if not get_converged_mask(result):
            return None
        # The test's Newton step adds correct digits.
        return objective.evaluate(result.state.iterate.params + result.newton_direction)

    def _compute_gradient(self, slopes: Array) -> FloatArray:
        design = replace(self._design, partitions=(self._block._replace(y=slopes),))
        return design.sum(lambda block: block.X.rmatvec(block.y)) / design.total_weight
