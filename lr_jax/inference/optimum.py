"""The optimum that inference starts from: checked, refined, and refitted under constraints."""

from dataclasses import dataclass

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import isfinite
from lr_jax._utils.messages import Option
from lr_jax._utils.typing import BoolArray, FloatArray
from lr_jax.errors import InputValueError
from lr_jax.inference.restriction import RestrictedObjective, constrain_basis, restrict_curvature
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.objectives.firth import FirthObjective
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.optimizers.newton import Newton
from lr_jax.optimizers.quasi_newton import QuasiNewton
from lr_jax.optimizers.subproblem import NewtonStep, solve_subproblem
from lr_jax.solvers import loop
from lr_jax.solvers.convergence import check_convergence

REFIT_TOLERANCE = 1e-11  # leaves an error below 1e-6 in a likelihood-ratio statistic
MAX_REFIT_STEP_COUNT = 200
LIMIT_TOLERANCE = 1e-16  # separated rows then have lost their curvature to rounding error
MAX_UNBOUNDED_CURVATURE = 1e-9  # relative, in whitened coordinates
MIN_UNBOUNDED_COMPONENT = 1e-6  # of a unit vector; a smaller one is rounding error


@dataclass(frozen=True)
class Optimum:
    """In the objective's flat coordinates. The objective is a mean over `total_weight`."""

    objective: Objective
    total_weight: float
    params: FloatArray
    value: float
    curvature: Curvature
    basis: FloatArray  # columns that span the directions in which the data locate the optimum
    unbounded_basis: FloatArray  # likewise, those in which it is at infinity

    def get_unbounded_mask(self, gradients: FloatArray) -> BoolArray:
        """Mark the linear functions, one in each row, that have no finite estimate."""
        components = np.linalg.norm(gradients @ self.unbounded_basis, axis=-1)
        return components > MIN_UNBOUNDED_COMPONENT * np.linalg.norm(gradients, axis=-1)

    def refit_constrained(self, start: FloatArray, constraints: FloatArray) -> Iterate | None:
        """Minimize with constraints·params held as at `start`. Return None on failure."""
        basis, may_be_unbounded = self.basis, bool(self.get_unbounded_mask(constraints).any())
        if may_be_unbounded:
            basis = np.hstack([basis, self.unbounded_basis])
        tol = REFIT_TOLERANCE * min(1, config.REFERENCE_WEIGHT / self.total_weight)
        basis = constrain_basis(basis, constraints)
        return minimize_on_subspace(self.objective, start, basis, tol, may_be_unbounded)


def minimize_on_subspace(
    objective: Objective,
    start: FloatArray,
    basis: FloatArray,
    tol: float = REFIT_TOLERANCE,
    may_be_unbounded: bool = False,
) -> Iterate | None:
    """Minimize from `start` along the columns of `basis`. Return None on failure."""
    restricted = RestrictedObjective.from_point(objective, start, basis)
    iterate = restricted.evaluate(start @ basis)
    if not isfinite(iterate.value):
        return None
    if not basis.size:
        return iterate.cache
    state = _run_newton(restricted, iterate, tol, may_be_unbounded)
    return state.iterate.cache if state.stop_code in (loop.CONVERGED, loop.UNBOUNDED) else None


def refine_optimum(
    objective: Objective,
    total_weight: float,
    params: FloatArray,
    constraints: FloatArray,
    subsample: Objective | None = None,
    is_separated: bool = False,
) -> Optimum:
    """Check that `params` is the optimum, and take a Newton step so that every digit is right.

    Args:
        constraints: Rows that are linear functions of the parameters, which stay fixed.
        subsample: A cheaper objective for the convergence test's check of stability.
    """
    basis = np.eye(len(params))
    basis = constrain_basis(basis, constraints) if len(constraints) else basis
    unbounded_basis = basis[:, :0]
    if is_separated:
        params, basis, unbounded_basis = _approach_limit(objective, params, basis)
    tested, is_restricted = subsample or objective, basis.shape[1] < len(params)
    if is_restricted:
        tested = RestrictedObjective.from_point(objective, params, basis)

    def compute_step(params: FloatArray) -> tuple[Iterate, Curvature, Iterate, NewtonStep]:
        if isinstance(objective, LinearModelObjective):
            full, curvature = objective.evaluate_with_curvature(params)
        else:
            curvature = objective.compute_curvature(full := objective.evaluate(params))
        iterate, restricted = full, curvature
        if is_restricted:
            iterate = Iterate(params @ basis, full.value, full.gradient @ basis, 0.0, full)
            restricted = restrict_curvature(curvature, basis)
        return full, curvature, iterate, solve_subproblem(restricted, iterate, tested.penalty)

    full, curvature, iterate, step = compute_step(params)
    # The looser tolerance allows for the rounding of the original coordinates.
    report = check_convergence(tested, iterate, 10 * config.TOLERANCE, step=step)
    if not report.is_converged:
        raise create_not_optimum_error()
    if report.suboptimality > config.TOLERANCE**2 * curvature.scale:
        full, curvature, _, step = compute_step(params := params + basis @ step.direction)
    params, value = params + basis @ step.direction, float(full.value)
    return Optimum(objective, total_weight, params, value, curvature, basis, unbounded_basis)


def create_not_optimum_error() -> InputValueError:
    return InputValueError(
        "the fit is not this problem's optimum: it was made from other data, with a penalty "
        "or with too large a tol",
        argument="fit",
        remedy="Pass the result of minimize(problem), or lower its tol",
    )


def _approach_limit(
    objective: Objective, params: FloatArray, basis: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Follow a separated fit until the Hessian shows its unbounded directions as a null space."""
    restricted = RestrictedObjective.from_point(objective, params, basis)
    state = _run_newton(restricted, restricted.evaluate(params @ basis), LIMIT_TOLERANCE, True)
    curvatures, axes = np.linalg.eigh(restricted.compute_curvature(state.iterate).hessian)
    is_unbounded = curvatures < MAX_UNBOUNDED_CURVATURE * min(1, curvatures[-1])
    if curvatures[-1] < MAX_UNBOUNDED_CURVATURE:
        raise InputValueError(
            "a completely separated fit has no finite estimates to infer from",
            argument="fit",
            remedy=t"For a logistic or Poisson fit, pass {Option('firth', True)}",
        )
    axes = basis @ axes
    return state.iterate.cache.params, axes[:, ~is_unbounded], axes[:, is_unbounded]


def _run_newton(
    objective: RestrictedObjective, iterate: Iterate, tol: float, stop_if_unbounded: bool
) -> loop.SolverState:
    optimizer = Newton()
    if isinstance(objective.base, FirthObjective):  # its Hessian omits the penalty's term
        step_count = config.FIRTH_EXTRA_REUSE_STEPS + len(iterate.params)
        optimizer = QuasiNewton(min_hessian_reuse_steps=step_count)
    criteria = loop.StoppingCriteria(MAX_REFIT_STEP_COUNT, tol, stop_if_unbounded=stop_if_unbounded)
    state = loop.create_state(objective, optimizer, iterate, tol)
    return loop.run_solver(objective, optimizer, criteria, state).state
