"""The estimation of a `model_fn`, and of an `ObjectiveFunction` that is a likelihood.

Near its optimum, a model is a linear model whose columns are ∂z/∂params. That linearization has
the Gauss-Newton covariance, as in R's `nls`, and everything else that a linear model has.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import enable_float64, isfinite, to_numpy, use_host_backend
from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option
from lr_jax._utils.typing import Array, BoolArray, FloatArray, IntArray
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.history import HistoryRecorder
from lr_jax.inference.bounds import create_penalty_error, get_fixed_mask
from lr_jax.inference.covariance import compute_inverse_factor
from lr_jax.inference.estimation import Covariance, Estimates, Estimation
from lr_jax.inference.likelihood import FitStatistics
from lr_jax.inference.linear_model import check_parameter_count, estimate_linear_model
from lr_jax.inference.optimum import REFIT_TOLERANCE, Optimum, refine_optimum
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.derivative_kernel import compile_kernel
from lr_jax.objectives.function import FunctionObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty, SeparablePenalty
from lr_jax.objectives.traced_function import TracedFunction
from lr_jax.solvers.function_solver import solve_function
from lr_jax.solvers.stepping import StepOptions
from lr_jax.status import Status


@dataclass(frozen=True)
class FunctionOptimum(Optimum):
    objective: FunctionObjective

    def refit_constrained(self, start: FloatArray, constraints: FloatArray) -> Iterate | None:
        """Each constraint selects one parameter, so equal bounds impose it."""
        is_held, (_, lower, upper) = constraints.any(axis=0), self.objective.penalty
        bounds = (np.where(is_held, start, end) for end in (lower, upper))
        objective = replace(self.objective, penalty=SeparablePenalty(0 * start, *bounds))
        # Far from the optimum, the extrapolated start may leave the function's domain.
        for params in (start, self.params):
            _, value, gradient, *_ = objective.evaluate(objective.penalty.prox(params, 0.0))
            if isfinite(value + gradient.sum()):
                solution, _ = solve_function(
                    objective, None, params, None, REFIT_TOLERANCE, HistoryRecorder(), StepOptions()
                )
                if solution.status == Status.CONVERGED:
                    return objective.evaluate(solution.params)
        return None


def estimate_function(function: Any, fit: Any, covariance_name: str, level: float) -> Estimation:
    if not function.is_negative_log_likelihood:
        raise InputValueError(
            "standard errors need a negative log-likelihood, summed over the data",
            argument="problem",
            remedy=t"If fn is one, pass {Option('is_negative_log_likelihood', True)}",
        )
    if covariance_name not in ("auto", "model"):
        raise InputValueError(
            f"the covariance {covariance_name!r} needs rows of data, and a function has none",
            argument="covariance",
            remedy="Write the model as a Problem with a model_fn",
        )
    objective, params = function.create_objective(), np.asarray(function.pack_params(fit))
    is_fixed, identity = _check_parameters(objective, params), np.eye(len(params))
    # The unit of the tolerance is the solver's, the decrease since the start, but at least 1.
    initial_value, value = (objective.evaluate(p).value for p in (objective.initial_params, params))
    decrease = np.nan_to_num(initial_value - value, posinf=0)
    objective = objective.with_initial_value(value + max(decrease, 1.0))
    refined = refine_optimum(objective, 1.0, params, identity[:0])
    optimum = replace(FunctionOptimum(**vars(refined)), basis=identity[:, ~is_fixed])
    factor = compute_inverse_factor(optimum.curvature.hessian, optimum)
    count = int((~is_fixed).sum())
    return Estimation(
        function,
        replace(fit, params=objective.parameter_tree.to_tree(optimum.params)),
        optimum,
        Estimates(objective.parameter_tree.names, params.shape, optimum.params, identity, is_fixed),
        FitStatistics(
            parameter_count=count, loglik=-optimum.value, aic=2 * (count + optimum.value)
        ),
        Covariance("model", factor, factor, 1.0),
        level,
        identity,
        is_linear=False,
    )


def estimate_model(
    problem: Any, fit: Any, covariance_name: str, cluster_codes: IntArray | None, level: float
) -> Estimation:
    loss, objective, params = problem.loss, problem.create_objective(), problem.pack_params(fit)
    if objective.function is not None or np.any(objective.ridge) or np.any(objective.penalty.l1):
        raise create_penalty_error()
    if loss.predictor_shape or loss.is_piecewise_linear:
        raise InputValueError(
            f"infer needs a model_fn with one output and a smooth loss, not {loss.name!r}",
            argument="loss",
            remedy="Write the negative log-likelihood as an ObjectiveFunction",
        )
    is_fixed, names = _check_parameters(objective, params), problem.terms
    linearize = functools.partial(_linearize_block, objective.model, params)
    data = replace(problem.data.map_partitions(linearize), column_count=len(params))
    model = LinearModel(loss, data, Penalty(np.zeros(1 + len(params))), has_intercept=False)
    arguments = np.append(0, params), np.append(False, is_fixed), covariance_name, cluster_codes
    estimation = estimate_linear_model(
        problem, fit, model, *arguments, level, names, is_linear=False
    )
    if (is_aliased := estimation.estimates.is_fixed & ~is_fixed).any():
        aliased = format_list(names[index] for index in np.flatnonzero(is_aliased))
        raise InputValueError(
            f"the data do not identify {aliased}: other parameters have the same effect on z",
            argument="model_fn",
            remedy="Remove such parameters, or fix them by equal lower_bounds and upper_bounds",
        )
    params = np.where(is_fixed, params, estimation.estimates.values)
    identity, optimum = np.eye(len(params)), estimation.optimum
    return replace(
        estimation,
        fit=replace(fit, params=objective.parameter_tree.to_tree(params)),
        original_jacobian=estimation.estimates.jacobian,
        linearize=linearize,
        exact_optimum=FunctionOptimum(
            objective,
            optimum.total_weight,
            params,
            optimum.value,
            optimum.curvature,
            identity,
            identity[:, :0],
        ),
    )


def _check_parameters(objective: FunctionObjective, params: FloatArray) -> BoolArray:
    """Return which parameters are fixed."""
    check_parameter_count(len(params))
    _, lower, upper = objective.penalty
    return get_fixed_mask(params, lower, upper, objective.parameter_tree.names)


def _linearize_block(model: TracedFunction, params: FloatArray, block: RowBlock) -> RowBlock:
    with enable_float64(), use_host_backend():  # rows on a device are differentiated there
        kernel = compile_kernel(_differentiate_rows, model.program, True)
        z, jacobian = to_numpy(kernel(model, params, block.X.take(slice(None)).to_dense()))
        offset = z - jacobian @ params + (0 if block.offset is None else block.offset)
    is_used = block.get_weights() > 0  # the model may be undefined on the other rows
    X = DenseMatrix(np.where(is_used[:, None], jacobian, 0))
    return block._replace(X=X, offset=np.where(is_used, offset, 0))


def _differentiate_rows(model: TracedFunction, params: Array, X: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(model), (None, 0))(params, X)
