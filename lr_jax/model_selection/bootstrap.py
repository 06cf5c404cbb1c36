"""The bootstrap. A resample is the same rows under new weights, so no data is copied.

Small problems are fitted a batch of resamples at a time. A resample that does not clearly converge
there is fitted alone, which diagnoses it.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lr_jax import config
from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.formatting import format_table
from lr_jax._utils.messages import Message, Option
from lr_jax._utils.progress import ProgressBar, configure_progress
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import Array, BoolArray, FloatArray
from lr_jax.errors import FitWarning, InputValueError
from lr_jax.fit import Fit
from lr_jax.minimization import minimize
from lr_jax.minimization_options import check_integer
from lr_jax.objectives.model import LinearModel
from lr_jax.problem import Problem, require_concrete
from lr_jax.solvers.convergence import compute_newton_step
from lr_jax.solvers.coordinates import standardize_columns
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.resamples import ResampleSolver, start_compilation
from lr_jax.solvers.working_set import create_solver
from lr_jax.status import Status, format_status_counts

# These define the resamples that a seed draws.
MAX_CHUNK_SIZE = 50
MAX_CHUNK_WEIGHT_COUNT = 2**17
ALIASED = "aliased"  # the status of a resample that cannot identify some coefficients


@dataclass(frozen=True, eq=False)
class Resampler:
    """Draws any chunk of resamples from the seed alone, so that none has to be kept."""

    row_count: int
    weights: Array | None
    seed: int

    @property
    def chunk_size(self) -> int:
        return min(max(MAX_CHUNK_WEIGHT_COUNT // self.row_count, 1), MAX_CHUNK_SIZE)

    def draw_chunk(self, chunk_index: int) -> FloatArray:
        """Return how many times each row is drawn, with shape (chunk_size, rows)."""
        rng = np.random.default_rng([self.seed, chunk_index])
        shape = (self.chunk_size, self.row_count)
        if self.weights is not None:
            total = self.weights.sum()
            return rng.multinomial(round(total), self.weights / total, shape[0]).astype(float)
        indices = rng.integers(self.row_count, size=shape)
        indices += self.row_count * np.arange(shape[0])[:, None]
        return np.bincount(indices.ravel(), minlength=indices.size).reshape(shape).astype(float)


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """One row for each resample. It is NaN unless the resample's status is `converged`."""

    coef: FloatArray  # (resamples, terms), or (resamples, classes, terms) for softmax
    intercept: FloatArray
    status: NDArray[Any]  # a `Status`, or "aliased"
    fit: Fit  # to the original rows
    _resampler: Resampler
    auxiliary_params: dict[str, Any]  # each with one row for each resample
    _limits: FloatArray  # (intercept, *coef), with ±inf for what diverges in a separated resample

    @property
    def terms(self) -> tuple[str, ...]:
        return self.fit.terms

    @property
    def converged(self) -> BoolArray:
        return self.status == Status.CONVERGED

    def interval(self, level: float = 0.95) -> FloatArray:
        """Return the lower and the upper percentile of `coef`.

        A coefficient that diverges in a separated resample counts as infinite. Resamples that
        failed in any other way are excluded.
        """
        return _compute_percentiles(self._limits[..., 1:], level)

    def intercept_interval(self, level: float = 0.95) -> FloatArray:
        return _compute_percentiles(self._limits[..., 0], level)

    def weights(self, resample: int) -> FloatArray:
        """Return how many times that resample drew each row."""
        chunk_index, index = divmod(range(len(self.status))[resample], self._resampler.chunk_size)
        return self._resampler.draw_chunk(chunk_index)[index]

    def __repr__(self) -> str:
        names = ["Intercept", *self.terms]
        if self.coef.ndim == 3:
            labels = self.fit.classes or range(self.coef.shape[1])
            names = [f"{label}: {name}" for label in labels for name in names]
        estimates = np.insert(self.fit.coef, 0, self.fit.intercept, axis=-1)
        values = np.array([estimates, *_compute_percentiles(self._limits, 0.95)])
        table_rows = [
            (name, *(f"{value:.6g}" for value in row))
            for name, row in zip(names, values.reshape(3, -1).T, strict=True)
        ]
        failures = format_status_counts(self.status)
        count = f"{self.converged.sum():,} of {len(self.status):,} resamples converged"
        lines = [self.fit.format_headline(), count + f"; {failures}" * bool(failures)]
        return "\n".join([*lines, format_table(["", "coef", "2.5%", "97.5%"], table_rows)])


def bootstrap(
    problem: Problem, resamples: int = 1000, *, seed: int = 0, progress: bool | None = None
) -> Bootstrap:
    """Refit the problem to rows drawn with replacement.

    Weights are frequencies: a resample draws as many rows as they add up to. Resamples with no
    unique optimum keep their index and status, hold NaN, and are counted in one `FitWarning`.

    Args:
        resamples: The number of refits.
        seed: The seed of the draws.
        progress: Whether long runs show a bar; by default they do in terminals and notebooks.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> lr.bootstrap(lr.Problem(X, y), resamples=200).coef.shape
        (200, 2)
    """
    require_concrete(problem, "bootstrap")
    check_integer("resamples", resamples, 1)
    check_integer("seed", seed, 0)
    block = problem.data.resident_block or problem.model.get_dense_block("bootstrap")
    if problem.data.total_weight < 2:
        cause = "weights count rows, so for a bootstrap they must add up to 2 or more"
        raise InputValueError(cause, argument="weights")
    resampler = Resampler(block.row_count, block.weights, seed)
    with enable_float64(), configure_progress(progress):
        start_compilation(problem.model)
        fit = minimize(problem, warn=False)
        if not fit.converged:
            raise InputValueError("there is no optimum to resample", remedy=fit.message)
        optimum = problem.pack_params(fit)
        limits, status = _fit_resamples(problem.model, optimum, resampler, resamples)
    if message := _describe_failures(status, fit):
        warnings.warn(FitWarning(message), stacklevel=2)
    params = np.where(status == Status.CONVERGED, limits.T, np.nan).T
    coef, intercept, auxiliary_params = problem.loss.unpack_params(params)
    with np.errstate(invalid="ignore"):  # differences of infinite thresholds
        limit_coef, limit_intercept, _ = problem.loss.unpack_params(limits)
    limits = np.concatenate([limit_intercept[..., None], limit_coef], axis=-1)
    coef, intercept = np.asarray(coef), np.asarray(intercept)
    return Bootstrap(coef, intercept, status, fit, resampler, auxiliary_params, limits)


