"""The comparison of every source of a gradient with autodiff, at one point."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.config import EPSILON
from lr_jax.gradient_check.base import CheckedObjective, draw_direction
from lr_jax.gradient_check.finite_differences import (
    FLOAT32_EPSILON,
    RELATIVE_TOLERANCE,
    STEP_SIZES,
    Estimate,
    FiniteDifferences,
    is_float32_exact,
)

FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-9, 1e-5  # relative to the terms summed into an entry
MAX_DATA_ROUNDING = 3e-3  # so that a large offset in y cannot hide a mistake near the optimum
MAX_GROUP_COUNT = 4  # random directions over the entries that are not probed singly


class Comparison(NamedTuple):
    """One source at one point. The arrays cover the entries in `indices`."""

    point: str
    indices: IntArray
    values: FloatArray
    autodiff: FloatArray
    tolerances: FloatArray
    errors: FloatArray
    is_wrong: BoolArray
    params: FloatArray
    penalty_gradient: FloatArray


class PointChecker:
    def __init__(
        self,
        objective: CheckedObjective,
        name: str,
        params: FloatArray,
        value: float,
        probe_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.objective, self.name, self.params = objective, name, params
        self.probe_count, self.rng = probe_count, rng
        self.used_indices = np.flatnonzero(objective.is_used)
        self.autodiff = objective.compute_gradient(params)
        self.scales = objective.estimate_scales(params, self.autodiff)
        # In an exact fit the summands are rounding errors of the operands.
        floor = self.scales.summands + 64 * EPSILON / RELATIVE_TOLERANCE * self.scales.operands
        self.magnitudes = np.nan_to_num(abs(self.autodiff), posinf=0) + floor
        resolution = 2 * EPSILON * float(abs(params) @ self.magnitudes)
        self.differences = FiniteDifferences(objective.compute_value, params, value, resolution)

    @property
    def has_zero_entry(self) -> bool:
        """Whether an entry's terms cancel, so that a wrong multiple of it would be 0 too."""
        is_zero = abs(self.autodiff) <= 1e-2 * self.scales.summands
        return bool(is_zero[self.used_indices].any())

    def compare_analytic(self, values: FloatArray) -> Comparison:
        tolerances = 1e-10 * self.magnitudes + 64 * EPSILON * self.scales.operands
        return self._compare_vector(values, tolerances)

    def compare_user(self, compute_gradient: Callable[[FloatArray], FloatArray]) -> Comparison:
        values, operands = compute_gradient(self.params), self.magnitudes + self.scales.operands
        # Float64 arithmetic may still read a float32 copy of the data.
        data_rounding = np.minimum(FLOAT32_EPSILON * operands, MAX_DATA_ROUNDING * self.magnitudes)
        tolerances = FLOAT64_TOLERANCE * self.magnitudes + 64 * EPSILON * operands + data_rounding
        is_outside = ~(abs(values - self.autodiff) <= tolerances)[self.used_indices]
        if is_outside.any() and self._has_float32_rounding(compute_gradient, values):
            tolerances = FLOAT32_TOLERANCE * self.magnitudes + 8 * FLOAT32_EPSILON * operands
        return self._compare_vector(values, tolerances)

    def compare_finite_differences(self) -> Comparison:
        """Test `probe_count` entries singly, and the others in a few groups."""
        order = self.rng.permutation(self.used_indices)
        indices, others = order[: self.probe_count], order[self.probe_count :]
        group_count = min(MAX_GROUP_COUNT, self.probe_count // 2)
        suspects = [
            i for group in np.array_split(others, group_count) for i in self._bisect_group(group)
        ]
        indices = np.append(indices, np.array(suspects, int))
        estimates: list[Any] = [self._estimate_entry(int(index)) for index in indices]
        values, uncertainties = np.array(estimates).T
        tolerances = uncertainties + RELATIVE_TOLERANCE * self.magnitudes[indices]
        return self._create_comparison(indices, values, tolerances)

    def _compare_vector(self, values: FloatArray, tolerances: FloatArray) -> Comparison:
        """On a kink, accept any slope between the two sides."""
        indices, discrepancies = self.used_indices, abs(values - self.autodiff)
        outside = indices[~(discrepancies <= tolerances)[indices]]
        probed = outside[np.argsort(-(discrepancies / tolerances)[outside])[: self.probe_count]]
        tolerances = tolerances.copy()
        for index in probed:
            direction = self._create_direction(np.array([index]), 1.0)
            tolerances[index] += self.differences.bound_kink(direction) / direction[index]
        if (discrepancies <= tolerances)[probed].all():  # that kink explains the smaller ones too
            tolerances[outside] = np.where(np.isfinite(discrepancies[outside]), np.inf, 0)
        return self._create_comparison(indices, values[indices], tolerances[indices])

    def _create_comparison(
        self, indices: IntArray, values: FloatArray, tolerances: FloatArray
    ) -> Comparison:
        autodiff = self.autodiff[indices]
        discrepancies = abs(values - autodiff)
        is_wrong = ~(discrepancies <= tolerances) | ~np.isfinite(discrepancies)
        errors = discrepancies / np.maximum(abs(autodiff), self.scales.summands[indices] / 100)
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        # A difference that a kink or an imprecise estimate accounts for measures no error.
        errors[~is_wrong & ((discrepancies == 0) | (tolerances > 1e-3 * abs(autodiff)))] = 0
        params = self.params[indices]
        penalty_gradient = self.objective.compute_penalty_gradient(self.params)[indices]
        arrays = values, autodiff, tolerances, errors, is_wrong, params, penalty_gradient
        return Comparison(self.name, indices, *arrays)

    def _has_float32_rounding(
        self, compute_gradient: Callable[[FloatArray], FloatArray], values: FloatArray
    ) -> bool:
        """The result's dtype does not tell: float32 terms may be cast or added to float64 ones."""
        if is_float32_exact(values[self.used_indices]):
            return True
        # A tiny shift leaves a mistake in the formula as it is, but redraws the rounding errors.
        sizes = np.maximum(abs(self.params), self.scales.params) * self.objective.is_used
        step = 4 * FLOAT32_EPSILON * sizes * draw_direction(self.rng, len(sizes))
        shifted = self.objective.apply_step(self.params, step)
        before = values - self.autodiff
        after = compute_gradient(shifted) - self.objective.compute_gradient(shifted)
        change, discrepancy = (
            np.nan_to_num(abs(vector) / self.magnitudes)[self.used_indices].max()
            for vector in (after - before, before)
        )
        return bool(change > discrepancy / 20)

    def _create_direction(self, indices: IntArray, weights: FloatArray | float) -> FloatArray:
        direction = np.zeros_like(self.params)
        direction[indices] = weights * self.scales.params[indices]
        return direction

    def _estimate_entry(self, index: int) -> Estimate:
        direction = self._create_direction(np.array([index]), 1.0)
        unit = direction[index]
        slope, uncertainty = self.differences.find_best_estimate(
            direction, self.autodiff[index] * unit, self.magnitudes[index] * unit
        )
        return Estimate(slope / unit, uncertainty / unit)

    def _bisect_group(self, indices: IntArray) -> Iterator[int]:
        """Yield one entry of a group along which autodiff is wrong, if there is one."""
        if not len(indices):
            return
        weights = draw_direction(self.rng, len(indices)) / np.sqrt(len(indices))
        direction = self._create_direction(indices, weights)
        expected = float(self.autodiff[indices] @ direction[indices])
        scale = float(np.linalg.norm((self.magnitudes * direction)[indices]))
        if self.differences.find_best_estimate(direction, expected, scale).matches_slope(
            expected, scale
        ):
            return
        while len(indices) > 1:
            indices = max(
                np.array_split(indices, 2), key=lambda h: self._measure_discrepancy(direction, h)
            )
        yield indices[0]

    def _measure_discrepancy(self, direction: FloatArray, indices: IntArray) -> float:
        part = np.zeros_like(direction)
        part[indices] = direction[indices]
        slope, uncertainty = self.differences.estimate_slope(part, STEP_SIZES[0])
        discrepancy = abs(slope - float(self.autodiff[indices] @ part[indices])) - uncertainty
        return np.inf if np.isnan(discrepancy) else discrepancy
