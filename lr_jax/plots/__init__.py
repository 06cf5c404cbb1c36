"""Figures of fits and their metrics. Each function draws on `ax`, or a new one, and returns it."""

from lr_jax.plots.evaluation import calibration, confusion, precision_recall, roc
from lr_jax.plots.inference import coefficients, effect, residuals
from lr_jax.plots.optimization import convergence, paths
from lr_jax.plots.predictions import boundary, curve, heatmap, profile
from lr_jax.plots.regularization import cross_validation, penalty_path

__all__ = [
    "boundary",
    "calibration",
    "coefficients",
    "confusion",
    "convergence",
    "cross_validation",
    "curve",
    "effect",
    "heatmap",
    "paths",
    "penalty_path",
    "precision_recall",
    "profile",
    "residuals",
    "roc",
]
