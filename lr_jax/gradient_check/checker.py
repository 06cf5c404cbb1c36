"""`check_gradient`: the choice of points, and the assembly of the report."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.gradient_check.base import NEIGHBOR_DISTANCES, CheckedObjective, GradientFunction
from lr_jax.gradient_check.comparison import Comparison, PointChecker
from lr_jax.gradient_check.function import CheckedFunction
from lr_jax.gradient_check.linear_model import CheckedLinearModel
from lr_jax.gradient_check.mistakes import describe_mistake
from lr_jax.gradient_check.report import (
    ANALYTIC,
    FINITE_DIFFERENCES,
    USER,
    GradientCheck,
    Mismatch,
)
from lr_jax.objective_function import ObjectiveFunction
from lr_jax.problem import Problem, require_concrete

# Each probe of one entry costs four passes over the data, at each point.
MIN_PROBE_COUNT, MAX_PROBE_COUNT, PROBE_ELEMENT_COUNT = 2, 64, 3e7


def check_gradient(
    problem: Problem | ObjectiveFunction,
    gradient: GradientFunction | None = None,
    *,
    at: Any = None,
    seed: int = 0,
) -> GradientCheck:
    """Compare autodiff with finite differences, the analytic gradient and `gradient`.

    The points are the start, random points, the tails of the loss, and the optimum and its
    neighbours. A point where the objective is not finite is skipped.

    Args:
        gradient: Your own gradient of the whole objective, with l1 counted as l1·sign(coef). For
            a neuron it is `(coef, intercept) -> (d_coef, d_intercept)`, with a third argument and
            result, a dict, if the loss has auxiliary parameters. For a function or a model it is
            `(params, *args) -> pytree like params`.
        at: A Fit or parameters: the point to check instead. If an entry of the gradient is 0
            there, two neighbours are checked too.
        seed: Of the random points and directions.

    Example:
        >>> import lr_jax as lr
        >>> function = lr.ObjectiveFunction(lambda x: (x - 3) ** 2, initial_params=0.0)
        >>> lr.check_gradient(function, lambda x: 2 * (x - 3)).ok
        True
        >>> lr.check_gradient(function, lambda x: x - 3).ok
        False
    """
    if gradient is not None and not callable(gradient):
        cause = f"gradient must be a function of the parameters, not {type(gradient).__name__}"
        raise InputTypeError(cause, argument="gradient")
    rng = np.random.default_rng(seed)
    comparisons: dict[str, list[Comparison]] = defaultdict(list)
    with enable_float64():
        objective = _create_checked_objective(problem, rng)
        probe_count = int(PROBE_ELEMENT_COUNT / max(objective.element_count, 1))
        probe_count = min(max(probe_count, MIN_PROBE_COUNT), MAX_PROBE_COUNT)
        for point in _generate_points(objective, at, probe_count, rng):
            if (values := objective.compute_analytic_gradient(point.params)) is not None:
                comparisons[ANALYTIC].append(point.compare_analytic(values))
            comparisons[FINITE_DIFFERENCES].append(point.compare_finite_differences())
            if gradient is not None:
                call = functools.partial(objective.call_gradient, gradient)
                comparisons[USER].append(point.compare_user(call))
        if not comparisons:
            raise InputValueError(
                "the objective is not finite at any point of the check",
                argument="at",
                remedy="Pass at= a point where it is finite",
            )
        return _create_report(objective, comparisons, probe_count)


def _create_checked_objective(problem: Any, rng: np.random.Generator) -> CheckedObjective:
    if isinstance(problem, Problem):
        require_concrete(problem, "check_gradient")
        if problem.model_fn is None:
            return CheckedLinearModel(problem, rng)
    elif not isinstance(problem, ObjectiveFunction):
        raise InputTypeError(
            f"check_gradient takes a Problem or an ObjectiveFunction, not {type(problem).__name__}",
            argument="problem",
            remedy="Wrap a function as ObjectiveFunction(fn, initial_params)",
        )
    elif is_traced(problem.args, problem.parameter_tree.initial_params, problem.penalty):
        cause = "check_gradient cannot run on traced values: call it outside jit, vmap and grad"
        raise InputTypeError(cause, argument="problem")
    return CheckedFunction(problem, rng)


def _generate_points(
    objective: CheckedObjective, at: Any, probe_count: int, rng: np.random.Generator
) -> Iterator[PointChecker]:
    def create_checkers(points: dict[str, FloatArray]) -> Iterator[PointChecker]:
        for name, params in points.items():
            if np.isfinite(value := objective.compute_value(params)):
                yield PointChecker(objective, name, params, value, probe_count, rng)

    if at is not None:
        centers = {"given point": objective.pack_params(at)}
    else:
        yield from create_checkers(objective.create_points())
        centers = {}
        # The fit refuses an objective that is not finite at its start.
        with contextlib.suppress(InputValueError):
            centers["optimum"] = objective.find_optimum()
        if centers:
            yield from create_checkers({"halfway": (objective.start + centers["optimum"]) / 2})
    for center in create_checkers(centers):
        yield center
        if at is None or center.has_zero_entry:
            yield from create_checkers(
                {
                    f"near {center.name} {number}": objective.draw_neighbor(center.params, distance)
                    for number, distance in enumerate(NEIGHBOR_DISTANCES, 1)
                }
            )


def _create_report(
    objective: CheckedObjective, comparisons: dict[str, list[Comparison]], probe_count: int
) -> GradientCheck:
    mismatches, hints = [], []
    for source, results in comparisons.items():
        worst: dict[int, tuple[Comparison, int]] = {}
        for result in results:
            for k in np.flatnonzero(result.is_wrong).tolist():
                previous = worst.get(index := int(result.indices[k]))
                if previous is None or result.errors[k] > previous[0].errors[previous[1]]:
                    worst[index] = result, k
        mismatches += [
            Mismatch(
                source,
                objective.format_entry(index),
                result.point,
                *(float(array[k]) for array in (result.values, result.autodiff, result.errors)),
            )
            for index, (result, k) in sorted(worst.items())
        ]
        if hint := describe_mistake(source, results, objective.row_counts):
            hints.append(hint)
    size = int(objective.is_used.sum())
    return GradientCheck(
        errors={s: float(max(r.errors.max() for r in rs)) for s, rs in comparisons.items()},
        mismatches=tuple(sorted(mismatches, key=lambda mismatch: -mismatch.error)),
        hints=tuple(hints),
        points=tuple(result.point for result in comparisons[FINITE_DIFFERENCES]),
        probe_count=min(probe_count, size),
        size=size,
    )
