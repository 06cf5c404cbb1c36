"""Directional derivatives from values alone, each with a bound on its error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.config import EPSILON

# Tried in this order, in units of the direction. Shorter steps avoid a kink or a sharp bend, and
# longer ones the rounding of a large or single-precision value.
STEP_SIZES = (1e-4, 1e-6, 1e-2, 1e-8, 1e-10)
RELATIVE_TOLERANCE = 1e-7
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
MAX_USEFUL_UNCERTAINTY = 1e-4  # a larger one could hide an error of 0.1%


def is_float32_exact(values: FloatArray) -> bool:
    return bool((values.astype(np.float32) == values).all())


class Estimate(NamedTuple):
    slope: float
    uncertainty: float

    def matches_slope(self, slope: float, scale: float, margin: float = 0.0) -> bool:
        return abs(self.slope - slope) <= self.uncertainty + margin + RELATIVE_TOLERANCE * scale


@dataclass
class FiniteDifferences:
    compute_value: Callable[[FloatArray], float]
    params: FloatArray
    value: float
    resolution: float  # the change in the value that rounding the parameters can cause

    def estimate_slope(self, direction: FloatArray, step_size: float) -> Estimate:
        """Apply the five-point stencil. The uncertainty is infinite if a value is not finite."""
        values = np.array(
            [
                self.compute_value(self.params + k * step_size * direction) if k else self.value
                for k in range(-2, 3)
            ]
        )
        # Third differences nearly vanish where the function is smooth, so they measure kinks,
        # truncation and rounding noise alike.
        roughness = abs(np.diff(values, 3)).sum()
        epsilon = FLOAT32_EPSILON / 4 if is_float32_exact(values) else EPSILON
        uncertainty = 2 * roughness + 16 * epsilon * abs(values).max() + self.resolution
        slope = (values - self.value) @ [1, -8, 0, 8, -1] / 12
        estimate = Estimate(slope / step_size, uncertainty / step_size)
        return estimate if np.isfinite(estimate).all() else Estimate(0.0, np.inf)

    def find_best_estimate(self, direction: FloatArray, expected: float, scale: float) -> Estimate:
        """Return the first estimate that confirms `expected` precisely, else the most precise.

        `scale` is the magnitude against which a slope near 0 is judged.
        """
        estimates = []
        for step_size in STEP_SIZES:
            estimate = self.estimate_slope(direction, step_size)
            is_precise = estimate.uncertainty <= MAX_USEFUL_UNCERTAINTY * scale
            if is_precise and estimate.matches_slope(expected, scale):
                return estimate
            estimates.append(estimate)
        # A step below the resolution of the values measures a slope of exactly 0.
        best = min(estimates, key=lambda e: e.uncertainty / abs(e.slope) if e.slope else np.inf)
        # Rounded values can be collinear by chance, and then another step contradicts them.
        contradicting = (
            e for e in estimates if not e.matches_slope(best.slope, scale, best.uncertainty)
        )
        return next(
            (e for e in contradicting if e.slope and e.matches_slope(expected, scale)), best
        )

    def bound_kink(self, direction: FloatArray) -> float:
        """Return a bound on the difference between the two one-sided slopes."""
        uncertainty = min(self.estimate_slope(direction, s).uncertainty for s in STEP_SIZES[:2])
        return uncertainty if np.isfinite(uncertainty) else 0.0
