"""Fitting a linear model with the default optimizer, `Newton` or `LBFGS`.

By default, small data gets Newton's method, to rounding level. Large data starts from the fit to
a subsample and corrects that subsample's Hessian by BFGS updates, so it needs only a few passes.
Data too wide for a Hessian gets L-BFGS. So does a large softmax, until that proves too slow.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from lr_jax import config
from lr_jax._utils.threads import limit_blas_threads
from lr_jax._utils.typing import Array
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.base import Curvature
from lr_jax.objectives.gram_preconditioned import GramPreconditionedObjective
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.lbfgs import LBFGS
from lr_jax.optimizers.newton import Newton
from lr_jax.optimizers.quasi_newton import QuasiNewton
from lr_jax.solvers import warm_start
from lr_jax.solvers.continuation import Continuation
from lr_jax.solvers.design_cache import DesignCache, PreconditionedProblem
from lr_jax.solvers.diagnosis import Solution, check_start
from lr_jax.solvers.discriminant import fit_discriminant, has_discriminant_start
from lr_jax.solvers.run import SolverRun, scale_tolerance
from lr_jax.solvers.warm_start import WarmStart
from lr_jax.status import Status


class Solver:
    """Fits one model under any number of penalties, each from the previous optimum."""

    def __init__(self, model: LinearModel, optimizer: Optimizer | None = None) -> None:
        self.model, self.optimizer, self.cache = model, optimizer, DesignCache(model)
        self._last_optimum: WarmStart | None = None

    def solve(
        self,
        penalty: Penalty,
        initial_params: Array | None = None,
        max_iter: int | None = None,
        tol: float = config.TOLERANCE,
        recorder: HistoryRecorder | None = None,
    ) -> Solution:
        # BLAS starts no threads for a tiny matrix, and limiting them takes 30 µs.
        with nullcontext() if self.cache.config.is_tiny else limit_blas_threads():
            model = self.model._replace(penalty=penalty)
            is_iterative = not (
                isinstance(self.optimizer, Newton) or model.loss.is_piecewise_linear
            )
            problem = self.cache.precondition(penalty, is_iterative)
            if initial_params is None and not tol and has_discriminant_start(model):
                # A run of fixed length is for comparison, so it starts where named optimizers do.
                initial_params = np.zeros(1 + model.data.column_count)
            start = self._find_start(problem, initial_params)
            check_start(problem.objective, start.iterate)
            optimizer = self.optimizer or self._select_optimizer(problem, start.curvature)
            if model.loss.is_piecewise_linear:
                optimizer = Continuation(scale_tolerance(tol, model), model.data.row_count)
            max_iter = optimizer.max_iter if max_iter is None else max_iter
            step_limit = min(max_iter, self._get_step_limit(problem.objective) if tol else max_iter)
            recorder = recorder or HistoryRecorder()
            run = SolverRun(model, self.cache, problem, step_limit, tol, recorder)
            solution = run.solve(start.iterate, optimizer)
        self._last_optimum = run.get_optimum() if solution.status == Status.CONVERGED else None
        if solution.status == Status.MAX_ITER and step_limit < max_iter and not recorder.is_stopped:
            steps_left = min(max_iter - step_limit, Newton.max_iter)
            newton_solver = Solver(self.model, Newton())
            return newton_solver.solve(penalty, solution.params, steps_left, tol, recorder)
        return solution

    def _get_step_limit(self, objective: LinearModelObjective) -> int:
        """Return the steps after which L-BFGS has cost about as much as Newton's method would."""
        is_default_lbfgs = self.optimizer is None and not objective.has_dense_hessian
        can_switch = is_default_lbfgs and self.cache.config.use_dense_hessian
        return objective.parameter_count if can_switch else sys.maxsize

    def _find_start(self, problem: PreconditionedProblem, params: Array | None) -> WarmStart:
        objective, subsamples, last = problem.objective, problem.subsamples, self._last_optimum
        if params is None and last is not None:
            if last.objective.preconditioner is objective.preconditioner:
                return warm_start.start_from_optimum(last, objective)
            params = last.objective.to_original(last.iterate.params)
        if params is not None:
            params = objective.center_class_params(objective.from_original(params))
        elif self.optimizer is not None:  # a named optimizer starts from 0
            params = np.zeros(objective.parameter_count)
        elif subsamples and (
            self.cache.subsamples[0] is not self.model.data
            or isinstance(objective, GramPreconditionedObjective)  # most steps can be in float32
        ):
            is_standard = objective.preconditioner is self.cache.standard
            gram = self.cache.subsample_gram if is_standard else None
            row_counts = [data.row_count for data in self.cache.subsamples]
            params = self._find_initial_params(subsamples[-1], lambda: self.cache.subsample_gram)
            return warm_start.start_from_subsamples(objective, subsamples, row_counts, params, gram)
        else:
            params = self._find_initial_params(objective, lambda: self.cache.gram)
        iterate = objective.evaluate(objective.penalty.prox(params, 0.0))
        if subsamples and self.optimizer is None and objective.has_dense_hessian:
            return WarmStart(objective, iterate, subsamples[0].compute_curvature(iterate))
        return WarmStart(objective, iterate)

    def _find_initial_params(
        self, objective: LinearModelObjective, get_gram: Callable[[], Array]
    ) -> Array:
        is_standard = objective.preconditioner is self.cache.standard
        is_smooth = objective.penalty.is_smooth and objective.has_dense_hessian
        if is_standard and is_smooth and has_discriminant_start(self.model):
            return fit_discriminant(objective, get_gram())
        return warm_start.find_initial_params(objective)

    def _select_optimizer(
        self, problem: PreconditionedProblem, curvature: Curvature | None
    ) -> Optimizer:
        size = problem.objective.parameter_count
        if not problem.objective.has_dense_hessian:
            return LBFGS()
        if self.model.firth:  # its Hessian is never exact, so the corrections are worth keeping
            return QuasiNewton(min_hessian_reuse_steps=config.FIRTH_EXTRA_REUSE_STEPS + size)
        if not self.cache.config.reuse_hessian:
            return Newton()
        return QuasiNewton(curvature, min_hessian_reuse_steps=0 if curvature is None else 2)
