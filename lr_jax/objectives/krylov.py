"""What Hessian-vector products alone can tell, in memory linear in the parameter count."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import eigh_tridiagonal

from lr_jax import config
from lr_jax._utils.typing import Array, FloatArray, Scalar

type Multiply = Callable[[Array], Array]


def estimate_diagonal(multiply: Multiply, size: int) -> FloatArray:
    """Return a diagonal that scales the matrix's rows to norm 1; it is 0 for a row of zeros.

    It is exact for a diagonal matrix. Each round corrects the last by random sign vectors.
    """
    rng, diagonal = np.random.default_rng(0), np.ones(size)
    for _ in range(config.EQUILIBRATION_ROUND_COUNT):
        unit, squares = np.where(diagonal > 0, diagonal, 1) ** -0.5, np.zeros(size)
        for _ in range(config.EQUILIBRATION_PROBE_COUNT):
            squares += (
                unit * multiply(unit * (2.0 * rng.integers(2, size=size, dtype=bool) - 1))
            ) ** 2
        norms = np.sqrt(squares / config.EQUILIBRATION_PROBE_COUNT)
        diagonal = np.where(norms > 0, norms / unit**2, diagonal)
    return diagonal * (multiply(rng.standard_normal(size)) != 0)


class ConjugateDirection(NamedTuple):
    direction: Array  # d
    slope: float  # of the quadratic's decrease along d; the minimum is at slope / curvature
    curvature: float  # dᵀHd
    residual: Array  # at that minimum


def iterate_conjugate_directions(
    multiply: Multiply, residual: Array, min_norm: Scalar, precondition: Multiply = np.asarray
) -> Iterator[ConjugateDirection]:
    """Run conjugate gradients on H·s = residual, until rᵀ·precondition(r) is at most `min_norm`.

    The caller adds up the step, and must stop at a curvature that is not positive.
    """
    direction = precondition(residual)
    norm: Any = residual @ direction
    while norm > min_norm:
        product = multiply(direction)
        curvature: Any = direction @ product
        residual = residual - norm / curvature * product
        yield ConjugateDirection(direction, norm, curvature, residual)
        preconditioned = precondition(residual)
        previous_norm, norm = norm, residual @ preconditioned
        direction = preconditioned + norm / previous_norm * direction


def solve_truncated_cg(
    multiply: Multiply, gradient: Array, radius: float, tolerance: float
) -> tuple[FloatArray, float]:
    """Minimize gᵀs + ½·sᵀHs over ‖s‖ ≤ radius by Steihaug's method. Also return the decrease.

    Conjugate gradients run until the relative residual is below `tolerance`, or until the step or
    a direction of negative curvature reaches the boundary.
    """
    step, decrease, min_norm = np.zeros(len(gradient)), 0.0, tolerance**2 * (gradient @ gradient)
    directions = iterate_conjugate_directions(multiply, -np.asarray(gradient), min_norm)
    for direction, slope, curvature, _ in islice(directions, config.MAX_CG_ITERATIONS):
        square, overlap = direction @ direction, step @ direction
        limit = (np.sqrt(overlap**2 + square * abs(radius**2 - step @ step)) - overlap) / square
        length = min(slope / curvature, limit) if curvature > 0 else limit
        step = step + length * direction
        decrease += length * (slope - length * np.nan_to_num(curvature) / 2)
        if length == limit:
            break
    return step, decrease


def run_lanczos(multiply: Multiply, size: int) -> tuple[FloatArray, FloatArray]:
    """Return estimates of the eigenvalues, ascending, and the eigenvector of the least."""
    basis = np.empty((min(size, config.LANCZOS_STEP_COUNT), size))
    vector, diagonal, norms = np.random.default_rng(0).standard_normal(size), [], []
    for index in range(len(basis)):
        basis[index] = vector / np.linalg.norm(vector)
        vector = product = np.nan_to_num(multiply(basis[index]), posinf=0, neginf=0)
        diagonal.append(basis[index] @ product)
        for _ in range(2):  # the second round removes the rounding error of the first
            vector = vector - (basis[: index + 1] @ vector) @ basis[: index + 1]
        norms.append(np.linalg.norm(vector))
        if not norms[-1] > config.SINGULAR_PIVOT * np.linalg.norm(product):
            break
    values, vectors = eigh_tridiagonal(diagonal, norms[:-1])
    return values, vectors[:, 0] @ basis[: len(diagonal)]