def _fit_resamples(
    model: LinearModel, optimum: FloatArray, resampler: Resampler, count: int
) -> tuple[FloatArray, NDArray[Any]]:
    """Return each resample's parameters, or their limits if it is separated, and its status."""
    solver, chunk_size = ResampleSolver(model, optimum), resampler.chunk_size
    params, status = np.empty((count, *optimum.shape)), np.array([Status.CONVERGED] * count, object)
    member_cost = max(resampler.row_count, optimum.size**2) * chunk_size
    chunk_count = max(4 * config.BATCH_ROW_COUNT // member_cost, 1)  # in each batch
    chunk_count = min(chunk_count, -(-count // chunk_size))

    def fit_batch(start: int) -> tuple[int, FloatArray, FloatArray]:
        chunks = range(start // chunk_size, start // chunk_size + chunk_count)
        weights = np.concatenate([resampler.draw_chunk(index) for index in chunks])
        return start, weights, solver.solve(weights)[: count - start]

    starts = range(0, count, chunk_count * chunk_size)
    with ProgressBar("Resampling", count) as bar:
        for start, weights, solutions in map_in_threads(fit_batch, starts):
            params[start : start + len(solutions)] = solutions
            is_unsolved = np.isnan(solutions.reshape(len(solutions), -1)).any(axis=1)
            for index in (start + np.flatnonzero(is_unsolved)).tolist():
                resample = model.with_weights(weights[index - start])
                solution = create_solver(resample).solve(model.penalty, optimum)
                status[index] = solution.status
                if solution.status == Status.SEPARATED:
                    params[index] = _find_limits(resample, solution)
                elif solution.status == Status.CONVERGED and solution.aliased != solver.aliased:
                    status[index] = ALIASED
                elif solution.status == Status.CONVERGED:
                    params[index] = solution.params
                bar.update(index + 1)
            bar.update(start + len(solutions))
    return params + 0.0, status  # −0 → 0


def _find_limits(model: LinearModel, solution: Solution) -> FloatArray:
    """Return the limit of each parameter under separation, or NaN if it is aliased.

    The parameters that have a finite limit have converged, so Newton's step moves only the others.
    """
    standard = standardize_columns(model.data, model.has_intercept)
    aliased = 1 + np.array(solution.aliased, np.intp)
    scale, is_free = np.array(standard.scale), model.penalty.get_unpenalized_mask()
    scale[aliased] = 0
    objective = model.create_objective(replace(standard, scale=scale))
    iterate = objective.evaluate(objective.from_original(solution.params))
    step = objective.to_original(
        compute_newton_step(objective, iterate, config.TOLERANCE).direction
    )
    sizes = np.abs(step) * is_free / np.where(scale > 0, scale, np.inf)
    is_diverging = sizes > config.MIN_DIVERGING_FRACTION * sizes.max()
    limits = np.where(is_diverging, np.copysign(np.inf, step), solution.params)
    limits[..., aliased] = np.nan
    return limits


def _compute_percentiles(draws: FloatArray, level: float) -> FloatArray:
    """Interpolate as `np.quantile` does, but ignore NaN and allow infinite draws."""
    if not 0 < level < 1:
        raise InputValueError(f"level must be between 0 and 1, not {level!r}", argument="level")
    ordered, last = np.sort(draws, axis=0), np.maximum((~np.isnan(draws)).sum(axis=0) - 1, 0)
    ranks = np.multiply.outer([(1 - level) / 2, (1 + level) / 2], last)
    below, above = (
        np.take_along_axis(ordered, rounded.astype(np.intp), axis=0)
        for rounded in (np.floor(ranks), np.ceil(ranks))
    )
    with np.errstate(invalid="ignore"):
        interpolated = below + (above - below) * (ranks % 1)
    outer = np.stack([below[0], above[1]])  # the wider choice, between −inf and inf
    infinite = np.where(np.isinf(outer), outer, np.where(np.isinf(below), below, above))
    return np.where(np.isinf(below) | np.isinf(above), infinite, interpolated)


def _describe_failures(status: NDArray[Any], fit: Fit) -> Message:
    parts: list[Any] = []
    if failures := format_status_counts(status):
        parts.append(f"Of {len(status):,} resamples, {failures}. Their rows of coef are NaN. ")
        if (status == Status.SEPARATED).any():
            parts.append("In the intervals, a diverging coefficient counts as infinite. ")
        if set(status) - {Status.CONVERGED, Status.SEPARATED}:
            parts.append("Failures other than separation are excluded from the intervals. ")
        parts.append(t"An l2 penalty or {Option('firth', True)} keeps the estimates finite. ")
    return Message(*parts, fit.message if fit.aliased else "")
