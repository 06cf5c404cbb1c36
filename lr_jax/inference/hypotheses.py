"""Joint tests: of each term of a model, and of a model against a larger one."""

from dataclasses import dataclass

import numpy as np

from lr_jax._utils.formatting import format_table
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.errors import InputValueError
from lr_jax.inference.distributions import compute_joint_p_value
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.formatting import format_value
from lr_jax.inference.optimum import REFIT_TOLERANCE
from lr_jax.inference.restriction import constrain_basis
from lr_jax.solvers.second_order import Solver
from lr_jax.status import Status

MAX_NESTING_RESIDUAL = 1e-7  # of a unit column of the reduced model, outside the full model's span


@dataclass(frozen=True, repr=False)
class TermTests:
    """One entry for each of `terms`. `statistic` is on the χ² scale, on `df` degrees of freedom.

    Where the table has t tests, the p-value refers statistic / df to the F distribution.
    """

    terms: tuple[str, ...]
    statistic: FloatArray
    df: IntArray
    p_value: FloatArray
    method: str

    def __repr__(self) -> str:
        table_rows = [
            [term, format_value(statistic, ".6g"), df, format_value(p, ".3g")]
            for term, statistic, df, p in zip(
                self.terms, self.statistic, self.df, self.p_value, strict=True
            )
        ]
        return f"Type II {self.method} tests\n" + format_table(["", "χ²", "df", "p"], table_rows)


@dataclass(frozen=True, repr=False)
class ModelComparison:
    statistic: float  # on the χ² scale, as in `TermTests`
    df: int
    p_value: float
    method: str

    def __repr__(self) -> str:
        result = f"χ² {self.statistic:.6g} on {self.df} degrees of freedom, p {self.p_value:.3g}"
        return f"Nested models, {self.method} test: {result}"


def compute_term_tests(estimation: Estimation) -> TermTests:
    """Test each term, with the interactions that contain it left out of both models."""
    estimation.get_linear_objective("test_terms")
    schema = estimation.problem.schema
    factors: dict[str, set[str]] = {label: set() for label in schema.term_slices}
    for block in schema.blocks:
        factors[block.label].update(factor.label for factor in block.factors)
    labels = [label for label, span in schema.term_slices.items() if span.stop > span.start]
    results: dict[frozenset[str], tuple[float, int]] = {frozenset(): (0.0, 0)}

    def test_omission(omitted: frozenset[str]) -> tuple[float, int]:
        if omitted not in results:
            is_omitted = np.zeros(schema.width, bool)
            for label in omitted:
                is_omitted[schema.term_slices[label]] = True
            results[omitted] = _test_columns(estimation, np.flatnonzero(is_omitted))
        return results[omitted]

    differences = np.zeros((len(labels), 2))
    for index, label in enumerate(labels):
        containing = frozenset(other for other in labels if factors[other] > factors[label])
        differences[index] = np.subtract(
            test_omission(containing | {label}), test_omission(containing)
        )
    df = differences[:, 1].astype(np.intp)
    statistic = np.where(
        (df > 0) & (not estimation.statistics.is_exact), differences[:, 0].clip(0), np.nan
    )
    p_value = compute_joint_p_value(statistic, df, estimation.covariance.df)
    return TermTests(tuple(labels), statistic, df, p_value, _get_test_name(estimation))


def compare_estimations(reduced: Estimation, full: Estimation) -> ModelComparison:
    df = full.statistics.parameter_count - reduced.statistics.parameter_count
    if df <= 0:
        counts = reduced.statistics.parameter_count, full.statistics.parameter_count
        raise InputValueError(
            "the reduced model must have fewer parameters than the full one, but they have "
            "{} and {}".format(*counts),
            remedy="Pass the reduced table first",
        )
    _check_same_rows(reduced, full)
    is_linear = reduced.is_linear and full.is_linear
    constraints = _find_constraints(reduced, full) if is_linear else None
    if constraints is not None and (full.covariance.is_robust or full.problem.firth):
        statistic = _test_constraints(full, constraints)
    elif full.covariance.is_robust:
        raise InputValueError("under robust errors, only linear models can be compared")
    else:
        statistic = _scale_increase(full, reduced.optimum.value)
    if statistic < -1e-6:
        raise InputValueError("the models are not nested: the reduced one fits better")
    statistic = max(statistic, 0.0)
    p_value = float(compute_joint_p_value(statistic, df, full.covariance.df))
    return ModelComparison(statistic, df, p_value, _get_test_name(full))


def _get_test_name(estimation: Estimation) -> str:
    return "Wald" if estimation.covariance.is_robust else "likelihood-ratio"


def _test_columns(estimation: Estimation, columns: IntArray) -> tuple[float, int]:
    """Return the statistic and degrees of freedom of omitting these columns from the model."""
    model, estimates = estimation.problem.model, estimation.estimates
    first = len(estimates.terms) - model.data.column_count
    is_tested = np.zeros(estimates.shape, bool)
    is_tested[..., first + columns] = True
    is_tested = is_tested.ravel() & ~estimates.is_fixed
    if estimation.covariance.is_robust or model.firth:
        constraints = np.eye(len(is_tested))[is_tested]
        return _test_constraints(estimation, constraints), len(constraints)
    if model.penalty.lower is not None:  # a fixed coefficient belongs to both models
        columns = columns[(model.penalty.lower != model.penalty.upper)[1 + columns]]
    kept = np.setdiff1d(np.arange(model.data.column_count), columns)
    reduced = model.select_columns(kept)
    if not (len(kept) or model.has_intercept or model.loss.auxiliary_count):
        objective = reduced.create_objective()
        value = objective.evaluate(np.zeros(objective.parameter_count)).value
        return _scale_increase(estimation, float(value)), int(is_tested.sum())
    solution = Solver(reduced).solve(reduced.penalty, tol=REFIT_TOLERANCE)
    # Omitting a column can free another that was aliased with it.
    was_aliased = np.isin(np.array(estimation.problem.terms)[kept], estimation.fit.aliased)
    output_count = len(is_tested) // len(estimates.terms)
    freed_count = (was_aliased.sum() - len(solution.aliased)) * output_count
    value = solution.value if solution.status in (Status.CONVERGED, Status.SEPARATED) else np.nan
    return _scale_increase(estimation, value), int(is_tested.sum() - freed_count)


