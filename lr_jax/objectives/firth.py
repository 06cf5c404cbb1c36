"""Firth's penalty, −½·log det(information), added to a linear model's objective."""

from dataclasses import dataclass
from typing import Any

import jax

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.derivatives import compute_third_derivative
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.block_sums import evaluate_rows
from lr_jax.objectives.linear_model import LinearModelObjective


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FirthObjective(LinearModelObjective):
    """The Hessian omits the penalty's term, which quasi-Newton corrections then supply."""

    data: RowBlock

    def evaluate(self, params: Array, passes: Any = 0.0) -> Iterate:
        iterate, block = super().evaluate(params, passes), self.data
        z, rows = iterate.cache or evaluate_rows(block, self.loss, params)
        xp = get_namespace(z)
        information = xp.nan_to_num(block.X.compute_gram(rows.hessian) + self.ridge_hessian)
        eigenvalues, eigenvectors = xp.linalg.eigh(information)
        value = self.preconditioner.compute_log_determinant() - xp.log(eigenvalues).sum() / 2
        # By Jacobi's formula, ∂ log det / ∂zᵢ = xᵢᵀ·information⁻¹·xᵢ · ∂³loss/∂zᵢ³.
        variances = (1 / eigenvalues) @ block.X.matvec(eigenvectors.T) ** 2
        third = compute_third_derivative(self.loss, z, block.y, block.weights)
        gradient = iterate.gradient - block.X.rmatvec(variances * third) / (2 * self.total_weight)
        return iterate._replace(value=iterate.value + value / self.total_weight, gradient=gradient)

    def evaluate_with_curvature(self, params: Array) -> tuple[Iterate, Curvature]:
        return (iterate := self.evaluate(params)), self.compute_curvature(iterate)
