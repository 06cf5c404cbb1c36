"""An `ObjectiveFunction`, or a `Problem` with a `model_fn`, under a gradient check.

Nothing is known of such a function's structure, so scales come from its parameters' magnitudes.
"""

import inspect
from typing import Any

import jax
import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError
from lr_jax.gradient_check.base import (
    NEIGHBOR_DISTANCES,
    CheckedObjective,
    GradientFunction,
    Scales,
    draw_direction,
)
from lr_jax.minimization import minimize
from lr_jax.objective_function import ObjectiveFunction
from lr_jax.optimizers.lbfgs import LBFGS
from lr_jax.problem import Problem

DISTANCES = {"random point 1": 0.3, "random point 2": 1.0, "tail 1": 8.0, "tail 2": 8.0}
MAX_VALUE_RATIO = 1e6  # no fit climbs further above its start, where float32 might overflow
MAX_HALVING_COUNT = 40
MAX_FIT_ITERATIONS = 200
SECANT_STEP = 1e-3


class CheckedFunction(CheckedObjective):
    def __init__(self, source: ObjectiveFunction | Problem, rng: np.random.Generator) -> None:
        self.source, self.rng, self.tree = source, rng, source.parameter_tree
        self.objective = source.create_objective()
        l1, self.lower, self.upper = self.objective.penalty
        self.start = np.clip(self.tree.initial_params, self.lower, self.upper)
        self.is_used = np.ones(self.tree.size, bool)
        self.l1 = 0.0 if l1 is None else l1
        if isinstance(source, Problem):
            self.args = ()
            self.row_counts = source.data.total_weight, source.data.row_count
            self.element_count = source.data.row_count * self.tree.size
        else:
            self.args = source.args
            self.element_count = self.objective.function.program.element_count

    def compute_value(self, params: FloatArray) -> float:
        return float(self.objective.evaluate(params).value)

    def compute_gradient(self, params: FloatArray) -> FloatArray:
        return np.asarray(self.objective.evaluate(params).gradient) + self.l1 * np.sign(params)

    def call_gradient(self, gradient: GradientFunction, params: FloatArray) -> FloatArray:
        args = self.args if _accepts_arguments(gradient, 1 + len(self.args)) else ()
        return self._ravel_gradient(gradient(self.tree.to_tree(params.copy()), *args))

    def estimate_scales(self, params: FloatArray, gradient: FloatArray) -> Scales:
        """The terms that cancel in an entry show in how fast it changes with the parameters."""
        units, changes = self._get_units(params), np.zeros(len(params))
        for _ in range(3):
            step = SECANT_STEP * units * draw_direction(self.rng, len(params))
            change = abs(self.compute_gradient(self.apply_step(params, step)) - gradient)
            changes = np.maximum(changes, np.nan_to_num(change, posinf=0) / SECANT_STEP)
        return Scales(units, changes / 100, changes)

    def create_points(self) -> dict[str, FloatArray]:
        points = {name: self.draw_neighbor(self.start, size) for name, size in DISTANCES.items()}
        return {"start": self.start, **points}

    def find_optimum(self) -> FloatArray:
        # L-BFGS never differentiates a custom rule a second time while it steps.
        options: dict[str, Any] = {"max_iter": MAX_FIT_ITERATIONS, "progress": False, "warn": False}
        return self.pack_params(minimize(self.source, LBFGS(), **options))

    def draw_neighbor(self, center: FloatArray, distance: float) -> FloatArray:
        """Halve a random step until the function is defined and moderate at its end."""
        start_value, value = np.nan_to_num(
            [self.compute_value(p) for p in (self.start, center)], posinf=0, neginf=0
        )
        max_change = MAX_VALUE_RATIO * (1 + abs(value))
        if distance <= NEIGHBOR_DISTANCES[0]:
            # As with a residual, a minimum above 0 shows how narrow the basin may be.
            max_change = max(abs(value), 1e-12 * abs(start_value)) or max_change
        step = distance * self._get_units(center) * draw_direction(self.rng, len(center))
        for halving_count in range(MAX_HALVING_COUNT):
            point = self.apply_step(center, step / 2**halving_count)
            if abs(self.compute_value(point) - value) <= max_change:
                break
        return point

    def pack_params(self, point: Any) -> FloatArray:
        return np.asarray(self.tree.pack_params(point, "at"))

    def format_entry(self, index: int) -> str:
        return self.tree.names[index]

    def _get_units(self, params: FloatArray) -> FloatArray:
        return np.asarray(self.objective.compute_magnitudes(params))

    def _ravel_gradient(self, result: Any) -> FloatArray:
        """Unlike parameters, a gradient may hold NaN: that is a mismatch, not an error."""
        try:
            tree = self.tree.select_parameters(result)
            shapes = jax.tree.map(np.shape, tree)
        except ValueError, TypeError:
            shapes = None
        expected = jax.tree.map(np.shape, self.tree.unravel(self.start))
        if shapes != expected:
            cause = f"gradient must return the structure and shapes of initial_params, {expected}"
            raise InputValueError(cause, argument="gradient")
        return np.asarray(self.tree.ravel(jax.tree.map(np.asarray, tree)))


def _accepts_arguments(function: GradientFunction, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in function may have no signature
        pass
    return True
