"""The model file: versioned JSON with exact numbers, and no code or training rows.

This module converts between the file and the fields of a `Fit`.
"""

import json
import math
import os
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError
from lr_jax.io.atomic_write import write_atomically
from lr_jax.io.file_kinds import (
    MAX_MODEL_BYTES,
    MODEL_FORMAT,
    FileKind,
    check_replaceable,
    detect_kind,
)
from lr_jax.losses.links import BINARY_LINKS, INVERSE_LINKS, MULTICLASS_LINKS
from lr_jax.preprocessing.schema import Schema
from lr_jax.status import Status

VERSION = 2
MAX_BYTES = MAX_MODEL_BYTES
MAX_COEFFICIENT_COUNT = 2**31
MIN_SPARSE_COEFFICIENT_COUNT = 1000  # below this, a plain list is small and easier to read

# Stated here so that loading needs no JAX. A user's loss never has one of these names.
BUILT_IN_LINKS = {
    "quadratic": "identity",
    "logistic": "sigmoid",
    "squared_sigmoid": "sigmoid",
    "softmax": "softmax",
    "poisson": "exp",
    "probit": "probit",
    "cloglog": "cloglog",
    "gamma": "exp",
    "tweedie": "exp",
    "negative_binomial": "exp",
    "ordinal": "ordinal",
    "huber": "identity",
    "quantile": "identity",
    "hinge": None,
}
_SCALAR_TYPES: dict[str, Any] = {
    "loss": str,
    "link": str | None,
    "message": str,
    "n": int,
    "n_iter": int,
    "target": str | None,
    "weights_column": str | None,
}
_FLOAT_FIELDS = ("cutoff", "objective", "grad_norm", "passes")  # null stands for NaN
_TEXT_LIST_FIELDS = ("aliased", "notes", "na")
_DATE_TYPES: dict[str, type[date]] = {"datetime": datetime, "date": date}  # the subclass first


