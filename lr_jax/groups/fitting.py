"""`minimize_groups`: from a problem and a label for each row to one fit for each group."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message
from lr_jax._utils.progress import ProgressBar, configure_progress
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import IntArray
from lr_jax.errors import FitWarning, InputValueError
from lr_jax.fit import Fit
from lr_jax.groups.fits import GroupFits
from lr_jax.groups.labels import group_rows, to_label_array
from lr_jax.groups.standard_errors import (
    can_batch_stderr,
    compute_batch_stderr,
    compute_single_stderr,
    has_stderr,
)
from lr_jax.history import HistoryRecorder
from lr_jax.minimization import create_fit
from lr_jax.preprocessing.columns import Label
from lr_jax.problem import Problem, require_concrete
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.groups import (
    GroupBatch,
    GroupedRows,
    GroupSolutions,
    allocate_solutions,
    list_batches,
)
from lr_jax.solvers.working_set import create_solver
from lr_jax.status import Status, format_status_counts


def minimize_groups(
    problem: Problem, groups: Any, *, progress: bool | None = None, warn: bool = True
) -> GroupFits:
    """Fit the problem separately to each group of its rows.

    Args:
        groups: A label for each row of X, in any order, or the name of a column of X.
        progress: Whether long runs show a bar; by default they do in terminals and notebooks.
        warn: Whether groups with no unique optimum are counted in one `FitWarning`.

    All groups have the problem's terms, which are encoded from all of its rows.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2, 0, 1, 2], [1, 3, 5, 4, 4, 2], "quadratic")
        >>> fits = lr.minimize_groups(problem, ["a", "a", "a", "b", "b", "b"])
        >>> fits["b"].coef.round(3)
        array([-1.])
    """
    require_concrete(problem, "minimize_groups")
    problem = problem.to_host()  # the rows are regrouped into small batches
    labels, rows, empty_labels = group_rows(problem, groups)
    with (
        enable_float64(),
        configure_progress(progress),
        ProgressBar("Fitting groups", len(labels)) as bar,
    ):
        fitter = _GroupFitter(problem, rows, bar)
        fitter.fit_batches(diagnose=False)
        fitter.fit_batches(diagnose=True)
        fitter.fit_remaining_groups()
        fits = fitter.create_result(labels, groups if isinstance(groups, str) else None)
        fitter.infer_batched_groups(fits)
    if warn and (message := _describe_failures(fits, empty_labels)):
        warnings.warn(FitWarning(message), stacklevel=2)
    return fits


class _GroupFitter:
    """Collects the results of the batches, and of the groups that are fitted alone."""

    def __init__(self, problem: Problem, rows: GroupedRows, bar: ProgressBar) -> None:
        self._problem, self._rows, self._bar = problem, rows, bar
        self._origin = np.zeros((*problem.loss.predictor_shape, 1 + problem.data.column_count))
        self._template = create_fit(problem, Solution(self._origin, 0, 0, Status.CONVERGED), 0)
        count, size = len(rows.counts), self._origin.shape[-1]
        self._batched = allocate_solutions(count, self._origin.shape)
        self._stderr = np.full((count, *self._template.coef.shape[:-1], size), np.nan)
        self._single_fits: dict[int, Fit] = {}
        self._has_stderr, self._can_batch_stderr = has_stderr(problem), can_batch_stderr(problem)

    def fit_batches(self, diagnose: bool) -> None:
        problem, model = self._problem, self._problem.model

        def fit_batch(groups: IntArray) -> tuple[IntArray, GroupSolutions, Any]:
            batch = GroupBatch(model, self._rows, groups)
            solutions, hessians = batch.solve(diagnose)
            if not (self._has_stderr and self._can_batch_stderr):
                return groups, solutions, np.nan
            return groups, solutions, compute_batch_stderr(problem, batch, solutions, hessians)

        batches = list_batches(model, self._rows, self._get_remaining_groups())
        for groups, solutions, stderr in map_in_threads(fit_batch, batches):
            self._stderr[groups] = stderr
            for collected, values in zip(self._batched, solutions, strict=True):
                collected[groups] = values
            solved_count = np.count_nonzero(solutions.is_converged | solutions.is_separated)
            self._bar.update(self._bar.count + int(solved_count))

    def fit_remaining_groups(self) -> None:
        for group in self._get_remaining_groups().tolist():
            subset = self._problem.select_rows(self._rows.get_row_indices(group))
            model, recorder = subset.model, HistoryRecorder()
            try:
                solution = create_solver(model).solve(model.penalty, recorder=recorder)
            except InputValueError as error:  # such as an objective that overflows at the start
                params, nan = self._origin + np.nan, np.nan
                solution = Solution(params, nan, nan, Status.DIVERGED, hint=error.message)
            self._batched.params[group] = solution.params
            fit = create_fit(subset, solution, recorder.update_count)
            self._single_fits[group] = fit = replace(fit, passes=recorder.passes)
            if self._has_stderr:
                self._stderr[group] = compute_single_stderr(subset, fit)
            self._bar.advance()

    def infer_batched_groups(self, fits: GroupFits) -> None:
        """Fill in the standard errors that the batches could not compute. `fits` shares them."""
        if not self._has_stderr or self._can_batch_stderr:
            return
        groups = np.flatnonzero(self._batched.is_converged).tolist()
        with ProgressBar("Standard errors", len(groups)) as bar:
            for group in groups:
                subset = self._problem.select_rows(self._rows.get_row_indices(group))
                self._stderr[group] = compute_single_stderr(subset, fits.get_fit(group))
                bar.advance()

    def create_result(self, labels: list[Label], group_column: str | None) -> GroupFits:
        batched = self._batched
        params, objective = batched.params + 0.0, batched.value.copy()  # −0 → 0
        status = np.array([Status.CONVERGED, Status.SEPARATED], object)[1 * batched.is_separated]
        aliased = batched.is_aliased[:, 1:].copy()
        for group, fit in self._single_fits.items():
            status[group], objective[group] = fit.status, fit.objective
            aliased[group] = np.isin(fit.terms, fit.aliased) if fit.aliased else False
        coef, intercept, auxiliary_params = self._problem.loss.unpack_params(params)
        return GroupFits(
            to_label_array(labels),
            np.asarray(coef),
            np.asarray(intercept),
            self._stderr[..., 1:],
            self._stderr[..., 0],
            status,
            aliased,
            objective,
            self._rows.counts,
            {name: np.asarray(values) for name, values in auxiliary_params.items()},
            self._template,
            batched,
            self._single_fits,
            group_column,
        )

    def _get_remaining_groups(self) -> IntArray:
        return np.flatnonzero(~(self._batched.is_converged | self._batched.is_separated))


def _describe_failures(fits: GroupFits, empty_labels: list[Label]) -> Message:
    parts: list[str] = []
    has_aliased = fits.aliased.any(axis=1) & fits.converged
    if len(failed := np.flatnonzero(~fits.converged | has_aliased)):
        counts = format_status_counts(np.where(has_aliased, "with aliased terms", fits.status))
        label = fits.group_labels.tolist()[failed[0]]
        parts += (
            f"Of {len(fits):,} groups, {counts}. In {label!r}: ",
            fits.get_fit(int(failed[0])).message,
        )
    if empty_labels:
        parts.append(
            " " * bool(parts) + f"Groups with no complete row of positive weight are omitted "
            f"({len(empty_labels):,}): {format_list(empty_labels)}."
        )
    return Message(*parts)
