"""Choosing the strength of a penalty by the loss on rows that are held out from each fit."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.formatting import format_table
from lr_jax._utils.progress import ProgressBar, configure_progress
from lr_jax._utils.threads import WORKER_COUNT, map_in_threads
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import FitWarning, InputValueError
from lr_jax.fit import Fit
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.model_selection.path import (
    PathSolver,
    format_penalty,
    prepare_path,
    warn_if_not_converged,
)
from lr_jax.model_selection.splits import Split, create_splits
from lr_jax.problem import Problem, require_concrete
from lr_jax.status import Status, format_status_counts
lazy from lr_jax.plots import cross_validation

MAX_CONCURRENT_ELEMENT_COUNT = 2**23  # each fold that is running holds a copy of its rows


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """The held-out loss of each strength, and the two usual choices refitted to all rows."""

    penalty: str  # "l1" or "l2"
    strengths: FloatArray
    loss: FloatArray  # NaN where some fold's fit did not converge
    stderr: FloatArray
    status: Array  # (folds, strengths)
    best_strength: float
    one_se_strength: float  # the strongest whose loss is within a standard error of the best
    best: Fit
    one_se: Fit
    standardize: bool | str | None = None  # the argument of `Problem` that `strengths` assume

    def plot(self, *, ax: Any = None) -> Any:
        return cross_validation(self, ax=ax)

    def __repr__(self) -> str:
        marks = {self.one_se_strength: "one_se", self.best_strength: "best"}
        table_rows = [
            (f"{strength:.4g}", f"{loss:.6g}", f"{stderr:.2g}", marks.get(strength, ""))
            for strength, loss, stderr in zip(self.strengths, self.loss, self.stderr, strict=True)
        ]
        return format_table(
            [format_penalty(self.penalty, self.standardize), "held-out loss", "stderr", ""],
            table_rows,
        )


def cross_validate(
    problem: Problem,
    *,
    l1: Any = None,
    l2: Any = None,
    factors: Any = 1.0,
    folds: Any = 5,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> CrossValidation:
    """Score each strength of one penalty by the problem's own loss on held-out rows.

    Args:
        l1, l2, factors, progress: As for `path`.
        folds: A number of shuffled folds, stratified if y holds classes; a scikit-learn splitter;
            or pairs (train, test) of row indices.
        groups: A label for each row, for a splitter that keeps groups together.
        seed: Of the shuffle, when `folds` is a number.

    Each fold learns its categories and imputed values from its training rows alone. A strength
    at which any fold fails to converge is never chosen, and raises a `FitWarning`.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> float(lr.cross_validate(lr.Problem(X, y), l2=[100, 0.01]).best_strength)
        0.01
    """
    require_concrete(problem, "cross_validate")
    splits = create_splits(problem.inputs, folds, groups, seed)
    with enable_float64(), configure_progress(progress):
        solver, strengths = prepare_path(problem, l1, l2, factors)
        losses, weights, status = _score_folds(solver, strengths, splits)
        loss = np.average(losses, axis=0, weights=weights)
        variance = np.average((losses - loss) ** 2, axis=0, weights=weights)
        stderr = np.sqrt(variance / (len(splits) - 1))
        _report_failures(solver.name, status, loss)
        best = np.nanargmin(loss)
        is_within_stderr = loss <= loss[best] + np.nan_to_num(stderr[best])
        chosen = np.array([strengths[best], strengths[is_within_stderr].max()])
        with ProgressBar("Refitting", None):
            one_se_fit = solver.fit(chosen[1])
            fits = [one_se_fit if chosen[0] == chosen[1] else solver.fit(chosen[0]), one_se_fit]
    warn_if_not_converged(solver.name, chosen, fits)
    best_strength, one_se_strength = chosen.tolist()
    return CrossValidation(
        solver.name,
        strengths,
        loss,
        stderr,
        status,
        best_strength,
        one_se_strength,
        fits[0],
        fits[1],
        solver.problem.standardize,
    )


class _FoldResult(NamedTuple):
    losses: FloatArray  # the mean held-out loss at each strength; NaN unless the fit converged
    weight: float  # of the held-out rows
    status: Array
    terms: tuple[str, ...]
    params: FloatArray


def _score_folds(solver: PathSolver, strengths: FloatArray, splits: list[Split]) -> list[Array]:
    """A large fit uses every core by itself. Smaller folds do so by running concurrently."""
    data, results = solver.problem.data, list[_FoldResult]()
    is_small = data.row_count * data.column_count <= MAX_CONCURRENT_ELEMENT_COUNT
    # A strictly convex objective has one optimum, so a start from other rows cannot leak into it.
    can_share_starts = solver.name == "l2" and solver.problem.loss.is_convex and strengths.all()
    with ProgressBar("Cross-validating", len(splits) * len(strengths)) as bar:
        if can_share_starts:
            results.append(_score_fold(solver, strengths, bar, None, splits[0]))
        score = partial(_score_fold, solver, strengths, bar, results[0] if results else None)
        remaining = splits[len(results) :]
        if is_small:
            results += map_in_threads(score, remaining, WORKER_COUNT + 1)
        else:
            results += map(score, remaining)
    return [np.array([result[field] for result in results]) for field in range(3)]


def _score_fold(
    solver: PathSolver,
    strengths: FloatArray,
    bar: ProgressBar,
    reference: _FoldResult | None,
    split: Split,
) -> _FoldResult:
    """Fit the training rows, from the optima of the fold `reference` if it has the same terms."""
    training, block = solver.problem.split(*split)
    held_out, starts = PartitionedData.from_block(block), None
    if not held_out.total_weight > 0:
        raise InputValueError("a fold holds out only rows whose weights are 0", argument="folds")
    if reference and reference.terms == training.terms and np.isfinite(reference.losses).all():
        starts = reference.params
    solutions = PathSolver(training, solver.name).solve_all(strengths, bar, starts)
    params = np.array([solution.params for solution in solutions])
    losses = held_out.reduce(_sum_losses, np.add, training.loss, params) / held_out.total_weight
    status = np.array([solution.status for solution in solutions], object)
    losses = np.where(status == Status.CONVERGED, losses, np.nan)
    return _FoldResult(losses, held_out.total_weight, status, training.terms, params)


def _sum_losses(block: RowBlock, loss: Loss, params: FloatArray) -> Array:
    """Return the summed loss at each row of `params`, from one matrix product."""
    predictors = loss.compute_predictor(params, block.X, block.offset)
    return np.array(
        [compute_derivatives(loss, z, block.y, block.weights).value.sum() for z in predictors]
    )


def _report_failures(name: str, status: Array, loss: FloatArray) -> None:
    failures = format_status_counts(np.ravel(status))
    if not np.isfinite(loss).any():
        cause = f"of the folds' fits, {failures}" if failures else "the held-out loss overflows"
        raise InputValueError(
            f"no strength can be scored ({cause})", argument=name, remedy=f"Try a larger {name}"
        )
    if failures:
        warnings.warn(
            f"Of the folds' {status.size:,} fits, {failures}. Their strengths have a loss of NaN "
            f"and cannot be chosen; a larger {name} avoids this.",
            FitWarning,
            stacklevel=3,
        )
