"""The objective  Σ weight·loss(z, y) / Σ weight + penalty,  where z = model(params, x) + offset."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import is_traced, isfinite, round_up_size
from lr_jax._utils.typing import Array
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix
from lr_jax.data.partitioned import PartitionedData, concatenate_results
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.base import Loss
from lr_jax.objectives.derivative_kernel import DirectionalKernel, HessianKernel, has_cheap_hessian
from lr_jax.objectives.function import (
    Derivatives,
    FunctionObjective,
    apply_directions,
)
from lr_jax.objectives.traced_function import TracedFunction


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ModelObjective(FunctionObjective):
    """`function` is the user's `penalty_fn`, or None. Over a `RowBlock`, it can go to `jit`."""

    model: TracedFunction  # of the flat parameters and one row
    loss: Loss = field(metadata={"static": True})
    data: PartitionedData | RowBlock  # the latter from `densify_block`
    total_weight: Any
    ridge: Any = None

    def with_data(self, data: PartitionedData, as_one_block: bool = False) -> ModelObjective:
        """Hold a dense copy of small data. Otherwise blocks are made dense one at a time."""
        has_jacobian = self.parameter_count <= config.MAX_TRUST_REGION_SIZE
        width = self.loss.output_count * (self.parameter_count if has_jacobian else 1)
        width, block = max(width, data.column_count), data.in_memory_block
        is_small = data.row_count * width <= config.MAX_MODEL_BLOCK_ELEMENT_COUNT
        rows: Any = replace(data, min_row_width=width)
        if block is not None and (is_small or as_one_block):
            rows = densify_block(block, block.row_count)
        if isinstance(rows, RowBlock):
            total = rows.get_weights().sum()
        else:
            total = np.float64(data.total_weight)
        return replace(self, data=rows, total_weight=total)

    def differentiate(self, params: Array, directions: Any = None) -> Derivatives:
        def sum_block(block: RowBlock) -> tuple[Array, ...]:
            is_whole = block is self.data
            kernel = self._block_kernel if is_whole else self._bind_block(_pad_block(block))
            return _contract_tangents(*kernel(params, directions))

        sums = [total / self.total_weight for total in self.data.reduce(sum_block, np.add)]
        for value, gradient, *products in self._differentiate_penalties(params, directions):
            terms = [
                value,
                gradient,
                *products,
                *(p @ directions.T for p in products[: len(sums) - 3]),
            ]
            sums = [total + term for total, term in zip(sums, terms, strict=True)]
        return Derivatives(*sums)

    def find_non_finite_row(self, params: Array) -> int | None:
        """Return the index of the first row, among this process's, whose loss is not finite."""

        def check_block(block: RowBlock) -> Array:
            z = compute_predictions(self.model, params, block)
            is_finite = isfinite(jax.vmap(self.loss.compute_value)(z, block.y))
            return is_finite | (block.get_weights() == 0)

        data = self.data
        parts = [check_block(data)] if isinstance(data, RowBlock) else list(data.map(check_block))
        return next(iter(np.flatnonzero(~np.concatenate(parts)).tolist()), None)

    def estimate_row_curvatures(self, params: Array) -> Array:
        """Return the trace of each row's weighted Gauss-Newton matrix."""

        def estimate_row(row: Any) -> Array:
            jacobian = jax.jacrev(self.model)(params, row.X).reshape(-1, len(params))
            z = self.model(params, row.X) + (0 if row.offset is None else row.offset)
            hessian = jax.jacrev(jax.grad(self.loss.compute_value))(z, row.y)
            return row.weights * abs(
                jnp.sum(hessian.reshape(len(jacobian), -1) @ jacobian * jacobian)
            )

        batch_size = max(1, config.MAX_MODEL_BLOCK_ELEMENT_COUNT // len(params))
        estimate_rows = jax.jit(lambda rows: jax.lax.map(estimate_row, rows, batch_size=batch_size))

        def estimate_block(block: RowBlock) -> Array:
            block = _pad_block(block)
            return np.asarray(estimate_rows(block._replace(X=block.X.to_dense())))

        return self.data.reduce(estimate_block, concatenate_results)

    def _differentiate_penalties(self, params: Array, directions: Any) -> list[tuple[Array, ...]]:
        results = [] if self.function is None else [self._kernel(params, directions)]
        if self.ridge is not None:
            products = () if directions is None else (directions * self.ridge,)
            results.append(((self.ridge * params) @ params / 2, self.ridge * params, *products))
        return results

    @cached_property
    def _has_hessian_kernel(self) -> bool:
        if not (isinstance(self.data, RowBlock) and isinstance(self._block_kernel, HessianKernel)):
            return False
        return self.function is None or isinstance(self._kernel, HessianKernel)

    @cached_property
    def _block_kernel(self) -> Callable[..., Any]:
        return self._bind_block(self.data)

    def _bind_block(self, block: Any) -> Callable[..., Any]:
        program, size = self.model.program, self.parameter_count
        key, operands = (program, self.loss, block.row_count), (self.model, self.loss, block)
        element_count = block.row_count * (program.element_count + self.loss.output_count)
        if has_cheap_hessian(size, element_count):
            return HessianKernel(_differentiate_rows, operands)
        return DirectionalKernel(_differentiate_block, key, operands, size, element_count)


def densify_block(block: RowBlock, row_count: int) -> RowBlock:
    """Return `row_count` dense rows. Padding and rows of weight 0 repeat a row that counts,
    since a model may be undefined on any other."""
    if is_traced(block):
        return block._replace(X=DenseMatrix(block.X.to_dense()), weights=block.get_weights())
    if isinstance(block.X, DeviceMatrix):
        block = block._replace(X=DenseMatrix(block.X.to_dense()))
    weights = np.zeros(row_count)
    weights[: block.row_count] = block.get_weights()
    if not weights.all():
        block = block.take(np.where(weights > 0, np.arange(row_count), weights.argmax()))
    values = block.X.to_dense().astype(np.float64, copy=False)
    return block._replace(X=DenseMatrix(values), weights=weights)


def _pad_block(block: RowBlock) -> RowBlock:
    return densify_block(block, round_up_size(block.row_count))


def compute_predictions(model: TracedFunction, params: Array, block: RowBlock) -> Array:
    """Return z, with the row axis first."""
    z = jax.vmap(model, (None, 0))(params, block.X.to_dense())
    return z if block.offset is None else (z.T + block.offset).T


def _differentiate_block(operands: Any, params: Array, directions: Any) -> tuple[Array, ...]:
    """Return the weighted sums, and if possible the tangents of z and of ∂loss/∂z."""
    model, loss, block = operands

    def sum_losses(params: Array, shift: Any) -> tuple[Array, Array]:
        z = compute_predictions(model, params, block) + shift
        return (block.weights * jax.vmap(loss.compute_value)(z, block.y)).sum(), z

    shift = jnp.zeros((block.row_count, *loss.predictor_shape))

    def differentiate(params: Array) -> tuple[Array, ...]:
        (value, z), gradients = jax.value_and_grad(sum_losses, (0, 1), has_aux=True)(params, shift)
        return value, gradients[0], z, gradients[1]

    if directions is None:
        return jax.value_and_grad(lambda params: sum_losses(params, 0.0)[0])(params)
    if model.program.supports_forward_mode and _supports_forward_mode(loss, block):
        result, tangents = apply_directions(differentiate, params, directions)
        has_jacobian = len(params) <= config.MAX_TRUST_REGION_SIZE
        return *result[:2], *tangents[1 : 4 if has_jacobian else 2]
    result, pull_back = jax.vjp(lambda params: differentiate(params)[:2], params)
    return *result, jax.vmap(lambda v: pull_back((np.float64(0), v))[0])(directions)


def _differentiate_rows(operands: Any, params: Array, directions: Any) -> tuple[Array, ...]:
    """Differentiate each row alone. XLA then compiles one sum, not one for each parameter."""
    model, loss, block = operands
    if directions is None:
        return _differentiate_block(operands, params, None)

    def differentiate_row(row: RowBlock) -> tuple[Array, ...]:
        single = jax.tree.map(lambda leaf: leaf[None], row)
        return _differentiate_block((model, loss, single), params, directions)

    value, gradient, products, *tangents = jax.vmap(differentiate_row)(block)
    parts = value[:, None], gradient, products.reshape(block.row_count, -1)
    sums, size = jnp.hstack(parts).sum(axis=0), len(params)
    tangents = [tangent.swapaxes(0, 1) for tangent in tangents]
    return _contract_tangents(
        sums[0], sums[1 : size + 1], sums[size + 1 :].reshape(-1, size), *tangents
    )


def _contract_tangents(*results: Array) -> tuple[Array, ...]:
    """Replace any tangents of z and of ∂loss/∂z with the Gauss-Newton matrix Jᵀ·∂²loss/∂z²·J."""
    if len(results) < 5:
        return results
    predictors, slopes = (tangent.reshape(len(tangent), -1) for tangent in results[3:])
    return *results[:3], predictors @ slopes.T


def _supports_forward_mode(loss: Loss, block: RowBlock) -> bool:
    z, y = np.zeros(loss.predictor_shape), np.zeros(block.y.shape[1:])
    return "custom_vjp" not in str(jax.make_jaxpr(loss.compute_value)(z, y))
