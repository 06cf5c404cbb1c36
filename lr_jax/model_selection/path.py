"""The optimum under each of many penalties, solved in batches from the strongest down."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.formatting import format_table
from lr_jax._utils.progress import ProgressBar, configure_progress
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.errors import FitWarning
from lr_jax.fit import Fit
from lr_jax.history import HistoryRecorder
from lr_jax.minimization import create_fit
from lr_jax.model_selection.grids import create_grid, get_factors, resolve_path_arguments
from lr_jax.objectives.penalties import Penalty
from lr_jax.preprocessing.standardization import compute_column_moments
from lr_jax.problem import Problem
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.penalty_path import solve_path
from lr_jax.solvers.working_set import create_solver
lazy from lr_jax.plots import penalty_path


@dataclass(frozen=True, repr=False, eq=False)
class Path:
    """One fit for each strength, in the order in which they were given."""

    penalty: str  # "l1" or "l2"
    strengths: FloatArray
    coef: FloatArray  # (strengths, terms), or (strengths, classes, terms) for softmax
    intercept: FloatArray
    status: Array
    objective: FloatArray
    terms: tuple[str, ...]
    spread: FloatArray  # each term's standard deviation
    classes: tuple[Any, ...] | None = None  # of softmax
    standardize: bool | str | None = None  # the argument of `Problem` that `strengths` assume
    auxiliary_params: dict[str, FloatArray] = field(default_factory=dict)

    def plot(self, *, ax: Any = None) -> Any:
        return penalty_path(self, ax=ax)

    def __repr__(self) -> str:
        fits = zip(self.strengths, self.coef, self.objective, self.status, strict=True)
        table_rows = [
            (f"{strength:.4g}", np.count_nonzero(coef), f"{value:.8g}", status)
            for strength, coef, value, status in fits
        ]
        return format_table(
            [format_penalty(self.penalty, self.standardize), "non-zero", "objective", "status"],
            table_rows,
        )


def path(
    problem: Problem,
    *,
    l1: Any = None,
    l2: Any = None,
    factors: Any = 1.0,
    progress: bool | None = None,
) -> Path:
    """Fit the problem under each of many strengths of one penalty.

    Args:
        l1, l2: One of them is a list of strengths, or "auto" for a falling grid that starts where
            every coefficient is 0 (under l2, nearly 0). The other is a number, by default the
            problem's own. "auto" strengths are those of standardized terms, unless the problem
            has `standardize=False`.
        factors: Multiplies each strength, as a list or a dict by name; 0 exempts a term.
        progress: Whether long runs show a bar; by default they do in terminals and notebooks.

    If any fit is not a unique optimum, one `FitWarning` says so.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> lr.path(problem, l1=[3, 2, 1]).coef.ravel().round(3)
        array([0.  , 0.5 , 1.25])
    """
    with enable_float64(), configure_progress(progress):
        solver, strengths = prepare_path(problem, l1, l2, factors)
        with ProgressBar("Fitting the path", len(strengths)) as bar:
            solutions = solver.solve_all(strengths, bar)
        fits = [create_fit(solver.problem, solution, 0) for solution in solutions]
        _, spread = compute_column_moments(solver.problem.data)
    warn_if_not_converged(solver.name, strengths, fits)
    return Path(
        solver.name,
        strengths,
        np.array([fit.coef for fit in fits]),
        np.array([fit.intercept for fit in fits]),
        np.array([fit.status for fit in fits], object),
        np.array([fit.objective for fit in fits]),
        solver.problem.terms,
        spread,
        problem.classes if problem.loss.is_shift_invariant else None,
        solver.problem.standardize,
        {
            name: np.array([fit.auxiliary_params[name] for fit in fits])
            for name in fits[0].auxiliary_params
        },
    )


class PathSolver:
    """Solves a problem at strength 1 under other strengths of the penalty `name`."""

    def __init__(self, problem: Problem, name: str) -> None:
        self.problem, self.name, self.factors = problem, name, get_factors(problem, name)
        self._solver = create_solver(problem.model._replace(penalty=self._create_penalty(1.0)))
        self._is_solver_warm = False

    def fit(self, strength: float) -> Fit:
        """Fit one strength alone, with a history."""
        recorder = HistoryRecorder()
        solution = self._solver.solve(self._create_penalty(strength), recorder=recorder)
        self._is_solver_warm = True
        return create_fit(self.problem, solution, recorder.update_count, recorder)

    def solve_all(
        self, strengths: FloatArray, bar: ProgressBar, starts: FloatArray | None = None
    ) -> list[Solution]:
        """Solve from the strongest penalty down, and return the solutions in the order given."""
        order, solutions = np.argsort(-strengths, kind="stable"), {}
        penalties = [self._create_penalty(strength) for strength in strengths[order]]
        starts = None if starts is None else starts[order]
        model = self.problem.model
        results = solve_path(model, self._solver, penalties, starts, self._is_solver_warm)
        for index, solution in zip(order, results, strict=True):
            solutions[index] = solution
            bar.advance()
        return [solutions[index] for index in range(len(strengths))]

    def _create_penalty(self, strength: float) -> Penalty:
        strengths = strength * self.factors
        if self.name == "l2":
            return self.problem.penalty._replace(l2=strengths)
        has_l1 = strengths.any() or self.problem.penalty.lower is not None  # bounds need its zeros
        return self.problem.penalty._replace(l1=strengths if has_l1 else None)


def prepare_path(problem: Problem, l1: Any, l2: Any, factors: Any) -> tuple[PathSolver, FloatArray]:
    """Resolve the arguments that `path` and `cross_validate` share."""
    problem, name, strengths = resolve_path_arguments(problem, l1, l2, factors)
    solver = PathSolver(problem, name)
    return solver, create_grid(problem, name, solver.fit) if strengths is None else strengths


def format_penalty(name: str, standardize: bool | str | None) -> str:
    return f"{name} (standardized)" if standardize in (True, name) else name


def warn_if_not_converged(name: str, strengths: FloatArray, fits: list[Fit]) -> None:
    failed_indices = [k for k, fit in enumerate(fits) if fit.aliased or not fit.converged]
    if failed_indices:
        count = f"{len(failed_indices):,} of {len(fits):,} fits found no unique optimum."
        first = f"At {name}={strengths[failed_indices[0]]:g}: {fits[failed_indices[0]].message}"
        warnings.warn(f"{count} {first}", FitWarning, stacklevel=3)
