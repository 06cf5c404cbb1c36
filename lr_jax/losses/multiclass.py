"""The loss of one class among several."""

import jax
import jax.numpy as jnp

from lr_jax._utils.typing import Array
from lr_jax.losses.base import Loss


def softmax(z: Array, y: Array) -> Array:
    """−log softmax(z)[y], for a class index y; or its mean, for a vector y of probabilities.

    Args:
        z: The linear predictor of one row.
        y: Its target.

    Example:
        >>> import jax.numpy as jnp
        >>> import lr_jax as lr
        >>> round(float(lr.losses.softmax(jnp.zeros(3), jnp.array(1))), 4)
        1.0986
    """
    classes, ones = jnp.arange(z.shape[0]), jnp.ones(z.shape[0])  # a product is the fastest sum
    largest = jnp.max(jax.lax.stop_gradient(z))  # subtracted, so that exp cannot overflow
    # argmax fails to compile in float64 inside a caller's single-precision `jit`.
    reference = jnp.min(jnp.where(z == largest, classes, z.shape[0])) if jnp.ndim(y) else y
    is_reference = classes == reference
    reference_z = ones @ jnp.where(is_reference, z, 0)
    gap = largest - reference_z
    shift = jax.lax.stop_gradient(gap)
    # In a confident row the shift is 0, and log1p of the other terms keeps their digits.
    others = ones @ jnp.where(is_reference, 0, jnp.exp(z - largest)) * jnp.exp(gap - shift)
    log_total = shift + jnp.log1p(jnp.expm1(-shift) + others)
    return log_total - y @ (z - reference_z) if jnp.ndim(y) else log_total


class SoftmaxLoss(Loss):
    """−log softmax(z)[y], with a row of coefficients for each class.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], ["a", "b", "c"], lr.losses.SoftmaxLoss(), l2=0.1)
        >>> lr.minimize(problem).classify([0, 2]).tolist()
        ['a', 'c']
    """

    name, target, link, max_curvature = "softmax", "class", "softmax", 0.5
    is_convex = is_likelihood = is_shift_invariant = has_canonical_link = True
    # Along a step, each probability's logarithm changes by at most twice the largest change in z.
    loss_fn, max_curvature_decay = staticmethod(softmax), 2.0

    def __init__(self, class_count: int = 2) -> None:
        self.coef_shape = (class_count,)

    def with_classes(self, class_count: int) -> Loss:
        return SoftmaxLoss(class_count)
