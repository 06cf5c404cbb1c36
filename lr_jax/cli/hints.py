"""Checks for defaults of `fit` that may not be what the user intended."""

import re
from argparse import Namespace

import numpy as np
import pyarrow as pa

from lr_jax._utils.messages import Message, Option
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError
from lr_jax.preprocessing.batch import read_target
from lr_jax.preprocessing.columns import NumericColumn

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])id|^index|^row_?(number|names?)?|^unnamed: 0)$|[a-z]I[dD]$"
)


def check_identifiers(head: pa.Table, args: Namespace) -> list[str]:
    """Refuse a unique column that is named as an identifier, and warn of less certain ones."""
    explicit = {args.target, args.weights, args.offset, args.exposure}
    explicit |= {*args.categorical, *args.named_columns}
    warnings: list[str] = []
    for name in (name for name in head.column_names if name not in explicit):
        is_numeric = pa.types.is_integer(head[name].type) or pa.types.is_floating(head[name].type)
        values = _get_numbers(head, name) if is_numeric else np.empty(0)
        if not _is_integral(values) or (distinct_count := len(np.unique(values))) <= 2:
            continue
        is_unique, has_name = distinct_count == len(values), _IDENTIFIER_NAME.search(name)
        option = Option("ignore", [name])
        if is_unique and has_name:
            raise InputValueError(
                f"column {name!r} is unique in each row and named as an identifier, so as a "
                "predictor it could leak the order of the rows",
                column=name,
                remedy=t"Pass {option}, or name it in --columns to use it",
            )
        # n random integers would collide about n²/(2·range) times: here ten times or more.
        if has_name or (is_unique and len(values) ** 2 > 20 * np.ptp(values) and len(values) > 20):
            warnings.append(
                Message(
                    t"Warning: {name!r} looks like an identifier or a row number, and is used as a "
                    t"predictor; {option} leaves it out."
                )
            )
    return warnings


def suggest_exposure(head: pa.Table, link: str | None, offset: str | None) -> list[str]:
    """Under a log link, a positive offset may be an exposure whose logarithm was meant."""
    if link != "exp" or offset is None or not (_get_numbers(head, offset) > 0).all():
        return []
    return [
        Message(
            t"The offset {offset!r} is added as it is. If it is an exposure and not the logarithm "
            t"of one, pass {Option('exposure', offset)} instead."
        )
    ]


def suggest_other_losses(head: pa.Table, target: str) -> list[str]:
    """Name the losses that would suit a numeric target better than least squares."""
    y = _get_numbers(head, target)
    if not len(y) or y.min() < 0:
        return []
    if not _is_integral(y):
        return [f"If {target!r} is a proportion, give --loss logistic."] * bool(y.max() <= 1)
    classes = "; if it numbers classes, --loss softmax" * (len(np.unique(y)) <= 10)
    return [f"If {target!r} is a count, give --loss poisson{classes}."]


def _get_numbers(table: pa.Table, name: str) -> FloatArray:
    column = read_target(table, name)
    if isinstance(column, NumericColumn) and column.kind == "number":
        return column.values[~np.isnan(column.values)]
    return np.empty(0)


def _is_integral(values: FloatArray) -> bool:
    return len(values) > 0 and bool((values == np.round(values)).all())
