"""`minimize`: from a problem or a function, and an optimizer, to a fit."""

import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.messages import Message
from lr_jax._utils.progress import ProgressBar, configure_progress
from lr_jax._utils.typing import Array, PyTree
from lr_jax.config import TOLERANCE
from lr_jax.data.distributed import all_gather_json
from lr_jax.errors import FitWarning
from lr_jax.fit import Fit
from lr_jax.history import HistoryRecorder, IterationInfo
from lr_jax.minimization_options import check_processes_agree, is_linear, resolve_optimizer
from lr_jax.objective_function import ObjectiveFunction
from lr_jax.optimizers.base import Optimizer
from lr_jax.preprocessing.term_values import center_lasso_categories
from lr_jax.problem import Problem, require_concrete
from lr_jax.solvers.diagnosis import Solution, describe_solution
from lr_jax.solvers.run import scale_tolerance
from lr_jax.solvers.second_order import Solver
from lr_jax.solvers.working_set import create_solver
from lr_jax.status import Status
lazy from lr_jax.checkpoint import Checkpointer
lazy from lr_jax.function_fit import FunctionFit, ModelFit
lazy from lr_jax.solvers.first_order import solve_first_order
lazy from lr_jax.solvers.function_solver import solve_function
lazy from lr_jax.solvers.stepping import StepOptions
lazy from lr_jax.validation import create_validator


def minimize(
    problem: Problem | ObjectiveFunction,
    optimizer: Any = None,
    *,
    init: Any = None,
    optimizer_state: PyTree = None,
    max_iter: int | None = None,
    tol: float = TOLERANCE,
    precondition: bool = False,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
    callback: Callable[[IterationInfo], Any] | None = None,
    validation_problem: Problem | ObjectiveFunction | None = None,
    history_interval: int | None = None,
    keep_params: bool = False,
    jit: bool = True,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    warn: bool = True,
) -> Any:
    """Find the optimum, or say why there is none.

    The result is a `Fit` for a neuron, a `ModelFit` for a `model_fn`, and else a `FunctionFit`.

    Args:
        optimizer: `GradientDescent`, `Newton`, `LBFGS`, your own `Optimizer`, or any optax
            transformation. The default needs no tuning or scaling.
        init: A fit or its `params` to start from. A Fit's terms and classes are matched by name.
            By default a named optimizer starts at 0, or at `initial_params`.
        optimizer_state: That of the fit in `init`, to continue its momentum and schedules.
        max_iter: The most updates to make: by default 500 for Newton's method, else 10,000.
        tol: The relative suboptimality that counts as converged. With 0, exactly `max_iter`
            updates are made.
        precondition: Run descent or optax on whitened columns: another path to the same optimum.
        batch_size: Rows for each update of descent or optax; by default all.
        shuffle, seed: Whether each epoch takes the rows in a new random order, and its seed.
        callback: Called with an `IterationInfo` after each recorded update. A true result ends
            the run, with the status `stopped`.
        validation_problem: Held-out rows, whose mean loss is recorded in the history.
        history_interval: Updates between records: by default 1, or whole epochs of minibatches.
        keep_params: Record the parameters in the history too.
        jit: False compiles nothing, so that a function can print, branch and be debugged.
        progress: Whether long runs show a bar; by default they do in terminals and notebooks.
        checkpoint: A model file to keep up to date, from which `init=lr.load(...)` resumes.
        warn: Whether a status other than `converged`, or an aliased column, raises a `FitWarning`.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> fit = lr.minimize(problem)
        >>> fit.converged, fit.coef.round(3)
        (True, array([2.]))
    """
    options = {name: value for name, value in locals().items() if name != "problem"}
    if not isinstance(problem, ObjectiveFunction):
        require_concrete(problem, "minimize")
    with (
        enable_float64(),
        nullcontext() if jit else jax.disable_jit(),
        configure_progress(progress),
    ):
        if is_distributed := isinstance(problem, Problem) and problem.data.distributed:
            check_processes_agree(problem, options)
        optimizer = resolve_optimizer(problem, options)
        start = None if init is None else problem.pack_params(init)
        recorder = HistoryRecorder(keep_params, interval=history_interval)
        if validation_problem is not None:
            recorder.validate = create_validator(problem, validation_problem)
        if callback is not None:
            recorder.should_stop = _wrap_callback(problem, callback, is_distributed)
        steps = None
        if optimizer is not None or not is_linear(problem):
            if shuffle:
                order_seed = np.random.SeedSequence().entropy if seed is None else seed
            else:
                order_seed = None
            steps = StepOptions(precondition, batch_size, order_seed, optimizer_state)
        with ProgressBar("Fitting", max_iter) as bar:
            arguments = problem, optimizer, start, max_iter, tol, recorder, steps, bar
            if is_linear(problem):
                fit = _fit_neuron(*arguments, checkpoint)
            else:
                fit = _fit_function(*arguments)
    is_as_requested = fit.status == Status.STOPPED or (tol == 0 and fit.status == Status.MAX_ITER)
    if warn and (bool(getattr(fit, "aliased", None)) or not (fit.converged or is_as_requested)):
        warnings.warn(FitWarning(fit.message), stacklevel=2)
    return fit


