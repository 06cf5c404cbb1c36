"""Several optimizers on one problem, measured against an optimum that none of them supplied."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from lr_jax._utils.formatting import escape_control_characters, format_table
from lr_jax.minimization import minimize
from lr_jax.objective_function import ObjectiveFunction
from lr_jax.problem import Problem
lazy from lr_jax.plots import convergence

_minimize_silently = partial(minimize, warn=False)

REFINEMENT_STEP_COUNT = 5  # updates past convergence, which take the reference to rounding level


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each optimizer's fit and time, by name. It prints as a table."""

    fits: dict[str, Any]
    seconds: dict[str, float]  # excluding compilation
    optimum: float | None  # the minimum objective; None if the problem has none that can be found
    note: str = ""  # why `optimum` is None

    @property
    def gaps(self) -> dict[str, float]:
        """Each final objective less the optimum; NaN if there is no optimum."""
        minimum = np.nan if self.optimum is None else self.optimum
        return {name: fit.objective - minimum for name, fit in self.fits.items()}

    def plot(self, against: str = "iteration", *, ax: Axes | None = None) -> Axes:
        """The gap, or else the gradient norm, against "iteration", "seconds" or "passes"."""
        return convergence(self.fits, self.optimum, against, ax=ax)

    def __repr__(self) -> str:
        header = ["optimizer", "status", "iterations", "passes", "seconds", "objective", "gap"]
        if self.optimum is None:
            footer = f"No optimum to measure against. {escape_control_characters(self.note)}"
        else:
            footer = f"The optimum is {self.optimum:.12g}."
        return f"{format_table(header, map(self._format_row, self.fits))}\n{footer}"

    def _format_row(self, name: str) -> list[str]:
        fit = self.fits[name]
        work = f"{fit.n_iter:,}", f"{fit.passes:,.0f}", f"{self.seconds[name]:.3g}"
        gap = "-" if self.optimum is None else f"{self.gaps[name]:.1e}"
        return [name, fit.status, *work, f"{fit.objective:.10g}", gap]


def compare(
    problem: Problem | ObjectiveFunction, optimizers: Mapping[str, Any], **options: Any
) -> Comparison:
    """Run each optimizer. One that fails to converge gets its status, and raises no warning.

    Args:
        optimizers: By name: anything that `minimize` takes, None being its default; or a dict of
            `minimize`'s arguments, such as `{"optimizer": optax.sgd(0.1), "batch_size": 32}`.
        options: Arguments of `minimize` for all of them, such as `max_iter`, `tol` or `init`.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> comparison = lr.compare(problem, {"Newton": lr.Newton(), "L-BFGS": lr.LBFGS()})
        >>> comparison.fits["Newton"].converged
        True
    """
    if not isinstance(optimizers, Mapping):
        raise TypeError('optimizers must be a dict by name, such as {"adam": optax.adam(0.1)}')
    if not optimizers:
        raise ValueError("optimizers is empty: there is nothing to compare")
    runs = {
        name: options | (dict(entry) if isinstance(entry, Mapping) else {"optimizer": entry})
        for name, entry in optimizers.items()
    }
    warmup_options: dict[str, Any] = {"max_iter": 1, "checkpoint": None, "callback": None}
    for arguments in runs.values():  # compiles, and finds a bad argument before any long run
        _minimize_silently(problem, **(arguments | warmup_options))
    reference_options = {name: options[name] for name in options if name in ("init", "jit")}
    reference = _find_reference_optimum(problem, reference_options)
    fits, seconds = {}, {}
    for name, arguments in runs.items():
        start_time = time.perf_counter()
        fits[name] = _minimize_silently(problem, **arguments)
        seconds[name] = time.perf_counter() - start_time
    return Comparison(fits, seconds, *reference)


def _find_reference_optimum(problem: Any, options: dict[str, Any]) -> tuple[float | None, str]:
    """Return the minimum from a separate run of the default optimizer, or None and the reason."""
    fit = _minimize_silently(problem, **options)
    if not fit.converged:
        return None, fit.message
    refinement: dict[str, Any] = {"init": fit, "max_iter": REFINEMENT_STEP_COUNT, "tol": 0}
    return min(fit.objective, _minimize_silently(problem, **(options | refinement)).objective), ""
