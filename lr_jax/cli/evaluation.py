"""A model's metrics on labelled rows, as text, as JSON and as plottable results."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import lr_jax as lr
from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.formatting import format_list, format_table
from lr_jax._utils.messages import RowIndex
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.metrics.validation import validate_weights
from lr_jax.preprocessing.batch import read_target
from lr_jax.preprocessing.column_parsing import read_column
from lr_jax.preprocessing.columns import Column, LabelColumn, to_label_column
from lr_jax.preprocessing.labels import (
    MISSING_CODE,
    UNSEEN_CODE,
    EncodedLabels,
    match_labels,
    normalize_label,
)
lazy from lr_jax.losses.derivatives import compute_derivatives
lazy from lr_jax.losses.registry import resolve_loss

_LOSS_METRICS = ("poisson", "gamma", "tweedie", "negative_binomial", "huber", "quantile")
_RATE_NAMES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "precision", "f1")


class ScoredSample(NamedTuple):
    """The rows that have a linear predictor and a target. With classes, `y` holds indices."""

    y: FloatArray
    z: FloatArray  # for several classes, the result of `_summarize_classes`
    weights: FloatArray
    skipped_count: int


@dataclass
class Evaluation:
    row_count: int
    skipped_count: int
    metrics: dict[str, float]
    results: dict[str, Any] = field(default_factory=dict)  # by the name of their `plots` function

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            "n": self.row_count,
            "skipped": self.skipped_count,
            **self.metrics,
        }
        if counts := self.results.get("confusion"):
            content |= {"classes": counts.classes, "confusion": counts.matrix}
            content |= {
                name: getattr(counts, name) for name in _RATE_NAMES if hasattr(counts, name)
            }
        if roc := self.results.get("roc"):
            content |= {"auc": roc.auc, "auc_interval": roc.interval}
        if calibration := self.results.get("calibration"):
            content["calibration_error"] = calibration.error
        return content

    def format_text(self, row_description: str) -> str:
        title = f"On {self.row_count:,} {row_description}"
        title += f" ({self.skipped_count:,} more have missing values)" * bool(self.skipped_count)
        table_rows = [[name.replace("_", " "), f"{x:.6g}"] for name, x in self.metrics.items()]
        return "\n\n".join(
            [
                f"{title}:\n{format_table(table_rows[0], table_rows[1:])}",
                *map(str, self.results.values()),
            ]
        )


def join_with_target(
    fit: lr.Fit, blocks: Iterable[FloatArray], table: pa.Table, target: str, weights: str | None
) -> ScoredSample:
    """Pair the linear predictors in `blocks` with the target and weights in `table`."""
    y = _encode_target(fit, read_target(table, target), target)
    row_weights = np.ones(len(y))
    if weights is not None:
        row_weights = _require_numbers(read_column(table[weights], weights), weights)
    is_ordinal = fit.link == "ordinal"
    scores, start = np.empty((len(y), 2) if fit.coef.ndim == 2 or is_ordinal else len(y)), 0
    for z in blocks:
        span = slice(start, start := start + len(z))
        # Log probabilities are the scores of the equivalent softmax.
        values = np.log(fit.apply_inverse_link(z) + 1e-300) if is_ordinal else z
        scores[span] = _summarize_classes(values, y[span]) if values.ndim == 2 else values
    is_complete = ~np.isnan(y + row_weights + scores.reshape(len(y), -1)[:, -1])
    if not is_complete.any():
        raise InputValueError(f"no row has both a prediction and a value of {target!r}")
    row_weights = validate_weights(np.nan_to_num(row_weights), len(y))
    rows = slice(None) if is_complete.all() else is_complete
    return ScoredSample(y[rows], scores[rows], row_weights[rows], int((~is_complete).sum()))


def _summarize_classes(z: FloatArray, y: FloatArray) -> FloatArray:
    """Return each row's predicted class and log loss, so that memory does not grow with classes."""
    shifted = z - z.max(axis=1, keepdims=True)
    true_scores = shifted[np.arange(len(z)), np.nan_to_num(y).astype(np.intp)]
    return np.column_stack([z.argmax(axis=1), np.log(np.exp(shifted).sum(axis=1)) - true_scores])


def _encode_target(fit: lr.Fit, y: Column, name: str) -> FloatArray:
    if fit.classes is None:
        return _require_numbers(y, name)
    labels = to_label_column(y, name)
    exact = len(set(map(normalize_label, fit.classes))) < len(fit.classes)
    codes = match_labels(labels, fit.classes, exact)
    if (is_unseen := codes == UNSEEN_CODE).any():
        row = int(is_unseen.argmax())
        raise InputValueError(
            t"column {name!r} has {labels.labels[labels.codes[row]]!r} at row {RowIndex(row)}, "
            t"but the model's classes are {format_list(fit.classes)}",
            column=name,
        )
    return np.where(codes == MISSING_CODE, np.nan, codes)


