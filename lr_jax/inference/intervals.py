"""Intervals on predictions, made on the scale of z or of log-odds so that they stay in range."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from lr_jax._utils.typing import FloatArray
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.inference.distributions import compute_quantile
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.likelihood import is_least_squares
from lr_jax.inference.mean_response import differentiate_mean
from lr_jax.inference.rows import FittedRows
from lr_jax.losses.links import MULTICLASS_LINKS
from lr_jax.preprocessing.batch import is_scan
from lr_jax.preprocessing.prediction import iterate_batches


class Interval(NamedTuple):
    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray


def compute_prediction_intervals(
    estimation: Estimation,
    X: Any,
    observation: bool,
    offset: Any,
    exposure: Any,
    unseen: str | None,
) -> Interval:
    objective, fit = estimation.get_row_objective("predict"), estimation.fit
    loss, noise = objective.loss, _get_observation_noise(estimation) if observation else 0.0
    quantile = compute_quantile(estimation.level, estimation.covariance.df)
    z = fit.decision_function(X, offset=offset, exposure=exposure, unseen=unseen)
    fit = getattr(fit, "metadata", fit)  # a model_fn's fit keeps its schema and link there
    mean = fit.apply_inverse_link(z)
    # Otherwise the mean depends on more than one number, and the delta method applies.
    is_scalar = mean.ndim == z.ndim == 1 and (loss.inverse_link is None or not loss.auxiliary_count)

    def compute_stderr(block: RowBlock) -> FloatArray:
        rows = FittedRows(block, loss, objective.reshape_params(estimation.optimum.params))
        if is_scalar:
            slopes = np.eye(1, loss.output_count)[:, :, None] * np.ones(block.row_count)
        else:
            means, slopes = differentiate_mean(loss, np.atleast_2d(rows.z))
            if loss.link in MULTICLASS_LINKS:  # each class's log-odds against all the others
                others, means = 1 - np.eye(len(means)), np.maximum(means, 1e-300)[:, None]
                slopes = slopes / means - np.tensordot(others, slopes, 1) / np.tensordot(
                    others, means, 1
                )
        return np.transpose(
            [estimation.compute_stderr(np.asarray(rows.compute_gradients(s.T))) for s in slopes]
        )

    parts: list[FloatArray] = []
    X = X.with_options(model=fit) if is_scan(X) else X
    for batch in iterate_batches(fit.schema, X, offset, exposure=exposure, na=fit.na):
        if batch.row_count:
            block = RowBlock(
                fit.schema.encode(batch, unseen),
                np.zeros(batch.row_count),
                None,
                batch.compute_offset(True),
            )
            data = PartitionedData.from_block(estimation.linearize(block))
            parts += objective.preconditioner.transform_data(
                data, True, objective.parameter_count
            ).map(compute_stderr)
    stderr = np.concatenate(parts or [np.zeros(0)]).reshape(mean.shape)
    margins = quantile * np.hypot(np.where(np.isinf(stderr), np.nan, stderr), noise)
    if is_scalar:  # a user's inverse link may decrease
        ends = fit.apply_inverse_link(z - margins), fit.apply_inverse_link(z + margins)
        return Interval(mean, np.minimum(*ends), np.maximum(*ends))
    if loss.link not in MULTICLASS_LINKS:
        return Interval(mean, mean - margins, mean + margins)
    log_odds = np.log(mean) - np.log(mean @ (1 - np.eye(mean.shape[1])))
    return Interval(mean, expit(log_odds - margins), expit(log_odds + margins))


def _get_observation_noise(estimation: Estimation) -> float:
    loss, statistics = estimation.problem.loss, estimation.statistics
    if not is_least_squares(loss) or estimation.covariance.is_robust:
        cause = 'an interval for a new observation needs the quadratic loss and covariance="model"'
    elif statistics.weight_type != "frequency":
        cause = "under precision weights, the variance of a new observation is unknown"
    else:
        return float(np.sqrt(statistics.dispersion))
    raise InputValueError(cause, argument="observation")
