"""The convergence test: the only source of the status `converged`.

The suboptimality is estimated by the Newton decrement ½·gᵀH⁻¹g, which ignores the units and
origins of the parameters, and the length of the optimizer's own steps. A point passes if

1. that estimate is within `tol` of `Curvature.scale`, or is rounding error and has stopped falling;
2. the Hessian is positive definite, or semidefinite for a convex objective; and
3. the estimate does not rest on curvature that the Newton step would remove, as it does in the
   tail of an outlier, under separation, and next to a point of infinite curvature.

A piecewise-linear loss has no curvature, so its duality gap decides instead.
A general function may instead pass by `Objective.is_degenerate_minimum`.
"""

from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import get_namespace, isfinite
from lr_jax._utils.control_flow import cond
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.optimizers.subproblem import NewtonStep, solve_subproblem
from lr_jax.solvers.newton_cg import solve_newton_cg


class ConvergenceReport(NamedTuple):
    is_converged: Any
    suboptimality: Any
    allowed: Any  # the suboptimality that `tol` permits
    rounding_level: Any  # the suboptimality that rounding error can explain
    step: NewtonStep


class DualCertificate(NamedTuple):
    gap: Any  # the objective minus a lower bound on its minimum
    scale: float  # the unit of the tolerance
    rounding_level: float


def check_duality_gap(
    iterate: Iterate, certificate: DualCertificate, tol: Any
) -> ConvergenceReport:
    gap, scale, rounding_level = certificate
    is_converged = (gap <= max(tol * scale, rounding_level)) & isfinite(iterate.value + scale)
    zeros = np.zeros_like(iterate.params)
    step = NewtonStep(zeros, gap, np.float64(1), Curvature(None, zeros, np.asarray(scale)))
    return ConvergenceReport(is_converged, gap, tol * scale, rounding_level, step)


def check_convergence(
    objective: Objective,
    iterate: Iterate,
    tol: Any,
    previous_suboptimality: Any = 0.0,
    step: NewtonStep | DualCertificate | None = None,
) -> ConvergenceReport:
    """Test `iterate`. `step` is its Newton step, if that is known already."""
    if isinstance(step, DualCertificate):
        return check_duality_gap(iterate, step, tol)
    if objective.is_piecewise_linear:  # without a certificate, the only lower bound is 0
        return check_duality_gap(iterate, DualCertificate(iterate.value, 0.0, 0.0), tol)
    step = compute_newton_step(objective, iterate, tol) if step is None else step
    xp, suboptimality = get_namespace(iterate.value), step.predicted_decrease
    resolution = objective.compute_resolution(iterate.params, step.curvature.diagonal)
    allowed = tol * step.curvature.scale
    rounding_level = config.RESOLUTION_ULP_COUNT**2 * resolution
    has_plateaued = suboptimality >= previous_suboptimality / 2
    limit = xp.maximum(allowed, rounding_level * has_plateaued)
    is_minimum = objective.is_convex | (step.min_pivot > config.SINGULAR_PIVOT)
    is_close = (suboptimality <= limit) & is_minimum & xp.isfinite(iterate.value + limit)

    def check_stability() -> Any:
        max_drop = xp.clip(config.CURVATURE_DROP_FACTOR * tol**0.5, *config.CURVATURE_DROP_RANGE)
        is_unstable, stable = objective.exclude_unstable_curvature(
            iterate, step.direction, max_drop
        )

        def check_without_unstable_curvature() -> Any:
            _, decrease, min_pivot, _ = compute_newton_step(stable, iterate, tol)
            return (decrease <= 2 * limit) & (min_pivot > config.SINGULAR_PIVOT)

        return cond(is_unstable & is_close, check_without_unstable_curvature, lambda: is_close)

    is_converged = cond(is_close, check_stability, lambda: is_close)
    if objective.allows_degenerate_minimum:
        is_regular = is_converged
        is_converged = cond(
            is_regular,
            lambda: is_regular,
            lambda: objective.is_degenerate_minimum(iterate, tol, limit),
        )
    return ConvergenceReport(is_converged, suboptimality, allowed, rounding_level, step)


def check_convergence_on_subsample(
    objective: Objective, subsample: Objective, iterate: Iterate, tol: float, previous: Any
) -> ConvergenceReport:
    """Use the exact gradient with a subsample's Hessian, unless that may have lost a direction."""
    margin_tol, uncached = tol / config.SUBSAMPLE_MARGIN, iterate._replace(cache=None)
    report = check_convergence(subsample, uncached, margin_tol, previous)
    is_near = report.suboptimality <= config.FAR_FROM_CONVERGED * report.allowed
    # A float32 predictor must still resolve the residuals, or the scale is its rounding error.
    is_resolved = (
        report.rounding_level * config.FLOAT32_RESOLUTION_FACTOR < report.step.curvature.scale
    )
    is_valid = is_near & is_resolved & (report.step.min_pivot > config.MIN_SUBSAMPLE_PIVOT)
    return cond(
        is_valid, lambda: report, lambda: check_convergence(objective, iterate, tol, previous)
    )


def compute_newton_step(objective: Objective, iterate: Iterate, tol: Any) -> NewtonStep:
    if not objective.has_dense_hessian:
        return solve_newton_cg(objective, iterate, tol)
    return solve_subproblem(objective.compute_curvature(iterate), iterate, objective.penalty)
