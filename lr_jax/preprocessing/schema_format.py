"""The fields of a `Schema` as JSON values. Parsing raises nothing but ValueError."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lr_jax.preprocessing.bases import PolynomialBasis, SplineBasis
from lr_jax.preprocessing.columns import KINDS
from lr_jax.preprocessing.design import Factor, TermBlock
from lr_jax.preprocessing.expressions import Expression, parse_expression
from lr_jax.preprocessing.features import Feature
from lr_jax.preprocessing.formula import MAX_DEGREE, MAX_INTERACTION_ORDER, MAX_SPLINE_DF

MISSING_POLICIES = ("error", "drop", "impute")
UNSEEN_POLICIES = ("error", "baseline", "auto")


def format_schema_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    content = dict(fields)
    if fields["features"] is not None:
        content["features"] = [_to_json(asdict(feature)) for feature in fields["features"]]
    if fields["design"] is not None:
        content["design"] = [
            {"label": block.label, "factors": list(map(_format_factor, block.factors))}
            for block in fields["design"]
        ]
    return content


def parse_schema_fields(content: Any) -> dict[str, Any]:
    """Validate and restore the fields. The keys that version 1 lacks have defaults."""
    get = functools.partial(_get_field, content)
    width, named, missing = get("width", int), get("named", bool), get("missing", str)
    features, design = get("features", list | None), get("design", list | None, None)
    features = None if features is None else tuple(map(_parse_feature, features))
    by_name = {feature.name: feature for feature in features or ()}
    design = None if design is None else tuple(_parse_block(block, by_name) for block in design)
    is_imputed = missing == "impute"
    has_valid_fills = all((feature.fill is not None) == is_imputed for feature in features or ())
    _check_field(missing in MISSING_POLICIES and has_valid_fills, "missing-value policy")
    _check_field(
        (unseen := get("unseen", str, "error")) in UNSEEN_POLICIES, "policy for unseen levels"
    )
    if features is None:
        _check_field(width >= 0 and not (named or is_imputed), "columns")
    else:
        blocks = [feature.to_factor() for feature in features] if design is None else design
        _check_field(
            len(by_name) == len(features) and sum(b.width for b in blocks) == width, "columns"
        )
    is_numeric = design is None and all(feature.kind == "number" for feature in features or ())
    _check_field(named or is_numeric, "columns")
    return {
        "width": width,
        "features": features,
        "named": named,
        "missing": missing,
        "offset": get("offset", str | bool),
        "exposure": get("exposure", str | bool, False),
        "unseen": unseen,
        "design": design,
        "typed": get("typed", bool, False),
    }


def _to_json(content: dict[str, Any]) -> dict[str, Any]:
    return {key: list(v) if isinstance(v, tuple) else v for key, v in content.items()}


def _format_factor(factor: Factor) -> dict[str, Any]:
    if factor.levels:
        return {"category": factor.label, "full": factor.full, "penalized": factor.penalized}
    key = "column" if factor.expression.kind == "column" else "expression"
    state = _to_json(factor.basis._asdict()) if factor.basis else {}
    return {"label": factor.label, key: factor.expression.text, **state}


def _parse_feature(content: Any) -> Feature:
    get = functools.partial(_get_field, content)
    fill = get("fill", int | float | str | list | None)
    feature = Feature(
        get("name", str),
        get("kind", str),
        tuple(get("levels", list)),
        get("exact", bool),
        _parse_numbers(fill) if isinstance(fill, list) else fill,
        get("size", int, 0),
        get("full", bool, False),
        get("penalized", bool, False),
    )
    levels, is_list = feature.levels, feature.kind == "list"
    _check_field(
        feature.kind in KINDS and (feature.size > 1 if is_list else not feature.size), "columns"
    )
    _check_field(bool(levels) == (feature.kind == "category"), "levels")
    _check_field(all(isinstance(level, str) for level in levels), "levels")
    _check_field(len(set(levels)) == len(levels), "levels")
    _check_field(len(levels) == 2 or feature.full == feature.penalized, "levels")
    if fill is not None and levels:
        _check_field(fill in levels, "missing-value policy")
    elif fill is not None:
        _check_field(isinstance(fill, list) == is_list, "missing-value policy")
        fills = _parse_numbers(fill if is_list else [fill])
        _check_field(len(fills) == (feature.size or 1), "missing-value policy")
    return feature


def _parse_block(content: Any, features: dict[str, Feature]) -> TermBlock:
    factors = _get_field(content, "factors", list)
    _check_field(1 <= len(factors) <= MAX_INTERACTION_ORDER, "formula")
    label = _get_field(content, "label", str)
    return TermBlock(label, tuple(_parse_factor(factor, features) for factor in factors))


def _parse_factor(content: Any, features: dict[str, Feature]) -> Factor:
    get = functools.partial(_get_field, content)
    if (name := get("category", str | None, None)) is not None:
        _check_field(name in features and bool(features[name].levels), "formula")
        factor = features[name].to_factor()
        factor = replace(factor, full=get("full", bool), penalized=get("penalized", bool))
        _check_field(factor.full or not factor.penalized or len(factor.levels) == 2, "formula")
        return factor
    if "column" in content:
        expression = Expression.from_column(get("column", str))
    else:
        expression = parse_expression(get("expression", str))
    _check_field(all(name in features for name in expression.column_names), "formula")
    basis: Any = None
    if "knots" in content:
        basis = SplineBasis(_parse_numbers(get("knots", list)), get("degree", int))
        _check_field(basis.degree <= MAX_DEGREE, "formula")
    elif "centers" in content:
        basis = PolynomialBasis(*(_parse_numbers(get(key, list)) for key in ("centers", "norms")))
    _check_field(basis is None or (basis.size <= MAX_SPLINE_DF and basis.is_valid), "formula")
    list_size = max(features[name].size for name in expression.column_names)
    _check_field(not list_size or (expression.kind == "column" and basis is None), "formula")
    return Factor(get("label", str), expression, basis=basis, list_size=list_size)


def _parse_numbers(values: list[Any]) -> tuple[float, ...]:
    _check_field(
        all(type(value) in (int, float) and abs(value) < 1e308 for value in values), "numbers"
    )
    return tuple(map(float, values))


def _get_field(content: Any, key: str, expected_type: Any, default: Any = ...) -> Any:
    if not isinstance(content, dict):
        raise ValueError(f"its schema has a {type(content).__name__} in place of an object")
    value = content.get(key, default)
    if value is ...:
        raise ValueError(f"its schema has no {key!r}")
    if not isinstance(value, expected_type) or (expected_type is int and isinstance(value, bool)):
        raise ValueError(f"the key {key!r} of its schema holds a {type(value).__name__}")
    return value


def _check_field(condition: bool, subject: str) -> None:
    if not condition:
        raise ValueError(f"something is wrong with its {subject}")
