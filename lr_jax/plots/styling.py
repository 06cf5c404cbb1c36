"""Helpers shared by all plots: axes, line styles, legends and text escaping."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
lazy import matplotlib.pyplot as plt  # lazy because importing pyplot selects a backend

from lr_jax._utils.formatting import escape_control_characters
from lr_jax.errors import InputValueError

# Okabe and Ito's color-blind-safe palette, less its yellow, which is faint on white.
BLUE, ORANGE, GREEN, PINK, AMBER, SKY, BLACK = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
)
LINE_STYLES = ("-", "--", "-.", ":")
REFERENCE_LINE_STYLE: dict[str, Any] = {
    "color": "0.55",
    "linewidth": 1,
    "linestyle": ":",
    "zorder": 1,
}


def prepare_axes(ax: Axes | None, xlabel: object, ylabel: object) -> Axes:
    """Label and return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    ax.set(xlabel=escape_text(xlabel), ylabel=escape_text(ylabel))
    return ax


def set_date_ticks(axis: Axis, column_kind: str) -> None:
    """A date column holds days since 1970 in UTC, which is also matplotlib's unit."""
    if column_kind in ("date", "zoned_date"):
        axis.set_major_locator(locator := AutoDateLocator(tz="UTC", maxticks=8))
        axis.set_major_formatter(ConciseDateFormatter(locator, tz="UTC"))


def escape_text(name: object) -> str:
    """Escape text that matplotlib would parse as mathtext ($) or omit from a legend (_)."""
    text = escape_control_characters(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def to_mapping[T](results: T | Mapping[str, T], default: str = "") -> Mapping[str, T]:
    """Return `results` as a mapping by name. A single result is named `default`."""
    if not isinstance(results, Mapping):
        return {default: results}
    if not results:
        raise InputValueError("there is nothing to plot: the mapping is empty")
    return results


def plot_series(
    ax: Axes, x: ArrayLike, y: ArrayLike, name: str, colors: tuple[str, ...] = PALETTE, **style: Any
) -> Line2D:
    """Plot a labelled line with the next color and line style for these axes."""
    line_count = sum(not str(line.get_label()).startswith("_") for line in ax.lines)
    color, line_style = colors[line_count % len(colors)], LINE_STYLES[line_count % len(LINE_STYLES)]
    return ax.plot(x, y, label=escape_text(name), color=color, linestyle=line_style, **style)[0]


def add_legend(ax: Axes, loc: Any = "best") -> Axes:
    """Add a legend if any artist has a label, and return the axes."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=loc, fontsize="small", framealpha=0.9)
    return ax
