"""Errors of quantile regression, whose loss has no curvature at any single row.

The curvature of the expected loss is the density of y at the fitted quantile. As in Hendricks and
Koenker's method (R's `summary.rq(se="nid")`), it is estimated from fits at two nearby quantiles.
"""

import numpy as np
from scipy.special import ndtri

from lr_jax import config
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.inference.covariance import (
    compute_sandwich_factor,
    create_weight_type_error,
    sum_cluster_meat,
)
from lr_jax.inference.estimation import Covariance
from lr_jax.inference.likelihood import FitStatistics
from lr_jax.inference.optimum import Optimum, create_not_optimum_error
from lr_jax.losses.base import Loss
from lr_jax.losses.piecewise_linear import QuantileLoss
from lr_jax.objectives.base import Curvature
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.solvers.second_order import Solver
from lr_jax.status import Status


def check_quantile_optimum(
    model: LinearModel, objective: LinearModelObjective, params: FloatArray
) -> Optimum:
    """The solver certifies its own result by the duality gap, so the fit must be as low."""
    value = float(objective.evaluate(params).value)
    solution = Solver(model).solve(model.penalty, objective.to_original(params))
    if value > solution.value * (1 + 10 * config.TOLERANCE) + config.VALUE_NOISE * solution.value:
        raise create_not_optimum_error()
    basis, curvature = np.eye(len(params)), Curvature(None, 0 * params, np.array(value))
    return Optimum(
        objective, model.data.total_weight, params, value, curvature, basis, basis[:, :0]
    )


def compute_quantile_covariance(
    model: LinearModel,
    objective: LinearModelObjective,
    optimum: Optimum,
    statistics: FitStatistics,
    name: str,
    cluster_codes: IntArray | None,
) -> Covariance:
    assert isinstance(model.loss, QuantileLoss)
    if name != "auto":
        cause = f'a quantile fit has one covariance, which "auto" selects, not {name!r}'
        raise InputValueError(cause, argument="covariance")
    if statistics.weight_type is None:
        raise create_weight_type_error()
    quantile = model.loss.quantile
    bandwidth = _compute_bandwidth(quantile, statistics.observation_count)
    spread = np.subtract(
        *(_fit_quantile(model, objective, quantile + h) for h in (bandwidth, -bandwidth))
    )

    def sum_block(block: RowBlock) -> tuple[FloatArray, FloatArray]:
        weights, distances = block.get_weights(), np.asarray(block.X.matvec(spread))
        is_resolved = distances > config.EPSILON**0.5 * optimum.value  # else the fits cross or meet
        densities = np.where(is_resolved, 2 * bandwidth / distances, 0)
        squares = weights if statistics.weight_type == "frequency" else weights**2
        return block.X.compute_gram(weights * densities), block.X.compute_gram(squares)

    information, gram = objective.data.reduce(sum_block, np.add)
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(information + np.diag(gram.diagonal() == 0)))
    except np.linalg.LinAlgError:
        raise InputValueError(
            f"the density of y at the quantile {quantile:g} cannot be estimated: the rows are too "
            "few, or y has too many ties",
            remedy="Use bootstrap",
        ) from None
    meat, df, cluster_count = quantile * (1 - quantile) * gram, statistics.df_residual, None
    if cluster_codes is not None:
        meat, cluster_count = sum_cluster_meat(objective, optimum, cluster_codes)
        meat, df = meat * cluster_count / (cluster_count - 1), cluster_count - 1
    factor = compute_sandwich_factor(inverse, meat)
    return Covariance("nid", factor, inverse, np.nan, df, cluster_count)


def add_log_likelihood(statistics: FitStatistics, loss: Loss, optimum: Optimum) -> FitStatistics:
    """Use the asymmetric Laplace distribution, with its scale estimated, as R's `rq` does."""
    assert isinstance(loss, QuantileLoss)
    if statistics.weight_type != "frequency":
        return statistics
    loglik = optimum.total_weight * (
        np.log(loss.quantile * (1 - loss.quantile) / np.float64(optimum.value)) - 1
    )
    return statistics._replace(loglik=loglik, aic=2 * (statistics.parameter_count - loglik))


def _compute_bandwidth(quantile: float, count: float) -> float:
    """Hall and Sheather's rule, halved until both nearby quantiles lie between 0 and 1."""
    x = ndtri(quantile)
    squared_density = np.exp(-x * x) / (2 * np.pi)
    bandwidth = np.cbrt(1.5 * ndtri(0.975) ** 2 * squared_density / (2 * x * x + 1) / count)
    while bandwidth >= min(quantile, 1 - quantile):
        bandwidth /= 2
    return float(bandwidth)


def _fit_quantile(
    model: LinearModel, objective: LinearModelObjective, quantile: float
) -> FloatArray:
    solution = Solver(model._replace(loss=QuantileLoss(quantile))).solve(model.penalty)
    if solution.status != Status.CONVERGED:
        cause = (
            f"the errors need a fit of the quantile {quantile:.3g}, which ended {solution.status}"
        )
        raise InputValueError(cause, remedy="Use bootstrap")
    return np.asarray(objective.from_original(solution.params))
