"""The optimum as a differentiable function of the penalties and the data.

At the optimum the gradient g(θ, problem) is 0, and stays 0 as the problem changes. So
dθ = −H⁻¹·dg: one linear solve, however many steps the optimizer took.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.linalg import solve_positive_definite
from lr_jax._utils.precision import call_in_float64
from lr_jax._utils.typing import Array, PyTree
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.losses.base import Loss
from lr_jax.minimization import minimize
from lr_jax.objective_function import ObjectiveFunction
from lr_jax.objectives.base import Objective
from lr_jax.objectives.function import FunctionObjective
from lr_jax.objectives.model import create_dense_objective
from lr_jax.objectives.penalties import Penalty
from lr_jax.objectives.preconditioning import Preconditioner
from lr_jax.optimizers.base import Optimizer
from lr_jax.optimizers.newton import Newton, NewtonState
from lr_jax.optimizers.subproblem import NewtonStep
from lr_jax.optimizers.trust_region import TrustRegion
from lr_jax.preprocessing.parameters import register_coef
from lr_jax.problem import Problem
from lr_jax.solvers import loop
from lr_jax.solvers.coordinates import scale_columns


def argmin(problem: Problem | ObjectiveFunction) -> PyTree:
    """Return the optimal parameters, for use inside `jax.jit`, `jax.vmap` and `jax.grad`.

    They are a neuron's (coef, intercept), or have the structure of `initial_params`. Penalties,
    bounds, data and `args` may be traced, as in `argmin(problem.replace(l2=t))`, and so may what
    a function closes over. The derivative holds the zeros of l1 and the active bounds as they are.
    Where there is no unique optimum, or it is not reached, values and derivatives are NaN.

    The arithmetic is float64. Traced results have JAX's default precision; others are NumPy's.

    Example:
        >>> import jax
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> def fit_slope(l2):
        ...     return lr.argmin(problem.replace(l2=l2))[0][0]
        >>> round(float(jax.grad(fit_slope)(0.0)), 3)
        -1.5
    """
    if not isinstance(problem, Problem | ObjectiveFunction):
        cause = f"argmin takes a Problem or an ObjectiveFunction, not {type(problem).__name__}"
        raise InputTypeError(cause, argument="problem")
    if isinstance(problem, ObjectiveFunction) or problem.model_fn is not None:
        return _find_function_optimum(problem)
    _check_problem(problem)
    block = problem.model.get_dense_block("argmin")
    if is_traced(block, problem.penalty):
        if problem.loss.is_piecewise_linear:
            cause = f"the loss {problem.loss.name!r} has no curvature, so argmin cannot trace it"
            raise InputValueError(cause, argument="problem", remedy="Use HuberLoss, or minimize")
        block = block._replace(X=DenseMatrix(block.X.to_dense()))
        params = _solve_traced(
            _LinearProblem(problem.loss, block, problem.penalty, problem.intercept)
        )
    else:
        fit = minimize(problem, warn=False)
        params = problem.pack_params(fit) * (1 if fit.converged and not fit.aliased else np.nan)
    unpacked = problem.unpack_params(params)
    register_coef(unpacked[0], problem.schema)
    return unpacked


def _find_function_optimum(problem: Any) -> PyTree:
    tree = problem.parameter_tree
    if tree.size > config.MAX_DENSE_HESSIAN_SIZE:
        cause = f"argmin is for at most {config.MAX_DENSE_HESSIAN_SIZE:,} parameters"
        raise InputValueError(cause, argument="problem")
    with enable_float64():
        objective = problem.create_objective()
        if isinstance(problem, Problem):
            if problem.data.in_memory_block is None:
                cause = "argmin needs the data in this process's main memory"
                raise InputValueError(cause, argument="X")
            objective = objective.with_data(problem.data, as_one_block=True)
    if is_traced(objective):
        return tree.to_tree(_solve_traced(objective))
    fit = minimize(problem, warn=False)
    return tree.to_tree(
        problem.pack_params(fit) * (1 if fit.converged and fit.is_unique else np.nan)
    )


def _check_problem(problem: Problem) -> None:
    if problem.firth:
        raise InputValueError("argmin cannot be combined with firth=True", argument="firth")
    if not problem.model.config.use_dense_hessian:
        cause = f"argmin is for at most {config.MAX_DENSE_HESSIAN_SIZE:,} parameters"
        raise InputValueError(cause, argument="problem")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _LinearProblem:
    loss: Loss
    block: RowBlock
    penalty: Penalty
    has_intercept: bool = field(metadata={"static": True})


def _solve_traced(problem: _LinearProblem | FunctionObjective) -> Array:
    """Solve outside autodiff, so that no derivative traces or compiles the solver again."""
    constants = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, problem)
    return call_in_float64(_decode_optimum, problem, call_in_float64(_encode_optimum, constants))


@jax.jit
def _encode_optimum(problem: _LinearProblem | FunctionObjective) -> Array:
    """Return each float64 as four 16-bit integers, which the caller's float32 holds exactly."""
    params = _find_optimum(_create_objective(problem))
    if isinstance(problem, _LinearProblem):
        # Traced strengths and weights could not be validated when the problem was made.
        values = jax.tree.leaves((problem.penalty[:2], problem.block.get_weights()))
        params = jnp.where((jnp.concatenate(values) >= 0).all(), params, jnp.nan)
    return jax.lax.bitcast_convert_type(params, jnp.uint16).astype(jnp.float32)