def write_model(fields: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    floats = {name: float(fields[name]) for name in _FLOAT_FIELDS}
    content = {
        "format": MODEL_FORMAT,
        "version": VERSION,
        **{name: fields[name] for name in ("status", *_SCALAR_TYPES, "classes")},
        **{name: fields[name] for name in (*_TEXT_LIST_FIELDS, "text_format")},
        **{name: value if math.isfinite(value) else None for name, value in floats.items()},
        "schema": fields["schema"].to_dict(),
        "auxiliary_params": fields["auxiliary_params"],
        "intercept": fields["intercept"],
        "coef": _encode_coef(np.asarray(fields["coef"], np.float64)),
    }
    text = json.dumps(content, indent=1, allow_nan=False, default=_encode_value) + "\n"
    if len(text) > MAX_BYTES:
        raise InputValueError(
            f"the model takes {len(text):,} bytes, and a model file at most {MAX_BYTES:,}"
        )
    check_replaceable(path, FileKind.MODEL)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    name = repr(os.fspath(path))
    content = _read_json(Path(path), name)
    if (version := content.get("version")) not in range(1, VERSION + 1):
        raise InputValueError(
            f"{name} has format version {version!r}, and this lr_jax reads versions 1 to "
            f"{VERSION}. A file from a newer release needs that release: upgrade lr_jax"
        )
    try:
        return _decode_fields(_migrate_version_1(content) if version == 1 else content)
    except KeyError as error:
        raise InputValueError(f"{name} is damaged: it has no {error}") from None
    except (TypeError, ValueError, OverflowError, AttributeError, IndexError) as error:
        raise InputValueError(f"{name} is damaged: {error}") from None


def _read_json(path: Path, name: str) -> dict[str, Any]:
    """Reject a foreign file or an endless stream before parsing, which takes 30 times its size."""
    with path.open("rb") as file:
        data = bytearray(file.read(2**16))
        if detect_kind(bytes(data)) != FileKind.JSON:
            raise InputValueError(f"{name} is not a model file, or is truncated: it is not JSON")
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        while max(size, len(data)) <= MAX_BYTES and (chunk := file.read(2**20)):
            data += chunk
    if max(size, len(data)) > MAX_BYTES:
        raise InputValueError(f"{name} is larger than any model file ({MAX_BYTES:,} bytes at most)")
    try:
        content = json.loads(data) if f'"{MODEL_FORMAT}"'.encode() in data else {}
    except (ValueError, RecursionError) as error:
        raise InputValueError(f"{name} is truncated or damaged: it is not JSON ({error})") from None
    if content.get("format") != MODEL_FORMAT:
        raise InputValueError(f"{name} is not an lr_jax model file, or is truncated")
    return content


def _migrate_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of version 2. `Schema.from_dict` migrates the schema."""
    return content | {"weights_column": None, "text_format": {}, "auxiliary_params": {}}


def _encode_value(value: Any) -> Any:
    """Convert a value that JSON lacks: a date, or a NumPy scalar or array."""
    for tag, date_type in _DATE_TYPES.items():
        if isinstance(value, date_type):
            return {tag: value.isoformat()}
    if not hasattr(value, "tolist"):
        raise TypeError(f"a model file cannot hold the {type(value).__name__} {value!r}")
    return value.tolist()


def _encode_coef(coef: FloatArray) -> Any:
    indices = np.flatnonzero(coef.view(np.uint64))  # by bit pattern, which preserves −0.0
    if coef.size < MIN_SPARSE_COEFFICIENT_COUNT or 2 * len(indices) > coef.size:
        return coef
    return {"shape": coef.shape, "indices": indices, "values": coef.flat[indices]}


def _decode_fields(content: dict[str, Any]) -> dict[str, Any]:
    for name, expected_type in _SCALAR_TYPES.items():
        _check_field(isinstance(content[name], expected_type), name)
    for name in _TEXT_LIST_FIELDS:
        _check_field(isinstance(content[name], list) and all(map(_is_text, content[name])), name)
    link, schema = content["link"], Schema.from_dict(content["schema"])
    _check_field(link in (None, *INVERSE_LINKS), "link")
    _check_field(link == BUILT_IN_LINKS.get(content["loss"], link), "link")
    floats = {n: math.nan if content[n] is None else float(content[n]) for n in _FLOAT_FIELDS}
    cutoff = floats["cutoff"]
    _check_field(0 <= cutoff <= 1 if link in BINARY_LINKS else math.isfinite(cutoff), "cutoff")
    classes = _decode_classes(content["classes"], is_multiclass=link in MULTICLASS_LINKS)
    intercept = _decode_array(content["intercept"])
    shape = (len(classes or ()),) if link == "softmax" else () if link else intercept.shape[:1]
    _check_field(intercept.shape == shape, "coefficients")
    auxiliary_params = {n: _decode_array(v)[()] for n, v in content["auxiliary_params"].items()}
    if link == "ordinal":
        thresholds = auxiliary_params["thresholds"]
        is_ordered = (
            thresholds.shape == (len(classes or ()) - 1,) and (np.diff(thresholds) >= 0).all()
        )
        _check_field(is_ordered, "thresholds")
    return {
        **{name: content[name] for name in _SCALAR_TYPES},
        **{name: tuple(content[name]) for name in _TEXT_LIST_FIELDS},
        **floats,
        "status": Status(content["status"]),
        "schema": schema,
        "classes": classes,
        "text_format": _validate_text_format(content["text_format"]),
        "auxiliary_params": auxiliary_params,
        "intercept": intercept[()],
        "coef": _decode_coef(content["coef"], (*shape, schema.width)),
    }


def _decode_array(values: Any) -> FloatArray:
    array = np.array(values, np.float64)
    _check_field(np.isfinite(array).all(), "numbers")
    return array


def _decode_coef(content: Any, shape: tuple[int, ...]) -> FloatArray:
    if not isinstance(content, dict):
        _check_field((coef := _decode_array(content)).shape == shape, "coefficients")
        return coef
    indices, values, size = content["indices"], _decode_array(content["values"]), math.prod(shape)
    _check_field(tuple(content["shape"]) == shape and size <= MAX_COEFFICIENT_COUNT, "coefficients")
    are_valid = all(type(index) is int and 0 <= index < size for index in indices)
    _check_field(
        are_valid and (len(indices),) == (len(set(indices)),) == values.shape, "coefficients"
    )
    coef = np.zeros(shape)
    coef.flat[indices] = values
    return coef


def _decode_classes(content: Any, is_multiclass: bool) -> tuple[Any, ...] | None:
    if content is None and not is_multiclass:
        return None
    _check_field(isinstance(content, list), "classes")
    classes = tuple(map(_decode_label, content))
    has_valid_count = len(classes) >= 2 if is_multiclass else len(classes) == 2
    _check_field(has_valid_count and len(set(classes)) == len(classes), "classes")
    return classes


def _decode_label(label: Any) -> Any:
    if isinstance(label, dict):
        [(tag, text)] = label.items()
        return _DATE_TYPES[tag].fromisoformat(text)
    _check_field(isinstance(label, str | int | float), "classes")
    return label


def _validate_text_format(content: dict[str, Any]) -> dict[str, Any]:
    texts = content.get("separator", ""), *content.get("date_formats", {}).values()
    _check_field(
        content.get("decimal", ".") in (".", ",") and all(map(_is_text, texts)), "text_format"
    )
    return content


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _check_field(is_valid: object, part: str) -> None:
    if not is_valid:
        raise ValueError(f"invalid value in its {part}")
