import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax import config
from lr_jax._utils.arrays import enable_float64
from lr_jax.objectives.derivative_kernel import HessianKernel
from lr_jax.objectives.function_probing import Neighborhood


@pytest.mark.parametrize("max_cheap_element_count", [config.MAX_CHEAP_ELEMENT_COUNT, 0])
def test_both_kernels_match_derivatives_by_hand(max_cheap_element_count, monkeypatch):
    monkeypatch.setattr(config, "MAX_CHEAP_ELEMENT_COUNT", max_cheap_element_count)
    x, y, weights, offset = np.random.default_rng(0).uniform(0.5, 2, (4, 7))
    model = {"model_fn": lambda p, x: p[0] * jnp.exp(p[1] * x), "initial_params": [1, 1]}
    problem = lr.Problem(x, y, "quadratic", weights=weights, offset=offset, **model)
    with enable_float64():
        objective = problem.create_objective()
        iterate = objective.evaluate(np.array([2, -0.5]))
        hessian, gauss_newton = objective.compute_hessians(iterate)
        product = objective.multiply_hessian(iterate, np.array([3.0, 4.0]))

    fractions, decay = weights / weights.sum(), np.exp(-0.5 * x)
    residuals, jacobian = 2 * decay + offset - y, np.array([decay, 2 * x * decay])
    second_derivatives = np.array([[0 * x, x], [x, 2 * x**2]]) * decay
    expected_gauss_newton = 2 * (jacobian * fractions) @ jacobian.T
    expected_hessian = expected_gauss_newton + 2 * second_derivatives @ (fractions * residuals)
    assert iterate.value == pytest.approx(fractions @ residuals**2, rel=1e-13)
    assert_allclose(iterate.gradient, 2 * jacobian @ (fractions * residuals), rtol=1e-13)
    assert_allclose(gauss_newton, expected_gauss_newton, rtol=1e-13)
    assert_allclose(hessian, expected_hessian, rtol=1e-13)
    assert_allclose(product, expected_hessian @ [3, 4], rtol=1e-13)


def count_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or method(*args))
    return calls


def test_small_function_takes_about_one_call_for_each_step(monkeypatch):
    calls = count_calls(monkeypatch, HessianKernel, "__call__")
    fit = lr.minimize(lr.ObjectiveFunction(lambda x: jnp.cosh(x - 3).sum(), np.zeros(8)))
    assert_allclose(fit.params, 3)
    assert fit.n_iter < len(calls) <= fit.n_iter + 4


@pytest.mark.parametrize(("power", "expected_count"), [(2, 0), (4, 1)])
def test_only_a_singular_minimum_is_probed_and_only_once(power, expected_count, monkeypatch):
    calls = count_calls(monkeypatch, Neighborhood, "_generate_probes")
    fit = lr.minimize(lr.ObjectiveFunction(lambda x: (jnp.expm1(x - 1) ** power).sum(), [2, 3]))
    assert fit.converged and len(calls) == expected_count


def test_changed_derivative_rule_is_read_again():
    def compute_slope(factor):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda primals, tangents: (primals[0], factor * tangents[0]))
        return lr.ObjectiveFunction(lambda x: jax.nn.softplus(identity(x)), 0.0).gradient(0.0)

    assert [compute_slope(2.0), compute_slope(6.0)] == [1, 3]