def _require_numbers(values: Column, name: str) -> FloatArray:
    if isinstance(values, LabelColumn):
        raise InputTypeError(
            f"column {name!r} must hold numbers, not {format_list(values.labels, 3)}"
        )
    return values.values


def get_metric_arguments(fit: lr.Fit, sample: ScoredSample) -> dict[str, Any]:
    """Return the `y`, `weights` and `positive` arguments of a binary metric."""
    if fit.classes is None or sample.z.ndim == 2:
        raise InputValueError("only a model of two classes has a cutoff")
    y = EncodedLabels(sample.y.astype(np.intp), fit.classes)
    return {"y": y, "weights": sample.weights, "positive": fit.classes[1]}


def evaluate_sample(fit: lr.Fit, sample: ScoredSample) -> Evaluation:
    if fit.classes is None:
        evaluate = _evaluate_regression
    elif sample.z.ndim == 2:
        evaluate = _evaluate_multiclass
    else:
        evaluate = _evaluate_binary
    return Evaluation(len(sample.y), sample.skipped_count, *evaluate(fit, sample))


def _evaluate_regression(
    fit: lr.Fit, sample: ScoredSample
) -> tuple[dict[str, float], dict[str, Any]]:
    def compute_mean(values: FloatArray) -> float:
        return float(np.average(values, weights=sample.weights))

    def compute_mean_loss(z: FloatArray) -> float:
        with enable_float64():
            return compute_mean(np.asarray(compute_derivatives(loss, z, sample.y).value))

    error = fit.apply_inverse_link(sample.z) - sample.y
    mean_squared_error = compute_mean(error**2)
    variance = compute_mean((sample.y - compute_mean(sample.y)) ** 2)
    r2 = 1 - mean_squared_error / variance if np.ptp(sample.y) and variance else np.nan
    metrics = {"rmse": mean_squared_error**0.5, "mae": compute_mean(abs(error)), "r2": r2}
    if fit.loss.partition("(")[0] not in _LOSS_METRICS:
        return metrics, {}
    loss = resolve_loss(fit.loss)
    if not loss.is_exponential_family:
        metrics["mean_loss"] = compute_mean_loss(sample.z)
        if (quantile := getattr(loss, "quantile", None)) is not None:
            # Koenker and Machado's R¹ compares with the best constant under the same loss.
            constant = np.quantile(
                sample.y, quantile, weights=sample.weights, method="inverted_cdf"
            )
            null_loss = compute_mean_loss(np.full(len(error), constant))
            del metrics["r2"]
            metrics["pseudo_r2"] = 1 - metrics["mean_loss"] / null_loss if null_loss else np.nan
            metrics["coverage"] = compute_mean(np.where(error >= 0, 1.0, 0.0))
    elif sample.y.min() > 0 or (sample.y.min() == 0 and loss.target == "count"):
        with np.errstate(all="ignore"):
            deviances = loss.compute_unit_deviance(
                sample.z, sample.y, *fit.auxiliary_params.values()
            )
        metrics["mean_deviance"] = compute_mean(deviances)
    return metrics, {}


def _evaluate_multiclass(
    fit: lr.Fit, sample: ScoredSample
) -> tuple[dict[str, float], dict[str, Any]]:
    predicted_classes, losses = sample.z.T
    actual, predicted = (
        EncodedLabels(codes.astype(np.intp), fit.classes or ())
        for codes in (sample.y, predicted_classes)
    )
    counts = lr.metrics.multiclass_confusion(actual, predicted, weights=sample.weights)
    return {"log_loss": float(np.average(losses, weights=sample.weights))}, {"confusion": counts}


def _evaluate_binary(fit: lr.Fit, sample: ScoredSample) -> tuple[dict[str, float], dict[str, Any]]:
    arguments = get_metric_arguments(fit, sample)
    p, cutoff = (fit.apply_inverse_link(sample.z), fit.cutoff) if fit.link else (sample.z, 0.0)
    tasks: dict[str, Callable[[], Any]] = {
        "confusion": partial(lr.metrics.confusion, p=p, cutoff=cutoff, **arguments)
    }
    if np.ptp(sample.y[sample.weights > 0]):  # one class alone cannot be ranked
        tasks["roc"] = partial(lr.metrics.roc, scores=sample.z, **arguments)
    for name in ("calibration", "log_loss", "brier") if fit.predicts_probability else ():
        tasks[name] = partial(getattr(lr.metrics, name), p=p, **arguments)
    results = dict(zip(tasks, map_in_threads(operator.call, tasks.values()), strict=True))
    metrics = {name: results.pop(name) for name in ("log_loss", "brier") if name in results}
    return {"cutoff": cutoff} | metrics, results
