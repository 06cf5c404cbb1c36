"""A quadratic model in the basis of its eigenvectors, and its minimum within a radius."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from lr_jax import config
from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.control_flow import tree_where, while_loop
from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.penalties import SeparablePenalty


class EigenModel(NamedTuple):
    hessian: Array
    eigenvalues: Array  # of the scaled Hessian over the free parameters, ascending
    eigenvectors: Array
    slopes: Array  # the scaled gradient in that basis
    decrease: Any  # of the full Newton step


def decompose_hessian(
    penalty: SeparablePenalty, iterate: Iterate, hessian: Array, scaling: Any
) -> EigenModel:
    xp, params = get_namespace(hessian), iterate.params
    hessian = xp.where(xp.isfinite(hessian), hessian, 0.0)
    is_blocked = None if penalty.is_smooth else penalty.get_blocked_mask(params, iterate.gradient)
    unit = (1 if is_blocked is None else ~is_blocked) / scaling
    matrix = hessian * unit * unit[:, None]
    gradient = unit * penalty.compute_subgradient(params, iterate.gradient)
    eigenvalues, eigenvectors = _compute_eigenpairs(
        matrix if is_blocked is None else matrix + xp.diag(1.0 * is_blocked)
    )
    slopes, sizes = gradient @ eigenvectors, abs(eigenvalues)
    floor = config.EPSILON * xp.maximum(sizes[0], sizes[-1]) + config.TINY
    null_level = config.NULL_EIGENVALUE_ULP_COUNT * floor
    if xp is not np or not eigenvalues[0] > null_level:
        # In the null space, a slope that is only rounding error would cause a long, useless step.
        noise = (abs(matrix) @ abs(scaling * params) + abs(gradient)) @ abs(eigenvectors)
        is_null = sizes <= null_level
        is_noise = abs(slopes) <= config.NULL_SLOPE_ULP_COUNT * config.EPSILON * noise
        slopes = xp.where(is_null & is_noise, 0.0, slopes)
        eigenvalues = xp.where(is_null, xp.maximum(sizes, floor * config.EPSILON), eigenvalues)
        sizes = abs(eigenvalues)
    is_saddle = eigenvalues[0] < -config.MAX_SEMIDEFINITE_SHIFT * sizes[-1]
    decrease = tree_where(is_saddle, np.float64(np.inf), slopes @ (slopes / sizes) / 2)
    return EigenModel(hessian, eigenvalues, eigenvectors, slopes, decrease)


def solve_secular_equation(model: EigenModel, radius: Any) -> tuple[Array, Any]:
    """Return the step −slopes / (eigenvalues + shift), and the least shift that makes the model
    convex and keeps that step within about `radius`."""
    xp, descent = get_namespace(model.slopes), -model.slopes
    least = model.eigenvalues.min()
    deficit = tree_where(least < 0, -least, np.float64(0))
    eigenvalues, max_squared_length = (
        model.eigenvalues + deficit,
        (config.RADIUS_SLACK * radius) ** 2,
    )

    def compute_step(shift: Any) -> tuple[Any, Array, Any]:
        step = descent / (eigenvalues + shift)
        return shift, step, step @ step

    def increase_shift(state: tuple[Any, Array, Any]) -> tuple[Any, Array, Any]:
        """Newton's method on 1/‖step‖, which is concave, so the shift rises to the root."""
        shift, step, squared_length = state
        direction = step / (length := squared_length**0.5)
        derivative = direction @ (direction / (eigenvalues + shift))
        return compute_step(shift + (length / radius - 1) / derivative)

    state = compute_step((abs(descent) / radius - eigenvalues).max(initial=config.TINY))
    shift, step, _ = while_loop(lambda state: state[2] > max_squared_length, increase_shift, state)
    if xp is not np or deficit > 0:
        # At a saddle the gradient has no component along the negative curvature, so one is added.
        rest = xp.sqrt(xp.maximum(radius**2 - step[1:] @ step[1:], step[0] ** 2))
        first = tree_where(deficit > 0, xp.where(step[0] < 0, -rest, rest), step[0])
        step = xp.concat([first[None], step[1:]])
    return step, shift + deficit


def _compute_eigenpairs(matrix: Any) -> tuple[Any, Any]:
    if (xp := get_namespace(matrix)) is not np:
        return xp.linalg.eigh(matrix)
    # On a small matrix, `numpy.linalg.eigh` spends most of its time on checks.
    eigenvalues, eigenvectors, failure = lapack.dsyevd(matrix, lower=True)
    return eigenvalues * np.nan if failure else eigenvalues, eigenvectors
