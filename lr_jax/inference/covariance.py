"""The choice of a covariance, and its computation from the information and the rows' scores."""

import numpy as np

from lr_jax._utils.messages import Option
from lr_jax._utils.typing import Array, FloatArray, IntArray
from lr_jax.data.device_reductions import sum_segments
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.inference.estimation import Covariance
from lr_jax.inference.likelihood import FitStatistics, is_least_squares
from lr_jax.inference.optimum import Optimum
from lr_jax.inference.rows import (
    FittedRows,
    get_dense_design,
    map_dense_blocks,
    uses_expected_information,
)
from lr_jax.losses.base import Loss
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel

ROBUST_COVARIANCES = ("HC0", "HC1", "HC3")
COVARIANCES = ("auto", "model", "quasi", *ROBUST_COVARIANCES)
# Overdispersion is clear if it is both this significant and this large.
MAX_OVERDISPERSION_P_VALUE, MIN_OVERDISPERSION = 1e-3, 1.1


def compute_covariance(
    model: LinearModel,
    objective: LinearModelObjective,
    optimum: Optimum,
    statistics: FitStatistics,
    name: str,
    cluster_codes: IntArray | None,
) -> Covariance:
    loss, is_clustered, reason = model.loss, cluster_codes is not None, ""
    if statistics.weight_type is None and name not in ROBUST_COVARIANCES and not is_clustered:
        raise create_weight_type_error()
    if name == "auto":
        name, reason = select_covariance(loss, statistics, is_clustered)
    has_free_dispersion = loss.has_dispersion and statistics.weight_type != "inverse_variance"
    estimates_dispersion = name == "quasi" or has_free_dispersion
    _check_covariance(model, statistics, name, is_clustered, estimates_dispersion)
    inverse = compute_inverse_factor(_compute_information(objective, optimum), optimum)
    df = statistics.df_residual if estimates_dispersion else np.inf
    if name not in ROBUST_COVARIANCES:
        scale = loss.likelihood_scale * (statistics.dispersion if estimates_dispersion else 1.0)
        return Covariance(name, inverse * np.sqrt(scale), inverse, scale, df, reason=reason)
    count, cluster_count = statistics.observation_count, None
    # In vector losses, each equation has its own coefficients to correct for.
    df_residual = statistics.df_residual / (loss.linear_count - loss.is_shift_invariant)
    if cluster_codes is None:
        meat = sum_meat(objective, optimum, statistics, inverse if name == "HC3" else None)
        meat *= count / df_residual if name == "HC1" else 1
    else:
        meat, cluster_count = sum_cluster_meat(objective, optimum, cluster_codes)
        df = cluster_count - 1
        meat *= cluster_count / df * ((count - 1) / df_residual if name == "HC1" else 1)
    factor = compute_sandwich_factor(inverse, meat)
    return Covariance(name, factor, inverse, np.nan, df, cluster_count, reason)


def compute_inverse_factor(mean_information: FloatArray, optimum: Optimum) -> FloatArray:
    """Invert the information within the directions in which the optimum is located."""
    basis, information = optimum.basis, mean_information * optimum.total_weight
    try:
        if basis.shape[1] == len(basis):
            return np.linalg.inv(np.linalg.cholesky(information))
        return np.linalg.inv(np.linalg.cholesky(basis.T @ information @ basis)) @ basis.T
    except np.linalg.LinAlgError:
        raise InputValueError(
            "the Hessian is not positive definite at the fit, so it is not this problem's "
            "optimum, or not the only one",
            argument="fit",
        ) from None


def compute_sandwich_factor(inverse_factor: FloatArray, meat: FloatArray) -> FloatArray:
    """Return the factor of H⁻¹·meat·H⁻¹, given that of H⁻¹."""
    variances, axes = np.linalg.eigh(inverse_factor @ meat @ inverse_factor.T)
    return (axes * np.sqrt(variances.clip(0))).T @ inverse_factor


def create_weight_type_error() -> InputValueError:
    return InputValueError(
        "the weights are not whole numbers, so they are not counts, and the standard errors "
        "depend on what they mean",
        argument="weight_type",
        remedy=t"Pass {Option('weight_type', 'sampling')} for survey or propensity "
        t"weights, {Option('weight_type', 'precision')} for relative precisions or exposures, or "
        t"{Option('weight_type', 'inverse_variance')} for known error bars (1/σ²)",
    )


def select_covariance(loss: Loss, statistics: FitStatistics, is_clustered: bool) -> tuple[str, str]:
    """Return the name that "auto" stands for, and the reason unless that is the usual one."""
    weight_type, has_variance = statistics.weight_type, not np.isnan(statistics.chi_squared)
    if is_clustered:  # as in R's vcovCL
        return "HC1" if is_least_squares(loss) else "HC0", ""
    if weight_type == "sampling":
        return "HC0", "the weights are sampling weights"
    if not loss.is_likelihood:
        return "HC3", "the loss is not known to be a likelihood"
    if weight_type == "inverse_variance" or loss.has_dispersion:
        return "model", ""
    if weight_type == "precision":
        return "quasi" if has_variance else "HC0", "the weights are only relative precisions"
    if statistics.has_proportions and not statistics.is_grouped:
        return "HC3", "the proportions have no numbers of trials"
    if (
        statistics.dispersion > MIN_OVERDISPERSION
        and statistics.overdispersion_p_value < MAX_OVERDISPERSION_P_VALUE
        and not loss.auxiliary_count  # the model then fits the variance itself
    ):
        return (
            "quasi",
            f"the data are overdispersed, with {statistics.dispersion:.3g} times the variance",
        )
    return "model", ""


