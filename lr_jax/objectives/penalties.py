"""The elastic-net penalty l2/2·‖θ‖² + l1·‖θ‖₁, and bounds on the parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.arrays import get_namespace, is_traced
from lr_jax._utils.typing import Array, BoolArray, FloatArray, IntArray
from lr_jax.errors import InputValueError


class Penalty(NamedTuple):
    """A linear model's strengths and bounds: one for each column, after the intercept's."""

    l2: FloatArray
    l1: FloatArray | None = None  # zeros, if there are bounds but no l1 penalty
    lower: Any = None
    upper: Any = None
    function: Any = None  # the traced `penalty_fn`, of the original parameters

    @property
    def is_smooth(self) -> bool:
        return self.l1 is None and self.lower is None

    @property
    def is_elastic_net(self) -> bool:
        """Whether l2 and l1 are all that there is."""
        return self.lower is None and self.function is None

    @property
    def allows_whitening(self) -> bool:
        """Whitening makes l1 and bounds non-separable, and omits directions that only a
        `penalty_fn` identifies."""
        return self.is_smooth and self.function is None

    @property
    def bounds_intercept(self) -> Any:
        """If so, the columns cannot be centered."""
        if self.lower is None:
            return False
        return (self.lower[0] > -np.inf) | (self.upper[0] < np.inf)

    def get_unpenalized_mask(self) -> BoolArray:
        is_unpenalized = (self.l2 == 0) & (True if self.l1 is None else self.l1 == 0)
        return is_unpenalized & (self.function is None)

    def get_unbounded_mask(self, params: Array) -> Any:
        """Return the columns whose parameters are off their bounds, and could diverge."""
        if self.lower is None:
            return True
        is_interior = np.atleast_2d((params > self.lower) & (params < self.upper)).all(axis=0)
        return is_interior & (np.isinf(self.lower) | np.isinf(self.upper))

    def to_separable(self, scale: Array, tile: Callable[..., Array]) -> SeparablePenalty:
        """`scale` is the preconditioner's, and `tile` repeats a vector for each output."""
        if self.is_smooth:
            return SeparablePenalty()
        l1 = tile((0.0 if self.l1 is None else self.l1) * scale)
        if self.lower is None:
            return SeparablePenalty(l1)
        unit = scale + (scale == 0)  # a power of two, so that a bound is met exactly
        bounds = tile(self.lower / unit, -np.inf), tile(self.upper / unit, np.inf)
        return SeparablePenalty(l1, *bounds)

    def take(self, indices: IntArray) -> Penalty:
        l2, l1, lower, upper = (None if v is None else v[indices] for v in self[:4])
        return Penalty(l2, l1, lower, upper, self.function)  # type: ignore[arg-type]


class SeparablePenalty(NamedTuple):
    """The non-smooth part of an objective, over its flat parameters: l1·|θ| within bounds.

    It is linear between breakpoints, which are 0 and the bounds.
    """

    l1: Any = None  # None keeps non-smooth code out of smooth problems; use 0 with bounds alone
    lower: Any = -np.inf
    upper: Any = np.inf

    @property
    def is_smooth(self) -> bool:
        return self.l1 is None

    def compute_value(self, params: Array) -> Any:
        return 0.0 if self.is_smooth else (self.l1 * abs(params)).sum(axis=-1)

    def compute_change(self, start: Any, end: Any) -> Any:
        """Subtract before summing, which keeps the digits of a small change."""
        return 0.0 if self.is_smooth else (self.l1 * (abs(end) - abs(start))).sum(axis=-1)

    def prox(self, params: Array, step_size: Any) -> Array:
        """Return the proximal point. With `step_size=0`, that is the projection on the bounds."""
        if self.is_smooth:
            return params
        return apply_soft_threshold(params, step_size * self.l1).clip(self.lower, self.upper)

    def compute_subgradient(self, params: Array, gradient: Array) -> Array:
        """Return the shortest subgradient, which is 0 at the optimum."""
        if self.is_smooth:
            return gradient
        xp = get_namespace(params, gradient)
        slope = gradient + self.l1 * xp.sign(params)
        slope = xp.where(params == 0, apply_soft_threshold(gradient, self.l1), slope)
        return xp.where(xp.where(slope > 0, params <= self.lower, params >= self.upper), 0, slope)

    def get_interior_mask(self, params: Array) -> Any:
        """Return which parameters are not at a breakpoint."""
        if self.is_smooth:
            return np.ones(params.shape, bool)
        return ((params != 0) | (self.l1 == 0)) & (params > self.lower) & (params < self.upper)

    def get_blocked_mask(self, params: Array, gradient: Array) -> Any:
        """Return which parameters are fixed, or held at a breakpoint by a nonzero multiplier."""
        if self.is_smooth:
            return np.zeros(params.shape, bool)
        is_held = (self.compute_subgradient(params, gradient) == 0) & (abs(gradient) + self.l1 > 0)
        return (is_held & ~self.get_interior_mask(params)) | (self.lower == self.upper)

    def get_linear_region(self, params: Array, subgradient: Array) -> tuple[Array, Array]:
        """Return the nearest breakpoints. From 0, the region is the one on the downhill side."""
        xp = get_namespace(params, subgradient)
        side = xp.where(params == 0, -subgradient, params) * (self.l1 > 0)
        lower = xp.where(side > 0, xp.maximum(self.lower, 0.0), self.lower)
        return lower, xp.where(side < 0, xp.minimum(self.upper, 0.0), self.upper)


def create_separable_penalty(
    parameter_tree: Any, lower_bounds: Any, upper_bounds: Any, l1: Any = None
) -> SeparablePenalty:
    """Expand the user's bounds over a `ParameterTree`."""
    bounds = expand_bounds(
        parameter_tree.expand_values, lower_bounds, upper_bounds, lambda i: parameter_tree.names[i]
    )
    if bounds is None:
        return SeparablePenalty(l1)
    return SeparablePenalty(np.zeros(parameter_tree.size) if l1 is None else l1, *bounds)


def expand_bounds(
    expand: Callable[[Any, str, float], Array],
    lower_bounds: Any,
    upper_bounds: Any,
    get_name: Callable[[int], str],
) -> tuple[Array, Array] | None:
    """Return validated vectors from `expand(value, argument, default)`; None if none is finite."""
    if lower_bounds is None and upper_bounds is None:
        return None
    lower = expand(-np.inf if lower_bounds is None else lower_bounds, "lower_bounds", -np.inf)
    upper = expand(np.inf if upper_bounds is None else upper_bounds, "upper_bounds", np.inf)
    if is_traced(lower, upper):
        return lower, upper
    if not (is_valid := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        index = int(is_valid.argmin())
        raise InputValueError(
            f"no value of {get_name(index)!r} lies between its lower_bounds={lower[index]:g} and "
            f"upper_bounds={upper[index]:g}",
            argument="lower_bounds",
        )
    return (lower, upper) if np.isfinite(np.append(lower, upper)).any() else None


def apply_soft_threshold(values: Array, threshold: Array) -> Array:
    """Move each value towards 0 by `threshold`, without crossing it."""
    xp = get_namespace(values, threshold)
    return values - xp.maximum(xp.minimum(values, threshold), -threshold)
