"""The options that `read` and `scan` share, and the matching of column names."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
lazy from difflib import get_close_matches

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option
from lr_jax.errors import InputValueError
from lr_jax.io.input_format import TextFormat

MAX_COLUMN_COUNT = 20_000
EXPECTED_KINDS = ("number", "date", "duration", "time", "boolean")


@dataclass
class ReadOptions:
    """See `read` for the meaning of each field."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    na: Sequence[str] = ()
    encoding: str = "utf-8"
    date_format: str | None = None
    sheet: str | None = None
    expect: Mapping[str, str | Collection[str]] = field(default_factory=dict)
    # Internal options.
    training_format: TextFormat = field(default_factory=TextFormat)  # resolves ambiguous cells
    keeps_stored_types: bool = False  # of Parquet columns
    has_partition_keys: bool = False  # whether directories named key=value are columns

    def __post_init__(self) -> None:
        for name in ("columns", "ignore", "text", "na"):
            if isinstance(value := getattr(self, name), str):
                setattr(self, name, [value])
        self.na = [str(value).strip() for value in self.na]
        if self.separator == r"\t":  # as a shell passes it
            self.separator = "\t"
        separator = self.separator
        kinds = {value for value in self.expect.values() if isinstance(value, str)}
        requirements = {
            "separator": (
                separator is None or (len(separator) == 1 and separator not in '"\r\n'),
                "be one character, such as ';'",
            ),
            "decimal": (self.decimal in (None, ".", ","), "be '.' or ','"),
            "header": (self.header in (None, True, False), "be True or False"),
            "skip": (self.skip is None or self.skip >= 0, "not be negative"),
            "expect": (
                kinds <= set(EXPECTED_KINDS),
                f"hold {format_list(EXPECTED_KINDS)} or lists of labels",
            ),
            "date_format": (
                _is_date_format(self.date_format or "%Y"),
                "be a strptime format with each directive once, such as %d/%m/%Y",
            ),
        }
        for name, (is_valid, requirement) in requirements.items():
            if not is_valid:
                option = Option(name, getattr(self, name))
                raise InputValueError(t"{option} must {requirement}", argument=name)

    def with_model(self, model: Any) -> ReadOptions:
        """Add the missing values, column kinds and text format that the Fit `model` records."""
        if model is None:
            return self
        return replace(
            self,
            na=list(dict.fromkeys([*self.na, *model.na])),
            expect=model.get_column_expectations() | dict(self.expect),
            training_format=model.text_format,
        )

    def select_columns(self, names: Sequence[str]) -> tuple[dict[str, str], set[str]]:
        """Return the columns to read, as {output name: name in the file}, and the text columns."""
        text_columns = {name: request for request, name in match_columns(self.text, names).items()}
        ignored = set(match_columns(self.ignore, names).values())
        if self.columns is None:
            selected = {text_columns.get(name, name): name for name in names}
        else:
            selected = match_columns(self.columns, names)
        selected = {output: name for output, name in selected.items() if name not in ignored}
        if not selected:
            raise InputValueError("no column is left to read", argument="ignore")
        return selected, set(text_columns)

    def get_expectations(self, names: Sequence[str]) -> dict[str, str | Collection[str]]:
        """Return `expect`, keyed by the names in the file, for the columns that it has."""
        matches = match_columns(filter_present_columns(self.expect, names), names)
        return {name: self.expect[request] for request, name in matches.items()}


def _is_date_format(date_format: str) -> bool:
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(date_format), date_format)
    except ValueError, re.PatternError:
        return False
    return True


def normalize_unicode(text: str) -> str:
    """Apply NFC, and replace no-break spaces by spaces."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def _normalize_name(name: str) -> str:
    return normalize_unicode(name).strip().casefold()


def filter_present_columns(requested: Collection[str], names: Sequence[str]) -> list[str]:
    """Return the requested names that match one of `names`."""
    keys = set(map(_normalize_name, names))
    return [request for request in requested if _normalize_name(request) in keys]


def match_columns(requested: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Map each request to its exact match in `names`, else to one up to case and spaces."""
    names_by_key: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        names_by_key.setdefault(_normalize_name(name), []).append(name)
    matches = {}
    for request in requested:
        candidates = names_by_key.get(key := _normalize_name(request), [])
        candidates = [request] if request in candidates else candidates
        if len(candidates) != 1:
            close_keys = [key] if candidates else get_close_matches(key, names_by_key)
            similar = [name for close_key in close_keys for name in names_by_key[close_key]]
            hint = f"did you mean {format_list(similar)}?" if similar else ""
            is_unsplit = len(names) <= 2 and any(key in k.split() for k in names_by_key)
            remedy = t"If spaces separate the columns, pass {Option('separator', ' ')}"
            raise InputValueError(
                f"there is no column {request!r}; {hint or f'it has {format_list(names)}'}",
                column=request,
                remedy=remedy if is_unsplit and not candidates else "",
            )
        matches[request] = candidates[0]
    return matches


def find_column_indices(
    requested: Sequence[str], names: Sequence[str], expected_names: Sequence[str]
) -> list[int]:
    """Return the indices of `requested` in `names`, which must be the first file's names."""
    if difference := sorted(set(names) ^ set(expected_names)):
        raise InputValueError(
            f"its columns differ from the first file's in {format_list(difference)}"
        )
    indices = {name: index for index, name in enumerate(names)}
    duplicates = {name for index, name in enumerate(names) if indices[name] != index}
    if name := next((name for name in requested if name in duplicates), None):
        raise InputValueError(
            f"several columns are named {name!r}",
            column=name,
            remedy=t"Rename one, or pass {Option('ignore', [name])}",
        )
    return [indices[name] for name in requested]


def check_column_count(count: int) -> None:
    if count > MAX_COLUMN_COUNT:
        raise InputValueError(f"it has {count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}")
