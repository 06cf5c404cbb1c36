"""Small problems, each with a reference objective that is independent of the package."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import lr_jax as lr

L2 = 0.02


def compute_pseudo_huber(z, y):
    return jnp.sqrt(1 + (z - y) ** 2)


REFERENCE_LOSSES = {
    "quadratic": lambda z, y: (z - y) ** 2,
    "logistic": lambda z, y: jnp.log(1 + jnp.exp(z)) - y * z,
    "squared_sigmoid": lambda z, y: (1 / (1 + jnp.exp(-z)) - y) ** 2,
    "softmax": lambda z, y: jnp.log(jnp.exp(z).sum(axis=1)) - z[jnp.arange(len(y)), y],
    "poisson": lambda z, y: jnp.exp(z) - y * z,
    "custom": compute_pseudo_huber,
}


class Case(NamedTuple):
    problem: lr.Problem
    X: np.ndarray
    y: np.ndarray
    objective: Callable[..., Any]  # of ((coef, intercept), X, y)
    zero_params: tuple[np.ndarray, np.ndarray]
    minimum: float
    optimum: tuple[np.ndarray, np.ndarray]


def _make_dataset(name):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 3)) * [1, 0.7, 1.3] + [0.2, 0, -0.3]
    z = X @ [0.6, -0.5, 0.3] + 0.2
    noisy_z = z + rng.logistic(size=60)
    if name == "softmax":
        return X, np.digitize(noisy_z, [-0.7, 0.9])
    if name == "poisson":
        return X, rng.poisson(np.exp(z))
    return X, noisy_z if name in ("quadratic", "custom") else 1.0 * (noisy_z > 0)


@functools.cache
def _create_case(name):
    X, y = _make_dataset(name)
    shape = (3, 4) if name == "softmax" else (4,)

    def compute_objective(params, X, y):
        coef, intercept = params
        return REFERENCE_LOSSES[name](X @ coef.T + intercept, y).mean() + L2 / 2 * (coef**2).sum()

    def unpack_params(flat):
        return flat.reshape(shape)[..., 1:], flat.reshape(shape)[..., 0]

    start = np.zeros(shape).ravel()
    with jax.enable_x64(True):
        value_and_grad = jax.jit(
            jax.value_and_grad(lambda flat: compute_objective(unpack_params(flat), X, y))
        )
        result = optimize.minimize(
            value_and_grad, start, jac=True, method="BFGS", options={"gtol": 1e-10}
        )
    assert abs(result.jac).max() < 1e-7
    problem = lr.Problem(X, y, compute_pseudo_huber if name == "custom" else name, l2=L2)
    return Case(
        problem,
        X,
        y,
        compute_objective,
        unpack_params(start),
        float(result.fun),
        unpack_params(result.x),
    )


@pytest.fixture(params=REFERENCE_LOSSES)
def case(request):
    return _create_case(request.param)


@pytest.fixture
def logistic():
    return _create_case("logistic")


@pytest.fixture
def quadratic():
    return _create_case("quadratic")
