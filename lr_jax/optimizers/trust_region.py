"""Newton's method in a trust region: the default for functions and models.

Each step minimizes a quadratic model within a radius, which grows while the model predicts well.
That handles indefinite and singular Hessians, and leaves a saddle along its negative curvature.
On a model's Gauss-Newton matrix it is the Levenberg-Marquardt method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import absolute, get_namespace
from lr_jax._utils.control_flow import cond, tree_where, while_loop
from lr_jax._utils.linalg import get_diagonal
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.function_probing import Neighborhood
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.eigen_model import decompose_hessian, solve_secular_equation
from lr_jax.optimizers.subproblem import solve_subproblem


class TrustRegionState(NamedTuple):
    model: Any  # of the objective at the iterate
    scaling: Array  # the length of a step s is ‖scaling·s‖
    radius: Any
    idle_count: Any  # consecutive steps whose decrease was negligible
    has_stalled: Any


class _Trial(NamedTuple):
    iterate: Iterate
    radius: Any  # for the next trial or step
    change: Any
    is_accepted: Any
    trial_count: Any


@dataclass(frozen=True)
class TrustRegion(Optimizer):
    """It needs a `FunctionObjective`."""

    is_second_order = supports_separable_penalty = True

    def init(self, objective: Any, iterate: Iterate) -> TrustRegionState:
        scaling = self.update_scaling(objective, iterate, 0 * iterate.params)
        model = self.create_model(objective, iterate, scaling, np.False_)
        radius = _compute_initial_radius(objective, iterate, scaling)
        return TrustRegionState(model, scaling, radius, np.int64(0), np.False_)

    def step(self, objective: Any, iterate: Iterate, state: Any) -> tuple[Iterate, Any]:
        trial, xp = self._search_region(objective, iterate, state), get_namespace(iterate.value)
        new = tree_where(trial.is_accepted, trial.iterate, iterate)
        negligible = config.EPSILON * objective.compute_scale(new)
        negligible += config.UNDERFLOW_LEVEL * objective.compute_progress(new)
        idle_count = (state.idle_count + 1) * (-trial.change <= negligible)
        has_stalled = ~trial.is_accepted | (idle_count > config.MAX_IDLE_STEP_COUNT)
        radius = trial.radius
        if xp is np and has_stalled:
            noise = config.EPSILON * objective.compute_progress(new)
            if lower := Neighborhood(objective, new).find_lower_point(noise):
                new, has_stalled, idle_count = lower, np.False_, np.int64(0)
                radius = xp.linalg.norm(state.scaling * (lower.params - iterate.params))
        has_stalled |= has_escaped(objective, new)
        scaling = self.update_scaling(objective, new, state.scaling)
        is_exact = self.prefers_exact_hessian(objective, iterate, new)
        model = self.create_model(objective, new, scaling, is_exact)
        state = TrustRegionState(model, scaling, radius, idle_count, has_stalled)
        return new._replace(passes=trial.iterate.passes + 1), state

    def estimate_optimality(self, objective: Any, iterate: Iterate, state: Any) -> Array:
        return state.model.decrease / (objective.compute_progress(iterate) + config.TINY)

    def has_stalled(self, state: TrustRegionState) -> Any:
        return state.has_stalled

    def get_diagonal(self, objective: Any, iterate: Iterate) -> Any:
        exact, gauss_newton = objective.compute_hessians(iterate)
        return abs(get_diagonal(exact if gauss_newton is None else gauss_newton))

    def update_scaling(self, objective: Any, iterate: Iterate, previous: Array) -> Array:
        """Scale by curvature, so that units do not matter. The floor keeps a parameter with
        little curvature from leaping by many times its size, onto a plateau."""
        xp, diagonal = get_namespace(iterate.value), self.get_diagonal(objective, iterate)
        magnitudes = objective.compute_magnitudes(iterate.params)
        sizes = xp.sqrt(xp.where(xp.isfinite(diagonal), diagonal, 0.0)) * magnitudes
        typical = sizes.max()
        if xp is not np or typical == 0:
            typical = xp.where(typical > 0, typical, xp.sqrt(abs(iterate.gradient) @ magnitudes))
            typical += typical == 0
        floor = config.MIN_RELATIVE_SCALING * typical
        return xp.maximum(xp.maximum(sizes, floor) / magnitudes, config.SCALING_DECAY * previous)

    def prefers_exact_hessian(self, objective: Any, start: Iterate, end: Iterate) -> Any:
        """Leave Gauss-Newton once progress is slow and the Hessian predicted the step better."""
        exact, gauss_newton = objective.compute_hessians(start)
        if gauss_newton is None:
            return np.True_
        step = end.params - start.params
        observed = step @ (end.gradient - start.gradient)
        exact_error, other_error = (abs(step @ m @ step - observed) for m in (exact, gauss_newton))
        min_gain = config.GAUSS_NEWTON_MIN_GAIN * objective.compute_scale(end)
        return (exact_error <= other_error) & (start.value - end.value <= min_gain)

    def create_model(self, objective: Any, iterate: Iterate, scaling: Array, is_exact: Any) -> Any:
        exact, gauss_newton = objective.compute_hessians(iterate)
        if gauss_newton is None:
            return decompose_hessian(objective.penalty, iterate, exact, scaling)
        model = decompose_hessian(
            objective.penalty, iterate, tree_where(is_exact, exact, gauss_newton), scaling
        )
        # Only the exact Hessian can tell a saddle from a minimum.
        is_stationary = model.decrease <= config.EPSILON * objective.compute_scale(iterate)
        return cond(
            is_stationary & ~is_exact,
            lambda: decompose_hessian(objective.penalty, iterate, exact, scaling),
            lambda: model,
        )

    def propose_step(
        self, objective: Any, iterate: Iterate, state: Any, radius: Any
    ) -> tuple[Array, Any]:
        """Return a point within the radius and the bounds, and the model's change there."""
        model, scaling, params = state.model, state.scaling, iterate.params
        coordinates, shift = solve_secular_equation(model, radius)
        step = model.eigenvectors @ coordinates / scaling
        if objective.penalty.is_smooth:
            return params + step, coordinates @ (model.slopes + model.eigenvalues * coordinates / 2)
        # Projection can spoil a step, so the damped model is also minimized within the bounds.
        xp = get_namespace(step)
        damped = model.hessian + xp.diag(shift * scaling**2)
        curvature = Curvature(damped, get_diagonal(damped), radius)
        bounded = solve_subproblem(curvature, iterate, objective.penalty).direction
        bounded *= xp.minimum(1, 2 * radius / xp.linalg.norm(scaling * bounded))
        steps = step, -step, bounded
        return select_projected_step(objective, iterate, steps, lambda s: model.hessian @ s)

    def _search_region(self, objective: Any, start: Any, state: TrustRegionState) -> _Trial:
        penalty = objective.penalty

        def try_step(previous: _Trial) -> _Trial:
            params, predicted = self.propose_step(objective, start, state, previous.radius)
            trial, step = objective.evaluate(params, previous.iterate.passes), params - start.params
            # Rounding hides a small change in value, and the trapezoidal rule recovers it.
            integral = step @ (start.gradient + trial.gradient) / 2
            integral += penalty.compute_change(start.params, params)
            change = trial.value - start.value
            is_noise = abs(change) <= config.VALUE_NOISE * abs(start.value)
            is_noise |= (abs(step) <= config.STEP_NOISE * absolute(params)).all()
            is_valid = (abs(change + integral) < np.inf) & (predicted < 0)
            change = tree_where(is_noise, integral, change)
            ratio = tree_where(is_valid, change / predicted, np.float64(-1))
            scaled, radius = state.scaling * step, previous.radius
            length = (scaled @ scaled) ** 0.5
            is_expanded = (ratio > config.EXPAND_RATIO) & (2 * length > radius)
            shrunk = tree_where(length < radius, length, radius) / tree_where(ratio < 0, 4.0, 2.0)
            radius = tree_where(is_expanded, 2 * length, radius)
            radius = tree_where(ratio > config.SHRINK_RATIO, radius, shrunk)
            is_accepted = ratio > config.ARMIJO_COEFFICIENT
            return _Trial(trial, radius, change, is_accepted, previous.trial_count + 1)

        def should_continue(trial: _Trial) -> Any:
            has_trials = trial.trial_count < config.MAX_LINE_SEARCH_TRIALS
            return ~trial.is_accepted & (trial.radius > 0) & has_trials

        trial = _Trial(start, state.radius, 0 * start.value, np.False_, np.int64(0))
        return while_loop(should_continue, try_step, trial)


def has_escaped(objective: Any, iterate: Iterate) -> Any:
    """Return whether a parameter has grown as if the objective had no lower bound."""
    limits = config.MAX_PARAMETER_GROWTH * (1 + objective.initial_magnitudes)
    return (abs(iterate.params) > limits).any()


def select_projected_step(
    objective: Any, iterate: Iterate, steps: tuple[Array, ...], multiply: Callable[[Array], Array]
) -> tuple[Array, Any]:
    """Project each step on the bounds, and return the end with the least change in the model."""
    params, penalty, best = iterate.params, objective.penalty, None
    region = penalty.get_linear_region(
        params, penalty.compute_subgradient(params, iterate.gradient)
    )
    for step in steps:
        end = (params + step).clip(*region)
        change = (end - params) @ (iterate.gradient + multiply(end - params) / 2)
        change += penalty.compute_change(params, end)
        best = (end, change) if best is None else tree_where(change < best[1], (end, change), best)
    assert best is not None
    return best


def _compute_initial_radius(objective: Any, iterate: Iterate, scaling: Array) -> Any:
    magnitudes = objective.compute_magnitudes(iterate.params)
    return config.INITIAL_RADIUS * (scaling * magnitudes).max()