def _check_covariance(
    model: LinearModel,
    statistics: FitStatistics,
    name: str,
    is_clustered: bool,
    estimates_dispersion: bool,
) -> None:
    loss, is_robust, df = model.loss, name in ROBUST_COVARIANCES, statistics.df_residual
    use_robust = t"Use {Option('covariance', 'HC3')}"
    if df < 0 or (df == 0 and (is_robust or estimates_dispersion)):
        cause = (
            f"the rows count as {statistics.observation_count:g} observations, which leaves no "
            "degrees of freedom to estimate errors from"
        )
        are_counts = statistics.weight_type == "frequency"
        raise InputValueError(cause + " (weights are frequencies)" * are_counts)
    if is_clustered and name not in ("HC0", "HC1"):
        cause = f'clustered errors need the covariance "HC0" or "HC1", not {name!r}'
        raise InputValueError(cause, argument="covariance")
    if is_robust and statistics.is_grouped and not is_clustered:
        raise InputValueError(
            "robust errors need each trial's own outcome, which a weighted proportion hides",
            argument="covariance",
            remedy=t"Give events and non-events as separate weighted rows. Or treat each row as "
            t"one observation, with {Option('weight_type', 'precision')}",
        )
    if is_robust and model.firth:
        raise InputValueError(
            t"robust errors are too small near separation, so {Option('firth', True)} needs "
            t"{Option('covariance', 'model')}",
            argument="covariance",
        )
    if is_robust:
        return
    if not loss.is_likelihood:
        cause = (
            f"the loss {loss.name!r} is not known to be a likelihood, so its errors must be robust"
        )
    elif statistics.weight_type == "sampling":
        cause = "sampling weights give no likelihood, so they have no model-based errors"
    elif name == "quasi" and np.isnan(statistics.chi_squared):
        cause = f"the loss {loss.name!r} has no variance function, so it has no dispersion"
    elif (
        name == "model"
        and statistics.has_proportions
        and not statistics.is_grouped
        and statistics.weight_type == "frequency"
    ):
        cause = "proportions without their numbers of trials, as weights, have no likelihood"
    else:
        return
    raise InputValueError(cause, argument="covariance", remedy=use_robust)


def _compute_information(objective: LinearModelObjective, optimum: Optimum) -> FloatArray:
    """Return the expected information where R uses it, and else the Hessian."""
    loss, information = objective.loss, np.array(optimum.curvature.hessian)
    if not uses_expected_information(loss):
        return information

    def sum_block(block: RowBlock) -> FloatArray:
        rows = FittedRows(block, loss, objective.reshape_params(optimum.params))
        return np.asarray(block.X.compute_gram(rows.weights * rows.information[:, 0, 0]))

    gram = objective.data.reduce(sum_block, np.add) / optimum.total_weight
    size = len(gram)
    information[:size] = information[:, :size] = 0  # the mean is orthogonal to a shape parameter
    information[:size, :size] = gram + np.diag(gram.diagonal() == 0)  # a disabled intercept
    return information


def sum_meat(
    objective: LinearModelObjective,
    optimum: Optimum,
    statistics: FitStatistics,
    inverse_factor: FloatArray | None,
) -> FloatArray:
    """Return Σ gradient·gradientᵀ. Given `inverse_factor`, correct each row for its leverage."""
    loss, params = objective.loss, objective.reshape_params(optimum.params)

    def sum_block(block: RowBlock) -> FloatArray:
        rows = FittedRows(block, loss, params)
        # A row is `weight` observations of weight 1, or one observation of that weight.
        unit = np.ones(len(rows.y)) if statistics.weight_type == "frequency" else rows.weights
        scores = rows.scores
        if inverse_factor is not None:
            hat_matrices = unit[:, None, None] * rows.compute_hat_matrices(inverse_factor)
            scores = rows.compute_deleted_scores(hat_matrices)
        scores = scores * np.sqrt(unit * rows.weights)[:, None]
        if not loss.predictor_shape:
            return np.asarray(block.X.compute_gram(scores[:, 0] ** 2))
        gradients = rows.compute_gradients(scores)
        return np.array(gradients.T @ gradients)  # a view of a JAX array is read-only

    is_dense = loss.predictor_shape or inverse_factor is not None
    meat = (get_dense_design(objective) if is_dense else objective.data).reduce(sum_block, np.add)
    if np.isnan(meat).any():
        raise InputValueError(
            "a row has leverage 1: it alone decides a coefficient, as the only row of a level "
            "does, so HC3 is undefined",
            argument="covariance",
            remedy=t"Merge such levels, or use {Option('covariance', 'HC1')}",
        )
    return meat


def sum_cluster_meat(
    objective: LinearModelObjective, optimum: Optimum, codes: IntArray
) -> tuple[FloatArray, int]:
    """Return the meat of the clusters' summed gradients, and the count of clusters with weight."""
    params = objective.reshape_params(optimum.params)

    def compute_gradients(block: RowBlock) -> tuple[Array, FloatArray]:
        rows = FittedRows(block, objective.loss, params)
        return rows.compute_gradients(rows.scores), rows.weights

    totals, stop = np.zeros((codes.max() + 1, len(optimum.params))), 0
    is_present = np.zeros(len(totals), bool)
    for gradients, weights in map_dense_blocks(objective, compute_gradients):
        block_codes = codes[stop : (stop := stop + len(weights))]
        distinct, indices = np.unique(block_codes, return_inverse=True)
        totals[distinct] += sum_segments(gradients, weights, indices)
        is_present[block_codes[weights > 0]] = True
    if (cluster_count := int(is_present.sum())) < 2:
        cause = "cluster_labels has one cluster, but clustered errors need at least two"
        raise InputValueError(cause, argument="cluster_labels")
    return totals.T @ totals, cluster_count