@jax.jit
def _decode_optimum(problem: _LinearProblem | FunctionObjective, encoded: Array) -> Array:
    objective = _create_objective(problem)
    params = jax.lax.bitcast_convert_type(encoded.astype(jnp.uint16), jnp.float64)
    return objective.to_original(_attach_derivative(objective, params))


def _create_objective(problem: _LinearProblem | FunctionObjective) -> Objective:
    if isinstance(problem, FunctionObjective):
        return problem
    # No preconditioner moves the optimum.
    block, penalty = jax.lax.stop_gradient((problem.block, problem.penalty))
    preconditioner = _create_preconditioner(block, penalty, problem.has_intercept)
    return create_dense_objective(problem.loss, problem.block, problem.penalty, preconditioner)


def _create_preconditioner(
    block: RowBlock, penalty: Penalty, has_intercept: bool
) -> Preconditioner:
    """Standardize the columns and, unless there is an l1 penalty, whiten them by QR."""
    weight_fractions = block.get_weights() / block.get_weights().sum()
    standard = Preconditioner.create_identity(block.X.shape[1], has_intercept)
    can_center = has_intercept * (1 - penalty.bounds_intercept)
    center = jnp.append(0.0, can_center * block.X.rmatvec(weight_fractions))
    standard = replace(standard, center=center)
    mean_squares = standard.materialize(block.X).compute_gram_diagonal(weight_fractions)
    standard = scale_columns(standard, mean_squares)
    if not penalty.allows_whitening:
        return standard
    design = standard.materialize(block.X).to_dense() * jnp.sqrt(weight_fractions)[:, None]
    ridge = jnp.diag(jnp.sqrt(standard.transform_ridge(penalty.l2)))
    used = slice(not has_intercept, None)
    factor = jnp.linalg.qr(jnp.vstack([design, ridge])[:, used], mode="r")
    noise = config.ALIASING_TOLERANCE * (1 + jnp.abs(standard.center * standard.scale)[used])
    factor *= jnp.where((abs(factor.diagonal()) > noise).all(), 1, jnp.nan)
    selection = np.eye(standard.size)[used]
    inverse = jax.scipy.linalg.solve_triangular(factor, np.eye(len(factor)))
    return standard.with_whitening(selection.T @ inverse, factor @ selection)


class _UndampedNewton(Newton):
    """Every step is exact, so the convergence test need not compile another way to find it."""

    def get_newton_step(self, state: NewtonState) -> tuple[Any, NewtonStep]:
        return np.True_, state.step


def _find_optimum(objective: Any) -> Array:
    optimizer: Optimizer = Newton() if objective.initial_damping else _UndampedNewton()
    if is_function := isinstance(objective, FunctionObjective):
        optimizer = TrustRegion()
    params = objective.initial_params if is_function else jnp.zeros(objective.parameter_count)
    start = objective.evaluate(objective.penalty.prox(params, 0.0))
    objective = objective.with_initial_value(start.value) if is_function else objective
    threshold = config.TOLERANCE**2 if is_function else config.REFINEMENT_TOLERANCE
    criteria = loop.StoppingCriteria(
        optimizer.max_iter, config.TOLERANCE, config.REFINEMENT_TOLERANCE
    )
    state = loop.create_state(objective, optimizer, start, threshold)
    result = loop.run_solver(objective, optimizer, criteria, state)
    is_valid = result.state.stop_code == loop.CONVERGED
    is_valid &= result.min_pivot > config.SINGULAR_PIVOT
    is_valid &= jnp.all(objective.penalty.lower <= objective.penalty.upper)
    return jnp.where(is_valid, result.state.iterate.params, jnp.nan)


@jax.custom_jvp
def _attach_derivative(objective: Any, optimum: Array) -> Array:
    return optimum


@_attach_derivative.defjvp
def _differentiate_optimum(primals: tuple[Any, Array], tangents: Any) -> tuple[Array, Array]:
    objective, params = primals[0], _attach_derivative(*primals)
    is_lowest, is_highest = params <= objective.penalty.lower, params >= objective.penalty.upper

    def compute_gradient(objective: Objective) -> tuple[Array, Array]:
        """Parameters on a bound move with it."""
        l1, lower, upper = objective.penalty
        if l1 is None:
            point = params
        else:
            point = jnp.where(is_lowest, lower, jnp.where(is_highest, upper, params))
        gradient = objective.evaluate(point).gradient
        return point, gradient if l1 is None else gradient + l1 * jnp.sign(params)

    hessian = objective.compute_curvature(objective.evaluate(params)).hessian
    shift, change = jax.jvp(compute_gradient, primals[:1], tangents[:1])[1]
    response = solve_positive_definite(hessian, change, objective.penalty.get_interior_mask(params))
    # Some derivatives do not depend on the parameters, and would survive a failed fit.
    return params, (shift - response[0]) * jnp.where(jnp.isnan(params).any(), jnp.nan, 1)
