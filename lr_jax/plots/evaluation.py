"""Plots of the results of `lr_jax.metrics`."""

import math
from collections.abc import Mapping
from typing import SupportsFloat

import numpy as np
from matplotlib.axes import Axes

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError
from lr_jax.metrics import Calibration, Confusion, MulticlassConfusion, PrecisionRecall, Roc
from lr_jax.metrics.confusion_matrix import format_count
from lr_jax.metrics.validation import validate_cutoff
from lr_jax.plots.styling import (
    REFERENCE_LINE_STYLE,
    add_legend,
    escape_text,
    plot_series,
    prepare_axes,
    to_mapping,
)

MAX_ANNOTATED_CLASS_COUNT = 15  # above it, counts are illegible and slow to lay out
MAX_TICK_COUNT = 20
MAX_TICK_CHARACTER_COUNT = 40  # in all; longer labels on the x axis are rotated


def roc(
    results: Roc | Mapping[str, Roc], cutoff: SupportsFloat | None = None, *, ax: Axes | None = None
) -> Axes:
    """ROC curves, with the point of `cutoff`, which is in the units of the curves' scores.

    Args:
        results: One result of `metrics.roc`, or a dict of them by name.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> ax = lr.plots.roc(lr.metrics.roc(y, p), cutoff=0.5)
    """
    curves = _validate_results(results, Roc, "roc")
    ax = _prepare_unit_square(ax, "false positive rate (1 − specificity)", "sensitivity")
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    for name, curve in curves.items():
        line = plot_series(ax, curve.fpr, curve.tpr, _format_caption(name, f"AUC {curve.auc:.3f}"))
        if cutoff is not None:
            fpr, tpr = _get_operating_point(curve, cutoff)
            label = f"cutoff {float(cutoff):.3g}: sensitivity {tpr:.2f}, specificity {1 - fpr:.2f}"
            ax.scatter(fpr, tpr, color=line.get_color(), edgecolors="k", zorder=3, label=label)
    return add_legend(ax, "lower right")


def precision_recall(
    results: PrecisionRecall | Mapping[str, PrecisionRecall], *, ax: Axes | None = None
) -> Axes:
    """Precision against recall, over a dotted line at the precision of a random classifier.

    Args:
        results: One result of `metrics.precision_recall`, or a dict of them by name.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> ax = lr.plots.precision_recall(lr.metrics.precision_recall(y, p))
    """
    curves = _validate_results(results, PrecisionRecall, "precision_recall")
    ax = _prepare_unit_square(ax, "recall", "precision")
    for name, curve in curves.items():
        ax.axhline(curve.prevalence, **REFERENCE_LINE_STYLE)
        recall, precision = np.r_[0, curve.recall], np.r_[curve.precision[0], curve.precision]
        caption = _format_caption(name, f"average precision {curve.average_precision:.3f}")
        plot_series(ax, recall, precision, caption, drawstyle="steps-pre")
    return add_legend(ax, "lower left")


def calibration(
    results: Calibration | Mapping[str, Calibration], *, ax: Axes | None = None
) -> Axes:
    """Observed against predicted frequency. A calibrated model follows the diagonal.

    Args:
        results: One result of `metrics.calibration`, or a dict of them by name.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> ax = lr.plots.calibration(lr.metrics.calibration(y, p, bins=2))
    """
    curves = _validate_results(results, Calibration, "calibration")
    ax = _prepare_unit_square(ax, "mean predicted probability", "observed frequency")
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    for name, curve in curves.items():
        caption = _format_caption(name, f"mean error {curve.error:.2g}")
        plot_series(ax, curve.predicted, curve.observed, caption, marker="o", markersize=4)
    # Zoom in on a rare event's curves, including those of earlier calls.
    largest = max(
        np.asarray(line.get_xydata()).max() for line in ax.lines if line.get_marker() == "o"
    )
    if 0 < largest < 0.5:
        ax.set(xlim=(-0.02 * largest, 1.1 * largest), ylim=(-0.02 * largest, 1.1 * largest))
    return add_legend(ax, "upper left")


def confusion(result: Confusion | MulticlassConfusion, *, ax: Axes | None = None) -> Axes:
    """The confusion counts, each shaded by its fraction of the actual class.

    Args:
        result: From `metrics.confusion` or `metrics.multiclass_confusion`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> y, p = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8]
        >>> ax = lr.plots.confusion(lr.metrics.confusion(y, p))
    """
    if not isinstance(result, Confusion | MulticlassConfusion):
        raise InputTypeError(
            "plots.confusion takes the result of metrics.confusion(y, p)", argument="result"
        )
    ax = prepare_axes(ax, "predicted", "actual")
    matrix, totals = result.matrix, result.matrix.sum(axis=1, keepdims=True)
    row_fractions = matrix / np.where(totals > 0, totals, 1)
    image = ax.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1, origin="upper")
    class_count = len(result.classes)
    if class_count <= MAX_ANNOTATED_CLASS_COUNT:
        _annotate_counts(ax, result, row_fractions)
    else:
        ax.figure.colorbar(image, ax=ax, label="fraction of the actual class")
    ticks = range(0, class_count, math.ceil(class_count / MAX_TICK_COUNT))
    labels = [escape_text(result.classes[index]) for index in ticks]
    is_crowded = len(labels) * max(map(len, labels)) > MAX_TICK_CHARACTER_COUNT
    ax.set_xticks(ticks, labels, rotation=90 * is_crowded)
    ax.set_yticks(ticks, labels)
    ax.grid(False)
    return ax


def _annotate_counts(
    ax: Axes, result: Confusion | MulticlassConfusion, row_fractions: FloatArray
) -> None:
    size = "medium" if len(result.classes) <= 6 else "x-small"
    for (row, column), count in np.ndenumerate(result.matrix):
        text = format_count(count)
        if isinstance(result, Confusion):
            text += "\n" + ("true", "false")[row != column] + (" negative", " positive")[column]
        color = "white" if row_fractions[row, column] > 0.6 else "black"
        ax.text(column, row, text, ha="center", va="center", color=color, size=size)


def _get_operating_point(curve: Roc, cutoff: SupportsFloat) -> tuple[float, float]:
    scores = curve.thresholds[1:]
    index = np.count_nonzero(scores >= validate_cutoff(cutoff, scores))
    return curve.fpr[index], curve.tpr[index]


def _validate_results[T](
    results: T | Mapping[str, T], result_type: type[T], metric: str
) -> Mapping[str, T]:
    curves = to_mapping(results)
    if not all(isinstance(curve, result_type) for curve in curves.values()):
        raise InputTypeError(
            f"plots.{metric} takes the result of metrics.{metric}, or a dict of them",
            argument="results",
        )
    return curves


def _prepare_unit_square(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = prepare_axes(ax, xlabel, ylabel)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return ax


def _format_caption(name: str, statistic: str) -> str:
    return statistic if name == "" else f"{name}: {statistic}"
