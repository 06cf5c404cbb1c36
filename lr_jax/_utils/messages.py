"""Messages whose options and row indices are data, so each interface can spell them its way."""

import json
from collections.abc import Callable, Iterator
from string.templatelib import Template, convert
from typing import NamedTuple, Self


class Option(NamedTuple):
    """A keyword argument that a message recommends, such as `missing="drop"` or `positive=`."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return f"{self.name}={json.dumps(self.value, ensure_ascii=False)}"
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


class RowIndex(NamedTuple):
    """The zero-based index of a data row."""

    value: int

    def __str__(self) -> str:
        return str(self.value)


class Message(str):
    """The Python spelling of a message, built from strings, t-strings and other messages."""

    parts: tuple[str | Option | RowIndex, ...]

    def __new__(cls, *sources: object) -> Self:
        parts = tuple(part for source in sources for part in _split_parts(source))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def format_with(self, format_field: Callable[[Option | RowIndex], str]) -> str:
        """Return the text with each field respelled. Users' text is never rewritten."""
        return "".join(p if isinstance(p, str) else format_field(p) for p in self.parts)


def _split_parts(source: object, format_spec: str = "") -> Iterator[str | Option | RowIndex]:
    match source:
        case Message():
            yield from source.parts
        case Option() | RowIndex():
            yield source
        case Template():
            for item in source:
                if isinstance(item, str):
                    yield item
                else:
                    yield from _split_parts(convert(item.value, item.conversion), item.format_spec)
        case _:
            yield format(source, format_spec)
