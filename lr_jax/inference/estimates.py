"""`infer`: a problem and its optimum in, a table of estimates out."""

from numbers import Real
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option
from lr_jax._utils.threads import limit_blas_threads
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.fit import Fit
from lr_jax.inference.bounds import create_penalty_error, get_fixed_mask
from lr_jax.inference.coefficient_tests import INTERVAL_METHODS, compute_coefficient_tests
from lr_jax.inference.covariance import COVARIANCES
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.linear_model import estimate_linear_model
from lr_jax.inference.table import Table
from lr_jax.problem import Problem, require_concrete
from lr_jax.status import Status
lazy from lr_jax.function_fit import FunctionFit
lazy from lr_jax.inference.clusters import encode_clusters
lazy from lr_jax.inference.nonlinear import estimate_function, estimate_model
lazy from lr_jax.objective_function import ObjectiveFunction


def infer(
    problem: Any,
    fit: Any,
    covariance: str = "auto",
    level: float = 0.95,
    *,
    cluster_labels: Any = None,
    interval_method: str = "auto",
) -> Table:
    """Return standard errors, tests and intervals for the optimum of an unpenalized problem.

    Args:
        problem: A `Problem`, or an `ObjectiveFunction` that is a negative log-likelihood.
        fit: The result of `minimize(problem)`.
        covariance: "model" trusts the likelihood, and "quasi" its variance up to a factor. "HC0",
            "HC1" and "HC3" are sandwich estimates, which need only independent rows. "auto" is
            "model" unless the data are clearly overdispersed, or there is no likelihood.
        level: The coverage of the intervals.
        cluster_labels: A label for each row of X, or the name of a column of X. Rows with the
            same label may be correlated.
        interval_method: "wald", or "profile" for intervals and tests by the likelihood ratio.
            "auto" profiles a Firth fit, and any coefficient for which Wald's method fails.

    The table says what "auto" chose, and why. Where the answer would mislead, a ValueError gives
    the reason.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 1])
        >>> table = lr.infer(problem, lr.minimize(problem))
        >>> table.stderr.round(3)
        array([1.225, 1.732])
    """
    _check_arguments(covariance, level, interval_method)
    _check_fit(problem, fit)
    with enable_float64(), limit_blas_threads():
        estimation = _create_estimation(problem, fit, covariance, cluster_labels, float(level))
        return Table(estimation, compute_coefficient_tests(estimation, interval_method))


def _create_estimation(
    problem: Any, fit: Any, covariance: str, cluster_labels: Any, level: float
) -> Estimation:
    if not isinstance(problem, Problem):
        if cluster_labels is not None:
            cause = "cluster_labels needs rows of data, which an ObjectiveFunction hides"
            raise InputValueError(cause, argument="cluster_labels")
        return estimate_function(problem, fit, covariance, level)
    codes = None if cluster_labels is None else encode_clusters(problem, cluster_labels)
    if problem.model_fn is not None:
        return estimate_model(problem, fit, covariance, codes, level)
    params, penalty, count = problem.pack_params(fit), problem.penalty, problem.loss.linear_count
    is_fixed, names = np.zeros(params.shape, bool), ("Intercept", *problem.terms)
    linear = np.atleast_2d(params)[:count]  # bounds do not apply to auxiliary parameters
    np.atleast_2d(is_fixed)[:count] = get_fixed_mask(linear, penalty.lower, penalty.upper, names)
    is_fixed[..., 0] &= problem.intercept
    return estimate_linear_model(
        problem, fit, problem.model, params, is_fixed, covariance, codes, level, problem.terms
    )


def _check_arguments(covariance: str, level: float, interval_method: str) -> None:
    for name, value, choices in (
        ("covariance", covariance, COVARIANCES),
        ("interval_method", interval_method, INTERVAL_METHODS),
    ):
        if not isinstance(value, str) or value not in choices:
            cause = f"{name} must be one of {format_list(choices)}, not {value!r}"
            raise InputValueError(cause, argument=name)
    if not (isinstance(level, Real) and 0 < level < 1):
        cause = f"level must lie between 0 and 1, such as 0.95, not {level!r}"
        raise InputValueError(cause, argument="level")


def _check_fit(problem: Any, fit: Any) -> None:
    is_linear = isinstance(problem, Problem) and problem.model_fn is None
    if not (
        isinstance(fit, Fit)
        if is_linear
        else isinstance(problem, Problem | ObjectiveFunction) and isinstance(fit, FunctionFit)
    ):
        given = f"{type(problem).__name__} and {type(fit).__name__}"
        raise InputTypeError(
            f"infer takes a Problem and its Fit, or an ObjectiveFunction and its fit, not {given}"
        )
    if isinstance(problem, Problem):
        _check_problem(problem)
        metadata = getattr(fit, "metadata", fit)
        if (getattr(metadata, "loss", None), getattr(metadata, "classes", None)) != (
            problem.loss.name,
            problem.classes,
        ):
            raise InputValueError(
                "the fit is not this problem's optimum: its loss or its classes differ"
            )
    if not (fit.converged or (is_linear and fit.status == Status.SEPARATED)):
        cause = f"the fit has not converged: its status is {fit.status}"
        raise InputValueError(cause, remedy=fit.message)


def _check_problem(problem: Problem) -> None:
    require_concrete(problem, "infer")
    if problem.penalty.function is not None or not problem.penalty.get_unpenalized_mask().all():
        raise create_penalty_error()
    if problem.inputs.options.class_weight is not None:
        raise InputValueError(
            "class weights count rows that were never observed, so the errors would be wrong",
            argument="class_weight",
            remedy=t"Fit without {Option('class_weight')}",
        )
    if problem.loss.is_piecewise_linear and not hasattr(problem.loss, "quantile"):
        cause = f"the loss {problem.loss.name!r} has no curvature, so it has no standard errors"
        raise InputValueError(cause, remedy="Use bootstrap")
