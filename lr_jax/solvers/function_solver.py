"""Minimizing a general function or a nonlinear model, with any optimizer."""

import functools
from contextlib import nullcontext
from typing import Any

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import isfinite
from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option, RowIndex
from lr_jax._utils.threads import limit_blas_threads
from lr_jax._utils.typing import Array, PyTree
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.history import HistoryRecorder
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.function import FunctionObjective
from lr_jax.objectives.function_model import ModelObjective
from lr_jax.objectives.function_probing import Neighborhood
from lr_jax.objectives.spectrum import estimate_local_curvature
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.descent import GradientDescent
from lr_jax.optimizers.newton import Newton
from lr_jax.optimizers.newton_cg import TruncatedNewton
from lr_jax.optimizers.trust_region import TrustRegion, has_escaped
from lr_jax.solvers import loop
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.recording import run_recorded
from lr_jax.solvers.step_diagnosis import diagnose_steps
from lr_jax.solvers.stepping import StepOptions, calls_objective, compute_max_value, run_optimizer
from lr_jax.status import Status


def solve_function(
    objective: FunctionObjective,
    optimizer: Optimizer | None,
    initial_params: Array | None,
    max_iter: int | None,
    tol: float,
    recorder: HistoryRecorder,
    options: StepOptions,
    data: PartitionedData | None = None,
) -> tuple[Solution, PyTree]:
    """Also return the optimizer's state. `data` holds a model's rows."""
    is_dense = objective.parameter_count <= config.MAX_TRUST_REGION_SIZE
    optimizer = optimizer or (TrustRegion() if is_dense else TruncatedNewton())
    if isinstance(objective, ModelObjective) and data is not None:
        objective = _select_storage(objective, optimizer, data)
    objective, start = _evaluate_start(objective, initial_params)
    step_count = optimizer.max_iter if max_iter is None else max_iter
    criteria, optimizer_state = loop.StoppingCriteria(step_count, tol or None), None
    if optimizer.is_second_order:
        # With a Hessian, the remaining digits cost two more steps.
        is_refined = (
            is_dense and tol <= config.TOLERANCE and isinstance(optimizer, Newton | TrustRegion)
        )
        criteria = criteria._replace(
            refinement_tol=config.REFINEMENT_TOLERANCE if is_refined else np.inf
        )
        threshold = tol**2 if is_refined else tol / config.LBFGS_MARGIN
        is_threaded = objective.parameter_count > config.MIN_THREADED_PARAMETER_COUNT
        with limit_blas_threads() if is_threaded else nullcontext():
            state = loop.create_state(objective, optimizer, start, threshold if tol else -np.inf)
            result = run_recorded(objective, optimizer, criteria, state, None, recorder)
    else:
        if isinstance(optimizer, GradientDescent) and optimizer.step_size is None:
            constant = estimate_local_curvature(objective, start, options.batch_size)
            optimizer = optimizer.with_lipschitz_constant(constant)
        criteria = criteria._replace(
            max_value=compute_max_value(start.value, objective.initial_value)
        )
        is_traceable = isinstance(getattr(objective, "data", None), RowBlock | None)
        result, optimizer_state = run_optimizer(
            objective, optimizer, start, criteria, recorder, options, data, None, is_traceable
        )
    iterate = result.state.iterate
    status, hint = _diagnose_result(objective, optimizer, result, tol, recorder)
    norm = float(objective.compute_gradient_norm(iterate))
    return Solution(iterate.params, float(iterate.value), norm, status, hint=hint), optimizer_state


def _select_storage(
    objective: ModelObjective, optimizer: Optimizer, data: PartitionedData
) -> ModelObjective:
    if not calls_objective(optimizer, objective.unravel(objective.initial_params)):
        return objective
    if (data := data.to_host()).in_memory_block is None:
        cause = "an optax line search needs the data in this process's main memory"
        raise InputValueError(cause, argument="X")
    return objective.with_data(data, as_one_block=True)


