"""Newton's method on a smoothed piecewise-linear loss, as the smoothing shrinks to 0."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, cg

from lr_jax import config
from lr_jax._utils.linalg import solve_positive_definite
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.screening import screen_rows
from lr_jax.objectives.smoothing import (
    DualityGap,
    compute_duality_gap,
    create_hessian_product,
    smooth_objective,
    summarize_kinks,
)
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.line_search import search_line
from lr_jax.optimizers.subproblem import NewtonStep, solve_subproblem
from lr_jax.solvers.convergence import DualCertificate
from lr_jax.solvers.loop import approach_optimum

type Path = tuple[tuple[float, Array], ...]  # the last two widths, each with its optimum


class ContinuationState(NamedTuple):
    spread: float  # of the kinks
    next_width: float
    precision: float  # the Newton decrement, over the expected gap, that ends a stage
    path: Path
    certificate: DualCertificate


@dataclass(frozen=True)
class Continuation(Optimizer):
    """One step is a stage: it minimizes the smoothed objective at one width."""

    tol: float
    row_count: int

    max_iter, is_second_order, supports_separable_penalty = 100, True, True

    def init(self, objective: Any, iterate: Iterate) -> ContinuationState:
        spread = summarize_kinks(objective)[1]
        scale = min(spread, float(iterate.value))
        # No loss is negative, so the value itself bounds the suboptimality.
        certificate = DualCertificate(np.float64(iterate.value), scale, 0.0)
        return ContinuationState(spread, scale or spread, config.STAGE_PRECISION, (), certificate)

    def step(
        self, objective: Any, iterate: Iterate, state: ContinuationState
    ) -> tuple[Iterate, ContinuationState]:
        spread, width, precision, path, _ = state
        smoothed = smooth_objective(objective, width)
        # The gap comes from the rows within `width` of their kinks: at least one a parameter.
        fraction = len(iterate.params) / self.row_count
        expected_gap = width * min(max(fraction, width / spread), 1)
        start = iterate._replace(params=_extrapolate_params(objective, path, width, iterate.params))
        end, step = self._minimize_screened(smoothed, start, precision * expected_gap, width)
        iterate = objective.evaluate(end.params, end.passes + 1)
        scale = min(spread, float(iterate.value))
        gap = DualityGap(np.inf, 0.0, 0.0)
        floor = max(self.tol * scale, config.EPSILON * np.abs(end.params).max())
        if expected_gap <= config.MAX_CERTIFIED_GAP_RATIO * floor or not end.gradient.any():
            direction = _refine_direction(objective, end, step)
            gap = compute_duality_gap(smoothed, end.params, direction, spread)
        bound = np.fmin(gap.complementarity + gap.infeasibility, iterate.value)
        path = (*[point for point in path if point[0] != width][-1:], (width, end.params))
        is_narrow = gap.complementarity <= max(self.tol * scale, gap.rounding_level) / 2
        if is_narrow and precision > config.MIN_STAGE_PRECISION:
            precision *= config.STAGE_PRECISION_FACTOR
        else:
            width *= config.SMOOTHING_FACTORS[bool(fraction > width / spread)]
        certificate = DualCertificate(bound, scale, gap.rounding_level)
        return iterate, ContinuationState(spread, width, precision, path, certificate)

    def estimate_optimality(self, objective: Objective, iterate: Iterate, state: Any) -> Array:
        return np.zeros(())  # the test is free, so it is always due

    def has_stalled(self, state: ContinuationState) -> Any:
        return np.bool_(state.next_width < config.EPSILON * state.spread)

    def get_newton_step(self, state: ContinuationState) -> tuple[Any, DualCertificate]:
        return np.True_, state.certificate

    def _minimize_screened(
        self, smoothed: LinearModelObjective, start: Iterate, target: float, width: float
    ) -> tuple[Iterate, NewtonStep]:
        """Minimize over the rows near their kinks, and let the gradient of all rows confirm it."""
        params, passes = start.params, start.passes
        for factor in config.SCREENING_DISTANCES if smoothed.has_dense_hessian else ():
            screened = screen_rows(smoothed, params, factor * width, self.row_count)
            if screened is None:
                break
            end, step = _minimize_smoothed(screened, screened.evaluate(params), target)
            end = smoothed.evaluate(end.params, passes + 2)
            step, passes = solve_subproblem(step.curvature, end, smoothed.penalty), end.passes
            if step.predicted_decrease <= 2 * target:
                return end, step
        return _minimize_smoothed(smoothed, smoothed.evaluate(params, passes), target)


def _extrapolate_params(objective: Objective, path: Path, width: float, params: Array) -> Array:
    """Once the rows near their kinks stay the same, the optimum is linear in the width."""
    if len(path) < 2:
        return params
    (first_width, first), (last_width, last) = path
    params = last + (last - first) * (width - last_width) / (last_width - first_width)
    if (penalty := objective.penalty).is_smooth:
        return params
    params = params.clip(*penalty.get_linear_region(last, 0 * last))
    return np.where(penalty.get_interior_mask(last), params, last)


class _StageState(NamedTuple):
    step: NewtonStep  # from the current iterate, with `damping`
    damping: float
    has_stalled: bool = False


@dataclass(frozen=True)
class _StageNewton(Optimizer):
    """Damped Newton steps. Near `target` the damping drops to 0, and only then can a stage end."""

    target: float

    def init(self, objective: Any, iterate: Iterate) -> _StageState:
        damping = config.STAGE_DAMPING
        return _StageState(_compute_step(objective, iterate, damping), damping)

    def step(
        self, objective: Any, iterate: Iterate, state: _StageState
    ) -> tuple[Iterate, _StageState]:
        step, damping, _ = state
        iterate, step_size, is_accepted, _ = search_line(objective, iterate, step.direction)
        if has_stalled := bool(damping and not is_accepted):
            damping = 0.0
        elif step_size < config.SHORT_STEP_SIZE or not is_accepted:
            damping = min(max(damping * config.STAGE_DAMPING_GROWTH, config.STAGE_DAMPING), 1)
        else:
            is_far = step.predicted_decrease > self.target / config.UNDAMPED_TARGET_DIVISOR
            damping = damping / 2 if is_far else 0.0
        state = _StageState(_compute_step(objective, iterate, damping), damping, has_stalled)
        return iterate._replace(passes=iterate.passes + 1), state

    def estimate_optimality(self, objective: Objective, iterate: Iterate, state: Any) -> Any:
        return np.float64(np.inf if state.damping else state.step.predicted_decrease)

    def has_stalled(self, state: _StageState) -> bool:
        return state.has_stalled


def _minimize_smoothed(
    objective: LinearModelObjective, iterate: Iterate, target: float
) -> tuple[Iterate, NewtonStep]:
    """Return the end, and the undamped Newton step from there."""
    optimizer = _StageNewton(target)
    end, state, *_ = approach_optimum(
        objective, optimizer, iterate, target, config.MAX_STAGE_STEP_COUNT
    )
    step = _compute_step(objective, end, 0.0) if state.damping else state.step
    return end._replace(passes=end.passes + 1), step


def _compute_step(objective: LinearModelObjective, iterate: Iterate, damping: float) -> NewtonStep:
    if not objective.has_dense_hessian:
        return _solve_by_cg(objective, iterate, damping)
    curvature = objective.compute_curvature(iterate, damping=damping or None)
    return solve_subproblem(curvature, iterate, objective.penalty)


def _solve_by_cg(objective: LinearModelObjective, iterate: Iterate, damping: float) -> NewtonStep:
    """Scaled by the ridge, the Hessian is the identity plus one term for each row near its kink."""
    penalty, params = objective.penalty, iterate.params
    curvature = objective.compute_curvature(iterate, False, damping or None)
    subgradient = penalty.compute_subgradient(params, iterate.gradient)
    is_free = penalty.get_interior_mask(params) | (subgradient != 0)
    ridge = objective.ridge
    scales = np.where(ridge > 0, ridge, ridge.max() or curvature.diagonal + config.EPSILON)
    root, shape = is_free / np.sqrt(scales), (len(params), len(params))
    multiply = create_hessian_product(objective, iterate.params, damping)
    operator = LinearOperator(shape, lambda vector: root * multiply(root * vector), dtype=float)
    tol = config.STAGE_CG_TOLERANCES[not damping]
    scaled = cg(operator, -root * subgradient, rtol=tol, maxiter=config.MAX_STAGE_CG_ITERATIONS)[0]
    direction = root * scaled
    return NewtonStep(direction, abs(subgradient @ direction) / 2, np.float64(1), curvature)


def _refine_direction(objective: Objective, iterate: Iterate, step: NewtonStep) -> Array:
    """Under l1, a step is a difference of parameters, which loses the digits of a short one."""
    penalty, params, hessian = objective.penalty, iterate.params, step.curvature.hessian
    is_free = penalty.get_interior_mask(params)
    if (
        penalty.is_smooth
        or hessian is None
        or (is_free != penalty.get_interior_mask(params + step.direction)).any()
    ):
        return step.direction
    slope = penalty.compute_subgradient(params, iterate.gradient)
    direction, pivot = solve_positive_definite(hessian, -slope, is_free)
    return direction if pivot > 0 else step.direction
