"""Fitting a linear model with gradient descent or optax, in original or whitened coordinates."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.messages import Message, Option
from lr_jax._utils.typing import Array, PyTree
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel, pad_objective
from lr_jax.objectives.spectrum import compute_lipschitz_constant
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.descent import GradientDescent
from lr_jax.solvers import loop
from lr_jax.solvers.convergence import (
    ConvergenceReport,
    check_convergence,
    check_convergence_on_subsample,
)
from lr_jax.solvers.design_cache import DesignCache, PreconditionedProblem
from lr_jax.solvers.diagnosis import Solution, check_start, describe_non_finite_row, diagnose_result
from lr_jax.solvers.run import scale_tolerance
from lr_jax.solvers.step_diagnosis import diagnose_steps
from lr_jax.solvers.stepping import StepOptions, calls_objective, compute_max_value, run_optimizer
from lr_jax.solvers.working_set import create_solver
from lr_jax.status import Status


def solve_first_order(
    model: LinearModel,
    optimizer: Optimizer,
    initial_params: Array | None,
    max_iter: int | None,
    tol: float,
    recorder: HistoryRecorder,
    options: StepOptions,
) -> tuple[Solution, PyTree]:
    """Also return the optimizer's state."""
    get_cache = cache(lambda: DesignCache(model))
    preconditioner = get_cache().create_whitening(model.penalty) if options.precondition else None
    is_dense = model.firth or (model.config.is_small and model.can_materialize)
    objective = model.create_objective(preconditioner, is_dense)
    zeros = np.zeros(objective.parameter_count)
    if isinstance(optimizer, GradientDescent) and optimizer.step_size is None:
        constant = compute_lipschitz_constant(objective, options.batch_size)
        optimizer = optimizer.with_lipschitz_constant(constant)
    if not is_dense and calls_objective(optimizer, objective.unravel(zeros)):
        model.get_dense_block("an optax line search")
        objective, is_dense = model.create_objective(preconditioner, True), True
    objective = pad_objective(objective) if is_dense else objective

    params = zeros if initial_params is None else objective.from_original(initial_params)
    start = objective.evaluate(objective.penalty.prox(params, 0.0))
    check_start(objective, start)
    origin_value = 0.0 if initial_params is None else objective.evaluate(zeros).value
    criteria = loop.StoppingCriteria(
        optimizer.max_iter if max_iter is None else max_iter,
        scale_tolerance(tol, model) or None,
        max_value=compute_max_value(start.value, origin_value),
    )
    problem = get_cache().precondition(model.penalty) if tol else None
    check: Any = _ConvergenceCheck(objective, problem, criteria.tol) if problem else None
    result, optimizer_state = run_optimizer(
        objective, optimizer, start, criteria, recorder, options, model.data, check, is_dense
    )

    solution = diagnose_result(objective, result)
    if solution.status in (Status.MAX_ITER, Status.DIVERGED):
        remedy = t" On columns of unlike scales, {Option('precondition', True)} helps."
        status, hint = diagnose_steps(
            objective,
            result,
            recorder.to_history().objective,
            tol,
            partial(_describe_step_size, objective, optimizer, options),
            partial(describe_non_finite_row, objective),
            "" if options.precondition else Message(remedy),
        )
        solution = solution._replace(status=status, hint=hint)
    is_doubtful = solution.status != Status.CONVERGED or result.min_pivot < config.SINGULAR_PIVOT
    is_doubtful |= not model.config.use_dense_hessian
    if tol and is_doubtful and model.may_be_separated and solution.status != Status.DIVERGED:
        # A slow run may be chasing an optimum that does not exist. The default optimizer can tell.
        separation = create_solver(model).solve(model.penalty).separation
        status = Status.SEPARATED if separation else solution.status
        solution = solution._replace(status=status, separation=separation)
    return solution._replace(dependent=problem.aliased if problem else ()), optimizer_state


class _ConvergenceCheck(NamedTuple):
    """Applies the convergence test in well-conditioned coordinates."""

    objective: LinearModelObjective  # in the optimizer's coordinates
    problem: PreconditionedProblem
    tol: float

    def __call__(self, iterate: Iterate, previous_suboptimality: Any) -> ConvergenceReport:
        target, subsamples, _ = self.problem
        params = target.from_original(self.objective.to_original(iterate.params))
        mapped = target.evaluate(target.center_class_params(params))
        arguments = mapped, self.tol, previous_suboptimality
        if subsamples:
            report = check_convergence_on_subsample(target, subsamples[0], *arguments)
        else:
            report = check_convergence(target, *arguments)
        # Those coordinates omit directions that change only the penalty.
        penalty = self.objective.evaluate_penalty(iterate.params)[0]
        excess = max(
            penalty * (1 - config.VALUE_NOISE) - target.evaluate_penalty(mapped.params)[0], 0
        )
        is_converged = report.is_converged & (excess <= report.allowed + report.rounding_level)
        return report._replace(
            is_converged=is_converged, suboptimality=report.suboptimality + excess
        )


def _describe_step_size(
    objective: LinearModelObjective, optimizer: Optimizer, options: StepOptions
) -> Message:
    safe_step = 2 / np.float64(compute_lipschitz_constant(objective))
    size = f" than {optimizer.step_size:.5g}" if isinstance(optimizer, GradientDescent) else ""
    return Message(
        f"Take a smaller step{size}",
        "" if options.precondition else t", pass {Option('precondition', True)}",
        ", or use the default optimizer.",
        f" For plain descent on all rows, steps below {safe_step:.5g} are safe."
        * bool(safe_step < np.inf),
    )
