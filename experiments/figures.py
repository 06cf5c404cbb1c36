"""Figure creation shared by the experiments."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


@contextmanager
def create_figure(path: Path, column_count: int = 1, row_count: int = 1) -> Iterator[Any]:
    """Yield a grid of axes, and save the figure to `path` on exit."""
    figure = Figure(figsize=(4.8 * column_count, 3.9 * row_count), layout="constrained")
    yield figure.subplots(row_count, column_count)
    figure.savefig(path, dpi=100)
