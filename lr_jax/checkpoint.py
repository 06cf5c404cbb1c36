"""Checkpoints: a model file that holds the best fit of one problem so far."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import jax

from lr_jax.fit import Fit, load
from lr_jax.io.file_kinds import FileKind, check_replaceable
from lr_jax.problem import Problem

CHECKPOINT_INTERVAL_SECONDS = 30.0
OBJECTIVE_TOLERANCE = 1e-9  # relative; a smaller difference is rounding, and the newer fit wins


class Checkpointer:
    """A context manager that saves to `path` periodically, at the end, and on any exception.

    It refuses a file that is not a model, and never replaces a model with a lower objective on
    `problem`. With `path=None` it does nothing. In a distributed fit, only process 0 writes.
    """

    def __init__(self, path: str | os.PathLike[str] | None, problem: Problem) -> None:
        self._path, self._problem = path, problem
        self._is_writer = path is not None and not (
            problem.data.distributed and jax.process_index()
        )
        self._make_pending_fit: Callable[[], Fit] | None = None
        self._next_save_time = -math.inf  # the first update is saved
        self._saved_objective = math.inf
        self._has_saved = False

    def __enter__(self) -> Self:
        self._run_in_writer(self._inspect_existing_file)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._save_pending_fit()  # there is one only if the block ended before `finish`

    def update(self, make_fit: Callable[[], Fit]) -> None:
        """Record the latest iterate. `make_fit` is called only if that iterate is to be saved."""
        self._make_pending_fit = make_fit
        self._run_in_writer(self._save_if_due)

    def finish(self, fit: Fit) -> None:
        self._make_pending_fit = lambda: fit
        self._run_in_writer(self._save_pending_fit)

    def _run_in_writer(self, action: Callable[[], None]) -> None:
        """Run `action` in the writing process, and raise its error in every process."""
        if self._path is not None:
            self._problem.data.run_with_error_propagation(
                lambda: action() if self._is_writer else None
            )

    def _inspect_existing_file(self) -> None:
        assert self._path is not None
        check_replaceable(self._path, FileKind.MODEL)
        with suppress(FileNotFoundError, ValueError):  # a damaged model is replaced
            saved, problem = load(self._path), self._problem
            expected = problem.loss.name, problem.classes, problem.data.row_count, problem.terms
            if (saved.loss, saved.classes, saved.n, saved.terms) == expected:
                # The stored objective may belong to another penalty or other rows. Evaluation is
                # a collective operation, so one process of a distributed fit cannot do it.
                is_local = not problem.data.distributed
                value = float(problem.value(*saved.params)) if is_local else saved.objective
                self._saved_objective = value if math.isfinite(value) else math.inf

    def _save_if_due(self) -> None:
        if time.monotonic() >= self._next_save_time:
            self._save_pending_fit()
            self._next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def _save_pending_fit(self) -> None:
        if self._path is None or not self._is_writer or self._make_pending_fit is None:
            return
        fit, best = self._make_pending_fit(), self._saved_objective
        is_no_worse = fit.objective <= best + OBJECTIVE_TOLERANCE * abs(best)
        # An optimum supersedes this run's own checkpoints, and an objective that was not evaluated.
        supersedes = fit.converged and (self._has_saved or self._problem.data.distributed)
        if math.isfinite(fit.objective) and (is_no_worse or supersedes):
            fit.save(self._path)
            self._saved_objective, self._has_saved = fit.objective, True
        self._make_pending_fit = None
