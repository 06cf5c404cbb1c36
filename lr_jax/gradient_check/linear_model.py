"""The neuron under a gradient check.

Points, steps and tolerances follow each column's magnitude, so no choice of units fails a correct
gradient or hides a wrong one.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.gradient_check.base import CheckedObjective, GradientFunction, Scales, draw_direction
from lr_jax.losses.analytic_gradients import get_analytic_gradient
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.minimization import minimize
from lr_jax.objectives.base import Iterate
from lr_jax.problem import Problem

# The largest |z| of the tail points, in units of `predictor_scale`. A textbook formula such as
# −y/a + (1 − y)/(1 − a) is still accurate there.
TAIL_PREDICTOR = 12.0
MAX_FIT_ITERATIONS = 30


class CheckedLinearModel(CheckedObjective):
    """The flat vector is the table of (intercept, *coef), with one row for each output.

    An auxiliary parameter is an output that uses only its intercept.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        data, loss = problem.data, problem.loss
        self.objective = problem.model.create_objective()
        self.shape = (*loss.predictor_shape, 1 + data.column_count)
        self.element_count = data.row_count * self.shape[-1]
        self.row_counts = data.total_weight, data.row_count
        is_used = np.ones(self.shape, bool)
        is_used[..., 0] = problem.intercept
        if loss.auxiliary_count:  # each has only an intercept
            is_used[loss.linear_count :] = np.arange(self.shape[-1]) == 0
        self.is_used = is_used.ravel()
        if problem.penalty.lower is not None:
            is_linear = np.arange(is_used.size) < loss.linear_count * self.shape[-1]
            self.lower = np.where(is_linear, self._tile_outputs(problem.penalty.lower), -np.inf)
            self.upper = np.where(is_linear, self._tile_outputs(problem.penalty.upper), np.inf)
        self.start = np.clip(np.zeros(is_used.size), self.lower, self.upper)
        self.l2 = self._tile_outputs(problem.penalty.l2)
        self.l1 = self._tile_outputs(0.0 if problem.penalty.l1 is None else problem.penalty.l1)
        mean_squares = self._average_blocks(lambda b: b.X.compute_gram_diagonal(b.get_weights()))
        self.column_rms = self._tile_outputs(np.sqrt(np.append(1, mean_squares)))
        self.is_regression = loss.link == "identity" and not loss.predictor_shape
        self.predictor_scale = 1.0
        if self.is_regression:
            self.predictor_scale = (
                self._average_blocks(lambda b: b.y**2 @ b.get_weights()) ** 0.5 or 1.0
            )
        self.slope_at_start = self._average_slopes(self.start)[0]

    def compute_value(self, params: FloatArray) -> float:
        return float(self._evaluate_objective(params).value)

    def compute_gradient(self, params: FloatArray) -> FloatArray:
        gradient = self.objective.to_original(self._evaluate_objective(params).gradient)
        return np.ravel(gradient) + self.l1 * np.sign(params)

    def compute_penalty_gradient(self, params: FloatArray) -> FloatArray:
        flat_params = self.objective.from_original(params.reshape(self.shape))
        gradient = self.objective.to_original(self.objective.evaluate_penalty(flat_params)[1])
        return np.ravel(gradient) + self.l1 * np.sign(params)

    def compute_analytic_gradient(self, params: FloatArray) -> FloatArray | None:
        """The chain rule: ∂/∂intercept is the mean of ∂loss/∂z, and ∂/∂coef that of x·∂loss/∂z."""
        differentiate = get_analytic_gradient(self.problem.loss)
        if differentiate is None or self.problem.firth:
            return None

        def sum_gradient(block: RowBlock) -> FloatArray:
            slopes = differentiate(self._compute_predictor(block, params), np.asarray(block.y))
            slopes = np.where(block.get_weights() > 0, block.get_weights() * slopes, 0)
            sums = slopes.sum(axis=-1, keepdims=True), block.X.rmatvec(slopes)
            return np.concatenate(sums, axis=-1).ravel()

        if self.problem.penalty.function is not None:  # it has no analytic gradient
            return self._average_blocks(sum_gradient) + self.compute_penalty_gradient(params)
        return self._average_blocks(sum_gradient) + self.l2 * params + self.l1 * np.sign(params)

    def call_gradient(self, gradient: GradientFunction, params: FloatArray) -> FloatArray:
        loss, table = self.problem.loss, params.reshape(self.shape).copy()
        coef, intercept, auxiliary_params = loss.unpack_params(table)
        result = gradient(coef, intercept, *[auxiliary_params] * bool(auxiliary_params))
        if not isinstance(result, tuple | list) or len(result) != 2 + bool(auxiliary_params):
            parts = "a pair (d_coef, d_intercept)"
            if auxiliary_params:
                parts = "(d_coef, d_intercept, d_auxiliary_params)"
            raise InputTypeError(f"gradient must return {parts}", argument="gradient")
        has_intercept = self.problem.intercept and loss.reports_intercept
        d_coef = _validate_part("d_coef", result[0], coef)
        d_intercept = np.zeros(np.shape(intercept))
        if has_intercept:
            d_intercept = _validate_part("d_intercept", result[1], intercept)
        if not auxiliary_params:
            return np.concatenate([d_intercept[..., None], d_coef], axis=-1).ravel()
        if not isinstance(result[2], Mapping) or result[2].keys() != auxiliary_params.keys():
            cause = f"d_auxiliary_params must be a dict of {format_list(auxiliary_params)}"
            raise InputTypeError(cause, argument="gradient")
        d_auxiliary = {k: _validate_part(k, result[2][k], v) for k, v in auxiliary_params.items()}
        # The solver's parameters may differ from the reported ones, as log θ does from θ.
        pull_back = jax.vjp(loss.unpack_params, table)[1]
        return np.ravel(pull_back((d_coef, d_intercept, d_auxiliary))[0])

    def estimate_scales(self, params: FloatArray, gradient: FloatArray) -> Scales:
        slope, slope_change = self._average_slopes(params)
        # Rounding z changes ∂loss/∂z in proportion to the curvature and to the terms of z.
        predictor_terms = (abs(params) * self.column_rms).reshape(self.shape).sum(axis=-1).max()
        penalty_terms = abs(self.compute_penalty_gradient(params)) + self.l1
        return Scales(
            self._get_units(self._estimate_local_scale(params)),
            slope * self.column_rms + np.nan_to_num(penalty_terms, posinf=0),
            (self.slope_at_start + slope_change * predictor_terms) * self.column_rms,
        )

    def create_points(self) -> dict[str, FloatArray]:
        scale = self.predictor_scale
        tail = self._draw_step(scale, max_predictor=TAIL_PREDICTOR * scale, is_exact=True)
        steps = {
            "start": np.zeros(len(tail)),
            "random point 1": self._draw_step(scale, max_predictor=2 * scale),
            "random point 2": self._draw_step(-2 * scale, max_predictor=4 * scale),
            "tail 1": tail,
            "tail 2": -tail,
        }
        return {name: self.apply_step(self.start, step) for name, step in steps.items()}

    def find_optimum(self) -> FloatArray:
        fit = minimize(self.problem, max_iter=MAX_FIT_ITERATIONS, progress=False, warn=False)
        return self.pack_params(fit)

    def draw_neighbor(self, center: FloatArray, distance: float) -> FloatArray:
        scale = distance * self._estimate_local_scale(center)
        return self.apply_step(center, self._draw_step(scale, max_predictor=2 * scale))

    def pack_params(self, point: Any) -> FloatArray:
        return self.problem.pack_params(point).ravel()

    def format_entry(self, index: int) -> str:
        output, column = divmod(index, self.shape[-1])
        term = self.problem.terms[column - 1] if column else "intercept"
        loss = self.problem.loss
        if output >= loss.linear_count:
            names = [
                f"{name}[{index}]" if value.ndim else name
                for name, value in loss.auxiliary_params.items()
                for index in range(value.size)
            ]
            return names[output - loss.linear_count]
        if not loss.coef_shape:
            return term
        classes = self.problem.classes
        return f"{term} (class {classes[output]})" if classes else f"{term} (output {output})"

    def _get_units(self, predictor_scale: float) -> FloatArray:
        """Return the changes that move z by about `predictor_scale`, and the penalty no more."""
        stiffness = np.sqrt(self.column_rms**2 + self.l2 + (self.l1 / self.predictor_scale) ** 2)
        return predictor_scale / np.where(stiffness > 0, stiffness, 1)

    def _estimate_local_scale(self, params: FloatArray) -> float:
        """Return the change in z over which the loss bends: for a regression, a residual."""
        if not self.is_regression:
            return 1.0
        residual = self._average_blocks(
            lambda b: abs(self._compute_predictor(b, params) - b.y) @ b.get_weights()
        )
        return max(float(residual), 1e-6 * self.predictor_scale)

    def _draw_step(self, scale: float, max_predictor: float, is_exact: bool = False) -> FloatArray:
        """Return random parameters for which |X·coef| is at most, or exactly, `max_predictor`."""
        step = self._get_units(scale) * draw_direction(self.rng, len(self.is_used)) * self.is_used
        coef = step.reshape(self.shape)[..., 1:]
        largest = self.problem.data.reduce(
            lambda b: np.max(abs(b.X.matvec(coef) * (b.get_weights() > 0)), initial=0), np.maximum
        )
        if largest > (0 if is_exact else max_predictor):
            coef *= max_predictor / float(largest)
        elif is_exact:  # only the intercept can reach the tails
            step *= TAIL_PREDICTOR
        if count := self.problem.loss.auxiliary_count:  # thresholds must stay in order
            auxiliary = step.reshape(self.shape)[-count:]
            auxiliary /= max(1, 2 * count * abs(auxiliary).max())
        return step

    def _average_slopes(self, params: FloatArray) -> FloatArray:
        """Return the means of |∂loss/∂z| and of its rate of change, for each parameter's output."""
        step = 1e-3 * self.predictor_scale

        def sum_slopes(block: RowBlock) -> FloatArray:
            z, y = self._compute_predictor(block, params), np.asarray(block.y)
            # Unequal steps, since softmax ignores a shift of all its outputs.
            shift = step * np.linspace(1, 0.5, len(z))[:, None] if z.ndim > 1 else step
            slopes, shifted_slopes = (
                compute_derivatives(self.problem.loss, point, y, block.weights).gradient
                for point in (z, z + shift)
            )
            return np.abs([slopes, (shifted_slopes - slopes) / step]).sum(axis=-1)

        means = np.nan_to_num(self._average_blocks(sum_slopes), posinf=0)
        return np.array([self._tile_outputs(mean[..., None]) for mean in means])

    def _compute_predictor(self, block: RowBlock, params: FloatArray) -> FloatArray:
        table = params.reshape(self.shape)
        return np.asarray(self.problem.loss.compute_predictor(table, block.X, block.offset))

    def _evaluate_objective(self, params: FloatArray) -> Iterate:
        return self.objective.evaluate(self.objective.from_original(params.reshape(self.shape)))

    def _average_blocks(self, sum_block: Callable[[RowBlock], Any]) -> Any:
        data = self.problem.data
        return data.reduce(lambda block: np.asarray(sum_block(block)), np.add) / data.total_weight

    def _tile_outputs(self, values: Any) -> FloatArray:
        return np.broadcast_to(values, self.shape).ravel()


def _validate_part(name: str, given: Any, expected: Array) -> FloatArray:
    values, shape = np.asarray(given, np.float64), np.shape(expected)
    if values.squeeze().shape != np.squeeze(expected).shape:
        cause = f"{name} must have the shape {shape}, not {values.shape}"
        raise InputValueError(cause, argument="gradient")
    return values.reshape(shape)
