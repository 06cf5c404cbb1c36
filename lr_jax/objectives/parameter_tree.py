"""The map between a user's pytree of parameters and the flat vector that solvers use."""

import math
import sys
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import get_namespace, is_jax_array, is_traced
from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import Array, PyTree
from lr_jax.errors import InputTypeError, InputValueError


@jax.tree_util.register_static
class ParameterTree:
    """Numbers and numeric arrays are parameters, in the order of `ravel_pytree`. Other leaves,
    such as an Equinox module's activation functions, are constants."""

    def __init__(self, initial_params: PyTree) -> None:
        tree = _convert_vector(initial_params)
        self._structure: Any
        entries, self._structure = jax.tree.flatten_with_path(tree)
        self._is_parameter = _select_parameters(tree)
        selected = list(zip(entries, self._is_parameter, strict=True))
        self._constants = [None if keep else leaf for (_, leaf), keep in selected]
        self._paths = [_format_path(path) for (path, _), keep in selected if keep]
        self._shapes = tuple(np.shape(leaf) for (_, leaf), keep in selected if keep)
        ends = list(accumulate(map(math.prod, self._shapes), initial=0))
        self._slices, self.size = [slice(*pair) for pair in pairwise(ends)], ends[-1]
        if not self.size:
            raise InputTypeError(
                f"initial_params must hold real numbers or arrays of them, not {initial_params!r}",
                argument="initial_params",
            )
        self.initial_params = self.pack_params(tree, "initial_params")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One for each element, such as "rate", "layer.weights[0, 2]" or "params[1]"."""
        return tuple(
            f"{path}{list(index) or ''}"
            for path, shape in zip(self._paths, self._shapes, strict=True)
            for index in np.ndindex(shape)
        )

    def unravel(self, params: Array) -> PyTree:
        """Return the pytree with None for its constants. Leading axes of `params` are kept."""
        return self._build_tree(params, [None] * len(self._constants))

    def to_tree(self, params: Array) -> PyTree:
        """Return the pytree as the user's function takes it."""
        return self._build_tree(params, self._constants)

    def ravel(self, tree: PyTree) -> Array:
        """Invert `unravel` or `to_tree`."""
        leaves = self._get_leaves(tree)
        xp = get_namespace(*leaves)
        return xp.concat([xp.asarray(leaf, np.float64).ravel() for leaf in leaves])

    def select_parameters(self, tree: PyTree) -> PyTree:
        """Return `tree` with None for its constants, as `unravel` does."""
        leaves = iter(self._get_leaves(_convert_vector(tree)))
        return self._structure.unflatten([next(leaves) if k else None for k in self._is_parameter])

    def pack_params(self, point: Any, argument: str = "init") -> Array:
        """Validate a pytree, or a fit that holds one, and ravel it."""
        tree = _convert_vector(point.params if hasattr(point, "n_iter") else point)
        try:
            shapes = tuple(map(np.shape, self._get_leaves(tree)))
        except ValueError, TypeError:
            shapes = None
        if shapes != self._shapes:
            expected = format_list(map("{} {}".format, self._paths, self._shapes, strict=True))
            cause = f"{argument} must have the structure and shapes of initial_params: {expected}"
            raise InputValueError(cause, argument=argument)
        params = self.ravel(tree)
        if is_traced(params):
            return params
        if not (is_finite := np.isfinite(params := np.array(params))).all():
            index = is_finite.argmin()
            cause = f"{argument} must be finite, but {self.names[index]} is {params[index]}"
            raise InputValueError(cause, argument=argument)
        return params

    def expand_values(self, value: Any, argument: str, default: float) -> Array:
        """Return one number for each element, from a number, a flat vector, a pytree like the
        parameters, or a dict by name. A name selects a subtree, a leaf or an element."""
        value = _convert_vector(value)
        if isinstance(value, jax.core.Tracer) and value.shape in ((), (self.size,)):
            return value + np.zeros(self.size)
        result: Any = np.full(self.size, default)
        if isinstance(value, np.ndarray) and value.shape == (self.size,):
            result[:] = value
            return result
        entries = jax.tree.leaves_with_path(value, is_leaf=_is_number_list)
        if isinstance(value, Mapping) and not entries:
            return result
        if is_traced(value):
            result = jax.numpy.asarray(result)
        named = [(_format_path(path) if path else "", leaf) for path, leaf in entries]
        for name, leaf in sorted(named, key=lambda entry: len(entry[0])):  # specific names last
            if callable(leaf):
                continue
            for span, shape in self._find_spans(name, argument):
                xp = get_namespace(result)
                try:
                    values = xp.broadcast_to(xp.asarray(leaf, np.float64), shape).ravel()
                except TypeError, ValueError:
                    raise InputValueError(
                        f"{argument} must give {name or 'each parameter'} a number or an array of "
                        f"shape {shape}, not {leaf!r}",
                        argument=argument,
                    ) from None
                result = xp.concat([result[: span.start], values, result[span.stop :]])
        return result

    def _find_spans(self, name: str, argument: str) -> list[tuple[slice, tuple[int, ...]]]:
        spans = [
            (span, shape)
            for path, span, shape in zip(self._paths, self._slices, self._shapes, strict=True)
            if not name or path == name or path.startswith((f"{name}.", f"{name}["))
        ]
        if spans:
            return spans
        if name not in self.names:
            raise InputValueError(
                f"{argument} names {name!r}, which is not a parameter; the parameters are "
                f"{format_list(self._paths)}",
                argument=argument,
            )
        index = self.names.index(name)
        return [(slice(index, index + 1), ())]

    def _get_leaves(self, tree: PyTree) -> list[Any]:
        leaves = zip(self._structure.flatten_up_to(tree), self._is_parameter, strict=True)
        return [leaf for leaf, is_parameter in leaves if is_parameter]

    def _build_tree(self, params: Array, constants: list[Any]) -> PyTree:
        xp, starts = get_namespace(params), [span.start for span in self._slices[1:]]
        # The gradient of `split` is one concatenation, and that of slices a sum of padded vectors.
        parts = zip(xp.split(params, starts, -1) if starts else [params], self._shapes, strict=True)
        arrays = (part.reshape(params.shape[:-1] + shape) for part, shape in parts)
        if isinstance(params, np.ndarray):
            arrays = (array[()] for array in arrays)
        leaves = zip(self._is_parameter, constants, strict=True)
        return self._structure.unflatten([next(arrays) if keep else leaf for keep, leaf in leaves])

    # Compiled programs use only `ravel` and `unravel`, so trees of one layout share them.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ParameterTree) and self._get_layout() == other._get_layout()

    def __hash__(self) -> int:
        return hash(self._get_layout())

    def _get_layout(self) -> tuple[Any, ...]:
        return self._structure, self._is_parameter, self._shapes


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, int | float | np.number) for v in value)


