"""Each row's residuals, leverage and influence on the coefficients."""

from typing import NamedTuple

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.rows import FittedRows, map_dense_blocks, split_predictor


class Influence(NamedTuple):
    """One entry for each row that the fit used, weight included. Residuals are not standardized."""

    leverage: FloatArray
    cooks_distance: FloatArray
    pearson_residuals: FloatArray
    deviance_residuals: FloatArray
    linear_predictor: FloatArray


def compute_influence(estimation: Estimation) -> Influence:
    objective, statistics = estimation.get_row_objective("get_influence"), estimation.statistics
    loss, params = objective.loss, objective.reshape_params(estimation.optimum.params)
    if loss.is_piecewise_linear:
        raise InputValueError(f"the loss {loss.name!r} has no curvature, so rows have no leverage")
    factor = estimation.covariance.inverse_information_factor
    scale = estimation.covariance.likelihood_scale
    if np.isnan(scale):
        scale = loss.likelihood_scale * (statistics.dispersion if loss.has_dispersion else 1)
    # Without a likelihood, the robust covariance sets the unit of Cook's distance.
    metric = factor / np.sqrt(scale)
    if not loss.is_likelihood:
        whitened = estimation.covariance.factor @ np.linalg.pinv(factor)
        metric = np.linalg.pinv(whitened).T @ factor

    def compute_block_influence(block: RowBlock) -> Influence:
        rows = FittedRows(block, loss, params)
        hat_matrices = rows.weights[:, None, None] * rows.compute_hat_matrices(factor)
        gradients = np.asarray(rows.compute_gradients(rows.compute_deleted_scores(hat_matrices)))
        changes = rows.weights[:, None] * gradients @ metric.T  # of the fit without each row
        root_weights, signs = np.sqrt(rows.weights), -np.sign(rows.scores[:, 0])
        pearson = rows.compute_pearson_residuals()
        if loss.coef_shape:  # a vector has a length, but no sign
            scores = rows.scores[:, : loss.linear_count, None]
            squares = scores.mT @ np.linalg.pinv(rows.information, rtol=1e-12) @ scores
            pearson, signs = np.sqrt(squares[:, 0, 0]), np.ones(len(scores))
        return Influence(
            np.trace(hat_matrices, axis1=1, axis2=2),
            (changes**2).sum(axis=1) / statistics.parameter_count,
            root_weights * pearson,
            root_weights * signs * np.sqrt(rows.compute_deviances().clip(0)),
            split_predictor(loss, rows.z)[0],
        )

    parts = zip(*map_dense_blocks(objective, compute_block_influence), strict=True)
    return Influence(*map(np.concatenate, parts))
