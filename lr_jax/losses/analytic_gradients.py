"""Hand-derived ∂loss/∂z. Fitting never imports this module, so it is an independent check.

The row axis is last. With auxiliary parameters, z and the result have a row for each of them too.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import digamma, erfcx, expit, exprel, softmax

from lr_jax._utils.typing import FloatArray
from lr_jax.losses.base import Loss


def _differentiate_logistic(z: FloatArray, y: FloatArray) -> FloatArray:
    """a − y, written as (1 − y)·a − y·(1 − a) to keep its digits when a rounds to 1."""
    return (1 - y) * expit(z) - y * expit(-z)


def _differentiate_softmax(z: FloatArray, y: FloatArray) -> FloatArray:
    """softmax(z) − onehot(y), with one column of z for each row of the data."""
    return softmax(z, axis=0) - (y.T if y.ndim == 2 else np.arange(len(z))[:, None] == y)


def _differentiate_probit(z: FloatArray, y: FloatArray) -> FloatArray:
    """(1 − y)·φ(z)/Φ(−z) − y·φ(z)/Φ(z), where φ(z)/Φ(−z) = √(2/π) / erfcx(z/√2)."""
    return np.sqrt(2 / np.pi) * ((1 - y) / erfcx(z / np.sqrt(2)) - y / erfcx(-z / np.sqrt(2)))


def _differentiate_cloglog(z: FloatArray, y: FloatArray) -> FloatArray:
    """(1 − y)·u − y·u/(eᵘ − 1), where u = eᶻ."""
    return (1 - y) * np.exp(np.where(y == 1, 0, z)) - y / exprel(np.exp(np.minimum(z, 700)))


def _differentiate_tweedie(z: FloatArray, y: FloatArray, power: float) -> FloatArray:
    """(μ − y)·μ¹⁻ᵖ"""
    return np.exp((2 - power) * z) - y * np.exp((1 - power) * z)


def _differentiate_negative_binomial(z: FloatArray, y: FloatArray) -> FloatArray:
    """With respect to log μ and log θ."""
    mean, theta = np.exp(z)
    slope = theta * (mean - y) / (mean + theta)
    spread = np.log1p(mean / theta) + digamma(theta) - digamma(theta + y)
    return np.stack([slope, theta * spread - slope])


def _differentiate_ordinal(z: FloatArray, y: FloatArray) -> FloatArray:
    """The probability is σ(u) − σ(l), for the margins l and u of the class's two thresholds."""
    if z.ndim == 1:
        return _differentiate_logistic(z, y)
    ranks, rows, index = np.arange(1, len(z) + 1), np.arange(len(y)), y.astype(np.intp)
    logits = np.log(ranks / ranks[::-1])  # z[1:] holds changes from these initial values
    later = (logits[1:] - logits[0])[:, None] + z[1:]
    infinity = np.full(len(y), np.inf)
    thresholds = np.vstack([-infinity, np.zeros(len(y)), later, infinity])
    lower, upper = thresholds[index, rows], thresholds[index + 1, rows]
    repulsion, gradient = 1 / np.expm1(upper - lower), np.zeros(thresholds.shape)
    gradient[index, rows] = expit(lower - z[0]) + repulsion
    gradient[index + 1, rows] = -expit(z[0] - upper) - repulsion
    return np.vstack([expit(z[0] - upper) - expit(lower - z[0]), gradient[2:-1]])


# By `Loss.family`. Each takes z, y and the loss's constants.
ANALYTIC_GRADIENTS: dict[str, Callable[..., FloatArray]] = {
    "quadratic": lambda z, y: 2 * (z - y),
    "logistic": _differentiate_logistic,
    "squared_sigmoid": lambda z, y: 2 * _differentiate_logistic(z, y) * expit(z) * expit(-z),
    "softmax": _differentiate_softmax,
    "poisson": lambda z, y: np.exp(z) - y,
    "probit": _differentiate_probit,
    "cloglog": _differentiate_cloglog,
    "gamma": lambda z, y: 1 - y * np.exp(-z),
    "tweedie": _differentiate_tweedie,
    "negative_binomial": _differentiate_negative_binomial,
    "ordinal": _differentiate_ordinal,
    "huber": lambda z, y, delta: np.clip(z - y, -delta, delta),
    "quantile": lambda z, y, quantile: (z > y) - quantile,
    "hinge": lambda z, y: (1 - 2 * y) * ((2 * y - 1) * z < 1),
}


def get_analytic_gradient(loss: Loss) -> Callable[[FloatArray, FloatArray], FloatArray] | None:
    """Return None for a user's loss."""
    function = ANALYTIC_GRADIENTS.get(loss.family)
    return None if function is None else lambda z, y: function(z, y, *loss.constants)
