"""Smooth losses of the residual z − y."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from lr_jax._utils.typing import Array, FloatArray
from lr_jax.losses.base import Loss, validate_constant


def quadratic(z: Array, y: Array) -> Array:
    """(z − y)²

    Args:
        z: The linear predictor of one row.
        y: Its target.

    Example:
        >>> import lr_jax as lr
        >>> round(float(lr.losses.quadratic(1.0, 3.0)), 4)
        4.0
    """
    return (z - y) ** 2


def huber(z: Array, y: Array, delta: float) -> Array:
    """r²/2 for the residual r = z − y, and δ·(|r| − δ/2) beyond |r| = δ"""
    residual = z - y
    clipped = jnp.where(jnp.abs(residual) <= delta, residual, delta * jnp.sign(residual))
    return clipped * (residual - clipped / 2)


class QuadraticLoss(Loss):
    """(z − y)²: least squares.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [-1, 3], lr.losses.QuadraticLoss())
        >>> round(problem.value([0.0], 0.0), 4)
        5.0
    """

    name, link, max_curvature, likelihood_scale = "quadratic", "identity", 2.0, 2.0
    max_curvature_decay = 0.0
    is_convex = is_likelihood = is_exponential_family = has_canonical_link = has_dispersion = True
    has_asymptote = False
    loss_fn = staticmethod(quadratic)

    def compute_unit_deviance(self, z: FloatArray, y: FloatArray, *auxiliary: Any) -> FloatArray:
        return (z - y) ** 2

    def compute_log_density(self, z: FloatArray, y: FloatArray, dispersion: Any) -> FloatArray:
        return -((z - y) ** 2 / dispersion + np.log(2 * np.pi * dispersion)) / 2


class HuberLoss(Loss):
    """Quadratic up to a residual of `delta`, in the units of y, and linear beyond it.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1], [-1, 3], lr.losses.HuberLoss(delta=1))
        >>> round(problem.value([0.0], 0.0), 4)
        1.5
    """

    link, max_curvature = "identity", 1.0
    is_convex, has_asymptote = True, False
    loss_fn = staticmethod(huber)

    def __init__(self, delta: float = 1.35) -> None:
        self.delta = validate_constant("delta", delta, lambda d: 0 < d < np.inf, "positive")
        self.name = f"huber({self.delta})"

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.delta,)

    @property
    def has_linear_regions(self) -> bool:
        return True
