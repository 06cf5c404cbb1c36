"""A loss's derivatives with respect to z on every row, by `jax.grad` under `jit`.

The compiled kernels have fixed lengths and never see X, so data of any shape reuses them.
"""

import functools
import threading
from collections.abc import Callable
from itertools import cycle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lr_jax._utils.arrays import allocate_aligned, get_namespace, use_host_backend
from lr_jax._utils.forking import require_jax_process
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.config import (
    BATCH_KERNEL_LENGTH,
    KERNEL_LENGTHS,
    MAX_KERNEL_ELEMENT_COUNT,
    MAX_PENDING_KERNEL_COUNT,
    MAX_SHORT_KERNEL_ROW_COUNT,
)
from lr_jax.losses.base import Loss

_buffers = threading.local()


class PointwiseDerivatives(NamedTuple):
    """Weighted, with the row axis last."""

    value: Array
    gradient: Array
    hessian: Any = None  # for a vector z, the Hessian times `direction`, if that is given


def compute_derivatives(
    loss: Loss, z: Array, y: Array, weights: Array | None = None, direction: Array | None = None
) -> PointwiseDerivatives:
    """`z` and `direction` have the shape (*batch, *loss.predictor_shape, rows)."""
    y = y.T if _is_vector(loss, y) else y
    arguments = (z, y) if direction is None else (z, y, direction)
    return PointwiseDerivatives(*_map_rows(differentiate_row, loss, weights, *arguments))


def compute_third_derivative(loss: Loss, z: Array, y: Array, weights: Array | None) -> Array:
    return _map_rows(_differentiate_thrice, loss, weights, z, y)[0]


def differentiate_row(loss: Loss, z: Array, y: Array, direction: Any = None) -> tuple[Array, ...]:
    """Reverse mode twice, since a `jax.custom_vjp` rule does not support forward mode."""
    if loss.predictor_shape and direction is None:
        return jax.value_and_grad(loss.compute_value)(z, y)

    def compute_slope(z: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(loss.compute_value)(z, y)
        return gradient if direction is None else jnp.sum(gradient * direction), (value, gradient)

    hessian, (value, gradient) = jax.grad(compute_slope, has_aux=True)(z)
    # Zero is a lower bound for infinite curvature, so it cannot hide a possible decrease.
    return value, gradient, jnp.where(jnp.isfinite(hessian), hessian, 0)


def _is_vector(loss: Loss, y: Array) -> bool:
    """Return whether a second axis of `y` holds one row's target, and does not come from a batch.

    A batch has integer class indices, which tells them from class probabilities.
    """
    return loss.has_vector_target or (loss.target == "class" and y.dtype.kind == "f")


def _differentiate_thrice(loss: Loss, z: Array, y: Array) -> tuple[Array]:
    return (jax.grad(jax.grad(jax.grad(loss.compute_value)))(z, y),)


def _apply_weighted(
    function: Callable[..., Any], loss: Loss, weights: Any, *arguments: Array
) -> list[Array]:
    """Rows are differentiated before they are weighted, so weight 0 hides a singular loss."""
    results = jax.vmap(functools.partial(function, loss), in_axes=-1, out_axes=-1)(*arguments)
    if weights is None:
        return list(results)
    return [_weigh_rows(weights, result) for result in results]


def _weigh_rows(weights: Array, values: Array) -> Array:
    """Selecting on one condition at a time compiles to faster code than combining them."""
    is_finite = jnp.isfinite(values)
    weighted = weights * jnp.where(is_finite, values, 0)
    return jnp.where(is_finite, weighted, jnp.where(weights == 0, 0, values))


def _map_rows(
    function: Callable[..., Any], loss: Loss, weights: Array | None, *arguments: Array
) -> list[Array]:
    z, y = arguments[:2]
    if get_namespace(z, y, weights) is jnp:
        return _apply_weighted(function, loss, weights, *arguments)
    if z.ndim == 1 + len(loss.predictor_shape):
        return _call_kernel(function, loss, 1.0 if weights is None else weights, arguments)
    if z.ndim == 2 and y.ndim == 1 and (z[:, :8] == z[0, :8]).all() and (z == z[0]).all():
        results = _call_kernel(function, loss, 1.0, (z[0], y))  # the members share a start
        if all(np.isfinite(np.asarray(result)).all() for result in results):
            return [
                np.broadcast_to(r if weights is None else weights * r, z.shape) for r in results
            ]
    # The rows of all batch members are concatenated.
    batch_size, row_count = len(z), z.shape[-1]
    batched = map(np.asarray, (z, *arguments[2:]))
    flat: list[Any] = [np.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1) for a in batched]
    flat.insert(1, y.ravel() if y.ndim == 2 and not _is_vector(loss, y) else np.tile(y, batch_size))
    shape = batch_size, row_count
    all_weights = 1.0 if weights is None else np.broadcast_to(weights, shape).ravel()
    pieces: list[Any] = _call_kernel(function, loss, all_weights, tuple(flat), BATCH_KERNEL_LENGTH)
    return [np.moveaxis(r.reshape(*r.shape[:-1], batch_size, row_count), -2, 0) for r in pieces]


