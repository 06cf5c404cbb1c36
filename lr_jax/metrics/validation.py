"""The inputs of every metric, read and checked by the same code as those of `Problem`."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, SupportsFloat

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option, RowIndex
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.errors import InputValueError
from lr_jax.preprocessing import column_parsing, columns, labels
from lr_jax.preprocessing.columns import Label, LabelColumn
from lr_jax.preprocessing.labels import EncodedLabels

type Scale = Literal["probability", "linear_predictor"]


class BinarySample(NamedTuple):
    """The rows of positive weight. `classes` is (negative, positive)."""

    is_positive: BoolArray
    scores: FloatArray
    weights: FloatArray
    classes: tuple[Label, ...]

    def sort_by_score(self) -> BinarySample:
        is_positive, scores, weights, classes = self
        if weights.min() < weights.max():
            order = np.argsort(scores)
            return BinarySample(is_positive[order], scores[order], weights[order], classes)
        # Sorting each class's values and merging the two runs is three times as fast.
        runs = [np.sort(scores.compress(mask)) for mask in (is_positive, ~is_positive)]
        order = np.argsort(scores := np.concatenate(runs), kind="stable")
        return BinarySample(order < len(runs[0]), scores[order], weights, classes)


def validate_binary_sample(
    y: Any, scores: Any, weights: Any, positive: Label, exact_labels: bool, argument: str = "p"
) -> BinarySample:
    """Validate binary labels with one score per row. Errors refer to the scores as `argument`."""
    check_row_order(y=y, **{argument: scores}, weights=weights)
    codes, classes = validate_labels(y, exact_labels)
    ordered = labels.order_binary_classes(classes, match_positive(positive, classes))
    scores = validate_numbers(scores, argument, len(codes))
    weights = validate_weights(weights, len(codes))
    rows = slice(None) if weights.all() else weights > 0
    return BinarySample(
        codes[rows] == classes.index(ordered[1]), scores[rows], weights[rows], ordered
    )


def check_row_order(**vectors: Any) -> None:
    """Reject any two pandas indexes that are permutations of each other."""
    for name, values in vectors.items():
        columns.check_index_alignment(values, vectors, name)


def read_labels(values: Any, argument: str) -> LabelColumn:
    """Read one label per row. The result lists only the labels that occur, unless encoded."""
    if isinstance(values, EncodedLabels):
        return LabelColumn(values.codes, list(values.classes), is_ordered=True)
    column = columns.to_label_column(
        column_parsing.read_column(values, argument, exact_integers=True), argument
    )
    if not column.row_count:
        raise InputValueError(f"{argument} has no rows", argument=argument)
    columns.check_complete(column, argument)
    is_used = np.bincount(column.codes, minlength=len(column.labels)) > 0
    if is_used.all():
        return column
    used_labels = [label for label, used in zip(column.labels, is_used, strict=True) if used]
    codes = np.cumsum(is_used)[column.codes] - 1
    return LabelColumn(codes, used_labels, is_ordered=column.is_ordered)


def validate_labels(y: Any, exact_labels: bool) -> EncodedLabels:
    """Encode y with the classes that a fit to it would have, in sorted order."""
    if isinstance(y, EncodedLabels):
        return y
    column = read_labels(y, "y")
    counts, _ = labels.merge_labels(column.count_labels(), "y", exact_labels)
    classes = tuple(labels.sort_labels(counts))
    return EncodedLabels(labels.match_labels(column, classes, exact_labels), classes)


def match_classes(column: LabelColumn, classes: Sequence[Label]) -> IntArray:
    """Return each row's index into a model's `classes`, or MISSING_CODE. Reject other labels."""
    codes = labels.match_labels(column, classes, has_similar_labels(classes))
    if (is_unseen := codes == labels.UNSEEN_CODE).any():
        row = RowIndex(int(is_unseen.argmax()))
        raise InputValueError(
            t"y has {column.labels[column.codes[row.value]]!r} in row {row}, "
            t"but the classes are {format_list(classes)}",
            argument="y",
        )
    return codes


def has_similar_labels(classes: Sequence[Label]) -> bool:
    """Return True if two classes differ only by case or whitespace, so must be matched exactly."""
    return len(set(map(labels.normalize_label, classes))) < len(classes)


def match_positive(positive: Label, classes: Sequence[Label]) -> Label:
    """Return the class that `positive` names: "1" matches 1, and "yes" matches "Yes"."""
    if positive is None or positive in classes:
        return positive
    by_text = {labels.normalize_label(label): label for label in classes}
    return by_text.get(labels.normalize_label(positive), positive)


def validate_numbers(values: Any, argument: str, row_count: int) -> FloatArray:
    column = column_parsing.read_numeric_column(values, argument)
    check_row_count(column.row_count, argument, row_count)
    columns.check_finite(column, argument)
    try:
        columns.check_complete(column, argument)
    except InputValueError as error:
        remedy = t"Under {Option('missing', 'drop')}, leave out the rows that score NaN"
        raise InputValueError(
            error.cause, argument=argument, remedy="" if argument == "weights" else remedy
        ) from None
    return column.values


def validate_weights(weights: Any, row_count: int) -> FloatArray:
    """Return one non-negative frequency weight per row; all ones if `weights` is None."""
    if weights is None:
        return np.ones(row_count)
    weights = validate_numbers(weights, "weights", row_count)
    columns.check_weights(weights)
    with np.errstate(over="ignore"):
        total_weight = weights.sum()
    if not 0 < total_weight < math.inf:
        cause = "too large to add up" if total_weight else "all zero"
        raise InputValueError(f"weights are {cause}", argument="weights")
    return weights


def check_row_count(actual: int, argument: str, expected: int) -> None:
    if actual != expected:
        raise InputValueError(
            f"lengths differ: y has {expected:,} rows and {argument} has {actual:,}",
            argument=argument,
        )


def infer_scale(scores: FloatArray) -> Scale:
    return "probability" if scores.min() >= 0 and scores.max() <= 1 else "linear_predictor"


def validate_cutoff(cutoff: SupportsFloat | None, scores: FloatArray) -> float:
    """Return the cutoff's value. None means a probability of 0.5; a plain number has no scale."""
    value = 0.5 if cutoff is None else float(cutoff)
    if math.isnan(value):
        raise InputValueError("cutoff is NaN", argument="cutoff")
    scale = infer_scale(scores)
    if ("probability" if cutoff is None else getattr(cutoff, "scale", scale)) == scale:
        return value
    if scale == "probability":
        raise InputValueError(
            "the cutoff is on the linear predictor, but the scores look like probabilities",
            argument="cutoff",
            remedy="Pass scores from fit.decision_function, or the cutoff "
            "fit.with_cutoff(cutoff).cutoff. If the scores are on its scale, pass float(cutoff)",
        )
    raise InputValueError(
        f"the {'default ' * (cutoff is None)}cutoff is a probability, {value:.6g}, but the scores "
        f"run from {scores.min():.6g} to {scores.max():.6g}",
        argument="cutoff",
        remedy="Pass probabilities from fit.predict, or a number on the scores' scale, such as "
        f"cutoff=fit{'.with_cutoff(cutoff)' * (cutoff is not None)}.threshold",
    )
