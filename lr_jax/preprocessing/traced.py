"""Data that JAX is tracing. It has a shape but no values, so a placeholder is validated instead."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
lazy import jax

from lr_jax._utils.typing import Array
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputTypeError, InputValueError

# Options whose encoding reads these arguments, and so would be fitted to the placeholders.
_CONFLICTS = {
    "standardize": ("X", "weights"),
    "class_weight": ("y", "weights"),
    "exposure": ("offset",),
}


def select_traced_data(arguments: Mapping[str, Any]) -> dict[str, Array]:
    """Return those of X, y, weights and offset in `Problem`'s arguments that are traced."""
    names = ("X", "y", "weights", "offset")
    traced = {n: arguments[n] for n in names if isinstance(arguments[n], jax.core.Tracer)}
    for option, conflicting in _CONFLICTS.items() if traced else ():
        is_set = arguments[option] is not None and arguments[option] is not False
        if is_set and (conflicts := [name for name in conflicting if name in traced]):
            raise InputTypeError(
                f"{option} cannot be combined with a traced {conflicts[0]}", argument=option
            )
    return traced


def encode_traced_target(y: Array, loss: Any) -> Array:
    """Code two classes as 0 and 1, as the encoder would, and give NaN where it would refuse."""
    if loss.target == "class" and (y.ndim < 2 or not loss.is_shift_invariant):
        raise InputTypeError(
            "the number of classes sets the shape of the result, so traced labels cannot give it",
            argument="y",
            remedy="Use problem.replace(y=labels) on a problem that has every class, or pass "
            "jax.nn.one_hot(labels, class_count) to softmax",
        )
    if loss.target != "binary":
        return y
    low, high, where = y.min(), y.max(), jax.numpy.where
    has_two_classes = ((y == low) | (y == high)).all() & (low < high)
    return where((low >= 0) & (high <= 1), y, where(has_two_classes, y == high, np.nan))


def encode_traced_labels(y: Array, classes: tuple[Any, ...], is_softmax: bool) -> Array:
    """Match traced labels with numeric `classes` that are known from concrete ones."""
    if y.ndim != 1 or not all(isinstance(label, int | float) for label in classes):
        return y
    matches = y[:, None] == np.array(classes, np.float64)
    if is_softmax:
        return matches / matches.sum(axis=1, keepdims=True)
    if len(classes) != 2:
        return y
    return jax.numpy.where(matches.any(axis=1).all(), matches[:, 1], y)


def create_placeholders(traced: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """0.5 is a valid weight, proportion and count. Class probabilities must add up to 1."""
    return {
        name: np.full(
            value.shape, 1 / max(value.shape[1], 2) if name == "y" and value.ndim == 2 else 0.5
        )
        for name, value in traced.items()
    }


def substitute_traced_data(
    data: PartitionedData, block: RowBlock, traced: Mapping[str, Array]
) -> PartitionedData:
    """Replace the placeholders in `block`, which holds all rows of `data`."""
    if any(value.ndim and len(value) != block.row_count for value in traced.values()):
        raise InputValueError("traced data cannot be combined with rows dropped for missing values")
    changes: dict[str, Any] = {}
    for name, value in traced.items():
        if name == "X":
            changes[name] = DenseMatrix(value.reshape(block.X.shape))
        else:
            shape = np.shape(getattr(block, name))
            changes[name] = value.reshape(-1, *shape[1:]) + np.zeros(shape, np.float32)
    return replace(data, partitions=(block._replace(**changes),))
