"""How well a model fits: deviance, log-likelihood, AIC and dispersion, as R defines them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, gammaincc

from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.partitioned import concatenate_results
from lr_jax.data.row_block import RowBlock
from lr_jax.inference.optimum import minimize_on_subspace
from lr_jax.inference.rows import FittedRows, compute_unit_deviance, has_variance_function
from lr_jax.losses.base import Loss
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.solvers.second_order import Solver


class FitStatistics(NamedTuple):
    """A field is NaN if the loss does not define it."""

    df_residual: float = np.nan
    observation_count: float = np.nan
    parameter_count: int = 0  # that were estimated, other than a dispersion
    weight_type: str | None = None  # None if the weights are not counts, and no type was given
    deviance: float = np.nan
    null_deviance: float = np.nan
    loglik: float = np.nan
    aic: float = np.nan
    chi_squared: float = np.nan  # Pearson's
    overdispersion_p_value: float = np.nan
    has_proportions: bool = False  # whether a binary y lies anywhere between 0 and 1
    is_grouped: bool = False  # whether such proportions have weights: their numbers of trials
    is_exact: bool = False  # whether the residuals of least squares are rounding error

    @property
    def dispersion(self) -> float:
        return self.chi_squared / self.df_residual if self.df_residual > 0 else np.nan


class RowSums(NamedTuple):
    """The results of one pass. Each field has an entry for every block of rows."""

    weight: FloatArray
    row_count: FloatArray
    fractional_weight_count: FloatArray
    proportion_count: FloatArray
    log_weight: FloatArray
    deviance: FloatArray
    loglik: FloatArray
    chi_squared: FloatArray
    precision: FloatArray  # Σ 1 / Var(squared Pearson residual)
    weighted_chi_squared: FloatArray  # with those precisions
    mean_target: FloatArray  # of y, or of each class's indicator
    mean_predictor: FloatArray
    centered_deviance: FloatArray  # about the block's own mean, which keeps its digits


def is_least_squares(loss: Loss) -> bool:
    return loss.has_dispersion and loss.link == "identity"


def sum_rows(objective: LinearModelObjective, params: FloatArray) -> RowSums:
    arguments = objective.loss, objective.reshape_params(params)
    return objective.data.reduce(_sum_block, concatenate_results, *arguments)


def compute_fit_statistics(
    model: LinearModel,
    objective: LinearModelObjective,
    params: FloatArray,
    parameter_count: int,
    weight_type: str | None,
    has_null_model: bool,
) -> FitStatistics:
    loss, sums = model.loss, sum_rows(objective, params)
    weight, row_count = float(sums.weight.sum()), float(sums.row_count.sum())
    if weight_type is None and not sums.fractional_weight_count.any():
        weight_type = "frequency"  # whole numbers are counts unless the user says otherwise
    has_proportions = bool(sums.proportion_count.any())
    is_grouped = has_proportions and weight_type == "frequency" and weight != row_count
    count = weight if weight_type == "frequency" and not is_grouped else row_count
    equation_count = loss.linear_count - loss.is_shift_invariant
    df = count * equation_count - parameter_count + loss.auxiliary_count * loss.reports_intercept
    statistics = FitStatistics(
        df,
        count,
        parameter_count,
        weight_type,
        has_proportions=has_proportions,
        is_grouped=is_grouped,
    )
    if not loss.is_likelihood:
        return statistics
    statistics = statistics._replace(
        deviance=float(sums.deviance.sum()), chi_squared=float(sums.chi_squared.sum())
    )
    if has_null_model and not np.isnan(statistics.deviance):
        original_params = np.asarray(objective.to_original(params))
        statistics = statistics._replace(
            null_deviance=_compute_null_deviance(model, original_params, sums)
        )
    p_value = compute_overdispersion_p_value(
        sums.weighted_chi_squared.sum(), sums.precision.sum(), count, np.float64(df)
    )
    loglik = _compute_log_likelihood(objective, params, statistics, sums)
    estimates_dispersion = loss.has_dispersion and weight_type != "inverse_variance"
    aic = 2 * (parameter_count + estimates_dispersion - loglik)
    return statistics._replace(
        loglik=loglik,
        aic=np.nan if weight_type in ("sampling", None) else aic,
        overdispersion_p_value=float(p_value),
    )


def compute_residual_precisions(weights: Array, information: Array, trials: Any = 1.0) -> Array:
    """A count's squared Pearson residual has the variance 2 + 1/mean.

    Weighting by its inverse keeps a rare event in a row with a tiny mean from passing for
    overdispersion.
    """
    return weights / (2 * trials + 1 / information)


def compute_overdispersion_p_value(
    weighted_chi_squared: Any, precision: Any, observation_count: Any, df_residual: Any
) -> Any:
    """The weighted χ² has about a gamma distribution, with `precision` as its mean and variance."""
    return gammaincc(precision, weighted_chi_squared * observation_count / df_residual)


def _sum_block(block: RowBlock, loss: Loss, params: FloatArray) -> RowSums:
    rows = FittedRows(block, loss, params)
    used = slice(None) if rows.is_used.all() else rows.is_used
    weights, y, z = rows.weights[used], rows.y[used], rows.z[..., used]
    is_proportion = (y > 0) & (y < 1) if loss.target == "binary" else np.zeros(len(y), bool)
    weight, is_weighted = weights.sum(), block.weights is not None
    weight_fractions = weights / (weight or 1)
    sums = dict.fromkeys(RowSums._fields, np.nan if weight else 0.0) | {
        "weight": weight,
        "row_count": len(y),
        "fractional_weight_count": np.count_nonzero(weights % 1) if is_weighted else 0,
        "proportion_count": is_proportion.sum(),
        "log_weight": np.log(weights).sum() if is_weighted else 0.0,
        "mean_target": _average_targets(loss, y, weight_fractions),
        "mean_predictor": z @ weight_fractions,
    }
    if weight and loss.is_likelihood:
        sums["deviance"] = weights @ rows.compute_deviances()[used]
        if not loss.has_dispersion:
            total_loss = weights @ rows.derivatives.value[used]
            sums["loglik"] = loss.compute_log_normalizer(y, weights) - total_loss
    if weight and has_variance_function(loss):
        residuals = rows.compute_pearson_residuals()[used]
        sums["chi_squared"] = weights @ residuals**2
        center = np.asarray(sums["mean_predictor"])
        sums["centered_deviance"] = _sum_deviance_about_mean(loss, center, y, weights)
        if not loss.has_dispersion and (loss.target == "count" or is_proportion.any()):
            trials = weights if loss.target == "binary" else 1.0
            precisions = compute_residual_precisions(weights, rows.information[used, 0, 0], trials)
            sums["precision"] = (precisions * trials).sum()
            sums["weighted_chi_squared"] = precisions @ (trials * residuals) ** 2
        else:
            sums["precision"] = sums["weighted_chi_squared"] = 0.0
    return RowSums(**{name: np.array([value], np.float64) for name, value in sums.items()})


def _average_targets(loss: Loss, y: FloatArray, weight_fractions: FloatArray) -> FloatArray:
    if loss.target == "class" and y.ndim == 1:
        return np.bincount(y.astype(np.intp), weight_fractions, loss.output_count + 1)
    mean = weight_fractions @ y
    return mean + weight_fractions @ (y - mean)  # recovers the rounding error of the long sum


def _sum_deviance_about_mean(
    loss: Loss, center: FloatArray, y: FloatArray, weights: FloatArray
) -> float:
    """For any one predictor c, Σ d(y, mean) = Σ d(y, c) − Σ d(mean, c), so no link is needed."""
    y = np.append(y, _average_targets(loss, y, weights / weights.sum()))
    if loss.target == "binary":  # a difference of entropies, whatever the link; it needs no kernel
        mixed = np.flatnonzero((y > 0) & (y < 1))
        signed_weights = np.append(-weights, weights.sum())[mixed]
        return float(2 * signed_weights @ (entr(y[mixed]) + entr(1 - y[mixed])))
    deviances = compute_unit_deviance(loss, np.repeat(center[..., None], len(y), axis=-1), y)
    return float(weights @ deviances[:-1] - weights.sum() * deviances[-1])


def _compute_null_deviance(model: LinearModel, original_params: FloatArray, sums: RowSums) -> float:
    """Return the deviance with no columns. The offset and the intercept stay."""
    loss, is_used = model.loss, sums.weight > 0
    weights, means = sums.weight[is_used], sums.mean_target[is_used]
    has_variance, weight_fractions = has_variance_function(loss), weights / weights.sum()
    if model.has_intercept and not model.data.has_offset:  # the null model predicts the mean of y
        if has_variance:
            center = weight_fractions @ sums.mean_predictor[is_used]
            between = _sum_deviance_about_mean(loss, center, means, weights)
            return max(sums.centered_deviance.sum() + between, 0.0)
        if loss.target == "class" and means.shape[1] > loss.output_count:
            return 2 * weights.sum() * entr(weight_fractions @ means).sum()
    data = model.data.map_partitions(
        lambda b: b._replace(X=DenseMatrix(np.empty((b.row_count, 0))))
    )
    null = LinearModel(
        loss, replace(data, column_count=0), Penalty(np.zeros(1)), model.has_intercept
    )
    objective = null.create_objective()
    params = np.zeros(objective.parameter_count)
    if model.has_intercept:
        params = np.array(
            objective.from_original(Solver(null).solve(null.penalty, tol=1e-13).params)
        )
    if has_variance and loss.auxiliary_count:  # R keeps the fitted theta in both deviances
        params[1:] = original_params[1:, 0]
        refit = minimize_on_subspace(
            objective, params, np.eye(len(params), int(model.has_intercept))
        )
        params = params * np.nan if refit is None else np.asarray(refit.params)
    return float(sum_rows(objective, params).deviance.sum())


def _compute_log_likelihood(
    objective: LinearModelObjective, params: FloatArray, statistics: FitStatistics, sums: RowSums
) -> float:
    loss, weight_type, deviance = objective.loss, statistics.weight_type, statistics.deviance
    is_precision = weight_type in ("precision", "inverse_variance")
    if not loss.has_dispersion:
        return np.nan if weight_type == "precision" else float(sums.loglik.sum())
    count = (sums.row_count if is_precision else sums.weight).sum()
    dispersion = 1.0 if weight_type == "inverse_variance" else deviance / count
    if is_least_squares(loss):
        squares = deviance if weight_type == "inverse_variance" else count
        log_weight = sums.log_weight.sum() * is_precision
        return float(log_weight - count * np.log(2 * np.pi * dispersion) - squares) / 2
    if loss.likelihood_dispersion == "pearson":
        dispersion = statistics.dispersion
    if is_precision or not dispersion > 0:
        return np.nan

    def sum_block(block: RowBlock) -> float:
        rows = FittedRows(block, loss, objective.reshape_params(params))
        densities = loss.compute_log_density(rows.z[rows.is_used], rows.y[rows.is_used], dispersion)
        return float(rows.weights[rows.is_used] @ densities)

    return float(objective.data.reduce(sum_block, np.add))
