"""The lasso on many columns: fit the few that matter, and check the rest by their gradient."""

import numpy as np

from lr_jax._utils.arrays import round_up_size
from lr_jax._utils.typing import Array, FloatArray, IntArray
from lr_jax.config import MIN_WORKING_SET_GROWTH, SPARE_COLUMN_COUNT, TOLERANCE
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.solvers.column_subset import ColumnSubsetSolver, find_used_columns
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.second_order import Solver
from lr_jax.status import Status


def create_solver(model: LinearModel) -> Solver | WorkingSet | ColumnSubsetSolver:
    """Return the default optimizer for penalties like the model's own."""
    if not model.penalty.is_elastic_net:  # the other solvers hold some columns at 0
        return Solver(model)
    if not model.penalty.is_smooth:
        return WorkingSet(model) if model.config.use_working_set else Solver(model)
    columns = find_used_columns(model)
    return Solver(model) if columns is None else ColumnSubsetSolver(model, columns)


def compute_kkt_ratios(gradient: Array, penalty: Penalty) -> FloatArray:
    """Return |gradient| / l1 for the intercept and each column: above 1, it should not be 0."""
    sizes = np.abs(gradient).reshape(-1, len(penalty.l2)).max(axis=0)
    strengths = 0 * sizes if penalty.l1 is None else penalty.l1
    return np.where(strengths > 0, sizes / strengths, np.inf)


class WorkingSet:
    """Has the `solve` method of `Solver`. Parameters are in the original coordinates."""

    def __init__(self, model: LinearModel) -> None:
        self.model = model
        self._columns: IntArray = np.empty(0, np.intp)
        unpenalized = Penalty(np.zeros(1 + model.data.column_count))
        self._mean_loss = model._replace(penalty=unpenalized).create_objective()
        self._move_to(np.zeros((*model.loss.predictor_shape, len(unpenalized.l2))))

    def solve(
        self,
        penalty: Penalty,
        initial_params: Array | None = None,
        max_iter: int | None = None,
        tol: float = TOLERANCE,
        recorder: HistoryRecorder | None = None,
    ) -> Solution:
        recorder = recorder or HistoryRecorder()
        if initial_params is not None:
            self._move_to(initial_params)
        while True:
            steps_left = None if max_iter is None else max_iter - recorder.update_count
            solution = self._solve_restricted(penalty, steps_left, tol, recorder)
            self._move_to(solution.params)
            recorder.passes += 1
            ratios = np.delete(self._compute_kkt_ratios(penalty), self._columns)
            if solution.status != Status.CONVERGED or not (ratios > 1 + TOLERANCE).any():
                break
        objective, params = self._mean_loss.with_penalty(penalty), self._iterate.params
        gradient = self._iterate.gradient + objective.evaluate_penalty(params)[1]
        norm = objective.compute_gradient_norm(self._iterate._replace(gradient=gradient))
        return solution._replace(gradient_norm=float(norm))

    def _move_to(self, params: Array) -> None:
        self._params = params
        self._iterate = self._mean_loss.evaluate(self._mean_loss.from_original(params))

    def _compute_kkt_ratios(self, penalty: Penalty) -> FloatArray:
        return compute_kkt_ratios(self._mean_loss.to_original(self._iterate.gradient), penalty)[1:]

    def _select_columns(self, penalty: Penalty) -> IntArray:
        """Return the columns in use, and then those with the largest ratios."""
        is_in_use = (self._params != 0).reshape(-1, len(penalty.l2)).any(axis=0)[1:]
        ratios = np.where(is_in_use, np.inf, self._compute_kkt_ratios(penalty))
        required_count, violation_count = np.isinf(ratios).sum(), (ratios > 1).sum()
        if len(self._columns) and (ratios[self._columns] > 1).sum() == violation_count:
            return self._columns
        max_size = 2 * required_count + MIN_WORKING_SET_GROWTH
        size = round_up_size(int(min(violation_count + SPARE_COLUMN_COUNT, max_size)))
        return np.sort(np.argsort(-ratios)[:size])

    def _solve_restricted(
        self, penalty: Penalty, max_iter: int | None, tol: float, recorder: HistoryRecorder
    ) -> Solution:
        columns, start = self._select_columns(penalty), None
        if columns is not self._columns:
            self._columns, self._solver = columns, ColumnSubsetSolver(self.model, columns)
            start = self._params
        return self._solver.solve(penalty, start, max_iter, tol, recorder)
