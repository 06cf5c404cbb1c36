"""ROC and precision-recall curves: one sort, then running counts over every distinct score."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError
from lr_jax.metrics.validation import BinarySample, validate_binary_sample
from lr_jax.preprocessing.columns import Label


class ThresholdCounts(NamedTuple):
    """Cumulative positive and negative weights at each threshold, descending from infinity."""

    thresholds: FloatArray
    tp: FloatArray
    fp: FloatArray


@dataclass(frozen=True, repr=False, eq=False)
class Roc:
    """The rates when `scores >= threshold` predicts the event, from (0, 0) to (1, 1).

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.roc(y, p).tpr
        array([0. , 0.5, 0.5, 1. , 1. ])
    """

    thresholds: FloatArray
    fpr: FloatArray
    tpr: FloatArray
    auc: float
    stderr: float
    level: float
    classes: tuple[Label, ...]

    @property
    def interval(self) -> tuple[float, float]:
        """DeLong's interval for the AUC, within [0, 1].

        It is NaN unless each class weighs over 1. It is also NaN if the variance estimate is 0,
        as for a perfect ranking, which says nothing about the uncertainty.
        """
        margin = NormalDist().inv_cdf((1 + self.level) / 2) * (self.stderr or math.nan)
        low, high = np.clip([self.auc - margin, self.auc + margin], 0, 1).tolist()
        return low, high

    def __repr__(self) -> str:
        low, high = self.interval
        interval = f"{100 * self.level:g}% interval {low:.4f} to {high:.4f}"
        if math.isnan(self.stderr):
            interval = "too few rows for an interval"
        elif self.stderr == 0:
            interval = "no interval: the variance estimate is 0"
        return f"ROC for event {self.classes[1]!r}: AUC {self.auc:.4f} ({interval})"


@dataclass(frozen=True, repr=False, eq=False)
class PrecisionRecall:
    """The rates when `scores >= threshold` predicts the event, from the highest score down.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.precision_recall(y, p).prevalence
        0.5
    """

    thresholds: FloatArray
    precision: FloatArray
    recall: FloatArray
    classes: tuple[Label, ...]

    @property
    def average_precision(self) -> float:
        """The area under the step curve. Linear interpolation would overestimate it."""
        return float(np.average(self.precision, weights=np.diff(self.recall, prepend=0)))

    @property
    def prevalence(self) -> float:
        """The fraction of positive rows, which is the precision of a random classifier."""
        return float(self.precision[-1])

    def __repr__(self) -> str:
        return (
            f"Precision-recall for event {self.classes[1]!r}: average precision "
            f"{self.average_precision:.4f} (prevalence {self.prevalence:.4f})"
        )


def roc(
    y: Any,
    scores: Any,
    *,
    weights: Any = None,
    positive: Label = None,
    exact_labels: bool = False,
    level: float = 0.95,
) -> Roc:
    """The exact ROC curve, its area, and DeLong's interval for the area.

    Only the order of the scores matters. Prefer `fit.decision_function(X)` to probabilities,
    which all round to 1 beyond z = 37.

    Args:
        y: The actual label of each row.
        scores: A number for each row; higher means that the event is more probable.
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        exact_labels: Keep apart labels that differ only by case or spaces.
        level: The coverage of the interval.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.roc(y, p).auc
        0.75
    """
    if not 0 < level < 1:
        raise InputValueError(
            f"level must lie between 0 and 1, such as 0.95; got {level!r}", argument="level"
        )
    sample = validate_binary_sample(y, scores, weights, positive, exact_labels, "scores")
    thresholds, tp, fp = compute_threshold_counts(sample)
    tpr, fpr = tp / tp[-1], fp / fp[-1]
    # A row's placement value is the fraction of the other class that it is ranked correctly
    # against (ties count half). The AUC is the mean placement value of either class, and
    # DeLong's variance is the sum of the variances of the two means.
    auc, positive_variance = _estimate_mean_and_variance(1 - (fpr[:-1] + fpr[1:]) / 2, np.diff(tp))
    _, negative_variance = _estimate_mean_and_variance((tpr[:-1] + tpr[1:]) / 2, np.diff(fp))
    stderr = math.sqrt(positive_variance + negative_variance)
    return Roc(thresholds, fpr, tpr, auc, stderr, level, sample.classes)


def precision_recall(
    y: Any, scores: Any, *, weights: Any = None, positive: Label = None, exact_labels: bool = False
) -> PrecisionRecall:
    """Precision and recall at every distinct score.

    Args:
        y: The actual label of each row.
        scores: A number for each row; higher means that the event is more probable.
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> round(lr.metrics.precision_recall(y, p).average_precision, 3)
        0.833
    """
    sample = validate_binary_sample(y, scores, weights, positive, exact_labels, "scores")
    thresholds, tp, fp = (values[1:] for values in compute_threshold_counts(sample))
    return PrecisionRecall(thresholds, tp / (tp + fp), tp / tp[-1], sample.classes)


def compute_threshold_counts(sample: BinarySample) -> ThresholdCounts:
    """Return the true and false positive weights at each distinct score."""
    if sample.is_positive.all() or not sample.is_positive.any():
        label = sample.classes[int(sample.is_positive[0])]
        raise InputValueError(
            f"y has only one class of positive weight, {label!r}; two are needed", argument="y"
        )
    is_positive, scores, weights, _ = sample.sort_by_score()
    is_positive, scores, weights = is_positive[::-1], scores[::-1], weights[::-1]
    is_last_tie = np.append(scores[:-1] != scores[1:], True)
    tp, fp = (np.cumsum(weights * mask) for mask in (is_positive, ~is_positive))
    if not is_last_tie.all():
        scores, tp, fp = (values.compress(is_last_tie) for values in (scores, tp, fp))
    return ThresholdCounts(np.append(np.inf, scores), np.append(0.0, tp), np.append(0.0, fp))


def _estimate_mean_and_variance(values: FloatArray, counts: FloatArray) -> tuple[float, float]:
    total_weight = counts.sum()
    mean = (values * counts).sum() / total_weight
    variance = np.square(values - mean) @ counts / total_weight
    # Weights normalized to sum to 1 can exceed 1 by rounding; the variance is still undefined.
    is_defined = total_weight > 1 + 1e-9
    return float(mean), float(variance / (total_weight - 1)) if is_defined else math.nan
