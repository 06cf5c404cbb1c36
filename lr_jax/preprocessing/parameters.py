"""Validating the arguments that hold one value for each coefficient."""

import weakref
from typing import Any

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing.schema import Schema

# Arrays and tracers cannot carry names, so those that `argmin` returns are listed by identity.
_coef_schemas: dict[int, Schema] = {}


def register_coef(coef: Any, schema: Schema) -> None:
    """Remember the terms of `coef` for as long as it exists."""
    if schema.named:
        _coef_schemas[id(coef)] = schema
        weakref.finalize(coef, _coef_schemas.pop, id(coef), None)


def reorder_coef(coef: Any, schema: Schema) -> Any:
    """Return registered coefficients in the order of `schema`'s terms, and any others unchanged."""
    source = _coef_schemas.get(id(coef))
    if source is None or not schema.named or source.terms == schema.terms:
        return coef
    if set(source.terms) != set(schema.terms):
        raise InputValueError(
            f"coef belongs to the terms {format_list(source.terms)}, but this problem has "
            f"{format_list(schema.terms)}",
            argument="coef",
        )
    indices = {term: index for index, term in enumerate(source.terms)}
    return coef[..., np.array([indices[term] for term in schema.terms])]


def match_fit(
    fit: Any, schema: Schema, classes: Any, predictor_shape: tuple[int, ...]
) -> tuple[Any, Any]:
    """Return the fit's (coef, intercept) for these terms and classes, by name; new ones are 0."""
    coef, intercept = fit.coef, fit.intercept
    if schema.named and fit.schema.named and fit.terms != schema.terms:
        if (
            schema.terms
            and fit.terms
            and not set(schema.column_names) & set(fit.schema.column_names)
        ):
            cause = (
                f"the fit has the terms {format_list(fit.terms)}, not {format_list(schema.terms)}"
            )
            raise InputValueError(cause, argument="init")
        coef = _take_by_name(coef.T, fit.terms, schema.terms).T
    if not (classes and fit.classes) or fit.classes == classes:
        return coef, intercept
    if predictor_shape == (len(classes),) and coef.shape[:-1] == (len(fit.classes),):
        return tuple(_take_by_name(v, fit.classes, classes) for v in (coef, intercept))  # type: ignore[return-value]
    is_reversed = fit.classes == classes[::-1] and fit.link == "sigmoid"
    return (-coef, -intercept) if is_reversed else (coef, intercept)


def _take_by_name(values: FloatArray, names: Any, requested_names: Any) -> FloatArray:
    indices = {name: index for index, name in enumerate(names)}
    padded = np.concatenate([values, np.zeros((1, *values.shape[1:]))])
    return padded[[indices.get(name, -1) for name in requested_names]]


def pack_params(
    point: Any, predictor_shape: tuple[int, ...], schema: Schema, has_intercept: bool
) -> FloatArray:
    """Return a pair (coef, intercept) as one array, with the intercept first."""
    if not isinstance(point, tuple | list) or len(point) != 2:
        raise InputTypeError("init must be a Fit or a pair (coef, intercept)", argument="init")
    coef, intercept = np.atleast_1d(np.asarray(point[0], float)), np.asarray(point[1], float)
    shape = (*predictor_shape, schema.width)
    if coef.shape != shape or intercept.shape not in ((), predictor_shape or (1,)):
        raise InputValueError(
            f"coef and intercept must have the shapes {shape} and {predictor_shape}, "
            f"not {coef.shape} and {intercept.shape}",
            argument="init",
        )
    params = np.empty((*predictor_shape, 1 + schema.width))
    params[..., 0], params[..., 1:] = intercept.squeeze() * has_intercept, coef
    if not np.isfinite(params).all():
        raise InputValueError("coef and intercept must be finite", argument="init")
    return params
