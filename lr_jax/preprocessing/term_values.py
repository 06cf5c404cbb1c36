"""Arguments that hold one value for each term: penalty strengths, their factors, and bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import jax

from lr_jax._utils.arrays import is_traced
from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing.schema import Schema


def expand_term_values(value: Any, schema: Schema, argument: str, default: float = 0.0) -> Any:
    """Expand a number, one number for each term, or a mapping by name to shape (schema.width,).

    A key is a term (`zone[north]`), else a formula term (`age:zone`), else a column, which selects
    every term computed from it. The more specific key wins, and terms without a key get `default`.
    A pandas Series indexed by names is a mapping. Traced numbers give a traced result.
    """
    value = _to_mapping(value)
    if not isinstance(value, Mapping):
        values = _to_array(value, argument)
        if values.shape not in ((), (schema.width,)):
            raise InputValueError(
                f"{argument} must be one number, or one for each of the {schema.width:,} "
                f"coefficients, or a dict by name; its shape is {values.shape}",
                argument=argument,
            )
        return values + np.zeros(schema.width, values.dtype)
    numbers = [_to_array(number, argument) for number in (*value.values(), default)]
    if any(number.shape for number in numbers):
        raise InputTypeError(f"each value of {argument} must be one number", argument=argument)
    key_indices, is_known = _match_keys(list(map(str, value)), schema)
    if unknown := [str(key) for key, known in zip(value, is_known, strict=True) if not known]:
        raise InputValueError(
            f"{argument} names {format_list(unknown)}, which is not a column or a term; the terms "
            f"are {format_list(schema.terms)}",
            argument=argument,
            column=unknown[0],
        )
    xp = jax.numpy if any(map(is_traced, numbers)) else np
    return xp.stack(numbers)[key_indices]


def expand_strengths(value: Any, schema: Schema, argument: str, default: float = 0.0) -> Any:
    """Return one penalty strength for each parameter, with the intercept's 0 first."""
    if type(value) in (float, int) and 0 <= value < np.inf:  # the usual case, kept cheap
        strengths = np.full(1 + schema.width, float(value))
        strengths[0] = 0
        return strengths
    strengths = expand_term_values(value, schema, argument, default)
    if is_traced(strengths):
        return jax.numpy.concat([jax.numpy.zeros(1), strengths])
    if (invalid := strengths[~((strengths >= 0) & (strengths < np.inf))]).size:
        cause = f"{argument} must be finite and not negative, but it has {invalid[0]:g}"
        raise InputValueError(cause, argument=argument)
    return np.append(0.0, strengths)


def select_penalized_labels(
    penalties: Mapping[str, Any], schema: Schema, expanded: Schema
) -> frozenset[str]:
    """Return the labels of the blocks whose categories get a term for every level.

    `schema` has reference coding, and `expanded` is the same with every block penalized. A vector
    or a key that fits `schema`'s own terms keeps them, since it gives each its own strength.
    """
    labels: set[str] = set()
    for argument, penalty in penalties.items():
        penalty = _to_mapping(penalty)
        if isinstance(penalty, Mapping):
            keys = [str(key) for key, strength in penalty.items() if _is_positive(strength)]
            keys = [key for key in keys if key in schema.term_slices or key not in schema.terms]
            is_named = _match_keys(keys, expanded)[0] >= 0
            labels.update(k for k, span in expanded.term_slices.items() if is_named[span].any())
        elif (shape := _to_array(penalty, argument).shape) == (schema.width,) != (expanded.width,):
            return frozenset()
        elif shape or _is_positive(penalty):
            labels.update(schema.term_slices)
    return frozenset(labels)


def center_lasso_categories(
    params: FloatArray, schema: Schema, l2: FloatArray, l1: FloatArray
) -> FloatArray:
    """Return the lasso solution of least norm, for a model with an intercept and no bounds.

    Moving a constant from all of a category's levels to the intercept changes no fitted value. The
    l1 penalty is least anywhere between two median coefficients, so the solver's choice there
    depends on the order of the levels, and with it the prediction for an unseen level. Every
    array has the intercept first.
    """
    params = params.copy()
    for block in schema.blocks if schema.categorical_names else ():
        span = schema.term_slices[block.label]
        span = slice(span.start + 1, span.stop + 1)
        is_full_main_effect = len(block.factors) == 1 and block.factors[0].full
        if not is_full_main_effect or l2[span].any() or not l1[span].any():
            continue
        for row in np.atleast_2d(params):
            order = np.argsort(row[span])
            fractions = l1[span][order].cumsum() / l1[span].sum()
            low, high = row[span][order][fractions.searchsorted([0.5 - 1e-12, 0.5 + 1e-12])]
            if low < high:
                shift = np.clip(row[span].mean(), low, high)
                row[span] -= shift
                row[0] += shift
    return params


def match_terms(schema: Schema, whole: Schema) -> IntArray:
    """Return the index among the terms of `whole` of each term of one of its training splits.

    A split may spell a merged level differently. Such a term gets the first of its column.
    """
    if schema.features is None:
        return np.arange(schema.width)
    indices = {term: index for index, term in enumerate(whole.terms)}
    matches = [
        indices.get(term, whole.term_slices[block.label].start)
        for block in schema.blocks
        for term in block.terms
    ]
    return np.array(matches, np.intp)


def _match_keys(keys: list[str], schema: Schema) -> tuple[np.ndarray, list[bool]]:
    """Return the index of the key that selects each term, or −1, and whether each key is known."""
    term_indices = {term: index for index, term in enumerate(schema.terms)}
    column_slices: dict[str, list[slice]] = {}
    for block in schema.blocks:
        for name in {name for factor in block.factors for name in factor.expression.column_names}:
            column_slices.setdefault(name, []).append(schema.term_slices[block.label])
    key_indices = np.full(schema.width, -1)
    # Columns are assigned first and terms last, so that the more specific key overwrites.
    ranks = [2 if k in term_indices else 1 if k in schema.term_slices else 0 for k in keys]
    for index in np.argsort(ranks, kind="stable").tolist():
        key, rank = keys[index], ranks[index]
        if rank:
            key_indices[term_indices[key] if rank == 2 else schema.term_slices[key]] = index
        else:
            for span in column_slices.get(key, ()):
                key_indices[span] = index
    return key_indices, [
        rank > 0 or key in column_slices for key, rank in zip(keys, ranks, strict=True)
    ]


def _to_mapping(value: Any) -> Any:
    is_named_series = getattr(getattr(value, "index", None), "inferred_type", None) == "string"
    return value.to_dict() if is_named_series else value


def _to_array(value: Any, argument: str) -> Any:
    try:
        if value is None or isinstance(value, str):
            raise TypeError
        return value if is_traced(value) else np.asarray(value, np.float64)
    except TypeError, ValueError:
        raise InputTypeError(
            f"{argument} must be a number, one for each coefficient, or a dict by name, "
            f"not {value!r}",
            argument=argument,
        ) from None


def _is_positive(strength: Any) -> bool:
    """A traced strength counts as positive. Invalid ones are rejected by `expand_term_values`."""
    return is_traced(strength) or bool(np.any(np.asarray(strength) != 0))
