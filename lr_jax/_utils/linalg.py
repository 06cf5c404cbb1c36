"""Cholesky factorization of one matrix, a batch of them, or a traced one."""

from typing import Any

import jax
import numpy as np
from scipy.linalg import lapack

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.config import MAX_ELIMINATION_SIZE


def get_diagonal(matrix: Array) -> Array:
    return matrix.diagonal(0, -2, -1)


def solve_positive_definite(matrix: Any, vector: Any, is_free: Any = None) -> tuple[Array, Array]:
    """Solve for the `is_free` entries, with the others held at 0.

    Also return the least pivot over its diagonal element, which is NaN unless the matrix is
    positive definite.
    """
    xp = get_namespace(matrix, vector, is_free)
    if xp is np and matrix.ndim == 2:
        return _solve_with_lapack(matrix, vector, is_free)
    if xp is np and matrix.shape[-1] > MAX_ELIMINATION_SIZE:
        masks = [None] * len(matrix) if is_free is None else is_free
        results = map(_solve_with_lapack, matrix, vector, masks, strict=True)
        solutions, pivots = zip(*results, strict=True)
        return np.array(solutions), np.array(pivots)
    if is_free is not None:
        matrix, vector = mask_hessian(matrix, is_free), vector * is_free
    if xp is np:
        columns, pivot = _solve_by_elimination(matrix, vector[..., None])
        return columns[..., 0], pivot
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    solution = jax.scipy.linalg.cho_solve((factor, True), vector[..., None])
    return solution[..., 0], (get_diagonal(factor) ** 2 / get_diagonal(matrix)).min(axis=-1)


def invert_positive_definite(matrices: Any) -> FloatArray:
    """Invert a batch of matrices. One that is not positive definite gives NaN."""
    identity = np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape)
    inverses, pivots = _solve_by_elimination(matrices, identity)
    return np.where(pivots[:, None, None] > 0, inverses, np.nan)


def _solve_by_elimination(matrices: Any, right_sides: Any) -> tuple[FloatArray, FloatArray]:
    """Like `solve_positive_definite`, by Gauss-Jordan elimination vectorized over a batch.

    NumPy's batched Cholesky factorization raises if any one matrix fails. The pivots are the same.
    """
    size = matrices.shape[-1]
    rows = np.concatenate([matrices, right_sides], axis=-1).transpose(1, 2, 0).copy()
    for index in range(size):
        normalized = rows[index, index + 1 :] / rows[index, index]
        rows[:, index + 1 :] -= rows[:, index, None] * normalized
        rows[index, index + 1 :] = normalized
    pivots = rows.diagonal()
    min_pivot = np.where(pivots > 0, pivots / get_diagonal(matrices), np.nan).min(axis=-1)
    return rows[:, size:].transpose(2, 0, 1), min_pivot


def mask_hessian(hessian: Array, is_free: Array) -> Array:
    """Replace the rows and columns of fixed variables with those of the identity."""
    mask = is_free[..., None] & is_free[..., None, :]
    return get_namespace(hessian, mask).where(mask, hessian, np.eye(hessian.shape[-1]))


def estimate_rcond(gram: Array) -> float:
    """Estimate the least eigenvalue after scaling the diagonal to 1; 0 if columns are dependent.

    Cholesky pivots are not enough, since a small one magnifies the rounding error of the next.
    """
    unit = gram.diagonal() ** -0.5
    factor, failure = lapack.dpotrf((gram * unit * unit[:, None]).T, overwrite_a=True)
    return 0.0 if failure or not np.isfinite(factor[-1, -1]) else lapack.dpocon(factor, 1.0)[0]


def _solve_with_lapack(matrix: Any, vector: Any, is_free: Any = None) -> tuple[Any, Any]:
    if is_free is not None:
        solution, pivot = np.zeros(len(vector)), np.float64(1)
        if is_free.any():
            reduced = matrix[is_free].compress(is_free, axis=1)
            solution[is_free], pivot = _solve_with_lapack(reduced, vector[is_free])
        return solution, pivot
    factor, solution, failure = lapack.dposv(matrix.T, vector, lower=True)
    pivot = np.minimum.reduce(factor.diagonal() ** 2 / matrix.diagonal())
    return solution, pivot * np.nan if failure else pivot