def create_fit(
    problem: Problem, solution: Solution, update_count: int, recorder: HistoryRecorder | None = None
) -> Fit:
    params, recorder = np.asarray(solution.params) + 0.0, recorder or HistoryRecorder()  # −0 → 0
    message = describe_solution(solution, update_count, lambda index: problem.terms[index])
    if solution.status == Status.SEPARATED:
        message = Message(message, problem.inputs.describe_rare_labels())

    def describe_params(stacked: Array) -> dict[str, Any]:
        unpacked = problem.unpack_params(stacked)
        return {"coef": unpacked[0], "intercept": unpacked[1], "params": unpacked}

    unpacked: Any = problem.loss.unpack_params(params)
    coef, intercept, auxiliary_params = unpacked
    return Fit(
        coef=coef,
        intercept=intercept,
        auxiliary_params=auxiliary_params,
        inverse_link=problem.loss.inverse_link,
        status=solution.status,
        message=message,
        objective=solution.value,
        grad_norm=solution.gradient_norm,
        n_iter=update_count,
        passes=recorder.passes,
        n=problem.data.row_count,
        loss=problem.loss.name,
        link=problem.loss.link,
        schema=problem.schema,
        target=problem.target,
        classes=problem.classes,
        aliased=tuple(problem.terms[index] for index in solution.aliased),
        notes=problem.notes,
        history=recorder.to_history(describe_params),
        **problem.input_fields,
    )


def _fit_neuron(
    problem: Any,
    optimizer: Optimizer | None,
    start: Array | None,
    max_iter: int | None,
    tol: float,
    recorder: HistoryRecorder,
    options: Any,
    bar: ProgressBar,
    checkpoint: str | os.PathLike[str] | None,
) -> Fit:
    model, state = problem.model, None
    with Checkpointer(checkpoint, problem) as checkpointer:

        def report_progress(count: int, value: float, get_params: Callable[[], Array]) -> None:
            def create_checkpoint() -> Fit:
                solution = Solution(get_params(), value, np.nan, Status.MAX_ITER)
                return create_fit(problem, solution, count)

            bar.update(count, f"objective {value:.8g}")
            checkpointer.update(create_checkpoint)

        recorder.callback = report_progress
        arguments = start, max_iter, tol, recorder
        if optimizer is None or optimizer.is_second_order:
            solver = Solver(model, optimizer) if optimizer else create_solver(model)
            solution = solver.solve(model.penalty, *arguments)
        else:
            solution, state = solve_first_order(model, optimizer, *arguments, options)
        penalty = model.penalty
        is_lasso = penalty.l1 is not None and penalty.is_elastic_net and problem.intercept
        if is_lasso and solution.status == Status.CONVERGED:
            params = center_lasso_categories(
                np.asarray(solution.params), problem.schema, penalty.l2, penalty.l1
            )
            solution = solution._replace(params=params)
        fit = create_fit(
            problem, _mark_stopped(solution, recorder), recorder.update_count, recorder
        )
        checkpointer.finish(fit)
    return fit if state is None else replace(fit, optimizer_state=state)


def _fit_function(
    problem: Any,
    optimizer: Optimizer | None,
    start: Array | None,
    max_iter: int | None,
    tol: float,
    recorder: HistoryRecorder,
    options: Any,
    bar: ProgressBar,
) -> Any:
    recorder.callback = lambda count, value, _: bar.update(count, f"objective {value:.8g}")
    data, tree = getattr(problem, "data", None), problem.parameter_tree
    tol = tol if data is None else scale_tolerance(tol, problem)
    arguments = optimizer, start, max_iter, tol, recorder, options, data
    solution, state = solve_function(problem.create_objective(), *arguments)
    solution = _mark_stopped(solution, recorder)
    fields: dict[str, Any] = {
        "params": tree.to_tree(np.array(solution.params) + 0.0),
        "status": solution.status,
        "message": describe_solution(solution, recorder.update_count, str),
        "objective": solution.value,
        "grad_norm": solution.gradient_norm,
        "n_iter": recorder.update_count,
        "passes": recorder.passes,
        "parameter_tree": tree,
        "is_unique": not (solution.status == Status.CONVERGED and solution.hint),
        "history": recorder.to_history(lambda stacked: {"params": tree.unravel(stacked)}),
        "optimizer_state": state,
    }
    if data is None:
        return FunctionFit(**fields)
    zeros = np.zeros((*problem.loss.predictor_shape, 1 + data.column_count))
    metadata = create_fit(problem, solution._replace(params=zeros), recorder.update_count)
    return ModelFit(**fields, model_function=problem.model_function, metadata=metadata)


def _mark_stopped(solution: Solution, recorder: HistoryRecorder) -> Solution:
    is_stopped = recorder.is_stopped and solution.status in (Status.MAX_ITER, Status.STALLED)
    if not is_stopped:
        return solution
    return solution._replace(status=Status.STOPPED, hint="the callback asked to stop.")


def _wrap_callback(
    problem: Any, callback: Callable[[IterationInfo], Any], is_distributed: bool
) -> Callable[[IterationInfo], bool]:
    unpack = problem.unpack_params if is_linear(problem) else problem.parameter_tree.to_tree

    def should_stop(info: IterationInfo) -> bool:
        def call_user() -> bool:
            return bool(callback(info._replace(params=unpack(info.params))))

        return any(all_gather_json(call_user)) if is_distributed else call_user()

    return should_stop
