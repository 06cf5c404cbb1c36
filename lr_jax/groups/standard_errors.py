"""The standard errors of each group: those that `infer` gives by default, or NaN if it refuses."""

import numpy as np

from lr_jax._utils.linalg import invert_positive_definite
from lr_jax._utils.typing import BoolArray, FloatArray
from lr_jax.data.stacked import StackedMatrix
from lr_jax.errors import InputValueError
from lr_jax.fit import Fit
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.objectives.block_sums import compute_predictor
from lr_jax.problem import Problem
from lr_jax.solvers.groups import GroupBatch, GroupSolutions
lazy from lr_jax.inference.covariance import select_covariance
lazy from lr_jax.inference.estimates import infer
lazy from lr_jax.inference.likelihood import (
    FitStatistics,
    compute_overdispersion_p_value,
    compute_residual_precisions,
)
lazy from lr_jax.inference.rows import MIN_RESIDUAL_VARIANCE


def has_stderr(problem: Problem) -> bool:
    """A penalty biases the coefficients, and class weights count rows that were not observed."""
    is_unpenalized = problem.penalty.get_unpenalized_mask().all()
    return bool(is_unpenalized) and problem.inputs.options.class_weight is None


def can_batch_stderr(problem: Problem) -> bool:
    """Return True if the rows are independent observations, each repeated by its weight."""
    block = problem.data.in_memory_block
    if block is None or problem.weight_type not in (None, "frequency"):
        return False
    if problem.loss.target == "binary" and problem.classes is None:  # y may hold proportions
        return False
    loss = problem.loss
    if loss.predictor_shape and not loss.is_likelihood:
        return False
    return block.weights is None or not (block.weights % 1).any()


def compute_single_stderr(problem: Problem, fit: Fit) -> FloatArray:
    """Return them in the order (intercept, *coef)."""
    stderr = np.full((*fit.coef.shape[:-1], 1 + fit.coef.shape[-1]), np.nan)
    if not fit.converged:
        return stderr
    try:
        table = infer(problem, fit)
    except InputValueError:
        return stderr
    reported = table.stderr
    if problem.loss.is_shift_invariant:  # the table has contrasts with the first class
        count, size = len(stderr), reported.shape[-1]
        blocks = table.covariance_matrix.reshape(count - 1, size, count - 1, size)
        centering = np.eye(count)[:, 1:] - 1 / count
        reported = np.einsum("ka,ajbj,kb->kj", centering, blocks, centering) ** 0.5
    stderr[..., stderr.shape[-1] - reported.shape[-1] :] = reported
    return stderr


def compute_batch_stderr(
    problem: Problem, batch: GroupBatch, solutions: GroupSolutions, hessians: FloatArray
) -> FloatArray:
    """`hessians` are those of the groups' mean losses, in the batch's centered coordinates."""
    loss, counts = problem.loss, batch.objective.total_weight
    is_estimated = ~solutions.is_aliased
    is_estimated[:, 0] = problem.intercept
    size, scale = is_estimated.shape[1], np.ones(len(counts))
    is_binomial = loss.has_canonical_link and loss.target == "binary"
    if is_binomial or (loss.predictor_shape and not loss.is_exponential_family) or loss.coef_shape:
        covariances = invert_positive_definite(hessians) / counts[:, None, None]
        covariances = _select_output_blocks(loss, covariances, size)
    else:
        df = counts - is_estimated.sum(axis=1)
        covariances, scale = _compute_covariances(batch, is_estimated, df)
        covariances = covariances[:, None]
    # The original intercept is the centered one minus center·coef.
    variances, loadings = covariances.diagonal(0, 2, 3).copy(), -batch.center * is_estimated
    loadings[:, 0] = 1
    variances[..., 0] = np.einsum("gi,gkij,gj->gk", loadings, covariances, loadings)
    is_estimated[:, 0] &= loss.reports_intercept
    is_defined = is_estimated & solutions.is_converged[:, None]
    stderr = np.where(is_defined[:, None], np.sqrt(variances * scale[:, None, None]), np.nan)
    return stderr.reshape(len(stderr), *loss.coef_shape, size)


def _select_output_blocks(loss: Loss, covariances: FloatArray, size: int) -> FloatArray:
    """Return each output's own covariance, with shape (groups, outputs, size, size)."""
    count = loss.linear_count
    blocks = covariances[:, : count * size, : count * size].reshape(-1, count, size, count, size)
    if loss.is_shift_invariant:  # the coefficients sum to 0 over the classes
        blocks = blocks - blocks.mean(axis=1, keepdims=True)
        blocks = blocks - blocks.mean(axis=3, keepdims=True)
    return np.einsum("gkikj->gkij", blocks)


def _compute_covariances(
    batch: GroupBatch, is_estimated: BoolArray, df: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each group's covariance, and the factor of it that comes from the dispersion."""
    block, loss = batch.block, batch.objective.loss
    z, weights = compute_predictor(block, loss, batch.params), block.get_weights()
    # Where it differs from the Hessian, R uses the expected information: that at y = mean.
    uses_mean = loss.is_exponential_family and not loss.has_canonical_link
    if loss.auxiliary_count:  # the mean is orthogonal to a shape parameter, which is then ignored
        unit = np.broadcast_to(np.eye(loss.output_count)[0, :, None], z.shape)
        mean = np.asarray(loss.compute_mean(z[:, 0]))
        curvatures = compute_derivatives(loss, z, mean, None, unit).hessian[:, 0]
    else:
        _, scores, curvatures = compute_derivatives(loss, z, block.y)
        if uses_mean:
            curvatures = compute_derivatives(loss, z, loss.compute_mean(z)).hessian
    information = block.X.compute_gram(weights * curvatures)
    inverses = invert_positive_definite(
        information + ~is_estimated[:, None] * np.eye(len(information[0]))
    )
    if loss.auxiliary_count:
        return inverses, np.ones(len(df))
    squares = np.where(scores == 0, 0, scores**2 / (curvatures * loss.likelihood_scale))
    chi_squared, p_values = np.vecdot(weights, squares), np.full(len(df), np.nan)  # Pearson's
    if loss.target == "count" and loss.is_exponential_family and not loss.has_dispersion:
        precisions = compute_residual_precisions(weights, curvatures)
        sums = np.vecdot(precisions, squares), precisions.sum(axis=1), weights.sum(axis=1)
        p_values = compute_overdispersion_p_value(*sums, df)
    statistics = (
        FitStatistics(count, chi_squared=total, overdispersion_p_value=p_value)
        for count, total, p_value in np.column_stack([df, chi_squared, p_values]).tolist()
    )
    names = np.array([select_covariance(loss, group, False)[0] for group in statistics])
    if "HC3" in names:  # which depends on the loss alone
        columns = block.X.columns
        residuals = 1 - curvatures * ((inverses @ columns) * columns).sum(axis=1)
        is_defined = (residuals.min(axis=1) >= MIN_RESIDUAL_VARIANCE) & (df > 0)
        meat = StackedMatrix(columns).compute_gram(weights * (scores / residuals) ** 2)
        return inverses @ meat @ inverses, np.where(is_defined, 1.0, np.nan)
    dispersion = np.where(df > 0, chi_squared / df, np.nan)
    is_dispersed = loss.has_dispersion | (names == "quasi")
    return inverses, loss.likelihood_scale * np.where(is_dispersed, dispersion, 1.0)
