"""`--plots DIR`: one PNG file for each result."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

import lr_jax as lr
from lr_jax.errors import InputValueError
from lr_jax.io.atomic_write import write_atomically
from lr_jax.io.file_kinds import FileKind, check_replaceable

_PLOT_NAMES = ("confusion", "roc", "calibration", "convergence", "cross_validation")


def get_figure_paths(directory: str | None) -> dict[str, Path]:
    """Return every file that may be written, keyed by its function's name in `plots`."""
    return {} if directory is None else {n: Path(directory, f"{n}.png") for n in _PLOT_NAMES}


def check_figure_paths(directory: str | None) -> None:
    if directory is not None and Path(directory).is_file():
        raise InputValueError(f"--plots needs a directory, and {directory!r} is a file")
    for path in filter(Path.exists, get_figure_paths(directory).values()):
        check_replaceable(path, FileKind.PNG)


def save_figures(results: dict[str, Any], directory: str) -> None:
    """No figure replaces its file until all have been drawn."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    paths = get_figure_paths(directory)
    with ExitStack() as outputs:
        for name, result in results.items():
            figure = Figure(layout="constrained")
            getattr(lr.plots, name)(result, ax=figure.subplots())
            figure.savefig(outputs.enter_context(write_atomically(paths[name])), format="png")