def _convert_vector(value: Any) -> Any:
    """Read a list of numbers or a series as one array, as SciPy does."""
    is_vector = _is_number_list(value) or hasattr(value, "to_numpy")
    return np.asarray(value, np.float64) if is_vector else value


def _format_path(path: tuple[Any, ...]) -> str:
    parts = (
        f"[{key.idx}]" if hasattr(key, "idx") else f".{jax.tree_util.keystr((key,), simple=True)}"
        for key in path
    )
    text = "".join(parts)
    return text[1:] if text.startswith(".") else f"params{text}"


def _select_parameters(tree: PyTree) -> tuple[bool, ...]:
    """In an Equinox module, only float arrays are parameters: a Python float is a setting."""
    module_type = getattr(sys.modules.get("equinox"), "Module", ())
    flags: list[bool] = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, module_type)):
        leaves = jax.tree.leaves(node)
        kinds = list(map(_get_dtype_kind, leaves))
        if "c" in kinds:
            cause = "initial_params must be real: pass real and imaginary parts separately"
            raise InputTypeError(cause, argument="initial_params")
        is_float_array = [
            kind == "f" and hasattr(leaf, "dtype") for kind, leaf in zip(kinds, leaves, strict=True)
        ]
        is_module = isinstance(node, module_type) and any(is_float_array)
        flags += is_float_array if is_module else [kind in "fi" for kind in kinds]
    return tuple(flags)


def _get_dtype_kind(leaf: Any) -> str:
    if is_jax_array(leaf):  # bfloat16 and PRNG keys have no NumPy kind
        is_float = jax.dtypes.issubdtype(leaf.dtype, np.floating)
        return "f" if is_float else getattr(leaf.dtype, "kind", "O")
    is_numeric = isinstance(leaf, int | float | complex | np.ndarray | np.generic)
    return np.asarray(leaf).dtype.kind if is_numeric else "O"
