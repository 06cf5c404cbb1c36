"""Float64 arithmetic inside a caller's `jit`, `vmap` or `grad`, whatever JAX's own setting."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.typing import Array, PyTree


def call_in_float64(function: Callable[..., Array], *args: PyTree) -> Array:
    """Return `function(*args)`, in JAX's default precision if it is traced, else in float64."""
    leaves, structure = jax.tree.flatten(args)
    tracers = {index: leaf for index, leaf in enumerate(leaves) if is_traced(leaf)}
    # Only tracers pass through JAX's default precision, so constants keep all their digits.
    constants = [None if index in tracers else leaf for index, leaf in enumerate(leaves)]

    def call_function(tracers: dict[int, Array]) -> Array:
        with enable_float64():
            arrays = [jnp.asarray(tracers.get(k, c), jnp.float64) for k, c in enumerate(constants)]
            return function(*jax.tree.unflatten(structure, arrays))

    needs_wrapper = tracers and jax.dtypes.canonicalize_dtype(np.float64) != np.float64
    result = (_wrap_in_float32(call_function) if needs_wrapper else call_function)(tracers)
    return result if is_traced(result) else np.array(result)


def _wrap_in_float32(function: Callable[[PyTree], Array]) -> Callable[[PyTree], Array]:
    """Expose float32 inputs, outputs and cotangents. The backward pass reruns `function`."""
    forward = _wrap_vmap_in_float64(lambda arguments: function(arguments).astype(jnp.float32))

    def compute_cotangents(arguments: PyTree, cotangent: Array) -> PyTree:
        return jax.vjp(function, arguments)[1](jnp.asarray(cotangent, jnp.float64))

    wrapped = jax.custom_vjp(forward)
    wrapped.defvjp(lambda args: (forward(args), args), _wrap_vmap_in_float64(compute_cotangents))
    return wrapped


def _wrap_vmap_in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep float64 when `vmap` transforms a compiled caller after `enable_float64` has exited."""
    batchable = custom_vmap(function)

    @batchable.def_vmap
    def apply_batched(axis_size: int, is_batched: PyTree, *args: PyTree) -> tuple[PyTree, PyTree]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        result = _wrap_vmap_in_float64(jax.vmap(function, axes))(*args)
        return result, jax.tree.map(lambda _: True, result)

    return enable_float64()(lambda *args: batchable(*args))
