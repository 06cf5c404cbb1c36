"""Likely causes of a failed check, from how the wrong entries relate to autodiff's."""

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.gradient_check.comparison import Comparison
from lr_jax.gradient_check.report import ANALYTIC, FINITE_DIFFERENCES, USER

SUBJECTS = {USER: "Your gradient", ANALYTIC: "The hand formula"}


def describe_mistake(
    source: str, comparisons: list[Comparison], row_counts: tuple[float, ...]
) -> str | None:
    """Return a hint, or None if the source passed or no common mistake fits."""
    wrong_indices = np.concatenate([c.indices[c.is_wrong] for c in comparisons])
    if not len(wrong_indices):
        return None
    # An entry that failed anywhere is evidence at every point.
    values, autodiff, tolerances, params, penalty = np.hstack(
        [
            np.array([c.values, c.autodiff, c.tolerances, c.params, c.penalty_gradient])[
                :, np.isin(c.indices, wrong_indices)
            ]
            for c in comparisons
        ]
    )
    if not np.isfinite(autodiff).all():
        return (
            "Autodiff's gradient is not finite where the objective is: sqrt, log or a division "
            "at 0, perhaps in the unselected branch of jnp.where?"
        )
    if source == FINITE_DIFFERENCES:
        hint = "Check the custom_vjp and custom_jvp rules, and any stop_gradient."
        if (factor := _fit_factor(autodiff, values, tolerances)) is None:
            return f"Autodiff's gradient disagrees with finite differences. {hint}"
        cause = _describe_factor(factor, row_counts)
        return f"Autodiff's gradient is {factor:,.6g} times the finite difference{cause} {hint}"
    subject, data_term = SUBJECTS[source], autodiff - penalty
    if (factor := _fit_factor(values, autodiff, tolerances)) is not None:
        return f"{subject} is {factor:,.6g} times autodiff's{_describe_factor(factor, row_counts)}"
    if (factor := _fit_factor(values - penalty, data_term, tolerances)) is not None:
        cause = _describe_factor(factor, row_counts)
        return f"{subject}, without the penalty, is {factor:,.6g} times autodiff's{cause}"
    if (factor := _fit_factor(values - data_term, penalty, tolerances)) is not None:
        if factor == 0:
            return f"{subject} omits the penalty."
        cause = _describe_factor(factor, row_counts)
        return f"{subject} has a penalty term {factor:,.6g} times autodiff's{cause}"
    if (factor := _fit_factor(values - autodiff, params, tolerances)) is not None:
        cause = "an l2 penalty that the objective lacks" if factor > 0 else "an omitted l2 penalty"
        return f"{subject} differs by {factor:,.6g} times the parameter: {cause}?"
    failed_points = [c.point for c in comparisons if c.is_wrong.any()]
    if len(failed_points) < len(comparisons):
        problem = "wrong" if np.isfinite(values).all() else "wrong or not finite"
        return f"{subject} is {problem} only at: {', '.join(failed_points)}."
    return None


def _fit_factor(actual: FloatArray, basis: FloatArray, tolerances: FloatArray) -> float | None:
    """Return the c for which actual = c·basis within the tolerances, or None."""
    is_informative = abs(basis) > 10 * tolerances
    if is_informative.sum() < 2:  # one ratio fits any mistake
        return None
    precisions = np.where(is_informative, abs(basis) / (tolerances + 1e-300), 0)
    best_index = precisions.argmax()
    ratio = actual[best_index] / basis[best_index]
    # The shortest decimal that fits: 200, not 199.99998.
    for factor in (np.round(ratio), *(float(f"{ratio:.{d}g}") for d in range(1, 10))):
        if (abs(actual - factor * basis) <= max(1, abs(factor)) * tolerances).all():
            return float(factor) + 0.0
    return None


def _describe_factor(factor: float, row_counts: tuple[float, ...]) -> str:
    """Return the end of a sentence that states `factor`."""
    if factor == 0:
        return ": a missing term?"
    magnitude, causes = abs(factor), ["the wrong sign"] if factor < 0 else []
    ratio = max(magnitude, 1 / magnitude)
    # A function's row count is unknown, so any whole number above 2 may be it.
    counts = row_counts or (max(3, round(ratio)),)
    if np.isclose(ratio, 2, rtol=1e-5):
        causes.append("a factor of 2")
    elif ratio > 1 and np.isclose(ratio, counts, rtol=1e-5).any():
        causes.append("a sum for a mean" if magnitude > 1 else "a mean for a sum")
    return f": {' and '.join(causes)}?" if causes else "."
