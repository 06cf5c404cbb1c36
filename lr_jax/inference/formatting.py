"""The pieces of a printed table, as text and as HTML."""

from html import escape
from typing import NamedTuple

import numpy as np

from lr_jax._utils.formatting import escape_control_characters, format_table


class PrintedTable(NamedTuple):
    lines_above: list[str]
    header: list[str]
    table_rows: list[list[str]]
    lines_below: list[str]

    def to_text(self) -> str:
        above, below = (
            map(escape_control_characters, x) for x in (self.lines_above, self.lines_below)
        )
        return "\n".join([*above, format_table(self.header, self.table_rows), *below])

    def to_html(self) -> str:
        body = "".join(
            f"<tr>{_wrap_in_tags('th', row[:1])}{_wrap_in_tags('td', row[1:])}</tr>"
            for row in self.table_rows
        )
        head = f"<thead><tr>{_wrap_in_tags('th', self.header)}</tr></thead>"
        above, below = _wrap_in_tags("p", self.lines_above), _wrap_in_tags("p", self.lines_below)
        content = f"{above}<table>{head}<tbody>{body}</tbody></table>{below}"
        # The classes keep a notebook from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def format_value(value: float, spec: str) -> str:
    return "" if np.isnan(value) else format(value, spec)


def format_ratio(estimate: float, lower: float, upper: float) -> str:
    """With enough digits to tell the ends of a narrow interval apart."""
    width = 1 - lower / upper if 0 < upper < np.inf else np.nan
    digits = min(2 - int(np.floor(np.log10(width))), 10) if 0 < width < 0.1 else 3
    interval = f" ({lower:.{digits}g} to {upper:.{digits}g})" * (not np.isnan([lower, upper]).any())
    return format_value(estimate, f".{max(digits, 4)}g") + interval


def _wrap_in_tags(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(escape_control_characters(text))}</{tag}>" for text in texts)
