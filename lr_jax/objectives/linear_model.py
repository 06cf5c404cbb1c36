"""The objective  Σ weight·loss(z, y) / Σ weight + penalty,  where z = X·params + offset.

JAX differentiates the loss with respect to z. Since z is linear in the parameters, the gradient is
Xᵀ·(∂loss/∂z) and the Hessian is Xᵀ·diag(∂²loss/∂z²)·X. Both are sums over blocks of rows.

The flat parameters are each output's coefficients, and then the loss's auxiliary parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.linalg import get_diagonal
from lr_jax._utils.typing import Array, PyTree
from lr_jax.config import EPSILON, TINY
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.data.tiles import TiledData
from lr_jax.losses.base import Loss
from lr_jax.objectives import block_sums
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.objectives.block_sums import StabilityProbe
from lr_jax.objectives.penalties import Penalty, SeparablePenalty
from lr_jax.objectives.preconditioning import Preconditioner


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearModelObjective(Objective):
    """In the coordinates of `preconditioner`. Over a `RowBlock`, it can be passed to `jit`."""

    loss: Loss
    data: PartitionedData | RowBlock  # preconditioned
    total_weight: Any
    preconditioner: Preconditioner
    ridge: Any = None  # see `Preconditioner.transform_ridge`
    penalty: SeparablePenalty = SeparablePenalty()  # noqa: RUF009
    probe: StabilityProbe | None = None  # see `exclude_unstable_curvature`

    @property
    def parameter_count(self) -> int:
        return self.loss.linear_count * self.preconditioner.size + self.loss.auxiliary_count

    @property
    def is_convex(self) -> bool:
        return self.loss.is_convex

    @property
    def is_strongly_convex(self) -> bool:
        is_regularized = (self._ridge_diagonal > 0) | ~self._get_shift_invariant_mask()
        return self.loss.is_convex and bool(is_regularized[..., 1:].all())

    @property
    def is_piecewise_linear(self) -> bool:
        return self.loss.is_piecewise_linear

    @property
    def initial_damping(self) -> float:
        return float(self.loss.has_linear_regions)

    def with_penalty(self, penalty: Penalty) -> LinearModelObjective:
        separable = penalty.to_separable(self.preconditioner.scale, self.tile_outputs)
        return replace(
            self, ridge=self.preconditioner.transform_ridge(penalty.l2), penalty=separable
        )

    def evaluate(self, params: Array, passes: Any = 0.0) -> Iterate:
        coef, cache = self.reshape_params(params), None
        if isinstance(self.data, RowBlock) and isinstance(params, np.ndarray):
            value, gradient, cache = block_sums.evaluate_with_cache(self.data, self.loss, coef)
        elif isinstance(self.data, TiledData):
            original = self.preconditioner.to_original(params)
            arguments = block_sums.sum_original_derivatives, self.loss, original[0], original[1:]
            value, *parts = self.data.sum_tiles(*arguments)
            gradient = self.preconditioner.gradient_from_original(np.append(*parts))
        else:
            value, gradient = self.data.sum(block_sums.sum_value_and_gradient, self.loss, coef)
        return self._create_iterate(params, value, gradient, passes, cache)

    def evaluate_with_curvature(self, params: Array) -> tuple[Iterate, Curvature]:
        """Return `evaluate` and `compute_curvature` from one pass over the data."""
        sums = self.data.sum(block_sums.sum_all_derivatives, self.loss, self.reshape_params(params))
        return self._create_iterate(params, *sums[:2]), self._create_curvature(True, *sums[2:])

    def _create_iterate(
        self, params: Array, value: Array, gradient: Array, passes: Any = 0.0, cache: Any = None
    ) -> Iterate:
        gradient = gradient.reshape(params.shape) / self.total_weight[..., None]
        penalty_value, ridge_gradient = self.evaluate_penalty(params)
        value = value / self.total_weight + penalty_value
        return Iterate(params, value, gradient + ridge_gradient, passes + 1, cache)

    def evaluate_penalty(self, params: Array) -> tuple[Array, Array]:
        """Return the value of the whole penalty, and the gradient of its smooth part."""
        gradient = self._multiply_ridge(params)
        return (params * gradient).sum(axis=-1) / 2 + self.penalty.compute_value(params), gradient

    def compute_curvature(
        self, iterate: Iterate, is_dense: bool = True, damping: Any = 0.0
    ) -> Curvature:
        function = block_sums.sum_hessian if is_dense else block_sums.sum_hessian_diagonal
        cache = iterate.cache if self.probe is None else None
        damping = damping if self.loss.has_linear_regions else None
        arguments = self.loss, self.reshape_params(iterate.params), self.probe, damping, cache
        return self._create_curvature(is_dense, *self.data.sum(function, *arguments))

    def _create_curvature(
        self, is_dense: bool, total: Array, gradient_sum: Array, hessian_sum: Array
    ) -> Curvature:
        scale = compute_tolerance_scale(gradient_sum, hessian_sum, self.total_weight)
        if not is_dense:
            total = self.tile_outputs(total) if self.loss.is_shift_invariant else total
            diagonal = total / self.total_weight + self.tile_outputs(self._ridge_diagonal)
            return Curvature(None, diagonal, scale)
        hessian = self._add_shift_curvature(total / self.total_weight[..., None, None])
        hessian += self.ridge_hessian
        return Curvature(hessian, get_diagonal(hessian), scale)

    def multiply_hessian(self, iterate: Iterate, vector: Array) -> Array:
        arguments = (
            self.loss,
            self.reshape_params(iterate.params),
            self.probe,
            self.reshape_params(vector),
        )
        product = self.data.sum(block_sums.sum_hessian_product, *arguments)
        return product.reshape(vector.shape) / self.total_weight + self._multiply_ridge(vector)

    def bound_newton_decrease(self, curvature: Curvature, gradient: Array) -> float:
        """Once the intercept is eliminated, the Hessian is at least the ridge. The elimination
        adds a column's weighted mean times the intercept's gradient, which its diagonal bounds."""
        is_ridge_diagonal = self.preconditioner.is_diagonal and not self.loss.auxiliary_count
        if not (is_ridge_diagonal and self.is_strongly_convex):
            return np.inf
        sizes, diagonal = (np.abs(self._reshape_outputs(v)) for v in (gradient, curvature.diagonal))
        intercept_terms = sizes[..., :1] ** 2 / diagonal[..., :1]
        squares = (sizes + np.sqrt(intercept_terms * diagonal))[..., 1:] ** 2
        return float(intercept_terms.sum() + (squares / self.ridge[1:]).sum()) / 2

    def exclude_unstable_curvature(
        self, iterate: Iterate, step: Array, max_drop: Any
    ) -> tuple[Any, Objective]:
        probe = StabilityProbe(self.reshape_params(step), max_drop)
        arguments = self.loss, self.reshape_params(iterate.params), probe, iterate.cache
        return self.data.sum(block_sums.count_unstable_rows, *arguments) > 0, replace(
            self, probe=probe
        )

    def compute_resolution(self, params: Array, diagonal: Array) -> Array:
        """In the original coordinates, the intercept also carries the rounding of center·coef."""
        original = self.preconditioner.to_original(self._split_params(params)[0])
        offsets = get_namespace(original).abs(original) @ abs(self.preconditioner.center)
        squares = ((EPSILON * offsets) ** 2).reshape(*params.shape[:-1], -1).sum(axis=-1)
        return super().compute_resolution(params, diagonal) + abs(diagonal[..., 0]) * squares / 2

    def unravel(self, params: Array) -> PyTree:
        coef, auxiliary = self._split_params(params)
        return coef[..., 1:], coef[..., 0], *([auxiliary] if self.loss.auxiliary_count else [])

    def ravel(self, tree: PyTree) -> Array:
        coef, intercept, *auxiliary = tree
        if self.preconditioner.is_diagonal:  # noise must not move an intercept that is disabled
            intercept = intercept * (self.preconditioner.scale[0] != 0)
        xp = get_namespace(coef)
        linear = xp.concat([intercept[..., None], coef], axis=-1).ravel()
        return xp.concat([linear, *auxiliary]) if auxiliary else linear

    def to_original(self, params: Array) -> Array:
        """Return (intercept, *coef), with one row for each output of the loss."""
        coef, auxiliary = self._split_params(params)
        linear = self.preconditioner.to_original(coef)
        if not self.loss.auxiliary_count:
            return linear
        linear = linear.reshape(*params.shape[:-1], self.loss.linear_count, linear.shape[-1])
        rows = get_namespace(params).where(np.arange(linear.shape[-1]), 0, auxiliary[..., None])
        return get_namespace(linear).concat([linear, rows], axis=-2)

    def from_original(self, original_params: Array) -> Array:
        if not self.loss.auxiliary_count:
            return self.preconditioner.from_original(original_params).ravel()
        count = self.loss.linear_count
        linear = self.preconditioner.from_original(original_params[:count]).ravel()
        return get_namespace(linear).concat([linear, original_params[count:, 0]])

    def reshape_params(self, params: Array) -> Array:
        """Return the form that `block_sums` takes, which stays flat with auxiliary parameters."""
        return params if self.loss.auxiliary_count else self._reshape_outputs(params)

    def tile_outputs(self, values: Array, auxiliary_value: float = 0.0) -> Array:
        """Extend one value for each column of the design to one for each flat parameter."""
        if not self.loss.predictor_shape:
            return values
        xp = get_namespace(values)
        padding = xp.full((*values.shape[:-1], self.loss.auxiliary_count), auxiliary_value)
        return xp.concat([values] * self.loss.linear_count + [padding], axis=-1)

    def center_class_params(self, params: Array) -> Array:
        """Return the equivalent softmax parameters that sum to 0 over the classes."""
        if not self.loss.is_shift_invariant:
            return params
        coef = self._reshape_outputs(params)
        return (coef - coef.mean(axis=0) * self._get_shift_invariant_mask()).ravel()

    def compute_gradient_norm(self, iterate: Iterate) -> Array:
        gradient = self.penalty.compute_subgradient(iterate.params, iterate.gradient)
        gradient, auxiliary = self._split_params(gradient)
        gradient = self.preconditioner.gradient_to_original(gradient).ravel()
        return (gradient @ gradient + auxiliary @ auxiliary) ** 0.5

    @cached_property
    def ridge_hessian(self) -> Array:
        xp, matrix = get_namespace(self.ridge), self.ridge
        if self.preconditioner.is_diagonal:
            matrix = self.ridge[..., None] * np.eye(self.preconditioner.size)
        if self.loss.coef_shape:
            matrix = xp.kron(np.eye(self.loss.linear_count), matrix)
        if count := self.loss.auxiliary_count:
            matrix = xp.pad(matrix, [(0, 0)] * (matrix.ndim - 2) + [(0, count)] * 2)
        return matrix

    @property
    def _ridge_diagonal(self) -> Array:
        return self.ridge if self.preconditioner.is_diagonal else self.ridge.diagonal()

    def _reshape_outputs(self, params: Array) -> Array:
        shape = self.loss.coef_shape
        return params.reshape(*params.shape[:-1], *shape, -1) if shape else params

    def _split_params(self, params: Array) -> tuple[Array, Array]:
        """Return the coefficients, with a row for each output, and the auxiliary parameters."""
        size = params.shape[-1] - self.loss.auxiliary_count
        return self._reshape_outputs(params[..., :size]), params[..., size:]

    def _multiply_ridge(self, params: Array) -> Array:
        coef, auxiliary = self._split_params(params)
        product = coef * self.ridge if self.preconditioner.is_diagonal else coef @ self.ridge
        if self.loss.auxiliary_count:
            parts = product.reshape(*params.shape[:-1], -1), 0 * auxiliary
            return get_namespace(*parts).concat(parts, axis=-1)
        return product.reshape(params.shape)

    def _add_shift_curvature(self, hessian: Array) -> Array:
        """Adding one vector to every class changes no probability. Curvature along that direction
        makes the Hessian invertible, and alters no step between centered points."""
        if not self.loss.is_shift_invariant:
            return hessian
        count, size = self.loss.output_count, self.preconditioner.size
        level = (
            self._reshape_outputs(get_diagonal(hessian)).mean(axis=-2)
            * self._get_shift_invariant_mask()
        )
        block = level[..., None] * np.eye(size) / count
        return hessian + get_namespace(block).tile(block, (count, count))

    def _get_shift_invariant_mask(self) -> Any:
        size = self.preconditioner.size
        if self.penalty.is_smooth:
            return np.ones(size, bool)
        l1, lower, upper = self.penalty
        return ((l1 == 0) & (lower == -np.inf) & (upper == np.inf))[..., :size]


def compute_tolerance_scale(gradient_sum: Array, hessian_sum: Array, total_weight: Any) -> Array:
    """Return `Curvature.scale` from the sums of the rows' absolute gradients and curvatures.

    For least squares this is the squared mean absolute residual; for the logistic loss it is twice
    the mean of a·(1 − a). Neither exceeds the objective.
    """
    return gradient_sum * (gradient_sum / (2 * hessian_sum + TINY)) / total_weight
