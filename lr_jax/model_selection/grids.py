"""The penalty that a path varies: its arguments, and the strengths of `"auto"`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputError, InputValueError
from lr_jax.fit import Fit
from lr_jax.objectives.penalties import Penalty
from lr_jax.objectives.smoothing import compute_balanced_subgradient, summarize_kinks
from lr_jax.preprocessing.term_values import expand_strengths
from lr_jax.problem import Problem, require_concrete
from lr_jax.solvers.coordinates import standardize_columns

GRID_SIZE = 50
NULL_MODEL_L1 = 1e100  # an l1 strength that exceeds any gradient


def resolve_path_arguments(
    problem: Problem, l1: Any, l2: Any, factors: Any
) -> tuple[Problem, str, FloatArray | None]:
    """Return the problem at strength 1, the varied penalty's name, and its strengths if given.

    "auto" standardizes that penalty unless the problem sets `standardize` itself.
    """
    require_concrete(problem, "a penalty path")
    if problem.firth:
        raise InputValueError(
            "firth=True is a penalty itself, and cannot be combined with l1 or l2", argument="firth"
        )
    changes = {name: value for name, value in (("l1", l1), ("l2", l2)) if value is not None}
    varied = [name for name, value in changes.items() if isinstance(value, str) or np.ndim(value)]
    if len(varied) != 1:
        raise InputValueError('exactly one of l1 and l2 must be a list of strengths or "auto"')
    name, requested = varied[0], changes.pop(varied[0])
    is_auto = isinstance(requested, str) and requested == "auto"
    strengths = None if is_auto else _validate_strengths(name, requested)
    if is_auto and problem.standardize is None:
        changes["standardize"] = name
    if isinstance(factors, Mapping):
        factors = _complete_factors(problem.replace(**changes, **{name: 1.0}), factors)
    try:
        return problem.replace(**changes, **{name: factors}), name, strengths
    except InputError as error:
        if error.argument == name:  # report it under the caller's name for it
            expand_strengths(factors, problem.replace(**{name: 1.0}).schema, "factors")
        raise


def get_factors(problem: Problem, name: str) -> FloatArray:
    """Return each parameter's multiple of the strength, with the intercept's 0 first.

    `problem` is the one at strength 1, or a split of it, which has its own standard deviations.
    """
    strengths = getattr(problem.penalty, name)
    return np.zeros(1 + problem.schema.width) if strengths is None else strengths


def create_grid(problem: Problem, name: str, fit_strength: Callable[[float], Fit]) -> FloatArray:
    """Return decreasing strengths, from the null model to a nearly unpenalized one."""
    factors = get_factors(problem, name)
    is_penalized = factors > 0
    origin = np.zeros((*problem.loss.predictor_shape, len(factors)))
    curvatures, factors = _compute_curvatures(problem, origin)[is_penalized], factors[is_penalized]
    if not curvatures.any():
        raise InputValueError(
            f'{name}="auto" needs a penalized column that varies, and a loss curved at z = 0',
            argument=name,
            remedy="Give the strengths",
        )
    min_ratio = 1e-4 if problem.data.row_count > problem.data.column_count else 1e-2
    if name == "l2":
        params = problem.pack_params(fit_strength(1e6 * (curvatures / factors).max()))
        # A ridge equal to a coefficient's curvature halves that coefficient.
        halving = _compute_curvatures(problem, params)[is_penalized] / factors
        largest, smallest = 1e3 * halving.max(), min_ratio * np.median(halving[halving > 0]) / 10
    else:
        null_fit = fit_strength(NULL_MODEL_L1)
        gradient = np.atleast_2d(problem.gradient(*null_fit.params, null_fit.auxiliary_params)[0])
        if problem.loss.is_piecewise_linear:
            objective = problem.model._replace(
                penalty=Penalty(np.zeros(len(is_penalized)))
            ).create_objective()
            gradient = compute_balanced_subgradient(objective, problem.pack_params(null_fit))[
                None, 1:
            ]
            gradient = 1.01 * gradient  # at the critical strength, 0 is one of many optima
        largest = (abs(gradient).max(axis=0)[is_penalized[1:]] / factors).max() * (1 + 1e-9)
        # Without standardization a column in small units enters late, so the grid extends to it.
        scales = (np.sqrt(curvatures) / factors)[curvatures > 0]
        smallest = min_ratio * largest * np.median(scales) / scales.max()
    if not 0 < smallest < largest < np.inf:
        raise InputValueError(
            f'{name}="auto" finds no column with any effect on the loss', argument=name
        )
    return np.geomspace(largest, smallest, GRID_SIZE)


def _compute_curvatures(problem: Problem, params: FloatArray) -> FloatArray:
    """Return the second derivative of the mean loss along each parameter's centered column."""
    model = problem.model._replace(penalty=Penalty(np.zeros(params.shape[-1])))
    standard = standardize_columns(model.data, model.has_intercept)
    objective = model.create_objective(standard)
    if model.loss.is_piecewise_linear:  # its slope changes by about 1 over the kinks' spread
        spread = summarize_kinks(objective)[1]
        squares = objective.data.sum(
            lambda block: block.X.compute_gram_diagonal(block.get_weights())
        )
        return np.asarray(squares / standard.scale**2 / (2 * spread * objective.total_weight))
    iterate = objective.evaluate(objective.from_original(params))
    # With damping, a loss such as Huber's has curvature even where it is linear.
    diagonal = objective.compute_curvature(iterate, False, 1.0).diagonal[: standard.size]
    return np.asarray(diagonal / standard.scale**2)


def _complete_factors(problem: Problem, factors: Mapping[str, Any]) -> dict[str, float]:
    """Turn factors by name, whose default is 1, into a penalty by name, whose default is 0."""
    values = expand_strengths(factors, problem.schema, "factors", default=1.0)[1:]
    penalty: dict[str, float] = {}
    for label, span in problem.schema.term_slices.items():
        if values[span].any():
            penalty |= {label: 1.0} | dict(zip(problem.terms[span], values[span], strict=True))
    return penalty


def _validate_strengths(name: str, requested: Any) -> FloatArray:
    strengths = np.array(requested)
    if strengths.dtype.kind not in "iuf" or strengths.ndim != 1 or not strengths.size:
        raise InputValueError(
            f'{name} must be "auto" or a flat list of one or more numbers', argument=name
        )
    if (invalid := strengths[~((strengths >= 0) & (strengths < np.inf))]).size:
        raise InputValueError(
            f"{name} must be finite and not negative, but it has {invalid[0]:g}", argument=name
        )
    return strengths.astype(np.float64)
