"""Losses of an amount whose mean is μ = eᶻ and whose variance is proportional to a power of μ."""

from typing import Any

import jax.numpy as jnp
import numpy as np
lazy from scipy.special import gammaln, logsumexp

from lr_jax._utils.typing import Array, FloatArray
from lr_jax.losses.base import Loss, validate_constant
from lr_jax.losses.counts import PoissonLoss, compute_exp_remainder, compute_log_ratio, poisson

_SERIES_STEPS = np.arange(-40, 41)  # in quarters of a standard deviation, around the largest term


def gamma(z: Array, y: Array) -> Array:
    """y/μ + log μ"""
    return y * jnp.exp(-z) + z


def tweedie(z: Array, y: Array, power: float) -> Array:
    """y·μ¹⁻ᵖ/(p − 1) + μ²⁻ᵖ/(2 − p), for the power p"""
    if power in (1, 2):
        return poisson(z, y) if power == 1 else gamma(z, y)
    first = y * jnp.exp((1 - power) * jnp.where(y == 0, 0, z)) / (power - 1)
    return first + jnp.exp((2 - power) * z) / (2 - power)


class TweedieLoss(Loss):
    """For a variance proportional to μ**power.

    Args:
        power: 1 is quasi-Poisson, 2 is gamma and 3 is inverse Gaussian. Between 1 and 2, y is
            continuous with a mass at 0.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 3], lr.losses.TweedieLoss(power=1.5))
        >>> round(problem.value([0.0], 0.0), 4)
        5.0
    """

    link = "exp"
    is_likelihood = is_exponential_family = has_dispersion = True
    loss_fn = staticmethod(tweedie)

    def __init__(self, power: float = 1.5) -> None:
        self.power = validate_constant("power", power, lambda p: 1 <= p < np.inf, "at least 1")
        self.name, self.is_convex = f"tweedie({self.power})", self.power <= 2
        self.target = "count" if self.power < 2 else "positive"
        self.has_asymptote = self.power < 2
        if self.is_convex:  # the curvature is a sum of two positive exponentials in z
            self.max_curvature_decay = max(self.power - 1, 2 - self.power)
        self.likelihood_dispersion = "deviance" if self.power in (2, 3) else "pearson"

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.power,)

    def compute_unit_deviance(self, z: FloatArray, y: FloatArray, *auxiliary: Any) -> FloatArray:
        power, log_ratio = self.power, compute_log_ratio(z, y)
        if power == 1:
            return PoissonLoss().compute_unit_deviance(z, y)
        deviance = compute_exp_remainder((1 - power) * log_ratio) / (power - 1)
        if power == 2:
            return 2 * deviance
        deviance += compute_exp_remainder((2 - power) * log_ratio) / (2 - power)
        at_zero = np.exp((2 - power) * z) / (2 - power)
        return 2 * np.where(y == 0, at_zero, (y + (y == 0)) ** (2 - power) * deviance)

    def compute_log_density(self, z: FloatArray, y: FloatArray, dispersion: Any) -> FloatArray:
        """The density at μ = y, times exp(−deviance / (2·dispersion)). NaN if it has no formula."""
        power, positive = self.power, y + (y == 0)
        if power == 2:
            shape = 1 / dispersion
            saturated = shape * (np.log(shape) - 1) - gammaln(shape) - np.log(positive)
        elif power == 3:
            saturated = -np.log(2 * np.pi * dispersion * positive**3) / 2
        elif 1 < power < 2:
            saturated = np.where(y == 0, 0, _sum_compound_poisson(positive, dispersion, power))
        else:
            saturated = np.nan
        return saturated - self.compute_unit_deviance(z, y) / (2 * dispersion)


class GammaLoss(TweedieLoss):
    """y/μ + z, for positive y with the mean μ = eᶻ and a variance proportional to μ².

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [1, 3], lr.losses.GammaLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        2.0
    """

    loss_fn = staticmethod(gamma)  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(2)
        self.name = "gamma"

    @property
    def constants(self) -> tuple[float, ...]:
        return ()


def _sum_compound_poisson(y: FloatArray, dispersion: Any, power: float) -> FloatArray:
    """Return the log density at μ = y > 0 of a Poisson number of gamma variables.

    The terms form a bell curve over that number, so a wide one is sampled with a stride.
    """
    shape, rate = (2 - power) / (power - 1), y ** (2 - power) / (dispersion * (2 - power))
    stride, total = np.ceil(np.sqrt(rate / (1 + shape)) / 4), np.full(len(y), -np.inf)
    for steps in np.array_split(_SERIES_STEPS, 9):  # bounds the memory
        counts = np.rint(rate) + stride * steps[:, None]
        valid = np.maximum(counts, 1)
        terms = valid * np.log(rate) - gammaln(valid + 1)
        terms += valid * shape * np.log(rate * shape) - gammaln(valid * shape)
        total = np.logaddexp(total, logsumexp(np.where(counts >= 1, terms, -np.inf), axis=0))
    return total + np.log(stride / y) - rate * (1 + shape)
