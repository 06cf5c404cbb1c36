"""Losses with one kink, and the smoothed forms through which they are minimized."""

import jax.numpy as jnp

from lr_jax._utils.typing import Array
from lr_jax.losses.base import Loss, validate_constant
from lr_jax.losses.binary import logistic


def pinball(z: Array, y: Array, quantile: float) -> Array:
    """τ·(y − z) below y, and (1 − τ)·(z − y) above it"""
    return jnp.where(z > y, 1 - quantile, -quantile) * (z - y)


def hinge(z: Array, y: Array) -> Array:
    """max(0, 1 − z) for an event, and max(0, 1 + z) otherwise"""
    shortfall = 1 - (2 * y - 1) * z
    return jnp.where(shortfall > 0, shortfall, 0)


class PiecewiseLinearLoss(Loss):
    """A row's loss is 0 at its kink. Its slope is −level below the kink, and 1 − level above."""

    is_convex = is_piecewise_linear = True
    has_asymptote = False
    max_curvature = 0.0

    def get_kink(self, y: Array) -> Array:
        return y

    def get_level(self, y: Array) -> Array | float:
        raise NotImplementedError


class QuantileLoss(PiecewiseLinearLoss):
    """The pinball loss, whose optimum is the conditional `quantile` of y.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [-1, 3], lr.losses.QuantileLoss(0.9))
        >>> round(problem.value([0.0], 0.0), 4)
        1.4
    """

    link = "identity"
    loss_fn = staticmethod(pinball)

    def __init__(self, quantile: float = 0.5) -> None:
        domain = "strictly between 0 and 1"
        self.quantile = validate_constant("quantile", quantile, lambda q: 0 < q < 1, domain)
        self.name = f"quantile({self.quantile})"

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.quantile,)

    def get_level(self, y: Array) -> float:
        return self.quantile


class HingeLoss(PiecewiseLinearLoss):
    """The loss of a linear support vector machine: max(0, 1 − z) for an event, else max(0, 1 + z).

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [0, 1], lr.losses.HingeLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        1.0
    """

    name, target, accepts_proportions = "hinge", "binary", False
    loss_fn = staticmethod(hinge)

    def get_kink(self, y: Array) -> Array:
        return 2 * y - 1

    def get_level(self, y: Array) -> Array:
        return y


class SmoothedLoss(Loss):
    """s·logistic((z − kink)/s, level), which exceeds a piecewise-linear loss by at most s·log 2.

    Its y is (kink, level, s). They are data, so one compiled kernel serves every loss and width.
    """

    name, is_convex, has_asymptote = "smoothed", True, False
    has_vector_target = True

    def compute_value(self, z: Array, y: Array) -> Array:
        kink, level, width = y
        return width * logistic((z - kink) / width, level)

    def compute_damping(self, z: Array, y: Array, gradient: Array, weights: Array | None) -> Array:
        """A log barrier's curvature, which is not negligible in a row that approaches its kink."""
        kink, _, width = y.T
        return (1 if weights is None else weights) * width / ((z - kink) ** 2 + width**2)

    @property
    def has_linear_regions(self) -> bool:
        return True
