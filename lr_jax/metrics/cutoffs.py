"""Cutoff selection: each criterion is a cost, minimized over the midpoints between scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lr_jax._utils.typing import BoolArray, FloatArray
from lr_jax.errors import InputValueError
from lr_jax.metrics.confusion_matrix import Confusion, compute_confusion
from lr_jax.metrics.ranking import compute_threshold_counts
from lr_jax.metrics.validation import Scale, infer_scale, validate_binary_sample
from lr_jax.preprocessing.columns import Label

# Values within this relative distance can swap order when a sum is reassociated.
_ROUNDING_TOLERANCE = 64 * np.finfo(np.float64).eps


@dataclass(frozen=True, repr=False)
class Cutoff:
    """A cutoff, which `float()` gives, and its confusion matrix on the rows that chose it.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.choose_cutoff(y, p, sensitivity=1).confusion.specificity
        0.5
    """

    value: float
    rule: str
    confusion: Confusion
    scale: Scale  # of the scores that it was chosen on, and so of `value`

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        suffix = " on the linear predictor" * (self.scale == "linear_predictor")
        title = f"Cutoff {self.value:.6g}{suffix}, for {self.rule}. On the rows that chose it:"
        return f"{title}\n{self.confusion}"


def choose_cutoff(
    y: Any,
    p: Any,
    rule: str | None = None,
    *,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    precision: float | None = None,
    scale: Scale | None = None,
    weights: Any = None,
    positive: Label = None,
    exact_labels: bool = False,
) -> Cutoff:
    """Return the best cutoff for `p >= cutoff` by one criterion; by accuracy if none is given.

    - `rule`: "accuracy", "f1", or "youden" for the highest sensitivity + specificity.
    - `fp_cost`, `fn_cost`: the least total cost of errors. A cost left out is 1.
    - `sensitivity`: the fewest false positives with at least this sensitivity.
    - `specificity`, `precision`: the highest sensitivity with at least this rate.

    `scale` says whether `p` holds "probability" or "linear_predictor" values. By default, they are
    probabilities if all lie in [0, 1]. The cutoff lies midway between two scores, so that rounding
    moves no row across it.

    Args:
        y: The actual label of each row.
        p: The probability or score of the event, for each row.
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> float(lr.metrics.choose_cutoff(y, p, fn_cost=10))
        0.25
    """
    rates = {"sensitivity": sensitivity, "specificity": specificity, "precision": precision}
    constraints = [(name, rate) for name, rate in rates.items() if rate is not None]
    has_costs = fp_cost is not None or fn_cost is not None
    if (rule is not None) + has_costs + len(constraints) > 1:
        raise InputValueError(
            "give only one of rule, the error costs, sensitivity, specificity and precision"
        )
    sample = validate_binary_sample(y, p, weights, positive, exact_labels)
    if scale not in (None, "linear_predictor", inferred_scale := infer_scale(sample.scores)):
        raise InputValueError(
            f"scale must be 'linear_predictor', or 'probability' if p lies in [0, 1]; "
            f"got {scale!r}",
            argument="scale",
        )
    scale = scale or inferred_scale
    thresholds, tp, fp = compute_threshold_counts(sample)
    cutoffs, is_usable = _compute_midpoints(thresholds[1:], scale)
    if has_costs:
        description, costs = _compute_error_costs(tp, fp, fp_cost, fn_cost)
    elif constraints:
        description, costs = _compute_constrained_costs(tp, fp, is_usable, *constraints[0])
    else:
        description, costs = _compute_rule_costs(tp, fp, "accuracy" if rule is None else rule)
    is_optimal = is_usable & (costs <= costs[is_usable].min() * (1 + _ROUNDING_TOLERANCE))
    # Among ties take the lowest cutoff, unless the cost ignores the false positives that it adds.
    value = float(cutoffs[is_optimal][0 if specificity or precision else -1])
    return Cutoff(value, description, compute_confusion(sample, value), scale)


def _compute_rule_costs(tp: FloatArray, fp: FloatArray, rule: str) -> tuple[str, FloatArray]:
    fn = tp[-1] - tp
    if rule == "accuracy":
        return "the highest accuracy", fp + fn
    if rule == "youden":
        return "the highest Youden index", fp / fp[-1] + fn / tp[-1]
    if rule == "f1":
        return "the highest F1", (fp + fn) / (2 * tp + fp + fn)
    raise InputValueError(
        f"rule must be 'accuracy', 'youden' or 'f1'; got {rule!r}", argument="rule"
    )


def _compute_error_costs(
    tp: FloatArray, fp: FloatArray, *costs: float | None
) -> tuple[str, FloatArray]:
    fp_cost, fn_cost = (1 if cost is None else cost for cost in costs)
    if not (0 < fp_cost < math.inf and 0 < fn_cost < math.inf):
        raise InputValueError(
            f"fp_cost and fn_cost must be positive; got {fp_cost} and {fn_cost}",
            argument="fn_cost" if 0 < fp_cost < math.inf else "fp_cost",
        )
    description = f"the least cost at {fp_cost:g} a false positive and {fn_cost:g} a false negative"
    return description, fp_cost * fp + fn_cost * (tp[-1] - tp)


def _compute_constrained_costs(
    tp: FloatArray, fp: FloatArray, is_usable: BoolArray, name: str, minimum: float
) -> tuple[str, FloatArray]:
    """Return the weight of the unconstrained error, or infinity where the rate is too low."""
    if not 0 < minimum <= 1:
        raise InputValueError(
            f"{name} must be above 0 and at most 1; got {minimum!r}", argument=name
        )
    if name == "sensitivity":
        rates, errors = tp / tp[-1], fp
    elif name == "specificity":
        rates, errors = (fp[-1] - fp) / fp[-1], tp[-1] - tp
    else:  # precision is undefined at the first threshold, which predicts no positive
        rates, errors = np.append(0, tp[1:] / (tp + fp)[1:]), tp[-1] - tp
    is_feasible = is_usable & (rates >= minimum * (1 - _ROUNDING_TOLERANCE))
    if not is_feasible.any():
        raise InputValueError(
            f"no cutoff gives a {name} of {minimum:g}; the highest is {rates[is_usable].max():.4g}",
            argument=name,
        )
    return f"a {name} of at least {minimum:g}", np.where(is_feasible, errors, np.inf)


def _compute_midpoints(scores: FloatArray, scale: Scale) -> tuple[FloatArray, BoolArray]:
    """Return the midpoints around descending `scores`, and which exceed rounding error."""
    margin = max(scores[0], -scores[-1], 1)
    top, bottom = (1, 0) if scale == "probability" else (scores[0] + margin, scores[-1] - margin)
    above, below = np.append(top, scores), np.append(scores, bottom)
    midpoints = below + (above - below) / 2
    is_usable = midpoints - below > _ROUNDING_TOLERANCE * np.abs(midpoints)
    is_usable[-1] = True  # no probability rounds below 0, so the lowest cutoff is always valid
    return midpoints, is_usable
