"""Minima that the Newton decrement cannot certify: singular ones, and those with the value 0.

Derivatives cannot tell x⁴ from x³ at 0, so the objective is evaluated along the directions of
least curvature. A point passes if the Newton step is negligible, both in the objective and in the
parameters, and none of those evaluations is lower.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from lr_jax import config
from lr_jax._utils.typing import Array, FloatArray, IntArray
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.krylov import run_lanczos, solve_truncated_cg


class Neighborhood:
    """The surroundings of one iterate of a `FunctionObjective`, within its bounds."""

    def __init__(self, objective: Any, iterate: Iterate) -> None:
        self._objective = objective
        self._iterate: Any = iterate
        params, penalty = iterate.params, objective.penalty
        self._is_dense = len(params) <= config.MAX_DENSE_HESSIAN_SIZE
        self._is_free = ~penalty.get_blocked_mask(params, iterate.gradient)
        self._gradient = penalty.compute_subgradient(params, iterate.gradient)
        self._magnitudes = objective.compute_magnitudes(params)
        self._curvature = objective.compute_curvature(iterate, self._is_dense)
        self._diagonal = np.where(self._is_free, abs(self._curvature.diagonal), 0)
        # Scaling to a unit diagonal would magnify the rounding error of a negligible element.
        largest = np.nan_to_num(self._diagonal * self._magnitudes**2, posinf=0).max() or 1.0
        floor = config.MIN_RELATIVE_DIAGONAL * largest / self._magnitudes**2
        self._unit = self._is_free / np.sqrt(np.fmax(self._diagonal, floor))

    def is_minimum(self, tol: float, limit: float, known_minima: Iterable[Iterate] = ()) -> bool:
        """`limit` is the suboptimality that the convergence test allows. A refinement of one of
        `known_minima`, which have passed this test, is not probed again."""
        max_steps, value = max(tol, config.EPSILON) ** 0.5 * self._magnitudes, self._iterate.value
        # On an asymptote, such as that of exp(−x), the decrease vanishes but the step does not.
        is_short = abs(self._gradient) <= max_steps * self._diagonal
        if not (is_short.all() and np.isfinite(self._diagonal.sum() + value)):
            return False
        step, decrease, least_eigenvalue, _ = self._local_model
        # The value counts as 0 if it is below the rounding error of the start's, and a negligible
        # change in any one parameter would double it.
        progress = self._objective.compute_progress(self._iterate)
        is_zero = abs(value) <= config.ZERO_MINIMUM_FACTOR * tol * progress
        if (
            is_zero
            and ((abs(value) <= self._diagonal * max_steps**2) | (self._diagonal == 0)).all()
        ):
            limit = max(limit, 2 * abs(value))
        is_refinement = any(
            value <= known.value and (abs(self._iterate.params - known.params) <= max_steps).all()
            for known in known_minima
        )
        return bool(
            decrease <= limit
            and least_eigenvalue > -config.MAX_SEMIDEFINITE_SHIFT
            and (abs(step) <= max_steps).all()
            and not len(self.find_plateau_indices())
            and (is_refinement or self.find_lower_point(2 * limit) is None)
        )

    def find_lower_point(self, min_decrease: float) -> Iterate | None:
        """Return a nearby point that is lower by more than `min_decrease` and rounding error."""
        if self._is_regular_minimum(min_decrease):
            return None
        start, penalty = self._iterate, self._objective.penalty
        target = start.value - min_decrease - config.VALUE_NOISE * abs(start.value)
        for step in self._generate_probes():
            trial = self._objective.evaluate(penalty.prox(start.params + step, 0.0), start.passes)
            if trial.value < target and np.isfinite(trial.value + trial.gradient.sum()):
                return trial
        return None

    def find_plateau_indices(self) -> IntArray:
        """Return the parameters that the function reads, but in which it is flat on some side.

        Such a plateau, as where a sigmoid saturates, says nothing about a minimum.
        """
        indices = np.flatnonzero(self._is_free & (self._diagonal == 0) & (self._gradient == 0))
        params, value = self._iterate.params, self._iterate.value
        has_reached_zero = value == 0 and self._objective.initial_value > 0
        if has_reached_zero or not len(indices):
            return indices[:0]

        def is_harmless(selected: IntArray) -> bool:
            changes = np.zeros(len(params))
            changes[selected] = np.nan
            if self._objective.evaluate(params + changes).value == value:
                return bool(self._diagonal.any())  # they are unused
            changes[selected] = max(config.PROBE_LENGTHS) * self._magnitudes[selected]
            ends = (self._objective.penalty.prox(params + s * changes, 0.0) for s in (1, -1))
            return all(
                (end == params).all() or self._objective.evaluate(end).value > value for end in ends
            )

        groups = np.array_split(indices, min(len(indices), config.MAX_PROBE_DIRECTION_COUNT))
        return np.concatenate([indices[:0], *(g for g in groups if not is_harmless(g))])

    def _is_regular_minimum(self, max_decrease: float) -> bool:
        """A positive definite Hessian that is stable along the Newton step needs no probes."""
        step, decrease, least_eigenvalue, _ = self._local_model
        is_definite = self._is_dense and least_eigenvalue > config.NULL_SPACE_EIGENVALUE
        if not (is_definite and decrease <= max_decrease):
            return False
        max_drop = min(config.CURVATURE_DROP_RANGE)
        return not self._objective.exclude_unstable_curvature(self._iterate, step, max_drop)[0]

    def _generate_probes(self) -> Iterator[Array]:
        step, _, _, vectors = self._local_model
        # A product such as x·y·z changes along no single axis.
        mixtures = np.random.default_rng(0).standard_normal((4, len(vectors))) @ vectors
        for direction in (step, *(self._unit * v for v in (*vectors, *mixtures))):
            if 0 < (size := abs(direction / self._magnitudes).max()) < np.inf:
                for length in config.PROBE_LENGTHS:
                    yield from (sign * length / size * direction for sign in (1, -1))

    @cached_property
    def _local_model(self) -> tuple[FloatArray, float, float, FloatArray]:
        """The Newton step outside the null space, the predicted decrease, and the scaled
        Hessian's least eigenvalue and first eigenvectors."""
        unit, gradient = self._unit, self._unit * self._gradient
        if not self._is_dense:

            def multiply_scaled(vector: Array) -> Array:
                return unit * self._objective.multiply_hessian(self._iterate, unit * vector)

            values, vector = run_lanczos(multiply_scaled, len(unit))
            radius = np.linalg.norm(gradient) / config.SINGULAR_PIVOT
            step, decrease = solve_truncated_cg(
                multiply_scaled, gradient, radius, config.EPSILON**0.25
            )
            return unit * step, decrease, values[0], vector[None]
        is_used = self._is_free & self._is_free[:, None]
        matrix = np.where(
            is_used, self._curvature.hessian * unit * unit[:, None], np.eye(len(unit))
        )
        values, vectors = np.linalg.eigh(np.nan_to_num(matrix, posinf=0, neginf=0))
        slopes = gradient @ vectors
        steps = -slopes / np.maximum(abs(values), config.SINGULAR_PIVOT)
        step = unit * (vectors @ (steps * (values > config.NULL_SPACE_EIGENVALUE)))
        least = values[0] if np.isfinite(matrix).all() else -np.inf
        return step, -(slopes @ steps) / 2, least, vectors.T[: config.MAX_PROBE_DIRECTION_COUNT]
