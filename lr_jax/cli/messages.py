"""The library's messages, with options as flags and rows counted from 1."""

import re
import shlex
import sys

from lr_jax._utils.formatting import escape_control_characters
from lr_jax._utils.messages import Message, Option, RowIndex
from lr_jax.errors import InputError


def format_message(source: object) -> str:
    """Format a message, error or warning: `missing="drop"` becomes `--missing drop`."""
    if isinstance(source, InputError):
        source = source.message
    elif isinstance(source, Warning) and source.args:
        source = source.args[0]
    return escape_control_characters(Message(source).format_with(_format_field))


def print_diagnostic(*sources: object) -> None:
    if sys.stderr is not None:  # if it is closed, print would fall back to standard output
        print("lr-jax: ", *map(format_message, sources), sep="", file=sys.stderr)


def quote_column_name(name: str) -> str:
    """Quote `name` as one field of a list flag's CSV value."""
    return '"{}"'.format(name.replace('"', '""')) if re.search('^"|,', name) else name


def _format_field(field: Option | RowIndex) -> str:
    if isinstance(field, RowIndex):
        return f"{field.value + 1:,}"
    if field.name == "init":  # which has no flag
        return str(field)
    flag = field.name.replace("_", "-")
    match field.value:
        case False:
            return f"--no-{flag}"
        case value if value is True or value is ...:
            return f"--{flag}"
        case {**mapping}:
            return _format_field(Option(field.name, [f"{k}={v}" for k, v in mapping.items()]))
        case [*values] if flag != "na":
            return f"--{flag} {shlex.quote(','.join(quote_column_name(str(v)) for v in values))}"
        case [value] | value:
            return f"--{flag} {shlex.quote(str(value))}"
