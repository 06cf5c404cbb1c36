"""Validating the arguments of `minimize`, which are given here as a dict by name."""

from numbers import Real
from typing import Any

import numpy as np

from lr_jax._utils.typing import PyTree
from lr_jax.config import MAX_NEWTON_PARAMETER_COUNT
from lr_jax.data.distributed import all_gather_json, check_settings_match
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.newton import Newton
from lr_jax.problem import Problem
lazy from lr_jax.optimizers.optax_adapter import OptaxAdapter


def is_linear(problem: Any) -> bool:
    return isinstance(problem, Problem) and problem.model_fn is None


def check_integer(name: str, value: Any, minimum: int) -> None:
    if not (isinstance(value, int | np.integer) and value >= minimum):
        cause = f"{name} must be an integer of at least {minimum}, not {value!r}"
        raise InputValueError(cause, argument=name)


def resolve_optimizer(problem: Any, options: dict[str, Any]) -> Optimizer | None:
    """Check every option, and return the optimizer as an `Optimizer`; None is the default."""
    _check_values(options)
    optimizer = options["optimizer"]
    if not (optimizer is None or isinstance(optimizer, Optimizer)):
        has_methods = all(callable(getattr(optimizer, name, None)) for name in ("init", "update"))
        if not has_methods or isinstance(optimizer, type):
            raise InputTypeError(
                "optimizer must be GradientDescent(), Newton(), LBFGS(), an instance of your own "
                "Optimizer, or an optax transformation such as optax.adam(0.01), "
                f"not {optimizer!r}",
                argument="optimizer",
            )
        optimizer = OptaxAdapter.from_transformation(optimizer)
    _check_problem(problem, options)
    if optimizer is not None:
        _check_optimizer(problem, optimizer, options["precondition"])
    for name in ("batch_size", "optimizer_state"):
        if options[name] is not None and (optimizer is None or optimizer.is_second_order):
            cause = f"{name} is for GradientDescent, optax and your own Optimizer, not this one"
            raise InputValueError(cause, argument=name)
    return optimizer


def check_processes_agree(problem: Problem, options: dict[str, Any]) -> None:
    """Raise in every process of a distributed fit, unless all would take the same steps."""
    settings: dict[str, Any] = {}

    def collect_settings() -> None:
        optimizer, init = resolve_optimizer(problem, options), options["init"]
        settings["optimizer"] = _describe_optimizer(problem, optimizer)
        settings["init"] = None if init is None else problem.pack_params(init)

    all_gather_json(collect_settings)  # an error in one process reaches the others
    penalty = problem.penalty if problem.model_function is None else problem.model_function.penalty
    settings |= {name: values for name, values in penalty._asdict().items() if name != "function"}
    if problem.model_function is not None:
        settings |= {"l2": problem.model_function.l2}
        settings |= {"initial_params": problem.parameter_tree.initial_params}
    shared = ("max_iter", "tol", "precondition", "history_interval", "jit")
    optional = ("callback", "validation_problem", "optimizer_state")
    settings |= {name: options[name] for name in shared}
    settings |= {name: options[name] is None for name in optional}
    check_settings_match(loss=problem.loss.name, intercept=problem.intercept, **settings)


def _check_values(options: dict[str, Any]) -> None:
    for name, minimum in (("max_iter", 0), ("batch_size", 1), ("history_interval", 1)):
        if options[name] is not None:
            check_integer(name, options[name], minimum)
    if not (isinstance(tol := options["tol"], Real) and 0 <= float(tol) < np.inf):
        cause = f"tol must be a number that is not negative, not {tol!r}"
        raise InputValueError(cause, argument="tol")
    if not ((callback := options["callback"]) is None or callable(callback)):
        raise InputTypeError(f"callback must be a function, not {callback!r}", argument="callback")
    if options["optimizer_state"] is not None and options["init"] is None:
        raise InputValueError(
            "optimizer_state continues a run, so it needs that run's fit as init",
            argument="optimizer_state",
        )


def _check_problem(problem: Any, options: dict[str, Any]) -> None:
    for name in ("precondition", "checkpoint"):
        if options[name] and not is_linear(problem):
            cause = f"{name} is for linear models, not an ObjectiveFunction or a model_fn"
            raise InputValueError(cause, argument=name)
    if options["batch_size"] is None:
        return
    if not isinstance(problem, Problem):
        raise InputValueError(
            "batch_size needs rows, which an ObjectiveFunction does not have",
            argument="batch_size",
            remedy="Use Problem(X, y, loss, model_fn=..., initial_params=...)",
        )
    if problem.firth or problem.data.distributed:
        cause = "batch_size cannot be combined with firth=True or distributed=True"
        raise InputValueError(cause, argument="batch_size")


def _check_optimizer(problem: Any, optimizer: Optimizer, precondition: bool) -> None:
    penalty = (getattr(problem, "model_function", None) or problem).penalty
    if not (penalty.is_smooth or optimizer.supports_separable_penalty):
        is_optax = isinstance(optimizer, OptaxAdapter)
        name = optimizer.get_name(_get_example(problem)) if is_optax else type(optimizer).__name__  # type: ignore[attr-defined]
        cause = "l1: it would never reach exact zeros" if np.any(penalty.l1) else "bounds"
        raise InputValueError(
            f"{name} cannot honour {cause}",
            argument="optimizer",
            remedy="Use the default optimizer, Newton, LBFGS or GradientDescent",
        )
    if precondition and isinstance(optimizer, OptaxAdapter):
        names = optimizer.inspect(_get_example(problem)).state_names
        if {"MaskedState", "PartitionState"} & set(names):
            raise InputValueError(
                "precondition=True mixes the parameters, so an optax mask or partition "
                "(selective_transform, freeze) would select the wrong ones",
                argument="precondition",
                remedy="Omit precondition, or hold parameters fixed with equal bounds",
            )
    if isinstance(optimizer, Newton):
        if is_linear(problem):
            size = problem.loss.linear_count * problem.data.column_count
        else:
            size = problem.parameter_tree.size
        if size > MAX_NEWTON_PARAMETER_COUNT:
            cause = f"Newton's matrix for {size:,} coefficients is too large: use LBFGS"
            raise InputValueError(cause, argument="optimizer")


def _get_example(problem: Any) -> PyTree:
    """Return parameters as optax would see them."""
    if not is_linear(problem):
        return problem.parameter_tree.unravel(problem.parameter_tree.initial_params)
    objective = problem.model.create_objective()
    return objective.unravel(np.zeros(objective.parameter_count))


def _describe_optimizer(problem: Problem, optimizer: Optimizer | None) -> str:
    if isinstance(optimizer, OptaxAdapter):
        return optimizer.compute_fingerprint(_get_example(problem))
    fields = getattr(optimizer, "__dict__", {}).items()
    numbers = [
        (k, np.asarray(v).tolist()) for k, v in fields if isinstance(v, Real | np.ndarray | str)
    ]
    return f"{type(optimizer).__qualname__}{numbers}"
