"""What a model records of how its data was read, so that new files are read the same way."""

import json
import sys
from typing import Any, TypedDict

from lr_jax.errors import InputValueError
lazy from lr_jax.preprocessing.batch import is_scan

METADATA_KEY = b"lr_jax.input_format"  # in the schema of a table that `read` returned


class TextFormat(TypedDict, total=False):
    """The conventions of a delimited file. Empty for any other input."""

    separator: str
    decimal: str  # absent if no number had a decimal or grouping mark
    date_formats: dict[str, str]  # by column


class InputFormat(TypedDict, total=False):
    na: list[str]
    text_format: TextFormat
    is_decimal_assumed: bool  # every marked number, such as 5.267, is valid under both marks


def describe_input(X: Any, weights: Any) -> dict[str, Any]:
    """Return the fields of a Fit that record how the arguments of its Problem were read."""
    input_format = X.get_input_format() if is_scan(X) else _get_table_format(X)
    return {
        "na": tuple(input_format.get("na", ())),
        "text_format": input_format.get("text_format", {}),
        "weights_column": weights if isinstance(weights, str) else None,
    }


def check_decimal_mark(X: Any, text_format: TextFormat) -> None:
    """Raise if `read` assumed another decimal mark for the table X than the model's."""
    if "decimal" in text_format and (table_format := _get_table_format(X)).get(
        "is_decimal_assumed"
    ):
        actual, expected = table_format["text_format"]["decimal"], text_format["decimal"]
        if actual != expected:
            raise InputValueError(
                f"the numbers in X were assumed to have the decimal mark {actual!r}, but the "
                f"model's training file had {expected!r}",
                argument="X",
                remedy="Read the file with lr.read(path, model=fit), or with decimal=",
            )


def _get_table_format(X: Any) -> InputFormat:
    arrow = sys.modules.get("pyarrow")
    metadata = X.schema.metadata if arrow and isinstance(X, arrow.Table) else None
    return json.loads((metadata or {}).get(METADATA_KEY, "{}"))
