"""Plain-text formatting of messages and printed results."""

from collections.abc import Iterable, Sequence


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with non-printable characters escaped, so it is safe in a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """`'a', 'b' and 3 more`, for a message."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:max_count])
    return shown if len(items) <= max_count else f"{shown} and {len(items) - max_count:,} more"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    lines = [[escape_control_characters(cell) for cell in row] for row in (header, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others, strict=False)]).rstrip()
        for name, *cells in lines
    )
