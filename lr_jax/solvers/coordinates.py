"""Choosing a preconditioner under which the columns' units, origins and dependence do no harm."""

from dataclasses import replace

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import absolute, get_namespace, isfinite
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock, compute_column_sums
from lr_jax.data.subsampling import estimate_column_medians
from lr_jax.errors import InputValueError
from lr_jax.objectives.preconditioning import Preconditioner


def standardize_columns(
    data: PartitionedData, has_intercept: bool, can_center: bool = True
) -> Preconditioner:
    """Center each column on its approximate median, and scale it to a spread near 1."""
    preconditioner = Preconditioner.create_identity(data.column_count, has_intercept)
    if has_intercept and can_center:
        preconditioner = replace(
            preconditioner, center=np.append(0.0, estimate_column_medians(data))
        )
    # Short blocks keep the centered and squared copies in cache, and cause no page faults.
    block = data.in_memory_block
    is_dense = block is not None and isinstance(block.X, DenseMatrix)
    design = preconditioner.transform_data(data, min_row_width=16 * data.column_count * is_dense)
    mean_squares = design.sum(_sum_squares) / data.total_weight
    is_extreme = ~isfinite(mean_squares)
    if (is_tiny := mean_squares < config.MIN_MEAN_SQUARE).any():
        sums = absolute(design.sum(compute_column_sums))
        is_tiny &= absolute(preconditioner.center) < config.MIN_COLUMN_MAGNITUDE
        is_extreme |= is_tiny & (sums > 0) & (sums < config.MIN_COLUMN_MAGNITUDE)
    if is_extreme.any():
        raise InputValueError(
            f"term {is_extreme.argmax() - 1} of X has a spread beyond 1e150 or below 1e-145, so "
            "its squares overflow or underflow",
            argument="X",
            remedy="Rescale it",
        )
    return scale_columns(preconditioner, mean_squares)


def scale_columns(preconditioner: Preconditioner, mean_squares: Array) -> Preconditioner:
    """Scale by powers of two, which changes no digit of the data."""
    xp = get_namespace(mean_squares)
    exponents = xp.rint(xp.log2(mean_squares + (mean_squares == 0)) / 2)
    return replace(preconditioner, scale=preconditioner.scale / 2.0**exponents)


def compute_mean_gram(design: PartitionedData | RowBlock, total_weight: float | Array) -> Array:
    return design.sum(_sum_gram) / total_weight


def orthogonalize_columns(
    data: PartitionedData, standard: Preconditioner, l2: FloatArray
) -> tuple[Preconditioner, tuple[int, ...]]:
    """Return a preconditioner whose design is orthonormal, and the aliased columns that it omits.

    It works on a QR factor, which keeps the digits that the Gram matrix loses. Columns are taken
    in order, so of two dependent columns the later is omitted.
    """
    design = standard.transform_data(data, materialize=True)
    factor = design.reduce(_factor_block, lambda a, b: np.linalg.qr(np.vstack([a, b]), mode="r"))
    penalized = np.flatnonzero(l2)
    ridge_rows = np.zeros((len(penalized), standard.size))
    ridge_rows[np.arange(len(penalized)), penalized] = (np.sqrt(l2) * standard.scale)[penalized]
    factor = np.vstack([factor / np.sqrt(data.total_weight), ridge_rows])
    norms = np.linalg.norm(factor, axis=0)
    magnitudes = norms + absolute(standard.center * standard.scale)
    kept, axes, inverse = _run_gram_schmidt(factor, magnitudes)
    matrix = np.zeros((standard.size, len(kept)))
    matrix[kept] = inverse
    amplification = absolute(inverse * norms[kept, None]).max(initial=0)
    is_ill_conditioned = amplification > config.MAX_IMPLICIT_WHITENING
    aliased = np.setdiff1d(np.arange(1, standard.size), kept) - 1
    whitened = standard.with_whitening(matrix, axes @ factor, bool(is_ill_conditioned))
    return whitened, tuple(aliased.tolist())


def restrict_to_row_space(block: RowBlock, standard: Preconditioner, l2: Array) -> Preconditioner:
    """Under a ridge on more columns than rows, the optimum is a combination of the rows."""
    penalized, free = np.flatnonzero(l2), np.flatnonzero((l2 == 0) & (standard.scale != 0))
    root = (np.sqrt(l2) * standard.scale)[penalized, None]
    axes = np.linalg.qr(standard.materialize(block.X).columns[penalized] / root)[0]
    matrix, inverse = np.zeros((2, standard.size, len(free) + axes.shape[1]))
    matrix[free, np.arange(len(free))] = inverse[free, np.arange(len(free))] = 1
    matrix[penalized, len(free) :], inverse[penalized, len(free) :] = axes / root, axes * root
    return standard.with_whitening(matrix, inverse.T, is_ill_conditioned=True)


def _run_gram_schmidt(factor: Array, magnitudes: Array) -> tuple[list[int], Array, Array]:
    """Return the independent columns, their orthonormal axes, and the map between them."""
    max_rank = min(factor.shape)
    kept: list[int] = []
    axes, inverse = np.zeros((max_rank, len(factor))), np.zeros((max_rank, max_rank))
    for index, column in enumerate(factor.T):
        if (rank := len(kept)) == max_rank:
            break
        projection, residual = np.zeros(rank), column
        for _ in range(2):  # the second round removes the rounding error of the first
            overlap = axes[:rank] @ residual
            projection, residual = projection + overlap, residual - overlap @ axes[:rank]
        coef, norm = inverse[:rank, :rank] @ projection, np.linalg.norm(residual)
        if norm > config.ALIASING_TOLERANCE * (magnitudes[index] + abs(coef) @ magnitudes[kept]):
            axes[rank], inverse[: rank + 1, rank] = residual / norm, np.append(-coef, 1) / norm
            kept.append(index)
    return kept, axes[: len(kept)], inverse[: len(kept), : len(kept)]


def _sum_squares(block: RowBlock) -> Array:
    return block.X.compute_gram_diagonal(block.get_weights())


def _sum_gram(block: RowBlock) -> Array:
    return block.X.compute_gram(block.get_weights())


def _factor_block(block: RowBlock) -> Array:
    weighted = block.X.to_dense() * np.sqrt(block.get_weights())[:, None]
    return np.asarray(get_namespace(weighted).linalg.qr(weighted, mode="r"))
