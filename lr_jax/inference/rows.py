"""A block's rows at the optimum: their scores, information, leverage and residuals."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import PointwiseDerivatives, compute_derivatives
from lr_jax.objectives.block_sums import compute_predictor
from lr_jax.objectives.linear_model import LinearModelObjective

MIN_RESIDUAL_VARIANCE = 1e-8  # of 1 − leverage: below this a residual is rounding error


class FittedRows:
    """Rows of weight 0 have results of 0. The outputs of z include any auxiliary parameters."""

    def __init__(self, block: RowBlock, loss: Loss, params: Array) -> None:
        self.X, self.loss, self.y = block.X, loss, np.asarray(block.y)
        self.z = np.asarray(compute_predictor(block, loss, params))
        self.weights = np.asarray(block.get_weights())
        self.is_used = self.weights > 0

    @cached_property
    def derivatives(self) -> PointwiseDerivatives:
        """Unweighted."""
        return self._compute_derivatives(self.y)

    @property
    def scores(self) -> FloatArray:
        """∂loss/∂z, of shape (rows, outputs)."""
        return np.atleast_2d(self.derivatives.gradient).T

    @cached_property
    def information(self) -> FloatArray:
        """Unweighted, over the outputs that have coefficients: shape (rows, outputs, outputs)."""
        loss, y = self.loss, self.y
        if uses_expected_information(loss):  # the curvature is linear in y, so y = mean averages it
            y = self.compute_mean()
        if not loss.predictor_shape:
            derivatives = self.derivatives if y is self.y else self._compute_derivatives(y)
            return derivatives.hessian[:, None, None]
        units = np.eye(loss.output_count)[: loss.linear_count, :, None]
        columns = [
            self._compute_derivatives(y, np.broadcast_to(u, self.z.shape)).hessian for u in units
        ]
        return np.transpose(np.array(columns)[:, : loss.linear_count], (2, 0, 1))

    @cached_property
    def design(self) -> Array:
        """On the device that holds the rows, if one does, as are the products with it."""
        return self.X.to_dense()

    def compute_gradients(self, scores: FloatArray) -> Array:
        """Apply the chain rule from each row's z to the flat parameters."""
        count = self.loss.linear_count
        linear = (scores[:, :count, None] * self.design[:, None, :]).reshape(len(scores), -1)
        xp = get_namespace(linear)
        return xp.hstack([linear, scores[:, count:]]) if self.loss.auxiliary_count else linear

    def compute_hat_matrices(self, factor: FloatArray) -> FloatArray:
        """Return information × the covariance of z, whose trace is the leverage of unit weight."""
        count, width = self.loss.linear_count, self.design.shape[1]
        loadings = self.design @ factor[:, : count * width].reshape(-1, width).T
        loadings = loadings.reshape(len(self.design), -1, count)
        covariances = get_namespace(loadings).einsum("nrk,nrl->nkl", loadings, loadings)
        return self.information @ np.asarray(covariances)

    def compute_deleted_scores(self, hat_matrices: FloatArray) -> FloatArray:
        """Return score / (1 − leverage): each row's score had the fit been made without it."""
        count, scores = self.loss.linear_count, self.scores.copy()
        residual = np.eye(count) - hat_matrices
        is_singular = np.linalg.det(residual) < MIN_RESIDUAL_VARIANCE
        residual[is_singular] = np.eye(count)
        scores[:, :count] = np.linalg.solve(residual, scores[:, :count, None])[..., 0]
        scores[is_singular] = np.nan
        return scores

    def compute_mean(self) -> FloatArray:
        z, auxiliary = split_predictor(self.loss, self.z)
        return np.asarray(self.loss.compute_mean(z, auxiliary))

    def compute_pearson_residuals(self) -> FloatArray:
        """Return (y − mean) / sqrt(variance), unweighted: the standardized score."""
        score, information = self.scores[:, 0], self.information[:, 0, 0]
        return np.where(score == 0, 0, -score / np.sqrt(information * self.loss.likelihood_scale))

    def compute_deviances(self) -> FloatArray:
        """Unweighted. NaN if the loss has no saturated model."""
        if has_variance_function(self.loss):
            return np.where(self.is_used, compute_unit_deviance(self.loss, self.z, self.y), 0)
        return np.asarray(self.derivatives.value) * (2 if self.loss.target == "class" else np.nan)

    def _compute_derivatives(self, y: FloatArray, direction: Any = None) -> PointwiseDerivatives:
        return compute_derivatives(self.loss, self.z, y, 1.0 * self.is_used, direction)


def has_variance_function(loss: Loss) -> bool:
    return loss.is_exponential_family and not loss.coef_shape


def uses_expected_information(loss: Loss) -> bool:
    """R does wherever it differs from the observed information."""
    return has_variance_function(loss) and not loss.has_canonical_link


def split_predictor(loss: Loss, z: Any) -> tuple[Any, dict[str, Any]]:
    """Return the linear predictors, rows first, and the auxiliary parameters that `z` holds."""
    if not loss.auxiliary_count:  # two ordered classes still have a threshold
        return z.T, loss.unpack_params(np.zeros((*loss.coef_shape, 1)))[2]
    count, xp = loss.linear_count, get_namespace(z)
    params = xp.concat([np.zeros((count, 1)), z[count:, :1]])
    return z[:count].T if loss.coef_shape else z[0], loss.unpack_params(params)[2]


def compute_unit_deviance(loss: Loss, z: FloatArray, y: FloatArray) -> FloatArray:
    linear, auxiliary = split_predictor(loss, z)
    return loss.compute_unit_deviance(linear, y, *auxiliary.values())


def get_dense_design(objective: LinearModelObjective) -> PartitionedData | RowBlock:
    """Return the design in blocks that are short enough to write out each row's gradient."""
    data = objective.data
    return (
        data
        if isinstance(data, RowBlock)
        else replace(data, min_row_width=objective.parameter_count)
    )


def map_dense_blocks[T](
    objective: LinearModelObjective, function: Callable[[RowBlock], T]
) -> Iterable[T]:
    data = get_dense_design(objective)
    return [function(data)] if isinstance(data, RowBlock) else data.map(function)
