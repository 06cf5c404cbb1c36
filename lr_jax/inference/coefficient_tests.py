"""Each coefficient's test and interval: Wald's, or from the profile likelihood."""

from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.data.partitioned import PartitionedData, PartitionStream
from lr_jax.errors import InputValueError
from lr_jax.inference.distributions import compute_p_value, compute_quantile
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.profile import MAX_WALD_ASYMMETRY, Profile
from lr_jax.objectives.firth import FirthObjective
from lr_jax.objectives.linear_model import LinearModelObjective

INTERVAL_METHODS = ("auto", "wald", "profile")
# Where one standard error moves z by less than this, the log-likelihood is close to a parabola.
MIN_SUSPECT_PREDICTOR_CHANGE = 0.25
# These bound the work that "auto" adds to a few seconds: in rows × coefficients, and in
# rows × parameters² × coefficients.
MAX_SCREENING_COST, MAX_PROFILING_COST = 2e7, 5e8
MIN_CLASSIFIED_ROW_COUNT = 2**16  # with fewer rows, screening a column needlessly costs little


class CoefficientTests(NamedTuple):
    """Flat arrays, with one entry for each coefficient."""

    coef: FloatArray
    stderr: FloatArray
    statistic: FloatArray
    p_value: FloatArray
    lower: FloatArray
    upper: FloatArray
    is_profiled: BoolArray
    notes: tuple[str, ...]


def compute_coefficient_tests(estimation: Estimation, method: str) -> CoefficientTests:
    estimates, covariance, optimum = estimation.estimates, estimation.covariance, estimation.optimum
    if method == "profile" and covariance.is_robust:
        raise InputValueError(
            f"profile intervals trust the likelihood, which the covariance {covariance.name!r} "
            "does not",
            argument="interval_method",
            remedy=t"Use {Option('interval_method', 'wald')}",
        )
    coef, quantile = estimates.values.copy(), compute_quantile(estimation.level, covariance.df)
    stderr = np.where(estimates.is_fixed, np.nan, estimation.compute_stderr(estimates.jacobian))
    is_unbounded = np.isinf(stderr)
    # In an exact fit, a test would divide one rounding error by another.
    statistic = np.where(is_unbounded | estimation.statistics.is_exact, np.nan, coef / stderr)
    margins = np.where(is_unbounded, np.nan, quantile * stderr)
    lower, upper = coef - margins, coef + margins
    lower[is_unbounded & (coef < 0)], upper[is_unbounded & (coef > 0)] = -np.inf, np.inf

    def create_profile(index: np.integer[Any]) -> Profile:
        gradient, factor = estimates.jacobian[index], covariance.factor
        if (exact_optimum := estimation.exact_optimum) is not None:
            factor = estimation.get_original_factor()
            gradient = np.eye(len(exact_optimum.params))[index]
        arguments = estimates.values[index], gradient, factor, covariance.likelihood_scale
        return Profile.from_factor(exact_optimum or optimum, *arguments)

    indices: IntArray = np.zeros(0, np.intp)
    notes: list[str] = []
    if method == "profile" and not estimation.statistics.is_exact:
        indices = np.flatnonzero(~estimates.is_fixed)
        notes += ["Rows with * use the profile likelihood"] * bool(estimates.is_fixed.any())
    elif method == "auto" and estimation.is_linear and not covariance.is_robust:
        if isinstance(optimum.objective, FirthObjective):
            indices = np.flatnonzero(~estimates.is_fixed)
            reason = "Wald's approximation is poor for a Firth fit"
        else:
            suspects = _find_suspects(estimation, stderr)
            asymmetries = [
                np.inf if is_unbounded[i] else create_profile(i).measure_asymmetry()
                for i in suspects
            ]
            order = np.argsort(np.negative(asymmetries), kind="stable")
            indices = suspects[order][: np.greater(asymmetries, MAX_WALD_ASYMMETRY).sum()]
            reason = "it is too asymmetric for Wald's approximation"
        size = len(optimum.params)
        cost = max(estimation.problem.data.row_count, size) * max(size, 20) ** 2
        indices, skipped = np.split(indices, [int(MAX_PROFILING_COST / cost)])
        if len(indices):
            subject = "The intervals and tests" if len(indices) == len(coef) else "Rows with *"
            notes.append(f"{subject} use the profile likelihood, because {reason}")
        if len(skipped):
            names = format_list(estimates.get_name(index) for index in skipped)
            remedy = t"{Option('interval_method', 'profile')} gives their profiles, which take long"
            notes.append(
                Message(
                    f"Intervals and p-values of {names} are unreliable: Wald's method fails. ",
                    remedy,
                )
            )
    for index in indices:
        statistic[index], lower[index], upper[index] = create_profile(index).compute_result(
            quantile
        )
    if failed := [
        estimates.get_name(i) for i in indices if np.isnan([statistic[i], lower[i], upper[i]]).any()
    ]:
        notes.append(f"Refits did not converge in the profile of {format_list(failed)}")
    # If both ends are infinite, the data does not even give the sign.
    coef[is_unbounded] *= np.where(np.isinf(lower) & np.isinf(upper), np.nan, np.inf)[is_unbounded]
    p_value, is_profiled = compute_p_value(statistic, covariance.df), np.zeros(len(coef), bool)
    is_profiled[indices] = True
    return CoefficientTests(
        coef, stderr, statistic, p_value, lower, upper, is_profiled, tuple(notes)
    )


def _find_suspects(estimation: Estimation, stderr: FloatArray) -> IntArray:
    """Return the coefficients whose likelihood may be asymmetric, without reading any row."""
    objective, estimates = estimation.optimum.objective, estimation.estimates
    assert isinstance(objective, LinearModelObjective)
    if not objective.loss.has_asymptote:
        return np.zeros(0, np.intp)
    # A rare indicator has a small spread, but moves its own rows by a whole unit.
    is_continuous = _find_continuous_columns(estimation.problem.data)
    units = np.maximum(1 / objective.preconditioner.scale[1:], np.where(is_continuous, 0, 1))
    changes = np.nan_to_num(stderr.reshape(-1, len(estimates.terms)), posinf=np.inf)
    first = len(estimates.terms) - len(units)
    changes[:, first:] *= units
    if first and len(units):  # a distant origin inflates the intercept's error, harmlessly
        is_limited = np.isfinite(changes[:, 0])
        changes[is_limited, 0] = np.minimum(changes[:, 0], changes[:, 1:].max(axis=1))[is_limited]
    order = np.argsort(-changes.ravel(), kind="stable")
    count = np.count_nonzero(changes > MIN_SUSPECT_PREDICTOR_CHANGE)
    return order[: min(count, 1 + int(MAX_SCREENING_COST / estimation.problem.data.row_count))]


def _find_continuous_columns(data: PartitionedData) -> BoolArray:
    """Mark the columns in which few sampled rows equal the median, unlike in an indicator."""
    source = data.partitions
    block = source.sample if isinstance(source, PartitionStream) else data.in_memory_block
    if block is None or data.distributed or data.row_count < MIN_CLASSIFIED_ROW_COUNT:
        return np.zeros(data.column_count, bool)
    X = block.X.take(np.arange(0, block.row_count, 1 + block.row_count // 256))
    return np.asarray(X.count_differing_rows(X.estimate_column_medians())) > 0.9 * X.shape[0]
