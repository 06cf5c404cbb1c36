"""The encoding of y for a loss: a number, a count, a proportion, an event or a class index."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option, RowIndex
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.errors import InputValueError
from lr_jax.preprocessing.batch import Batch
from lr_jax.preprocessing.columns import Column, DeviceColumn, Label, NumericColumn, to_label_column
from lr_jax.preprocessing.labels import (
    format_label,
    match_labels,
    merge_labels,
    normalize_label,
    order_binary_classes,
)
from lr_jax.preprocessing.statistics import MAX_CLASS_COUNT, ColumnStatistics
lazy from lr_jax.losses.base import Loss

_OTHER_LOSSES = (
    t"For more classes use {Option('loss', 'softmax')}, "
    t"and for a quantity {Option('loss', 'quadratic')}"
)


@dataclass(frozen=True)
class TargetEncoder:
    classes: tuple[Label, ...] | None = None  # of two, the second is the positive class
    is_indexed: bool = False  # whether the loss reads an index into `classes`, or y itself
    exact: bool = False
    has_probabilities: bool = False  # whether y has one column for each class
    class_weights: tuple[float, ...] | None = None

    def weight_rows(self, y: Column, weights: FloatArray | None) -> FloatArray | None:
        """Multiply the rows' weights by those of their classes."""
        if self.class_weights is None:
            return weights
        class_weights = np.array(self.class_weights)[self.get_class_indices(y)]
        return class_weights if weights is None else class_weights * weights

    def get_class_indices(self, y: Column) -> IntArray:
        """Only a row of weight 0 can have a label that is not in `classes`; it gets index 0."""
        return np.maximum(match_labels(to_label_column(y, "y"), self.classes or (), self.exact), 0)

    def encode(self, y: Column) -> FloatArray:
        if self.has_probabilities and isinstance(y, NumericColumn):
            return y.values / y.values.sum(axis=1, keepdims=True)
        if isinstance(y, DeviceColumn) and (not self.is_indexed or self.classes == (0, 1)):
            return y.array
        if not (self.is_indexed and self.classes):
            return y.values if isinstance(y, NumericColumn) else np.array(y.labels, float)[y.codes]
        if isinstance(y, NumericColumn) and self.classes == (0, 1):
            return y.values
        return self.get_class_indices(y).astype(np.float64)


def check_target_domain(batch: Batch, statistics: ColumnStatistics, loss: Loss) -> None:
    """Name the first row whose number the loss cannot take. Rows of weight 0 are exempt."""
    if statistics.y_range is None or statistics.has_probability_target:
        return
    (low, high), column = statistics.y_range, batch.vectors["y"]
    if loss.target in ("count", "positive"):
        is_positive = loss.target == "positive"
        if not (low <= 0 if is_positive else low < 0):
            return
        y = np.asarray(TargetEncoder().encode(column), np.float64)
        is_invalid = y <= 0 if is_positive else y < 0
        expected = "positive values" if is_positive else "counts or amounts that are not negative"
        has_zeros = is_positive and low == 0
        remedy = t"For amounts with zeros, use {Option('loss', 'tweedie')}" if has_zeros else t""
    elif loss.target == "binary" and (statistics.y_counts is None or len(statistics.y_counts) > 2):
        if loss.accepts_proportions and low >= 0 and high <= 1:
            return
        y = np.asarray(TargetEncoder().encode(column), np.float64)
        is_invalid = (y < 0) | (y > 1) if loss.accepts_proportions else (y != low) & (y != high)
        expected = "two classes" + ", or proportions in [0, 1]" * loss.accepts_proportions
        remedy = _OTHER_LOSSES
    else:
        return
    if (weights := batch.get_vector("weights")) is not None:
        is_invalid &= weights > 0
    index = int(is_invalid.argmax())
    raise InputValueError(
        t"y runs from {low:g} to {high:g}, but the loss {loss.name!r} needs {expected}: "
        t"row {RowIndex(batch.locate_row(index))} has {y[index]:g}",
        argument="y",
        remedy=remedy,
    )


def fit_target_encoder(
    statistics: ColumnStatistics, loss: Loss, positive: Label, exact: bool, is_subset: bool = False
) -> tuple[TargetEncoder, list[str]]:
    """Return the encoder, and notes on merged and rare labels."""
    counts, y_range = statistics.y_counts or Counter(), statistics.y_range
    if statistics.has_probability_target:
        if not loss.is_shift_invariant:
            raise InputValueError(f"the loss {loss.name!r} needs one label a row", argument="y")
        _check_classes(tuple(counts), positive, MAX_CLASS_COUNT * 2)
        return TargetEncoder(tuple(counts), has_probabilities=True), []
    counts, notes = merge_labels(counts, "y", exact, is_subset)
    labels = tuple(statistics.order_labels("y", counts))
    rare_labels = statistics.describe_rare_labels("y", counts)
    notes += [Message("In ", rare_labels, ".")] if rare_labels else []
    if loss.target == "class":
        _check_classes(labels, positive, statistics.row_count)
        if loss.link == "ordinal":
            labels = _order_classes(labels, statistics, getattr(loss, "classes", None), exact)
        return TargetEncoder(labels, True, exact), notes
    if loss.target == "positive" and (y_range is None or positive is not None):
        cause = f"the loss {loss.name!r} needs positive numbers, but y has {format_list(labels)}"
        raise InputValueError(cause, argument="y")
    if y_range is None or positive is not None or _is_binary(loss, labels, y_range):
        return TargetEncoder(
            _get_binary_classes(labels, positive, loss, y_range, rare_labels), True, exact
        ), notes
    if loss.target == "count" and y_range[1] == 0:
        cause = f"the {loss.name} loss needs counts, but y is 0 in every row"
        raise InputValueError(cause, argument="y")
    # A least-squares or user-defined classifier reads y unchanged, and still records its classes.
    is_binary = labels == (0, 1) or (labels == (-1, 1) and loss.link is None)
    return TargetEncoder(labels if is_binary and loss.target == "real" else None), notes


