"""One second-order fit: a run of the solver loop, and what may follow a doubtful end."""

from dataclasses import replace
from typing import Any

import numpy as np

from lr_jax import config
from lr_jax._utils.linalg import estimate_rcond
from lr_jax.data.dense import DesignMatrix
from lr_jax.data.row_block import RowBlock
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.model import LinearModel
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.newton import Newton, NewtonState
from lr_jax.solvers import loop
from lr_jax.solvers.convergence import ConvergenceReport, check_convergence_on_subsample
from lr_jax.solvers.design_cache import DesignCache, PreconditionedProblem
from lr_jax.solvers.diagnosis import UNBOUNDED_HINT, Solution, diagnose_result
from lr_jax.solvers.recession import diagnose_recession
from lr_jax.solvers.recording import run_recorded
from lr_jax.solvers.separation import Separation, find_separation
from lr_jax.solvers.warm_start import WarmStart
from lr_jax.status import Status


class SolverRun:
    def __init__(
        self,
        model: LinearModel,
        cache: DesignCache,
        problem: PreconditionedProblem,
        max_iter: int,
        tol: float,
        recorder: HistoryRecorder,
    ) -> None:
        self._model, self._cache, self._problem, self._recorder = model, cache, problem, recorder
        self._criteria = loop.StoppingCriteria(
            max_iter,
            scale_tolerance(tol, model) or None,
            cache.config.refinement_tol if tol <= config.TOLERANCE else np.inf,
            stop_if_unbounded=model.may_be_separated,
        )

    def solve(self, start: Iterate, optimizer: Optimizer) -> Solution:
        if not isinstance(optimizer, Newton):
            self._criteria = self._criteria._replace(refinement_tol=np.inf)
        self._run_loop(start, optimizer)
        separation = self._find_separation() if self._criteria.tol else None
        has_leveled_off = self._result.state.stop_code == loop.UNBOUNDED
        if self._criteria.tol and not separation:
            if recession := diagnose_recession(self._problem.objective, self._result):
                return recession._replace(aliased=self._problem.aliased)
            self._criteria = self._criteria._replace(stop_if_unbounded=False)
            is_exact = isinstance(optimizer, Newton) and not self._model.firth
            self._complete_descent(Newton() if is_exact else optimizer)
        solution = diagnose_result(self._problem.objective, self._result)
        if has_leveled_off and solution.status == Status.MAX_ITER:
            solution = solution._replace(status=Status.STALLED, hint=UNBOUNDED_HINT)
        status = Status.SEPARATED if separation else solution.status
        return solution._replace(
            status=status, aliased=self._problem.aliased, separation=separation
        )

    def get_optimum(self) -> WarmStart:
        iterate, state = self._result.state[:2]
        curvature = state.step.curvature if isinstance(state, NewtonState) else None
        return WarmStart(self._problem.objective, iterate, curvature)

    def _run_loop(self, start: Iterate, optimizer: Optimizer) -> None:
        objective, criteria = self._problem.objective, self._criteria
        has_matrix = isinstance(optimizer, Newton) or self._cache.config.use_gram_preconditioner
        margin = config.QUASI_NEWTON_MARGIN if has_matrix else config.LBFGS_MARGIN
        margin *= max(scale_tolerance(1, self._model), 1 / config.MAX_MARGIN_OVERLAP)
        threshold = min(criteria.tol / margin, criteria.refinement_tol) if criteria.tol else -np.inf
        state = loop.create_state(objective, optimizer, start, threshold)
        check = self._check_on_subsample if self._problem.subsamples else None
        self._result = run_recorded(objective, optimizer, criteria, state, check, self._recorder)
        steps_left = criteria.max_step_count - self._result.state.step_count
        self._criteria = criteria._replace(max_step_count=steps_left)

    def _check_on_subsample(self, iterate: Iterate, previous: Any) -> ConvergenceReport:
        objective, subsamples, _ = self._problem
        arguments = iterate, self._criteria.tol, previous
        return check_convergence_on_subsample(objective, subsamples[0], *arguments)

    def _find_separation(self) -> Separation | None:
        result, (objective, _, aliased) = self._result, self._problem
        is_regular = result.min_pivot > config.MAX_SEPARATED_PIVOT
        # Without a Hessian, a separating direction can be lost in the error of the Newton step.
        is_regular &= objective.has_dense_hessian or objective.is_strongly_convex
        is_converged = result.state.stop_code == loop.CONVERGED
        if not self._model.may_be_separated or (is_regular and is_converged):
            return None
        params = objective.to_original(result.state.iterate.params)
        return find_separation(self._model, self._cache.standard, params, aliased)

    def _complete_descent(self, optimizer: Optimizer) -> None:
        """The data is not separated, so a doubtful end has a numerical cause."""
        if self._result.state.stop_code == loop.UNBOUNDED:
            # An outlier in a tail can hide the rest of the descent for a while.
            self._run_loop(self._result.state.iterate._replace(passes=0.0), optimizer)
        if self._model.firth or self._criteria.max_step_count <= 0:
            return
        objective, params = self._problem.objective, self._result.state.iterate.params
        if self._result.min_pivot < config.MIN_GRAM_RCOND:
            # A few rows dominate the curvature, or dominated the columns' scales.
            original_params = objective.to_original(params)
            if whitened := self._cache.whiten_by_curvature(
                self._model, self._problem, original_params
            ):
                self._problem, objective = whitened, whitened.objective
                if self._criteria.refinement_tol < np.inf:  # those rows also dominate its unit
                    self._criteria = self._criteria._replace(
                        refinement_tol=config.EXTENDED_TOLERANCE
                    )
                self._run_loop(
                    objective.evaluate(objective.from_original(original_params)), optimizer
                )
        elif self._needs_extended_precision():
            block: Any = objective.data
            design = DesignMatrix(block.X.columns.astype(np.longdouble))
            objective = replace(objective, data=block._replace(X=design))
            self._problem = self._problem._replace(objective=objective)
            self._criteria = self._criteria._replace(refinement_tol=config.EXTENDED_TOLERANCE)
            self._run_loop(objective.evaluate(params), optimizer)

    def _needs_extended_precision(self) -> bool:
        """Large gradients cancel in Xᵀ·gradient, and the inverse Hessian magnifies the error."""
        return (
            self._criteria.refinement_tol < np.inf
            and isinstance(self._problem.objective.data, RowBlock)
            and self._result.min_pivot < config.RCOND_PIVOT_FACTOR * config.MIN_FLOAT64_RCOND
            and estimate_rcond(self._result.state.optimizer_state.step.curvature.hessian)
            < config.MIN_FLOAT64_RCOND
        )


def scale_tolerance(tol: float, model: LinearModel) -> float:
    factor = config.REFERENCE_WEIGHT / model.data.total_weight
    return tol * float(min(max(factor, config.MIN_TOLERANCE_FACTOR), 1))
