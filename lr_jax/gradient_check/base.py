"""What the gradient check asks of an objective. Parameters and gradients are flat vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import BoolArray, FloatArray

type GradientFunction = Callable[..., Any]

# Distances from a stationary point, in units of `Scales.params`.
NEIGHBOR_DISTANCES = (0.01, 0.3)


class Scales(NamedTuple):
    """Magnitudes at one point, with one entry for each parameter."""

    params: FloatArray  # a parameter change that alters the gradient appreciably
    summands: FloatArray  # the terms summed into the gradient, which may cancel to 0
    operands: FloatArray  # the values subtracted to form those terms, which carry their rounding


class CheckedObjective:
    is_used: BoolArray  # False for a slot that holds no parameter, such as a disabled intercept
    start: FloatArray
    lower: Any = -np.inf
    upper: Any = np.inf
    element_count: int  # of the data that one evaluation reads
    row_counts: tuple[float, ...] = ()  # what the objective's mean divides by, if that is known

    def compute_value(self, params: FloatArray) -> float:
        raise NotImplementedError

    def compute_gradient(self, params: FloatArray) -> FloatArray:
        """Return the gradient that fitting uses, by autodiff."""
        raise NotImplementedError

    def compute_analytic_gradient(self, params: FloatArray) -> FloatArray | None:
        """Return the hand-derived gradient, or None if the package has none."""
        return None

    def compute_penalty_gradient(self, params: FloatArray) -> FloatArray:
        """Return the part of the gradient that is known to come from a penalty."""
        return np.zeros_like(params)

    def call_gradient(self, gradient: GradientFunction, params: FloatArray) -> FloatArray:
        """Call the user's function with parameters in the user's structure."""
        raise NotImplementedError

    def estimate_scales(self, params: FloatArray, gradient: FloatArray) -> Scales:
        raise NotImplementedError

    def create_points(self) -> dict[str, FloatArray]:
        """Return named points that cover the start and the region that a fit may cross."""
        raise NotImplementedError

    def find_optimum(self) -> FloatArray:
        """Return the end point of a short fit, converged or not."""
        raise NotImplementedError

    def draw_neighbor(self, center: FloatArray, distance: float) -> FloatArray:
        raise NotImplementedError

    def pack_params(self, point: Any) -> FloatArray:
        """Flatten the argument `at`."""
        raise NotImplementedError

    def format_entry(self, index: int) -> str:
        raise NotImplementedError

    def apply_step(self, center: FloatArray, step: FloatArray) -> FloatArray:
        """Return center + step within the bounds. An entry that would cross one is reversed."""
        is_inside = (center + step >= self.lower) & (center + step <= self.upper)
        return np.clip(center + np.where(is_inside, step, -step), self.lower, self.upper)


def draw_direction(rng: np.random.Generator, size: int) -> FloatArray:
    """Return entries of random sign and magnitude 0.25 to 1, so that none is negligible."""
    return rng.uniform(0.25, 1, size) * rng.choice([-1, 1], size)