def _test_constraints(estimation: Estimation, constraints: FloatArray) -> float:
    """Test that constraints·coef = 0. A refit keeps every column in Firth's penalty."""
    optimum, covariance = estimation.optimum, estimation.covariance
    gradients = constraints @ estimation.estimates.jacobian
    values = constraints @ estimation.estimates.values
    if not len(values):
        return 0.0
    if optimum.get_unbounded_mask(gradients).any() or len(values) > covariance.df:
        return np.nan  # Wald's statistic does not exist, or the clusters are too few
    axes, triangle = np.linalg.qr(covariance.factor @ gradients.T)
    standardized = np.linalg.solve(triangle.T, values)
    if covariance.is_robust:
        return float(standardized @ standardized)
    iterate = optimum.refit_constrained(
        optimum.params - axes @ standardized @ covariance.factor, gradients
    )
    return np.nan if iterate is None else _scale_increase(estimation, float(iterate.value))


def _scale_increase(estimation: Estimation, value: float) -> float:
    optimum = estimation.optimum
    return (
        2 * optimum.total_weight * (value - optimum.value) / estimation.covariance.likelihood_scale
    )


def _check_same_rows(reduced: Estimation, full: Estimation) -> None:
    first, second = reduced.problem, full.problem
    if not (hasattr(first, "data") and hasattr(second, "data")):
        return  # an ObjectiveFunction hides its rows
    if (first.loss, first.firth, first.classes) != (second.loss, second.firth, second.classes):
        raise InputValueError("nested models must have the same loss, classes and firth")
    counts = first.data.row_count, second.data.row_count
    if counts[0] != counts[1]:
        raise InputValueError(
            "the models were fitted to different rows: {:,} and {:,}".format(*counts),
            remedy="Drop the rows that miss a value in either model, and fit both again",
        )
    blocks = first.data.in_memory_block, second.data.in_memory_block
    is_same = np.isclose(first.data.total_weight, second.data.total_weight, rtol=1e-12)
    if blocks[0] is not None and blocks[1] is not None:
        is_same = np.array_equal(blocks[0].y, blocks[1].y) and np.array_equal(
            *(b.get_weights() for b in blocks)
        )
    elif first.target != second.target:
        is_same = False
    if not is_same:
        raise InputValueError("the models were fitted to different targets or weights")


def _find_constraints(reduced: Estimation, full: Estimation) -> FloatArray:
    """Check the nesting. Return the combinations of coefficients that the reduced model omits."""
    free = [~e.estimates.is_fixed[: len(e.estimates.terms)] for e in (reduced, full)]
    blocks = [e.problem.data.in_memory_block for e in (reduced, full)]
    not_nested = "the models are not nested: the full one cannot represent the term {!r}"
    names = [
        np.array(e.estimates.terms, object)[mask].tolist()
        for e, mask in zip((reduced, full), free, strict=True)
    ]
    if blocks[0] is None or blocks[1] is None:
        if absent := [name for name in names[0] if name not in names[1]]:
            raise InputValueError(not_nested.format(absent[0]))
        constraints = np.eye(len(names[1]))[[name not in names[0] for name in names[1]]]
    else:
        inner, outer = (
            _get_free_columns(e, mask) for e, mask in zip((reduced, full), free, strict=True)
        )
        offsets = [0.0 if block.offset is None else block.offset for block in blocks]
        if has_offset := bool(np.any(shift := offsets[0] - offsets[1])):
            inner, names[0] = np.column_stack([inner, shift]), [*names[0], "offset"]
        if not full.problem.loss.reports_intercept:  # the thresholds absorb a constant
            inner, outer = inner - inner.mean(axis=0), outer - outer.mean(axis=0)
        inner, norms = inner / np.linalg.norm(inner, axis=0), np.linalg.norm(outer, axis=0)
        loadings = np.linalg.lstsq(outer / norms, inner)[0]
        residuals = np.linalg.norm(outer / norms @ loadings - inner, axis=0)
        if residuals.max(initial=0) > MAX_NESTING_RESIDUAL:
            raise InputValueError(not_nested.format(names[0][residuals.argmax()]))
        if has_offset and (full.covariance.is_robust or full.problem.firth):
            raise InputValueError("under robust errors or firth, both models need the same offset")
        constraints = constrain_basis(np.eye(len(norms)), loadings.T).T * norms
    output_count = len(full.estimates.values) // len(full.estimates.terms)
    constraints = constraints @ np.eye(len(free[1]))[free[1]]
    return np.asarray(np.kron(np.eye(output_count), constraints), np.float64)


def _get_free_columns(estimation: Estimation, is_free: np.ndarray) -> FloatArray:
    block = estimation.problem.model.get_dense_block("compare_nested_models")
    columns = np.insert(block.X.take(slice(None)).to_dense(), 0, 1, axis=1)
    return columns[:, columns.shape[1] - len(is_free) :][:, is_free]
