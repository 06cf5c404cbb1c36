"""The extreme curvatures of a linear model's objective, which govern gradient descent."""

from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from lr_jax._utils.arrays import isfinite
from lr_jax._utils.typing import Array
from lr_jax.config import LIPSCHITZ_TOLERANCE, MAX_DENSE_HESSIAN_SIZE, MIN_CONDITION_EIGENVALUE
from lr_jax.data.partitioned import concatenate_results
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.losses.probing import estimate_max_curvature
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.krylov import run_lanczos
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.preconditioning import PreconditionedMatrix
lazy from lr_jax.data.sparse import SparseMatrix
lazy from lr_jax.objectives.custom_penalty import CustomPenaltyObjective


def compute_lipschitz_constant(
    objective: LinearModelObjective, batch_size: int | None = None
) -> float:
    """Return the largest curvature in any direction at any point, of any batch of rows."""
    if batch_size is not None:
        return _bound_batch_curvature(objective, batch_size)
    if isinstance(objective, CustomPenaltyObjective):  # its curvature is estimated at 0
        origin = objective.evaluate(np.zeros(objective.parameter_count))
        values = run_lanczos(partial(objective.multiply_penalty, origin), len(origin.params))[0]
        plain = LinearModelObjective(
            **{f.name: getattr(objective, f.name) for f in fields(LinearModelObjective)}
        )
        return compute_lipschitz_constant(plain) + max(float(values[-1]), 0)
    size = objective.preconditioner.size
    if size <= MAX_DENSE_HESSIAN_SIZE:
        return float(np.linalg.eigvalsh(_compute_hessian_bound(objective))[-1])

    def multiply_block(block: RowBlock, vector: Array) -> Array:
        return np.asarray(block.X.rmatvec(_weigh_bounds(objective, block) * block.X.matvec(vector)))

    def multiply_bound(vector: Array) -> Array:
        product = objective.data.reduce(multiply_block, np.add, vector) / objective.total_weight
        return (product + objective.ridge * vector) * (objective.preconditioner.scale != 0)

    operator = LinearOperator((size, size), multiply_bound)
    start = np.random.default_rng(0).random(size)
    return float(
        eigsh(operator, 1, v0=start, tol=LIPSCHITZ_TOLERANCE, return_eigenvectors=False)[0]
    )


def compute_condition_number(objective: LinearModelObjective) -> float:
    """Return the ratio of the Hessian bound's extreme eigenvalues; infinity if it is singular."""
    if objective.preconditioner.size > MAX_DENSE_HESSIAN_SIZE:
        limit = MAX_DENSE_HESSIAN_SIZE - 1
        raise InputValueError(f"the condition number is computed for at most {limit:,} columns")
    matrix = _compute_hessian_bound(objective)
    unit = matrix.diagonal() ** -0.5
    equilibrated = matrix * unit * unit[:, None]
    if not isfinite(unit).all() or np.linalg.eigvalsh(equilibrated)[0] < MIN_CONDITION_EIGENVALUE:
        return np.inf
    # Rounding hides the least eigenvalue, but it is the largest of the inverse.
    inverse = np.linalg.inv(equilibrated) * unit * unit[:, None]
    return float(np.linalg.eigvalsh(matrix)[-1] * np.linalg.eigvalsh(inverse)[-1])


def estimate_local_curvature(objective: Any, iterate: Iterate, batch_size: int | None) -> float:
    """Return a function's or a model's largest curvature at `iterate`, of any batch of rows."""
    multiply = partial(objective.multiply_hessian, iterate)
    constant = abs(run_lanczos(multiply, objective.parameter_count)[0]).max()
    if batch_size is None:
        return float(constant)
    bounds = objective.estimate_row_curvatures(iterate.params)
    return max(float(constant), _average_largest(bounds, constant, batch_size, objective))


def _bound_batch_curvature(objective: LinearModelObjective, batch_size: int) -> float:
    """No batch has more curvature than the mean of the largest rows' own."""

    def bound_rows(block: RowBlock) -> Array:
        return _weigh_bounds(objective, block) * _compute_squared_norms(block.X)

    ridge = np.linalg.norm(objective.ridge, np.inf)
    bounds = objective.data.reduce(bound_rows, concatenate_results)
    constant = compute_lipschitz_constant(objective)
    return _average_largest(bounds, constant, batch_size, objective, ridge)


def _average_largest(
    bounds: Array, constant: float, batch_size: int, objective: Any, ridge: Any = 0.0
) -> float:
    """`bounds` are weighted. The curvature of all rows, `constant`, gives a second bound."""
    row_count = max(int(np.count_nonzero(bounds)), 1)
    count = min(batch_size, row_count)
    largest = np.sort(bounds)[-count:].mean() * row_count / objective.total_weight + ridge
    return float(min(largest, constant * row_count / count))


def _compute_squared_norms(X: Any) -> Array:
    """Return each row's, without a dense copy of a sparse matrix."""
    if not (isinstance(X, PreconditionedMatrix) and isinstance(X.X, SparseMatrix)):
        return (np.asarray(X.to_dense()) ** 2).sum(axis=1)
    if not X.preconditioner.is_diagonal:
        return (X.to_dense() ** 2).sum(axis=1)
    center, weights = X.preconditioner.center[1:], X.preconditioner.scale**2
    values, shift = X.X.values, weights[1:] * center
    return weights[0] + values.power(2) @ weights[1:] - 2 * (values @ shift) + center @ shift


def _compute_hessian_bound(objective: LinearModelObjective) -> Array:
    """Return Xᵀ·diag(each row's largest curvature)·X plus the ridge: no Hessian exceeds it."""
    gram = objective.data.reduce(
        lambda block: np.asarray(block.X.compute_gram(_weigh_bounds(objective, block))), np.add
    )
    gram, preconditioner = gram / objective.total_weight, objective.preconditioner
    if not preconditioner.is_diagonal:
        return gram + objective.ridge
    is_used: Any = preconditioner.scale != 0
    return (gram + np.diag(objective.ridge))[np.ix_(is_used, is_used)]


def _weigh_bounds(objective: LinearModelObjective, block: RowBlock) -> Array:
    weights = block.get_weights()
    return weights * np.where(
        weights > 0, estimate_max_curvature(objective.loss, block.y, block.offset), 0
    )
