"""Dispatch between NumPy and JAX, so that one piece of code serves both.

Nothing here imports JAX: if the caller has not imported it, no value can be a JAX array.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import numpy as np
lazy import jax

from lr_jax._utils.typing import Array, FloatArray, PyTree

_HOST_TYPES = (np.ndarray, np.generic, float, int)

# The built-in, retyped: for a union such as `Array`, mypy infers that `abs` returns `object`.
absolute = cast("Callable[[Array], Array]", abs)
# NumPy's function, retyped: it accepts a `jax.Array`, but its annotations do not.
isfinite = cast("Callable[[Any], Any]", np.isfinite)


@contextmanager
def enable_float64() -> Iterator[None]:
    """Use float64 and standard promotion rules in this thread, and do not trap inf or NaN."""
    with np.errstate(all="ignore"):
        if "jax" not in sys.modules:
            yield
            return
        with (
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.debug_infs(False),
            jax.debug_nans(False),
        ):
            yield


@contextmanager
def use_host_backend() -> Iterator[None]:
    """Run JAX on the CPU in this thread: an accelerator slows small calls on NumPy arrays."""
    has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")
    with jax.default_device("cpu") if has_cpu and jax.default_backend() != "cpu" else nullcontext():
        yield


def is_jax_array(value: object) -> bool:
    # isinstance is slow on JAX's abstract classes, so host types are excluded first.
    is_host = isinstance(value, _HOST_TYPES) or "jax" not in sys.modules
    return not is_host and isinstance(value, jax.Array)


def is_traced(*trees: PyTree) -> bool:
    leaves = jax.tree.leaves(trees) if "jax" in sys.modules else ()
    return any(not isinstance(x, _HOST_TYPES) and isinstance(x, jax.core.Tracer) for x in leaves)


def get_namespace(*arrays: object) -> Any:
    """Return `jax.numpy` if any argument is a JAX array, else `numpy`."""
    for array in arrays:
        if not isinstance(array, _HOST_TYPES) and is_jax_array(array):
            return jax.numpy
    return np


def to_numpy[T](tree: T) -> T:
    """Convert every leaf except PRNG keys, which have no NumPy dtype."""
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x.dtype, np.dtype) else x, tree)


def round_up_size(size: int, sizes_per_doubling: int = 4) -> int:
    """Round up, so that arrays of similar sizes share a compiled program."""
    unit = max(64, 2 ** (max(size - 1, 1).bit_length() - 1) // sizes_per_doubling)
    return -(-size // unit) * unit


def pad_last_axis(values: Array, size: int) -> Array:
    padding = [(0, 0)] * (values.ndim - 1) + [(0, size - values.shape[-1])]
    return get_namespace(values).pad(values, padding, mode="edge")


def allocate_aligned(size: int) -> FloatArray:
    """Return an uninitialized vector that is 64-byte aligned, so JAX reads it without a copy."""
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][:size]


def retain_freed_memory() -> None:
    """Allocate and free one large array, without touching it.

    glibc returns freed blocks to the kernel unless it has freed a larger one before, of up to
    32 MB. The page faults of a fit's temporary arrays would then add up to half of its time.
    """
    np.empty(2**22 - 2**10)  # just under that limit
