"""Confusion matrices: the weighted row count for each actual and predicted class."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from lr_jax._utils.formatting import format_list, format_table
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.metrics import validation
from lr_jax.metrics.validation import BinarySample
from lr_jax.preprocessing.columns import Label, LabelColumn
from lr_jax.preprocessing.labels import match_labels, merge_labels, sort_labels

MAX_CLASS_COUNT = 2000  # the matrix has this many rows and columns: 32 MB
MAX_PRINTED_CLASS_COUNT = 20  # above it, `repr` shows per-class rates in place of the matrix


@dataclass(frozen=True, repr=False)
class Confusion:
    """Binary confusion counts at a cutoff.

    `classes` is (negative, positive). A rate whose denominator is zero is NaN.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.confusion(y, p, 0.3).sensitivity
        1.0
    """

    tp: float
    fp: float
    fn: float
    tn: float
    cutoff: float
    classes: tuple[Label, ...]

    @property
    def matrix(self) -> FloatArray:
        """Actual classes in rows and predicted classes in columns, in the order of `classes`."""
        return np.array([[self.tn, self.fp], [self.fn, self.tp]], np.float64)

    @property
    def sensitivity(self) -> float:
        """tp / (tp + fn)"""
        return _compute_rate(self.tp, self.fn)

    recall = sensitivity

    @property
    def specificity(self) -> float:
        """tn / (tn + fp)"""
        return _compute_rate(self.tn, self.fp)

    @property
    def precision(self) -> float:
        """tp / (tp + fp)"""
        return _compute_rate(self.tp, self.fp)

    @property
    def accuracy(self) -> float:
        """(tp + tn) / (tp + tn + fp + fn)"""
        return _compute_rate(self.tp + self.tn, self.fp + self.fn)

    @property
    def balanced_accuracy(self) -> float:
        """The mean of sensitivity and specificity."""
        return (self.sensitivity + self.specificity) / 2

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return _compute_rate(2 * self.tp, self.fp + self.fn)

    def __repr__(self) -> str:
        rates = {
            "sensitivity (recall)": self.sensitivity,
            "specificity": self.specificity,
            "precision": self.precision,
            "accuracy": self.accuracy,
            "balanced accuracy": self.balanced_accuracy,
            "F1": self.f1,
        }
        title = f"Event {self.classes[1]!r}, predicted at scores ≥ {self.cutoff:.6g}"
        return _format_report(title, _format_matrix(self.classes, self.matrix), rates)


@dataclass(frozen=True, repr=False, eq=False)
class MulticlassConfusion:
    """Actual classes in rows and predicted classes in columns, in the order of `classes`.

    Example:
        >>> import lr_jax as lr
        >>> lr.metrics.multiclass_confusion(["a", "b", "c", "c"], ["a", "c", "c", "c"]).recall
        array([1., 0., 1.])
    """

    matrix: FloatArray
    classes: tuple[Label, ...]

    @property
    def recall(self) -> FloatArray:
        """The recall of each class; NaN for a class that never occurs."""
        return self._normalize_diagonal(axis=1)

    @property
    def precision(self) -> FloatArray:
        """The precision of each class; NaN for a class that is never predicted."""
        return self._normalize_diagonal(axis=0)

    @property
    def accuracy(self) -> float:
        return float(self.matrix.trace() / self.matrix.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        return float(np.nanmean(self.recall))

    @np.errstate(invalid="ignore")
    def _normalize_diagonal(self, axis: int) -> FloatArray:
        return self.matrix.diagonal() / self.matrix.sum(axis)

    def __repr__(self) -> str:
        rates = {"accuracy": self.accuracy, "balanced accuracy": self.balanced_accuracy}
        title = f"{len(self.classes):,} classes"
        if len(self.classes) <= MAX_PRINTED_CLASS_COUNT:
            return _format_report(title, _format_matrix(self.classes, self.matrix), rates)
        recall, precision, totals = self.recall, self.precision, self.matrix.sum(axis=1)
        table_rows = (
            [self.classes[k], format_count(totals[k]), f"{recall[k]:.4f}", f"{precision[k]:.4f}"]
            for k in np.argsort(recall, kind="stable")[:MAX_PRINTED_CLASS_COUNT]
        )
        return _format_report(
            f"{title}; the {MAX_PRINTED_CLASS_COUNT} with the lowest recall:",
            format_table(["class", "rows", "recall", "precision"], table_rows),
            rates,
        )


def confusion(
    y: Any,
    p: Any,
    cutoff: SupportsFloat | None = None,
    *,
    weights: Any = None,
    positive: Label = None,
    exact_labels: bool = False,
) -> Confusion:
    """Return the confusion matrix when `p >= cutoff` predicts the positive class.

    The default cutoff is a probability of 0.5. Scores that are not probabilities need their own.

    Args:
        y: The actual label of each row.
        p: The probability or score of the event, for each row.
        cutoff: A number, or the result of `choose_cutoff`.
        weights: How many times each row counts.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> lr.metrics.confusion(y, p).accuracy
        0.5
    """
    sample = validation.validate_binary_sample(y, p, weights, positive, exact_labels)
    # Predicted labels such as 1 and 2 would all exceed a cutoff meant for probabilities.
    may_be_labels = float(cutoff or 0) <= 1 < sample.scores.max()
    if may_be_labels and np.isin(sample.scores, sample.classes).all():
        remedy = "Pass probabilities, or call multiclass_confusion"
        raise InputValueError("p holds labels", argument="p", remedy=remedy)
    return compute_confusion(sample, validation.validate_cutoff(cutoff, sample.scores))


def compute_confusion(sample: BinarySample, cutoff: float) -> Confusion:
    """Return the confusion counts of a validated sample."""
    indices = 2 * sample.is_positive + (sample.scores >= cutoff)
    counts = np.bincount(indices, sample.weights, minlength=4).tolist()
    tn, fp, fn, tp = (int(count) if count.is_integer() else count for count in counts)
    return Confusion(tp, fp, fn, tn, cutoff, sample.classes)


def multiclass_confusion(
    y: Any, predicted: Any, *, weights: Any = None, exact_labels: bool = False
) -> MulticlassConfusion:
    """Return the confusion matrix of predicted labels, such as `fit.classify(X)`.

    Args:
        y: The actual label of each row.
        predicted: The predicted label of each row.
        weights: How many times each row counts.
        exact_labels: Keep apart labels that differ only by case or spaces.

    Example:
        >>> import lr_jax as lr
        >>> lr.metrics.multiclass_confusion(["a", "b", "c", "c"], ["a", "c", "c", "c"]).accuracy
        0.75
    """
    validation.check_row_order(y=y, predicted=predicted, weights=weights)
    actual = validation.read_labels(y, "y")
    predicted = validation.read_labels(predicted, "predicted")
    validation.check_row_count(predicted.row_count, "predicted", actual.row_count)
    # A model predicts two spellings of a label only if they are distinct classes.
    exact = exact_labels or validation.has_similar_labels(predicted.labels)
    classes = _merge_classes(actual, predicted, exact)
    indices = tuple(match_labels(column, classes, exact) for column in (actual, predicted))
    matrix = np.zeros((len(classes), len(classes)))
    np.add.at(matrix, indices, validation.validate_weights(weights, actual.row_count))
    return MulticlassConfusion(matrix, classes)


def _merge_classes(actual: LabelColumn, predicted: LabelColumn, exact: bool) -> tuple[Label, ...]:
    """Return the union of the labels, as `predicted` spells them, in y's order or sorted."""
    unseen_labels = set(predicted.labels).difference(actual.labels)
    if any(isinstance(label, float) and not label.is_integer() for label in unseen_labels):
        remedy = "Pass labels, such as fit.classify(X)"
        raise InputValueError("predicted holds fractions", argument="predicted", remedy=remedy)
    priorities = Counter(actual.labels + 2 * predicted.labels)
    if len({isinstance(label, str) for label in priorities}) > 1:
        raise InputTypeError(
            f"y and predicted have labels of unlike types: {format_list(priorities)}",
            argument="predicted",
        )
    merge_labels(actual.count_labels(), "y", exact)  # rejects spellings that may be distinct
    classes, _ = merge_labels(priorities, "y", exact, is_subset=True)
    if len(classes) > MAX_CLASS_COUNT:
        raise InputValueError(
            f"y and predicted have {len(classes):,} distinct labels; "
            f"the limit is {MAX_CLASS_COUNT:,}",
            argument="y",
            remedy="Check that they hold classes, not identifiers or quantities",
        )
    if actual.is_ordered and set(classes) == set(actual.labels):
        return tuple(actual.labels)
    return tuple(sort_labels(classes))


def format_count(count: float) -> str:
    """Format a sum of weights: as an integer from 1,000 up, else to four significant digits."""
    return f"{count:,.0f}" if count >= 1000 else f"{count:.4g}"


def _compute_rate(count: float, complement: float) -> float:
    return count / (count + complement) if count + complement else math.nan


def _format_matrix(classes: tuple[Label, ...], matrix: FloatArray) -> str:
    return format_table(
        ["", *(f"predicted {label}" for label in classes)],
        (
            [f"actual {label}", *map(format_count, row)]
            for label, row in zip(classes, matrix, strict=True)
        ),
    )


def _format_report(title: str, table: str, rates: dict[str, float]) -> str:
    first_row, *other_rows = ([name, f"{rate:.4f}"] for name, rate in rates.items())
    return f"{title}\n{table}\n\n{format_table(first_row, other_rows)}"
