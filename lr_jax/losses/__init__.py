"""Losses: the value for one row, and every fact about it that other code may rely on.

Only values are written here. Gradients and Hessians are JAX's derivatives of them.
"""

lazy from lr_jax.losses.base import Loss
lazy from lr_jax.losses.binary import (
    CloglogLoss,
    LogisticLoss,
    ProbitLoss,
    SquaredSigmoidLoss,
    logistic,
    squared_sigmoid,
)
lazy from lr_jax.losses.counts import NegativeBinomialLoss, PoissonLoss, poisson
lazy from lr_jax.losses.multiclass import SoftmaxLoss, softmax
lazy from lr_jax.losses.ordinal import OrdinalLoss
lazy from lr_jax.losses.piecewise_linear import HingeLoss, QuantileLoss
lazy from lr_jax.losses.registry import BUILT_IN
lazy from lr_jax.losses.regression import HuberLoss, QuadraticLoss, quadratic
lazy from lr_jax.losses.tweedie import GammaLoss, TweedieLoss

__all__ = [
    "BUILT_IN",
    "CloglogLoss",
    "GammaLoss",
    "HingeLoss",
    "HuberLoss",
    "LogisticLoss",
    "Loss",
    "NegativeBinomialLoss",
    "OrdinalLoss",
    "PoissonLoss",
    "ProbitLoss",
    "QuadraticLoss",
    "QuantileLoss",
    "SoftmaxLoss",
    "SquaredSigmoidLoss",
    "TweedieLoss",
    "logistic",
    "poisson",
    "quadratic",
    "softmax",
    "squared_sigmoid",
]
