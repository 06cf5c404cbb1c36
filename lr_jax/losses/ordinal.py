"""The proportional-odds loss of ordered classes: P(y ≤ j) = σ(thresholds[j] − z)."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.errors import InputValueError
from lr_jax.losses.base import Loss
from lr_jax.losses.binary import logistic

MAX_CLASS_COUNT = 100  # a row's Hessian has the square of this many elements


def ordinal(z: Array, y: Array, later_thresholds: Array) -> Array:
    """−log[σ(u − z) − σ(l − z)], for the thresholds l and u around the class index y

    The first threshold is 0. That probability equals σ(u − z)·σ(z − l)·(1 − eˡ⁻ᵘ).
    """
    indices = 1 + jnp.arange(len(later_thresholds))
    lower = jnp.sum(jnp.where(indices == y - 1, later_thresholds, 0))
    upper = jnp.sum(jnp.where(indices == y, later_thresholds, 0))
    has_lower, has_upper = y > 0, y <= len(later_thresholds)
    width = jnp.where(has_lower & has_upper, upper - lower, 1)
    value = has_upper * logistic(upper - z, 1.0) + has_lower * logistic(z - lower, 1.0)
    return value - (has_lower & has_upper) * jnp.log(-jnp.expm1(-width))


class OrdinalLoss(Loss):
    """Proportional odds for ordered classes: P(y ≤ j) = σ(thresholds[j] − z).

    The solver's intercept stands for minus the first threshold, so columns can be centered.

    Args:
        classes: The labels from lowest to highest. Numbers and ordered categories need none.

    Example:
        >>> import lr_jax as lr
        >>> loss = lr.losses.OrdinalLoss(["low", "middle", "high"])
        >>> lr.Problem([0, 1, 2], ["high", "low", "middle"], loss).classes
        ('low', 'middle', 'high')
    """

    name, target, link = "ordinal", "class", "ordinal"
    is_convex, is_likelihood, reports_intercept = True, True, False

    def __init__(self, classes: Iterable[Any] | None = None) -> None:
        self.classes = None if classes is None else tuple(classes)

    def compute_value(self, z: Array, y: Array) -> Array:
        if not self.auxiliary_count:  # two classes
            return logistic(z, y)
        return ordinal(z[0], y, self.auxiliary_params["later_thresholds"] + z[1:])

    def with_classes(self, class_count: int) -> Loss:
        if class_count > MAX_CLASS_COUNT:
            cause = f"y has {class_count:,} classes; the ordinal loss allows {MAX_CLASS_COUNT}"
            raise InputValueError(cause, argument="y", remedy="Merge neighboring classes")
        loss, ranks = OrdinalLoss(self.classes), np.arange(1, class_count)
        if class_count > 2:
            logits = np.log(ranks / (class_count - ranks))  # of equally frequent classes
            Loss.__init__(loss, auxiliary_params={"later_thresholds": logits[1:] - logits[0]})
        return loss

    def unpack_params(self, params: Array) -> tuple[Array, Array, dict[str, Array]]:
        coef, intercept, auxiliary = super().unpack_params(params)
        xp, shift = get_namespace(params), intercept[..., None]
        zeros = xp.zeros_like(shift)
        thresholds = xp.concat([zeros, *auxiliary.values()], axis=-1) - shift
        return coef, zeros[..., 0][()], {"thresholds": thresholds}

    def pack_params(self, linear: Array, auxiliary_params: Mapping[str, Any]) -> Array:
        if "thresholds" not in auxiliary_params:
            return super().pack_params(linear, {})
        xp = get_namespace(linear, auxiliary_params["thresholds"])
        thresholds = xp.asarray(auxiliary_params["thresholds"], float)
        linear = xp.append(linear[0] - thresholds[0], linear[1:])
        return super().pack_params(linear, {"later_thresholds": thresholds[1:] - thresholds[0]})

    def describe_divergence(self, direction: FloatArray) -> str:
        return (
            "the objective keeps falling as thresholds go to infinity, so no finite optimum "
            "exists. A class may have no rows: merge it with a neighboring class."
        )
