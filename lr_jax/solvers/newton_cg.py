"""The Newton step without a Hessian matrix, by preconditioned conjugate gradients."""

from functools import partial
from itertools import islice

import numpy as np

from lr_jax import config
from lr_jax._utils.typing import Array, Scalar
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.objectives.krylov import iterate_conjugate_directions
from lr_jax.optimizers.subproblem import NewtonStep


def solve_newton_cg(objective: Objective, iterate: Iterate, tol: float) -> NewtonStep:
    """The predicted decrease grows towards its true value, so iteration can stop once that is
    clearly above or below the tolerance."""
    curvature = objective.compute_curvature(iterate, is_dense=False)
    subgradient = objective.penalty.compute_subgradient(iterate.params, iterate.gradient)
    is_free = objective.penalty.get_interior_mask(iterate.params) | (subgradient != 0)
    diagonal = np.where(curvature.diagonal > 0, curvature.diagonal, 1)
    resolution = objective.compute_resolution(iterate.params, diagonal)
    allowed = max(tol * curvature.scale, config.RESOLUTION_ULP_COUNT**2 * resolution)

    precondition = partial(objective.precondition_vector, curvature._replace(diagonal=diagonal))

    def multiply_free_hessian(vector: Array) -> Array:
        return objective.multiply_hessian(iterate, vector) * is_free

    def run_cg(start: Array, allowed: Scalar, max_iter: int) -> tuple[Array, float]:
        step, decreases = np.zeros_like(start), [0.0]
        min_norm = config.CG_RESIDUAL_TOLERANCE * allowed
        directions = iterate_conjugate_directions(
            multiply_free_hessian, start, min_norm, precondition
        )
        for direction, slope, second_derivative, residual in islice(directions, max_iter - 1):
            if not 0 < (length := slope / second_derivative) < np.inf:
                return step, np.inf
            step = step + length * direction
            decreases.append(total := decreases[-1] + length * slope / 2)
            if (bound := total + objective.bound_newton_decrease(curvature, residual)) <= allowed:
                return step, bound
            recent = total - decreases[max(len(decreases) - 1 - config.CG_WINDOW, 0)]
            is_negligible = total < allowed / config.FAR_FROM_CONVERGED
            has_settled = recent < total / config.CG_SETTLED_DIVISOR or is_negligible
            is_far = total > config.FAR_FROM_CONVERGED * allowed
            # A direction of low curvature can hide its decrease for many iterations.
            can_stop = is_far or (has_settled and bound <= config.CG_BOUND_FACTOR * allowed)
            if can_stop and len(decreases) > config.CG_WINDOW:
                break
        return step, decreases[-1]

    direction, decrease = run_cg(-subgradient, allowed, config.MAX_CG_ITERATIONS)
    if decrease <= allowed and not objective.is_convex:
        # A zero gradient explores nothing, so negative curvature is sought from a random vector.
        probe = np.random.default_rng(0).standard_normal(len(diagonal)) * diagonal**0.5 * is_free
        limits = config.CG_PROBE_TOLERANCE * len(probe), config.CG_PROBE_ITERATIONS
        decrease += 0 if np.isfinite(run_cg(probe, *limits)[1]) else np.inf
    min_pivot = np.float64((curvature.diagonal[is_free] > 0).all())
    return NewtonStep(direction, np.float64(decrease), min_pivot, curvature)
