"""The calls of optimistix, in float64. Tolerances are traced, so a new one does not recompile."""

from functools import partial

import jax
import numpy as np
import optimistix

from experiments.benchmarks.adapters.jax import MAX_ITER, compute_ridge_objective, fit_ridge_with
from experiments.standard_problems import load_nist_problems

VERSION = optimistix.__version__


@jax.jit
def _run_bfgs(initial_params, arguments, tol):
    solver = optimistix.BFGS(rtol=tol, atol=tol)
    return optimistix.minimise(
        compute_ridge_objective, solver, initial_params, arguments, max_steps=MAX_ITER, throw=False
    ).value


def fit_custom_loss(data, tol):
    return fit_ridge_with(_run_bfgs, data, tol)


@partial(jax.jit, static_argnames="model_fn")
def _run_levenberg_marquardt(model_fn, initial_params, X, y, tol):
    def compute_residuals(params, _):
        return jax.vmap(model_fn, (None, 0))(params, X) - y

    solver = optimistix.LevenbergMarquardt(rtol=tol, atol=tol)
    return optimistix.least_squares(
        compute_residuals, solver, initial_params, max_steps=10_000, throw=False
    ).value


def load_standard_problems(data):
    data.nist_problems = load_nist_problems(data.reference_directory).values()


def fit_nist_problems(data, tol):
    with jax.enable_x64(True):
        return [
            np.asarray(_run_levenberg_marquardt(model_fn, starts[0], X, y, tol))
            for model_fn, X, y, starts, *_ in data.nist_problems
        ]
