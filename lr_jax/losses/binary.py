"""Losses of an event's probability a, accurate at z = 0 and far into both tails."""

import math

import jax.numpy as jnp
import numpy as np
lazy from jax.scipy.special import erfc
lazy from scipy.special import entr, gammaln

from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.typing import Array, FloatArray, Scalar
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives

# Of the asymptotic series m·Φ(−m)/φ(m) − 1 in 1/m², highest first. Exact to 1e-16 from m = 20.
_MILLS_COEFFICIENTS = np.array([2027025.0, -135135, 10395, -945, 105, -15, 3, -1, 0])


def logistic(z: Array, y: Scalar) -> Array:
    """−y·log a − (1 − y)·log(1 − a), where a = σ(z)

    Args:
        z: The linear predictor of one row.
        y: Its target.

    Example:
        >>> import lr_jax as lr
        >>> round(float(lr.losses.logistic(0.0, 1.0)), 4)
        0.6931
    """
    margin, error_rate = _reflect_margin(z, y)
    return jnp.log1p(jnp.exp(-margin)) + error_rate * margin


def squared_sigmoid(z: Array, y: Array) -> Array:
    """(a − y)², where a = σ(z)

    Args:
        z: The linear predictor of one row.
        y: Its target.

    Example:
        >>> import lr_jax as lr
        >>> round(float(lr.losses.squared_sigmoid(0.0, 1.0)), 4)
        0.25
    """
    margin, error_rate = _reflect_margin(z, y)
    odds = jnp.exp(-margin)
    return (odds / (1 + odds) - error_rate) ** 2


def probit(z: Array, y: Array) -> Array:
    """−y·log a − (1 − y)·log(1 − a), where a = Φ(z)"""
    margin, error_rate = _reflect_margin(z, y)
    is_far = margin > 20  # the second derivative of log Φ(−margin) would soon overflow
    tail, far = erfc(margin / math.sqrt(2)) / 2, jnp.where(is_far, margin, 20)
    mills_ratio = (1 + jnp.polyval(_MILLS_COEFFICIENTS, far**-2)) / far
    log_density = jnp.where(is_far, -(far**2 + math.log(2 * math.pi)) / 2, 0)
    log_tail = jnp.log(jnp.where(is_far, mills_ratio, tail)) + log_density
    return -error_rate * log_tail - (1 - error_rate) * jnp.log1p(-tail)


def cloglog(z: Array, y: Array) -> Array:
    """−y·log a − (1 − y)·log(1 − a), where a = 1 − exp(−eᶻ)"""
    rate = jnp.exp(jnp.where((y == 1) & (z > 7), 7, z))  # an event's loss is 0 from there on
    is_rare = rate < 0.05
    small, large = jnp.where(is_rare, rate, 0), jnp.where(is_rare, 1, rate)
    series = z - small / 2 + small**2 / 24 - small**4 / 2880 + small**6 / 181440
    return (1 - y) * rate - y * jnp.where(is_rare, series, jnp.log1p(-jnp.exp(-large)))


def _reflect_margin(z: Array, y: Scalar) -> tuple[Array, Array]:
    """Return |z| and the fraction of y on the other side of 0, using a(−z) = 1 − a(z).

    Then exp cannot overflow, and no tail is rounded away against 1. Unlike `abs` and `maximum`,
    `where` follows one smooth branch at z = 0, so the derivatives are right there too.
    """
    is_positive = z > 0
    return jnp.where(is_positive, z, -z), jnp.where(is_positive, 1 - y, y)


class _BinomialLoss(Loss):
    target = "binary"
    is_convex = is_likelihood = is_exponential_family = True

    def compute_unit_deviance(self, z: FloatArray, y: FloatArray, *auxiliary: object) -> FloatArray:
        with enable_float64():
            values = np.asarray(compute_derivatives(self, z, y).value)
        return 2 * np.maximum(values - entr(y) - entr(1 - y), 0)

    def compute_log_normalizer(self, y: FloatArray, weights: FloatArray) -> float:
        """The binomial coefficients, for proportions whose weights count trials."""
        trials = weights[is_mixed := (y > 0) & (y < 1)]
        events = trials * y[is_mixed]
        return (gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)).sum()


class LogisticLoss(_BinomialLoss):
    """The binomial loss with the probability σ(z), for two classes or proportions.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 1], lr.losses.LogisticLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        0.6931
    """

    name, link, max_curvature = "logistic", "sigmoid", 0.25
    has_canonical_link = supports_firth = True
    loss_fn, max_curvature_decay = staticmethod(logistic), 1.0


class ProbitLoss(_BinomialLoss):
    """The binomial loss with the probability Φ(z), for two classes or proportions.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 1], lr.losses.ProbitLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        0.6931
    """

    name, link, max_curvature = "probit", "probit", 1.0
    loss_fn = staticmethod(probit)


class CloglogLoss(_BinomialLoss):
    """The binomial loss with the probability 1 − exp(−eᶻ), for events in continuous time.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 1], lr.losses.CloglogLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        0.7293
    """

    name, link = "cloglog", "cloglog"
    loss_fn = staticmethod(cloglog)


class SquaredSigmoidLoss(Loss):
    """(σ(z) − y)², for two classes or proportions. It is not convex.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 1], lr.losses.SquaredSigmoidLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        0.25
    """

    name, target, link = "squared_sigmoid", "binary", "sigmoid"
    max_curvature = 0.15405857012135052
    loss_fn = staticmethod(squared_sigmoid)
