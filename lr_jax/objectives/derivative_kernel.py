"""Compiled derivatives of a user's function, called with NumPy arrays.

A kernel maps (operands, params, directions) to the value, the gradient, and further results with
one row for each direction, the first of which holds the Hessian-vector products.
"""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import is_traced, use_host_backend
from lr_jax._utils.typing import Array, PyTree

type Kernel = Callable[[PyTree, Array, Any], tuple[Array, ...]]

# A cheap kernel takes longer to compile than all its calls, and this saves two thirds of that.
FAST_COMPILE_OPTIONS = {"xla_backend_optimization_level": 0}


@lru_cache(maxsize=config.MAX_KERNEL_COUNT)  # eviction frees the compiled programs
def compile_kernel(kernel: Callable[..., Any], key: Hashable, is_cheap: bool) -> Any:
    """Return `jit(kernel)` for the programs in `key`."""
    options = FAST_COMPILE_OPTIONS if is_cheap else None
    return jax.jit(lambda *args: kernel(*args), compiler_options=options)


def has_cheap_hessian(parameter_count: int, element_count: int) -> bool:
    """Return whether computing the whole Hessian costs about as much as dispatching one call."""
    is_cheap = parameter_count * element_count <= config.MAX_CHEAP_ELEMENT_COUNT
    is_narrow = parameter_count <= config.MAX_UNBATCHED_SIZE
    return is_cheap and is_narrow and not jax.config.jax_disable_jit


class HessianKernel:
    """Computes every derivative at a point in one call.

    A fourth result of `kernel` must be the Gauss-Newton matrix in the basis of the directions.
    """

    def __init__(self, kernel: Kernel, operands: PyTree) -> None:
        self._kernel, self._operands, self._is_traced = kernel, operands, is_traced(operands)

    def __call__(self, params: Array, directions: Any) -> tuple[Array, ...]:
        is_on_host = type(params) is np.ndarray and isinstance(directions, np.ndarray | None)
        if self._is_traced or (not is_on_host and is_traced(params, directions)):
            return self._kernel(self._operands, params, directions)
        packed, size = np.asarray(self._call_compiled(np.asarray(params))), len(params)
        value, gradient = packed[0], packed[1 : size + 1]
        if directions is None:
            return value, gradient
        matrices = np.asarray(directions) @ packed[size + 1 :].reshape(-1, size, size)
        if len(matrices) == 1:
            return value, gradient, matrices[0]
        return value, gradient, matrices[0], matrices[1] @ np.asarray(directions).T

    @cached_property
    def _call_compiled(self) -> Callable[[Array], Array]:
        leaves, structure = jax.tree.flatten(self._operands)
        compiled = _compile_packed(self._kernel, structure, tuple(map(np.shape, leaves)))
        if jax.default_backend() != "cpu":
            compiled = use_host_backend()(compiled)
        return partial(compiled, leaves)


@lru_cache(maxsize=config.MAX_KERNEL_COUNT)
def _compile_packed(kernel: Kernel, structure: Any, shapes: Hashable) -> Callable[..., Array]:
    """Flat arguments and a single result minimize the cost of a call."""

    def pack_derivatives(leaves: list[Array], params: Array) -> Array:
        results = kernel(structure.unflatten(leaves), params, np.eye(len(params)))
        return jnp.concatenate([result.ravel() for result in results])

    return jax.jit(pack_derivatives, compiler_options=FAST_COMPILE_OPTIONS)


class DirectionalKernel:
    """Calls `kernel` with a fixed number of directions at a time, so that one program serves."""

    def __init__(
        self,
        kernel: Kernel,
        key: Hashable,
        operands: PyTree,
        parameter_count: int,
        element_count: int,
    ) -> None:
        self._kernel, self._operands = kernel, operands
        self._is_cheap = element_count <= config.MAX_CHEAP_ELEMENT_COUNT
        self._compiled = compile_kernel(kernel, (key, parameter_count), self._is_cheap)
        self._put_operands: Callable[[PyTree], PyTree] = jax.device_put
        if self._is_cheap and jax.default_backend() != "cpu":
            self._compiled = use_host_backend()(self._compiled)
            self._put_operands = use_host_backend()(jax.device_put)
        width = config.MAX_KERNEL_BATCH_ELEMENT_COUNT // max(element_count, 1)
        is_narrow = parameter_count <= config.MAX_UNBATCHED_SIZE
        width = min(width, parameter_count, config.MAX_KERNEL_DIRECTION_COUNT)
        self._width = 1 if is_narrow else max(1, width)
        self._unused = np.zeros((1, parameter_count)) if self._is_cheap and is_narrow else None

    def __call__(self, params: Array, directions: Any) -> tuple[Array, ...]:
        if is_traced(params, directions) or self._is_traced:
            return self._kernel(self._operands, params, directions)
        if directions is None:  # an unused product costs less than compiling a second program
            unused = None if jax.config.jax_disable_jit else self._unused
            value, gradient, *_ = self._compiled(self._device_operands, params, unused)
            return np.asarray(value)[()], np.asarray(gradient)
        count = len(directions)
        width = self._width if count > 1 else 1
        padded = np.concatenate([directions, np.zeros((-count % width, len(params)))])
        results = [
            self._compiled(self._device_operands, params, padded[start : start + width])
            for start in range(0, count, width)
        ]
        values, gradients, *parts = zip(*results, strict=True)
        tangents = (np.concatenate(list(map(np.asarray, part)))[:count] for part in parts)
        return np.asarray(values[0])[()], np.asarray(gradients[0]), *tangents

    @cached_property
    def _is_traced(self) -> bool:
        return is_traced(self._operands)

    @cached_property
    def _device_operands(self) -> PyTree:
        return self._put_operands(self._operands)