def _call_kernel(
    function: Callable[..., Any],
    loss: Loss,
    weights: Any,
    arguments: tuple[Array, ...],
    length: int = KERNEL_LENGTHS[1],
) -> list[Array]:
    """Copy the rows through a buffer of fixed length. Results for its unused end are ignored."""
    if jax.config.jax_disable_jit:
        return list(
            map(np.asarray, _apply_weighted(function, loss, np.asarray(weights), *arguments))
        )
    row_count, short_length = arguments[0].shape[-1], KERNEL_LENGTHS[0]
    if loss.predictor_shape:
        length = min(
            short_length * 4, MAX_KERNEL_ELEMENT_COUNT >> loss.output_count.bit_length() - 1
        )
    elif row_count <= MAX_SHORT_KERNEL_ROW_COUNT and length in KERNEL_LENGTHS:
        length = short_length if loss.has_short_kernel else length
    require_jax_process()
    shapes = tuple([argument.shape[:-1] for argument in arguments])
    with _get_compilation_lock(loss, len(shapes)):
        kernel, indices, height = _compile_kernel(function, loss, shapes, length)
    starts = range(0, max(row_count, 1), length)
    buffers = _get_buffers(min(len(starts), MAX_PENDING_KERNEL_COUNT), height, length)
    chunks: list[Any] = []
    for start, buffer in zip(starts, cycle(buffers)):
        if len(chunks) >= len(buffers):  # wait for the call that read this buffer
            chunks[-len(buffers)][0].block_until_ready()
        rows, count = slice(start, start + length), min(length, row_count - start)
        buffer[0, :count] = weights if isinstance(weights, float) else weights[rows]
        for index, argument in zip(indices, arguments, strict=True):
            buffer[index, :count] = argument[..., rows]
        chunks.append(kernel(buffer))  # asynchronous, so it overlaps the next copy
    if len(chunks) == 1:
        return [np.asarray(result)[..., :row_count] for result in chunks[0]]
    return [np.concatenate(parts, axis=-1)[..., :row_count] for parts in zip(*chunks, strict=True)]


@functools.lru_cache(maxsize=64)
def _get_compilation_lock(loss: Loss, argument_count: int) -> threading.Lock:
    """Worker threads that miss the cache together would each compile the same kernel."""
    return threading.Lock()


@functools.lru_cache(maxsize=64)  # eviction frees the compiled programs of users' losses
def _compile_kernel(
    function: Callable[..., Any], loss: Loss, shapes: tuple[tuple[int, ...], ...], length: int
) -> tuple[Callable[[Array], list[Array]], list[int | slice], int]:
    """Return the kernel, each argument's index in its buffer, and the buffer's height."""
    indices: list[int | slice] = []
    height = 1  # the weights come first
    for shape in shapes:
        indices.append(slice(height, height + shape[0]) if shape else height)
        height += shape[0] if shape else 1

    def evaluate_buffer(buffer: Array) -> list[Array]:
        return _apply_weighted(function, loss, buffer[0], *(buffer[index] for index in indices))

    # Compiled ahead of time, it runs at once even inside a caller's trace.
    with use_host_backend():
        lowered = jax.jit(evaluate_buffer).lower(np.zeros((height, length)))
    return lowered.compile(), indices, height


def _get_buffers(count: int, height: int, length: int) -> FloatArray:
    """Return this thread's buffers, which JAX reads without a copy."""
    size = count * height * length
    if len(getattr(_buffers, "memory", ())) < size:
        _buffers.memory = allocate_aligned(size)
        _buffers.memory.fill(0)
    return _buffers.memory[:size].reshape(count, height, length)
