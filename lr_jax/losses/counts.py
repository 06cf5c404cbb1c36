"""Losses of a count whose mean is μ = eᶻ."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
lazy from scipy.special import gammaln

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.messages import Message, Option
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.losses.base import Loss

# Of Stirling's series for log Γ(x), in odd powers of 1/x, highest first. Exact to 1e-14 from x = 8.
_STIRLING_COEFFICIENTS = np.array([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])
_STIRLING_SHIFT = 8


def poisson(z: Array, y: Array) -> Array:
    """eᶻ − y·z

    Args:
        z: The linear predictor of one row.
        y: Its target.

    Example:
        >>> import lr_jax as lr
        >>> round(float(lr.losses.poisson(0.0, 2.0)), 4)
        1.0
    """
    return jnp.exp(z) - y * z


def negative_binomial(z: Array, y: Array, log_theta: Array) -> Array:
    """(θ + y)·log(1 + μ/θ) − y·z − log[Γ(θ + y) / (Γ(θ)·θʸ)], for the variance μ + μ²/θ"""
    theta, excess = jnp.exp(log_theta), z - log_theta
    is_large = excess > 0  # then the terms in y·z cancel analytically
    remainder = jnp.log1p(jnp.exp(jnp.where(is_large, -excess, excess)))
    linear_part = jnp.where(is_large, theta * excess - y * log_theta, -y * z)
    return (theta + y) * remainder + linear_part - _compute_log_gamma_ratio(theta, y)


def _compute_log_gamma_ratio(theta: Array, y: Array) -> Array:
    """Return log[Γ(θ + y) / (Γ(θ)·θʸ)], by Stirling's series at θ + 8.

    A difference of `gammaln` loses every digit as θ grows, and its derivatives are slow.
    """

    def sum_series(x: Array) -> Array:
        inverse = 1 / x
        return inverse * jnp.polyval(_STIRLING_COEFFICIENTS, inverse**2)

    shifted = theta + _STIRLING_SHIFT
    product = math.prod(1 + y / (theta + k) for k in range(_STIRLING_SHIFT))
    leading = (y + shifted - 0.5) * jnp.log1p(y / shifted) - y
    leading += y * jnp.log1p(_STIRLING_SHIFT / theta)
    return leading + sum_series(y + shifted) - sum_series(shifted) - jnp.log(product)


def compute_exp_remainder(x: FloatArray) -> FloatArray:
    """Return eˣ − 1 − x without cancellation."""
    series = x**2 / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6))))
    return np.where(abs(x) < 3e-3, series, np.expm1(x) - x)


def compute_log_ratio(z: FloatArray, y: FloatArray) -> FloatArray:
    """Return log(μ / y), or z where y is 0."""
    return z - np.log(y + (y == 0))


class _CountLoss(Loss):
    target, link = "count", "exp"
    is_likelihood = is_exponential_family = True

    def compute_log_normalizer(self, y: FloatArray, weights: FloatArray) -> float:
        return -float(weights @ gammaln(y + 1))


class PoissonLoss(_CountLoss):
    """eᶻ − y·z, for counts or rates with the mean eᶻ.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 2], lr.losses.PoissonLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        1.0
    """

    name = "poisson"
    is_convex = has_canonical_link = supports_firth = True
    loss_fn, max_curvature_decay = staticmethod(poisson), 1.0

    def compute_unit_deviance(self, z: FloatArray, y: FloatArray, *auxiliary: Any) -> FloatArray:
        return 2 * np.where(y == 0, np.exp(z), y * compute_exp_remainder(compute_log_ratio(z, y)))


class NegativeBinomialLoss(_CountLoss):
    """For counts with the mean μ = eᶻ and the variance μ + μ²/θ.

    θ is fitted as log θ, and reported as `fit.auxiliary_params["theta"]`.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 2], lr.losses.NegativeBinomialLoss())
        >>> round(problem.value([0.0], 0.0, {"theta": 1.0}), 4)
        1.0397
    """

    name = "negative_binomial"
    loss_fn = staticmethod(negative_binomial)

    def __init__(self) -> None:
        super().__init__(auxiliary_params={"log_theta": 0.0})

    def unpack_params(self, params: Array) -> tuple[Array, Array, dict[str, Array]]:
        coef, intercept, auxiliary = super().unpack_params(params)
        return coef, intercept, {"theta": get_namespace(params).exp(auxiliary["log_theta"])}

    def pack_params(self, linear: Array, auxiliary_params: Mapping[str, Any]) -> Array:
        theta = auxiliary_params.get("theta", 1.0)
        return super().pack_params(linear, {"log_theta": get_namespace(theta).log(theta)})

    def compute_unit_deviance(self, z: FloatArray, y: FloatArray, *auxiliary: Any) -> FloatArray:
        """The Poisson deviances of y at μ·c and of θ at θ·c, where c = (y + θ)/(μ + θ)."""
        (theta,), mean = auxiliary, np.exp(z)
        log_factor = np.log1p((y - mean) / (mean + theta))
        deviance = PoissonLoss().compute_unit_deviance(z + log_factor, y)
        return deviance + 2 * theta * compute_exp_remainder(log_factor)

    def describe_divergence(self, direction: FloatArray) -> str:
        if direction[0] < 0:
            return super().describe_divergence(direction)
        return Message(
            "theta grows without bound, because the counts are not overdispersed. The ",
            "coefficients approach those of the Poisson model: ",
            t"use {Option('loss', 'poisson')}.",
        )
