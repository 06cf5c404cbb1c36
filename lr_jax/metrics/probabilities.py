"""Metrics of predicted probabilities: proper scoring rules and calibration.

`p` is a vector with the positive class's probability, or a matrix with a column for each class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.formatting import format_list, format_table
from lr_jax._utils.messages import RowIndex
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.metrics import validation
from lr_jax.metrics.confusion_matrix import format_count
from lr_jax.metrics.validation import BinarySample
from lr_jax.preprocessing.column_parsing import fill_masked
from lr_jax.preprocessing.columns import Label
from lr_jax.preprocessing.labels import UNSEEN_CODE, match_labels, order_binary_classes

MAX_BIN_COUNT = 100_000
ROW_SUM_TOLERANCE = 1e-3  # accepts float32 and probabilities rounded to four decimals


class _MatrixSample(NamedTuple):
    class_indices: IntArray  # each row's actual class, as a column index of `probabilities`
    probabilities: FloatArray  # shape (row_count, class_count)
    weights: FloatArray
    classes: tuple[Label, ...]

    def select_event(self, event_indices: IntArray | int) -> BinarySample:
        """Return the sample of one class, or of one for each row, against the rest."""
        p = self.probabilities[np.arange(len(self.weights)), event_indices]
        return BinarySample(self.class_indices == event_indices, p, self.weights, self.classes)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """For each bin that has rows: the mean probability, the event frequency and the weight.

    The event is the class `positive`. If that is None, it is that a row's most probable class is
    its actual class.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.calibration(y, p, bins=2).observed
        array([0.5, 0.5])
    """

    predicted: FloatArray
    observed: FloatArray
    counts: FloatArray
    classes: tuple[Label, ...]
    positive: Label

    @property
    def error(self) -> float:
        """The expected calibration error: the mean of |observed − predicted| over rows."""
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.counts))

    def __repr__(self) -> str:
        bins = zip(self.predicted, self.observed, self.counts, strict=True)
        table_rows = ([f"{p:#.4g}", f"{rate:#.4g}", format_count(count)] for p, rate, count in bins)
        event = "the most probable class" if self.positive is None else f"event {self.positive!r}"
        title = f"Calibration for {event}: mean error {self.error:.3g}"
        return f"{title}\n{format_table(['predicted', 'observed', 'rows'], table_rows)}"


def log_loss(
    y: Any,
    p: Any,
    *,
    weights: Any = None,
    positive: Label = None,
    classes: Sequence[Label] | None = None,
    exact_labels: bool = False,
) -> float:
    """Return the mean of −log(probability of the actual class).

    A row costs at most −log(2⁻⁵²) ≈ 36, as in scikit-learn: beyond that, 1 − p rounds to zero.

    Args:
        y: The actual label of each row.
        p: The probability of the event, or a matrix with a column for each class.
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        classes: The label of each column of `p`; by default the labels of `y`, sorted.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> round(lr.metrics.log_loss([0, 1], [0.5, 0.5]), 4)
        0.6931
    """
    sample = _validate_sample(y, p, weights, positive, classes, exact_labels)
    if isinstance(sample, BinarySample):
        likelihoods = np.abs(~sample.is_positive - sample.scores)
    else:
        likelihoods = sample.select_event(sample.class_indices).scores
    losses = -np.log(np.maximum(likelihoods, np.finfo(np.float64).eps))
    return float(np.average(losses, weights=sample.weights))


def brier(
    y: Any,
    p: Any,
    *,
    weights: Any = None,
    positive: Label = None,
    classes: Sequence[Label] | None = None,
    exact_labels: bool = False,
) -> float:
    """Return the mean of (p − outcome)², summed over the classes if there are more than two.

    Args:
        y: The actual label of each row.
        p: The probability of the event, or a matrix with a column for each class.
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        classes: The label of each column of `p`; by default the labels of `y`, sorted.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> lr.metrics.brier([0, 1], [0.5, 0.5])
        0.25
    """
    sample = _validate_sample(y, p, weights, positive, classes, exact_labels)
    if isinstance(sample, BinarySample):
        return float(np.average((sample.scores - sample.is_positive) ** 2, weights=sample.weights))
    residuals = sample.probabilities.copy()
    residuals[np.arange(len(residuals)), sample.class_indices] -= 1
    residuals = residuals[:, 1:] if len(sample.classes) == 2 else residuals
    return float(np.average(np.vecdot(residuals, residuals), weights=sample.weights))


def calibration(
    y: Any,
    p: Any,
    bins: int = 10,
    *,
    strategy: str = "quantile",
    weights: Any = None,
    positive: Label = None,
    classes: Sequence[Label] | None = None,
    exact_labels: bool = False,
) -> Calibration:
    """Compare observed with predicted frequency, in bins of equal weight or ("uniform") width.

    With more than two classes, the probability is that of `positive` against the rest or, if
    `positive` is None, that of each row's most probable class.

    Args:
        y: The actual label of each row.
        p: The probability of the event, or a matrix with a column for each class.
        bins: The number of bins.
        strategy: "quantile" or "uniform".
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        classes: The label of each column of `p`; by default the labels of `y`, sorted.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.calibration(y, p, bins=2).predicted
        array([0.25, 0.7 ])
    """
    if not isinstance(bins, Integral) or not 1 <= bins <= MAX_BIN_COUNT:
        raise InputValueError(
            f"bins must be an integer from 1 to {MAX_BIN_COUNT:,}; got {bins!r}", argument="bins"
        )
    if strategy not in ("uniform", "quantile"):
        raise InputValueError(
            f"strategy must be 'uniform' or 'quantile'; got {strategy!r}", argument="strategy"
        )
    sample = _validate_sample(y, p, weights, positive, classes, exact_labels)
    classes = sample.classes
    positive = validation.match_positive(positive, classes)
    if len(classes) == 2:
        positive = order_binary_classes(classes, positive)[1]
    if isinstance(sample, _MatrixSample):
        sample = sample.select_event(
            sample.probabilities.argmax(axis=1) if positive is None else classes.index(positive)
        )
    is_event, p, weights, _ = sample.sort_by_score()
    edges = np.arange(1, bins) / bins
    if strategy == "quantile":
        cumulative_weights = np.cumsum(weights)
        edges = p[np.searchsorted(cumulative_weights / cumulative_weights[-1], edges)]
    starts = np.unique([0, *np.searchsorted(p, edges, side="right"), len(p)])[:-1]
    sums = np.array([np.add.reduceat(weights * term, starts) for term in (1, p, is_event)])
    counts, predicted, observed = sums[:, sums[0] > 0]
    return Calibration(predicted / counts, observed / counts, counts, classes, positive)


def _validate_sample(
    y: Any, p: Any, weights: Any, positive: Label, classes: Any, exact_labels: bool
) -> BinarySample | _MatrixSample:
    if np.ndim(p) == 2 and np.shape(p)[1] > 1:
        return _validate_matrix_sample(y, p, weights, positive, classes, exact_labels)
    if classes is not None:
        raise InputValueError(
            "classes names the columns of a matrix, but p is a vector",
            argument="classes",
            remedy="Name the class that p refers to with positive=",
        )
    sample = validation.validate_binary_sample(y, p, weights, positive, exact_labels)
    _check_range(sample.scores)
    return sample


def _validate_matrix_sample(
    y: Any, p: Any, weights: Any, positive: Label, classes: Any, exact_labels: bool
) -> _MatrixSample:
    validation.check_row_order(y=y, p=p, weights=weights)
    column = validation.read_labels(y, "y")
    probabilities = _validate_matrix(p, column.row_count)
    if classes is None:
        classes = _infer_classes(y, p, exact_labels)
    classes = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
    if not len(classes) == len(set(classes)) == probabilities.shape[1]:
        raise InputValueError(
            f"p has {probabilities.shape[1]:,} columns, but the classes are {format_list(classes)}",
            argument="classes",
            remedy="Give each column's class once, as in classes=fit.classes",
        )
    if positive is not None and validation.match_positive(positive, classes) not in classes:
        raise InputValueError(
            f"positive={positive!r} is not among {format_list(classes)}", argument="positive"
        )
    weights = validation.validate_weights(weights, column.row_count)
    return _MatrixSample(validation.match_classes(column, classes), probabilities, weights, classes)


def _infer_classes(y: Any, p: Any, exact_labels: bool) -> Sequence[Label]:
    """Return the column names of a frame `p` if they cover y; else y's classes, sorted."""
    column, names = validation.read_labels(y, "y"), list(getattr(p, "columns", ()))
    if names and UNSEEN_CODE not in match_labels(column, names, exact_labels):
        return names
    classes = validation.validate_labels(column, exact_labels).classes
    # A fit keeps a declared order and sorts "2" before "10". scikit-learn does neither.
    if column.is_ordered and list(classes) != column.labels:
        cause = f"y declares the order {format_list(column.labels)}, which is not sorted"
    elif list(classes) != sorted(classes):
        cause = f"the labels {format_list(classes)} sort differently as numbers and as text"
    else:
        return classes
    remedy = "Give the order of p's columns, as in classes=fit.classes"
    raise InputValueError(cause, argument="classes", remedy=remedy)


def _validate_matrix(p: Any, row_count: int) -> FloatArray:
    try:
        probabilities = fill_masked(p).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"p must hold numbers: {error}", argument="p") from None
    row_sums = validation.validate_numbers(probabilities.sum(axis=1), "p", row_count)
    _check_range(probabilities)
    if (is_invalid := np.abs(row_sums - 1) > ROW_SUM_TOLERANCE).any():
        row = RowIndex(int(is_invalid.argmax()))
        raise InputValueError(
            t"each row of p must sum to 1, but row {row} sums to {row_sums[row.value]:.6g}",
            argument="p",
        )
    return probabilities


def _check_range(p: FloatArray) -> None:
    if validation.infer_scale(p) != "probability":
        raise InputValueError(
            f"p must hold probabilities in [0, 1], but runs from {p.min()} to {p.max()}",
            argument="p",
            remedy="Pass the result of fit.predict",
        )
