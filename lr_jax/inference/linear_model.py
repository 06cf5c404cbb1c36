"""The estimation of a linear model: its optimum, fit statistics and covariance."""

from dataclasses import replace
from typing import Any

import numpy as np

from lr_jax import config
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.errors import InputValueError
from lr_jax.inference.covariance import compute_covariance
from lr_jax.inference.estimation import Estimates, Estimation
from lr_jax.inference.likelihood import compute_fit_statistics, is_least_squares
from lr_jax.inference.optimum import refine_optimum
from lr_jax.losses.base import Loss
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.solvers.design_cache import DesignCache
from lr_jax.status import Status
lazy from lr_jax.inference import quantiles


def estimate_linear_model(
    problem: Any,
    fit: Any,
    model: LinearModel,
    original_params: FloatArray,
    is_fixed: BoolArray,
    covariance_name: str,
    cluster_codes: IntArray | None,
    level: float,
    terms: tuple[str, ...],
    is_linear: bool = True,
) -> Estimation:
    """`is_fixed` marks the entries of `original_params` that are held by equal bounds."""
    check_parameter_count(model.loss.linear_count * (1 + model.data.column_count))
    loss, is_separated = model.loss, fit.status == Status.SEPARATED
    model = model._replace(penalty=Penalty(np.zeros(1 + model.data.column_count)))
    cache = DesignCache(model)
    objective, subsamples, aliased = cache.precondition(model.penalty)
    if is_separated and not aliased:  # curvatures can only be compared in whitened coordinates
        whitening = cache.create_whitening(model.penalty)
        objective = model.create_objective(whitening, cache.should_materialize)
    params = np.asarray(objective.center_class_params(objective.from_original(original_params)))
    original_jacobian = np.asarray(objective.to_original(np.eye(len(params))))
    if loss.is_piecewise_linear:
        optimum = quantiles.check_quantile_optimum(model, objective, params)
    else:
        constraints, subsample = original_jacobian[:, is_fixed].T, next(iter(subsamples), None)
        optimum = refine_optimum(
            objective, model.data.total_weight, params, constraints, subsample, is_separated
        )

    first = 0 if model.has_intercept and loss.reports_intercept else 1
    original_params = np.asarray(objective.to_original(optimum.params))
    is_held = is_fixed | np.isin(np.arange(is_fixed.shape[-1]) - 1, aliased)
    is_held = is_held[: loss.linear_count] if loss.predictor_shape else is_held
    is_held = is_held[1:] & is_held[:1] if loss.is_shift_invariant else is_held
    values = _select_reported(loss, original_params)[..., first:]
    jacobian = _select_reported(loss, original_jacobian)[..., first:].reshape(len(params), -1).T
    estimates = Estimates(
        ("Intercept", *terms)[first:],
        values.shape,
        values.ravel(),
        jacobian,
        is_held[..., first:].ravel(),
    )

    parameter_count = (
        int((~estimates.is_fixed).sum())
        + loss.auxiliary_count
        + (model.has_intercept and not loss.reports_intercept)
    )
    statistics = compute_fit_statistics(
        model, objective, optimum.params, parameter_count, problem.weight_type, is_linear
    )
    if is_least_squares(loss) and statistics.weight_type != "inverse_variance":
        resolution = objective.compute_resolution(optimum.params, optimum.curvature.diagonal)
        statistics = statistics._replace(
            is_exact=bool(optimum.value <= config.RESOLUTION_ULP_COUNT**2 * resolution)
        )
    arguments = model, objective, optimum, statistics, covariance_name, cluster_codes
    if loss.is_piecewise_linear:
        covariance = quantiles.compute_quantile_covariance(*arguments)
        statistics = quantiles.add_log_likelihood(statistics, loss, optimum)
    else:
        covariance = compute_covariance(*arguments)

    if loss.is_shift_invariant:  # `fit.params` sum to 0 over the classes
        original_jacobian = original_jacobian - original_jacobian.mean(axis=1, keepdims=True)
    parts = loss.unpack_params(original_jacobian)[:2]
    original_jacobian = np.hstack([np.reshape(part, (len(params), -1)) for part in parts]).T
    if is_linear:
        coef, intercept, auxiliary = loss.unpack_params(original_params)
        auxiliary = {name: np.asarray(value)[()] for name, value in auxiliary.items()}
        names = tuple(terms[index] for index in aliased)
        fit = replace(
            fit, coef=coef, intercept=intercept, auxiliary_params=auxiliary, aliased=names
        )
    return Estimation(
        problem,
        fit,
        optimum,
        estimates,
        statistics,
        covariance,
        level,
        original_jacobian,
        is_linear,
    )


def check_parameter_count(count: int) -> None:
    if count > (limit := config.MAX_DENSE_HESSIAN_SIZE):
        raise InputValueError(f"infer takes at most {limit:,} parameters, not {count:,}")


def _select_reported(loss: Loss, params: FloatArray) -> FloatArray:
    """Omit the auxiliary outputs, and take each class of softmax against the first."""
    if loss.is_shift_invariant:
        return params[..., 1:, :] - params[..., :1, :]
    if loss.coef_shape:
        return params[..., : loss.linear_count, :]
    return params[..., 0, :] if loss.auxiliary_count else params
