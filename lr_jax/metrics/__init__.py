"""Classification metrics from labels and scores, in NumPy. Weights are frequency weights."""

from lr_jax.metrics.confusion_matrix import (
    Confusion,
    MulticlassConfusion,
    confusion,
    multiclass_confusion,
)
from lr_jax.metrics.cutoffs import Cutoff, choose_cutoff
from lr_jax.metrics.probabilities import Calibration, brier, calibration, log_loss
from lr_jax.metrics.ranking import PrecisionRecall, Roc, precision_recall, roc

__all__ = [
    "Calibration",
    "Confusion",
    "Cutoff",
    "MulticlassConfusion",
    "PrecisionRecall",
    "Roc",
    "brier",
    "calibration",
    "choose_cutoff",
    "confusion",
    "log_loss",
    "multiclass_confusion",
    "precision_recall",
    "roc",
]