def _evaluate_start(objective: FunctionObjective, params: Any) -> tuple[FunctionObjective, Iterate]:
    """A resumed run measures its progress from `initial_params`, as an unbroken one would."""
    origin = objective.evaluate(objective.penalty.prox(objective.initial_params, 0.0))
    start = origin if params is None else objective.evaluate(objective.penalty.prox(params, 0.0))
    is_finite = isfinite(start.value) and isfinite(start.gradient).all()
    if not is_finite and (cause := _describe_non_finite(objective, start.params, True)):
        argument = "initial_params" if params is None else "init"
        raise InputValueError(Message(f"at the start ({argument}), ", cause), argument=argument)
    return objective.with_initial_value(origin.value, start.value), start


def _describe_non_finite(objective: FunctionObjective, params: Array, with_remedy: bool) -> str:
    if not isfinite(params).all():
        return ""
    _, value, gradient, *_ = objective.evaluate(params)
    if not isfinite(value):
        if isinstance(objective, ModelObjective):
            row = objective.find_non_finite_row(params)
        else:
            row = None
        return Message(
            f"the objective is {value}, which is not finite",
            "" if row is None else t", as is the loss at row {RowIndex(row)}",
            ". Start inside the function's domain, and keep the fit there with bounds"
            * with_remedy,
        )
    if isfinite(gradient).all():
        return ""
    return (
        f"the gradient is not finite in {_name_params(objective, ~isfinite(gradient))}"
        + ". Autodiff differentiates both branches of jnp.where, and sqrt, norm and powers below 1 "
        "have no derivative at 0: guard their argument, not their result" * with_remedy
    )


def _diagnose_result(
    objective: FunctionObjective,
    optimizer: Optimizer,
    result: loop.SolverResult,
    tol: float,
    recorder: HistoryRecorder,
) -> tuple[Status, str]:
    iterate, code = result.state.iterate, result.state.stop_code
    if code == loop.CONVERGED:
        is_singular = not result.min_pivot > config.SINGULAR_PIVOT
        hint = "The Hessian is singular here, so the minimum may not be unique."
        return Status.CONVERGED, hint * bool(
            is_singular and iterate.params.size <= config.MAX_DENSE_HESSIAN_SIZE
        )
    if has_escaped(objective, iterate) and iterate.value < objective.initial_value:
        sizes = np.abs(iterate.params)
        names = _name_params(objective, sizes > sizes.max() ** 0.5)
        return Status.DIVERGED, (
            f"the objective keeps falling, to {iterate.value:.6g}, as {names} go to infinity, so "
            "it may have no minimum. Check its sign, or add bounds or a penalty."
        )
    if code == loop.STALLED:
        return Status.STALLED, _describe_stall(objective, iterate, result.suboptimality)
    if optimizer.is_second_order:
        return Status.MAX_ITER, Message(t"Raise {Option('max_iter')}, or start nearer the minimum.")
    size = f" than {optimizer.step_size:.5g}" if isinstance(optimizer, GradientDescent) else ""
    return diagnose_steps(
        objective,
        result,
        recorder.to_history().objective,
        tol,
        lambda: f"Take a smaller step{size}, or use the default optimizer.",
        functools.partial(_describe_non_finite, objective),
    )


def _describe_stall(objective: FunctionObjective, iterate: Iterate, suboptimality: float) -> str:
    if len(indices := Neighborhood(objective, iterate).find_plateau_indices()):
        return (
            f"the objective is flat in {_name_params(objective, indices)}, as on a plateau, so "
            "this may not be a minimum. Start from other initial_params."
        )
    return (
        "no step lowers the objective, yet the point is not shown to be a minimum (estimated "
        f"suboptimality {suboptimality:.2g}). The function may have a kink, a saddle or the edge "
        "of its domain here, level off towards infinity, or be computed in float32. Smooth it, "
        "add bounds or a penalty, or start from other initial_params."
    )


def _name_params(objective: FunctionObjective, selection: Array) -> str:
    names = objective.parameter_tree.names
    return format_list([names[index] for index in np.arange(len(names))[selection]])
