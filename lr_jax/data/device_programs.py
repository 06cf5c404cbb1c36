"""Compiling and running a function on the device that holds its arguments."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import jax

from lr_jax import config
from lr_jax._utils.arrays import enable_float64, is_jax_array
from lr_jax._utils.forking import require_jax_process
from lr_jax._utils.typing import Array, PyTree

_cache_lock = threading.Lock()


def place_array(array: Any, device: Any, as_matrix: bool = False) -> Array:
    """Commit `array` to `device`, at once even inside a caller's trace."""
    with enable_float64(), jax.ensure_compile_time_eval():
        array = jax.device_put(array, device)
        return array[:, None] if as_matrix and array.ndim == 1 else array


def run_program(function: Callable[..., Any], statics: tuple[Any, ...], *args: PyTree) -> Any:
    """Start `function(*statics, *args)` on the device that holds its JAX arguments."""
    require_jax_process()
    leaves, structure = jax.tree.flatten(args)
    leaves = [leaf if is_jax_array(leaf) else np.asarray(leaf) for leaf in leaves]
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    with _cache_lock:
        program = _get_program(function, statics, structure, types)
    with enable_float64():
        return program(leaves)


class _Program:
    """Traced once, and compiled for each device ahead of time, so it runs inside a trace too."""

    def __init__(
        self, function: Callable[..., Any], statics: tuple[Any, ...], structure: Any, types: Any
    ) -> None:
        self._jitted = jax.jit(lambda leaves: function(*statics, *structure.unflatten(leaves)))
        self._lock, self._executables = threading.Lock(), dict[Any, Any]()
        self._device_locks = defaultdict[Any, threading.Lock](threading.Lock)

    def __call__(self, leaves: list[Array]) -> Any:
        shardings = tuple(getattr(leaf, "sharding", None) for leaf in leaves)
        with self._lock:
            device_lock = self._device_locks[shardings]
        with device_lock:  # threads that arrive together would each compile it
            if shardings not in self._executables:
                with self._lock:  # the other devices wait for this trace, and compile in parallel
                    lowered = self._jitted.lower(leaves)
                self._executables[shardings] = lowered.compile()
        return self._executables[shardings](leaves)


_get_program = functools.lru_cache(maxsize=config.MAX_DEVICE_PROGRAM_COUNT)(_Program)
