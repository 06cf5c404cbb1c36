"""A bounded cache of compiled loops. JAX's own keeps every shape, at 5 MB each."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import is_jax_array, use_host_backend
from lr_jax._utils.forking import require_jax_process
from lr_jax._utils.typing import PyTree
from lr_jax.config import MAX_CHEAP_ELEMENT_COUNT, MAX_PROGRAM_COUNT, MIN_DEVICE_LOOP_ELEMENT_COUNT


class CompiledLoop:
    """Calls `function(*operands, *arguments)` under `jit`, and returns NumPy arrays and scalars.

    The operands are prepared once. All calls must have arguments of the same shapes.
    """

    def __init__(self, function: Callable[..., Any], *operands: PyTree) -> None:
        self._function, self._operands = function, operands
        self._call: Callable[[list[Any]], Any] | None = None

    def __call__(self, *arguments: PyTree) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        leaves = list(map(_to_array, leaves))
        if self._call is None:
            self._call = self._bind_operands(leaves, structure)
        return jax.tree.map(_to_host, self._call(leaves))

    def _bind_operands(self, arguments: list[Any], argument_structure: Any) -> Callable[..., Any]:
        require_jax_process()
        leaves, structure = jax.tree.flatten(self._operands)
        leaves = list(map(_to_array, leaves))
        shapes = tuple(leaf.shape for leaf in (*leaves, *arguments))
        compiled: Any = _compile_loop(self._function, structure, argument_structure, shapes)
        put: Any = jax.device_put
        is_small = sum(map(math.prod, shapes)) < MIN_DEVICE_LOOP_ELEMENT_COUNT
        if jax.default_backend() != "cpu":
            if not is_small:
                return functools.partial(compiled, put(leaves))
            compiled, put = use_host_backend()(compiled), use_host_backend()(put)
        # A small array costs less to copy in each call than `device_put` does once.
        leaves = [put(leaf) if leaf.size > MAX_CHEAP_ELEMENT_COUNT else leaf for leaf in leaves]
        return functools.partial(compiled, leaves)


@functools.lru_cache(maxsize=MAX_PROGRAM_COUNT)
def _compile_loop(
    function: Callable[..., Any], operand_structure: Any, argument_structure: Any, shapes: Any
) -> Callable[..., Any]:
    """JAX frees a program with the function that it compiled, so each key gets its own."""

    def run_loop(operands: list[Any], arguments: list[Any]) -> Any:
        return function(
            *operand_structure.unflatten(operands), *argument_structure.unflatten(arguments)
        )

    return jax.jit(run_loop)


def _to_array(leaf: Any) -> Any:
    return leaf if is_jax_array(leaf) else np.asarray(leaf)


def _to_host(leaf: Any) -> Any:
    """A PRNG key has no NumPy dtype."""
    return np.asarray(leaf)[()] if isinstance(leaf.dtype, np.dtype) else leaf
