"""Unusual transformations match a reference loop, or are rejected with the reason."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax.config import MAX_PROGRAM_COUNT


def update_with_decay(gradient, rate, params=None):
    return jax.tree.map(lambda g: -rate * g, gradient), rate * 0.9999


def update_with_hessian(gradient, state, params, *, value_fn, **_):
    (coef_block, _), (_, intercept_block) = jax.hessian(value_fn)(params)
    return (-jnp.linalg.solve(coef_block, gradient[0]), -gradient[1] / intercept_block), state


def update_with_memory(gradient, previous, params=None):
    return jax.tree.map(lambda g, p: -g - p / 2, gradient, previous or gradient), gradient


SGD = optax.sgd(0.1)
CASES = {  # each with the extra arguments that it needs
    "integer state": (optax.GradientTransformation(lambda _: 1, update_with_decay), ""),
    "state that starts as None": (
        optax.GradientTransformation(lambda _: None, update_with_memory),
        "",
    ),
    "hessian": (
        optax.GradientTransformationExtraArgs(lambda _: (), update_with_hessian),
        "value_fn",
    ),
    "sam": (optax.contrib.sam(SGD, optax.sgd(0.01), opaque_mode=True), "grad_fn"),
    "sophia": (optax.contrib.sophia(0.01), "obj_fn"),
    "multi-step polyak": (optax.MultiSteps(optax.polyak_sgd(), 2), "value"),
    "schedule-free": (optax.contrib.schedule_free_sgd(0.5), ""),
}


@pytest.mark.parametrize("name", CASES)
def test_transformation_matches_reference_loop(logistic, name):
    transformation, argument = CASES[name]

    def compute_value(params):
        return logistic.objective(params, logistic.X, logistic.y)

    @jax.jit
    def update(params, state):
        value, gradient = jax.value_and_grad(compute_value)(params)
        extra = {"value": value, "grad_fn": lambda p, _: jax.grad(compute_value)(p)}
        extras = {argument: extra.get(argument, compute_value)} if argument else {}
        updates, state = transformation.update(gradient, state, params, **extras)
        return optax.apply_updates(params, updates), state

    with jax.enable_x64(True):
        params = jax.tree.map(jnp.asarray, logistic.zero_params)
        state = transformation.init(params)
        for _ in range(6):
            params, state = update(params, state)
        if name == "schedule-free":
            params = optax.contrib.schedule_free_eval_params(state, params)
    fit = lr.minimize(logistic.problem, transformation, max_iter=6, tol=0)
    assert_allclose(np.append(*fit.params), np.append(*params), rtol=1e-9)


@pytest.mark.parametrize(
    ("transformation", "cause"),
    [
        (optax.lookahead(SGD, 2, 0.5), "lookahead needs a fast and a slow copy"),
        (optax.contrib.dpsgd(0.1, 1.0, 0.1, 0), "dpsgd .* one gradient for each row"),
        (optax.sm3(0.1), r"sm3 cannot update parameters of the shapes .*\(\)"),
    ],
)
def test_error_names_unsupported_transformation(logistic, transformation, cause):
    with pytest.raises(ValueError, match=cause):
        lr.minimize(logistic.problem, transformation)


def test_frozen_intercept_is_constant_and_rejects_preconditioning(logistic):
    frozen = optax.selective_transform(SGD, freeze_mask=(False, True))
    assert lr.minimize(logistic.problem, frozen, max_iter=5, tol=0).intercept == 0
    with pytest.raises(ValueError, match="precondition"):
        lr.minimize(logistic.problem, frozen, precondition=True)


def test_old_transformations_are_released():
    function, references = lr.ObjectiveFunction(lambda x: x @ x, [1.0]), []
    for _ in range(MAX_PROGRAM_COUNT + 2):
        transformation = optax.scale(-0.1)
        lr.minimize(function, transformation, max_iter=0, tol=0)
        references.append(weakref.ref(transformation.update))
    gc.collect()
    assert references[0]() is None
