"""Handwritten JAX and optax loops, and SciPy on JAX's derivatives. All run in float64."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
lazy from scipy.optimize import minimize

lazy from experiments.standard_problems import load_mgh_problems

VERSION = jax.__version__
ADAM = optax.adam(1e-3)
MAX_ITER = 500


def compute_logistic_loss(z, y):
    return jnp.logaddexp(0, z) - y * z


def compute_ridge_objective(params, arguments):
    X, y, l2 = arguments
    z = X @ params[:-1] + params[-1]
    return jnp.mean(compute_logistic_loss(z, y)) + l2 / 2 * jnp.sum(params[:-1] ** 2)


def compute_network_loss(params, X, y):
    hidden = jnp.tanh(X @ params["hidden_weights"] + params["hidden_bias"])
    return jnp.mean((hidden @ params["output_weights"] - y) ** 2)


def fit_ridge_with(solve, data, tol):
    with jax.enable_x64(True):
        params = np.asarray(solve(np.zeros(data.X.shape[1] + 1), (data.X, data.y, data.l2), tol))
    return params[:-1], params[-1]


def minimize_with_lbfgs(value_fn, initial_params, tol):
    """Return the parameters and the step count."""
    optimizer = optax.lbfgs()

    def take_step(carry):
        params, state = carry
        value, grad = optax.value_and_grad_from_state(value_fn)(params, state=state)
        updates, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=value_fn
        )
        return params + updates, state

    def should_continue(carry):
        count, grad = (optax.tree.get(carry[1], key) for key in ("count", "grad"))
        return (count == 0) | (count < MAX_ITER) & (jnp.abs(grad).max() > tol)

    initial_carry = initial_params, optimizer.init(initial_params)
    params, state = jax.lax.while_loop(should_continue, take_step, initial_carry)
    return params, optax.tree.get(state, "count")


@jax.jit
def _run_lbfgs(initial_params, arguments, tol):
    value_fn = partial(compute_ridge_objective, arguments=arguments)
    return minimize_with_lbfgs(value_fn, initial_params, tol)[0]


def fit_custom_loss(data, tol):
    return fit_ridge_with(_run_lbfgs, data, tol)


@jax.jit
def _run_epochs(design, y, step, epoch_count):
    def update_params(params, row):
        x, target = row
        gradient = jax.grad(lambda params: compute_logistic_loss(x @ params, target))(params)
        return params - step * gradient, None

    def run_epoch(_, params):
        return jax.lax.scan(update_params, params, (design, y))[0]

    return jax.lax.fori_loop(0, epoch_count, run_epoch, jnp.zeros(design.shape[1]))


def run_row_updates(data):
    design = np.column_stack([data.X, np.ones(len(data.y))])
    with jax.enable_x64(True):
        params = np.asarray(_run_epochs(design, data.y, data.step, data.epoch_count))
    return params[:-1], params[-1]


@partial(jax.jit, static_argnames="step_count")
def _run_adam(params, X, y, step_count):
    def take_step(carry, _):
        params, state = carry
        value, gradient = jax.value_and_grad(compute_network_loss)(params, X, y)
        updates, state = ADAM.update(gradient, state)
        return (optax.apply_updates(params, updates), state), value

    (params, _), values = jax.lax.scan(take_step, (params, ADAM.init(params)), length=step_count)
    return params, values


def train_network(data):
    with jax.enable_x64(True):
        return jax.device_get(_run_adam(data.initial_params, data.X, data.y, data.step_count))[0]


def load_standard_problems(data):
    """Wrapping in `jit` compiles nothing yet, and lets the warm call reuse the programs."""
    data.mgh_problems = [
        (jax.jit(jax.value_and_grad(objective_fn)), jax.jit(jax.hessian(objective_fn)), start)
        for objective_fn, start, _ in load_mgh_problems(data.reference_directory).values()
    ]


def minimize_mgh_problems(data, tol):
    def wrap_for_numpy(function):
        return lambda params: jax.device_get(function(params))

    options = {"method": "trust-exact", "jac": True, "tol": tol, "options": {"maxiter": 10_000}}
    with jax.enable_x64(True):
        return [
            minimize(
                wrap_for_numpy(value_and_grad), start, hess=wrap_for_numpy(hessian), **options
            ).x
            for value_and_grad, hessian, start in data.mgh_problems
        ]