def fit_class_weights(
    encoder: TargetEncoder, statistics: ColumnStatistics, class_weight: Any
) -> tuple[TargetEncoder, FloatArray]:
    """Add `class_weight` to the encoder. Also return each class's total weight under it."""
    if encoder.classes is None or encoder.has_probabilities:
        raise InputValueError(
            t"{Option('class_weight')} needs a y of class labels", argument="class_weight"
        )
    get_key = format_label if encoder.exact else normalize_label
    indices = {get_key(label): index for index, label in enumerate(encoder.classes)}
    indices |= {str(int(c)): i for i, c in enumerate(encoder.classes) if isinstance(c, bool)}
    totals, weights = np.zeros(len(encoder.classes)), np.ones(len(encoder.classes))
    for label, total in statistics.y_weights.items():
        totals[indices[get_key(label)]] += total
    if isinstance(class_weight, str) and class_weight == "balanced":
        weights = totals.mean() / totals
    elif isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            if get_key(label) not in indices or not (
                isinstance(weight, Real) and 0 < float(weight) < np.inf
            ):
                raise InputValueError(
                    f"class_weight must give positive numbers for classes among "
                    f"{format_list(encoder.classes)}, not {weight!r} for {label!r}",
                    argument="class_weight",
                )
            weights[indices[get_key(label)]] = weight
    else:
        raise InputValueError(
            f'class_weight must be "balanced" or a dict by class, not {class_weight!r}',
            argument="class_weight",
        )
    return replace(encoder, class_weights=tuple(weights.tolist())), totals * weights


def _check_classes(labels: tuple[Label, ...], positive: Label, row_count: int) -> None:
    if positive is not None:
        raise InputValueError(
            t"{Option('positive')} names the event of two classes; this loss has none",
            argument="positive",
        )
    if not 2 <= len(labels) <= min(MAX_CLASS_COUNT, max(0.9 * row_count, 10)):
        count = f"{len(labels):,} labels in {row_count:,} rows" if labels[1:] else "only one class"
        raise InputValueError(
            f"y has {count} ({format_list(labels, 3)}), so there are no classes to fit",
            argument="y",
        )


def _order_classes(
    labels: tuple[Label, ...], statistics: ColumnStatistics, order: Any, exact: bool
) -> tuple[Label, ...]:
    """Return the classes from lowest to highest. Alphabetical order is never assumed."""
    if order is None:
        is_ranked = all(isinstance(label, Real | date) for label in labels)
        if is_ranked or "y" in statistics.declared_orders:
            return labels
        raise InputValueError(
            f"the ordinal loss needs the order of y's labels {format_list(labels)}",
            argument="y",
            remedy=t"List them from lowest to highest in the ordinal loss's {Option('classes')}, "
            t"or make y numbers or an ordered category",
        )
    get_key = format_label if exact else normalize_label
    ranks = {get_key(label): rank for rank, label in enumerate(order)}
    if unlisted := [label for label in labels if get_key(label) not in ranks]:
        cause = f"y has the labels {format_list(unlisted)}, which are not in {format_list(order)}"
        raise InputValueError(cause, argument="y")
    return tuple(sorted(labels, key=lambda label: ranks[get_key(label)]))


def _is_binary(loss: Loss, labels: tuple[Label, ...], y_range: tuple[float, float]) -> bool:
    """Numbers within [0, 1] are proportions, unless they are all 0 or 1."""
    is_proportion = y_range[0] >= 0 and y_range[1] <= 1 and not (labels and set(labels) <= {0, 1})
    return loss.target == "binary" and not (is_proportion and loss.accepts_proportions)


def _get_binary_classes(
    labels: tuple[Label, ...],
    positive: Label,
    loss: Loss,
    y_range: tuple[float, float] | None,
    rare_labels: Message | None,
) -> tuple[Label, Label]:
    if len(labels) not in (1, 2):
        if y_range:
            actual = "runs from {:g} to {:g}".format(*y_range)
        else:
            actual = f"has {format_list(labels)}"
        is_binary = loss.target == "binary"
        if is_binary:
            expected = "two classes, or proportions in [0, 1]"
        else:
            expected = "numbers, or two classes"
        raise InputValueError(
            t"y {actual}, but the loss {loss.name!r} needs {expected}"
            t"{Message('. In ', rare_labels) if rare_labels else ''}",
            argument="y",
            remedy=_OTHER_LOSSES,
        )
    if positive is not None and positive not in labels:  # "1" matches 1, and "yes" matches "Yes"
        by_text = {normalize_label(label): label for label in labels}
        positive = by_text.get(normalize_label(positive), positive)
    return order_binary_classes(labels, positive)
