import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen_der

import lr_jax as lr

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 2))
Y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 40)


def compute_rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def create_custom_square(compute_derivative):
    @jax.custom_vjp
    def compute_square(x):
        return x**2

    compute_square.defvjp(lambda x: (x**2, x), lambda x, g: (g * compute_derivative(x),))
    return compute_square


ROSENBROCK = lr.ObjectiveFunction(compute_rosenbrock, initial_params=np.array([-1.2, 1, 0]))


@settings(max_examples=10)
@given(st.integers(0, 2), st.integers(0, 99), st.sampled_from([np.float64, np.float32]))
def test_correct_gradient_passes_and_error_of_1e_3_fails(index, seed, dtype):
    factors = (1 + 1e-3 * np.eye(3)[index]).astype(dtype)
    lr.check_gradient(ROSENBROCK, lambda x: rosen_der(x.astype(dtype)), seed=seed).assert_ok()
    check = lr.check_gradient(ROSENBROCK, lambda x: rosen_der(x.astype(dtype)) * factors, seed=seed)
    assert check.wrong == (f"params[{index}]",)


@pytest.mark.parametrize("factor", [0, -1, 2])
def test_multiple_of_the_gradient_fails_at_the_minimum(factor):
    check = lr.check_gradient(ROSENBROCK, lambda x: factor * rosen_der(x), at=np.ones(3))
    assert len(check.wrong) == 3
    assert f"is {factor} times autodiff's" in check.hints[0]
    lr.check_gradient(ROSENBROCK, rosen_der, at=lr.minimize(ROSENBROCK)).assert_ok()


def test_gradient_receives_args_and_a_sum_for_a_mean_is_named():
    def compute_error(params, X, y):
        return jnp.mean((X @ params["w"] + params["b"] - y) ** 2)

    def compute_summed_gradient(params, X, y):
        residuals = X @ params["w"] + params["b"] - y
        return {"w": 2 * residuals @ X, "b": 2 * residuals.sum()}

    function = lr.ObjectiveFunction(compute_error, {"w": np.zeros(2), "b": 0.0}, args=(X, Y))
    check = lr.check_gradient(function, compute_summed_gradient)
    assert sorted(check.wrong) == ["b", "w[0]", "w[1]"]
    assert check.hints == ("Your gradient is 40 times autodiff's: a sum for a mean?",)
    X32, y32 = jnp.asarray(X), jnp.asarray(Y)
    lr.check_gradient(function, jax.jit(jax.grad(lambda p: compute_error(p, X32, y32)))).assert_ok()


@pytest.mark.parametrize(
    ("compute_derivative", "expected"),
    [
        (lambda x: 2 * x, None),
        (lambda x: -2 * x, "-1 times the finite difference: the wrong sign?"),
        (lambda x: 2.002 * x, "1.001 times"),
        (lambda x: jnp.clip(2 * x, -8, 8), "disagrees with finite differences"),
    ],
)
def test_custom_vjp_rule_is_checked(compute_derivative, expected):
    compute_square = create_custom_square(compute_derivative)
    function = lr.ObjectiveFunction(lambda x: compute_square(x - 0.5).sum(), np.ones(3))
    check = lr.check_gradient(function)
    assert check.ok == (expected is None)
    assert check.ok or expected in check.hints[0]


def test_one_wrong_entry_of_a_rule_is_found_among_5000():
    compute_square = create_custom_square(lambda x: 2 * x * (1 + 0.01 * (np.arange(5000) == 4321)))
    function = lr.ObjectiveFunction(lambda x: compute_square(x).sum(), np.ones(5000))
    assert lr.check_gradient(function).wrong == ("params[4321]",)


def test_nan_from_unselected_branch_is_named():
    def compute_value(x):
        return jnp.sum(jnp.where(x > 0, jnp.sqrt(x), 0) + (x - 2) ** 2)

    check = lr.check_gradient(lr.ObjectiveFunction(compute_value, np.array([1.0, -1.0])))
    assert not check.ok and "jnp.where" in check.hints[0]


@pytest.mark.parametrize(
    ("compute_value", "start"),
    [
        (lambda x: 1e12 + jnp.sum((x - 3) ** 2), [1.0, 2.0]),
        (lambda x: jnp.sum(jnp.sin(1e6 * x)), [1.0, 0.0]),
        (lambda x: jnp.sum(x - jnp.log(x)), [1e-9, 50.0]),
        (lambda x: jnp.sum(abs(x - 1)), [1.0, 0.0]),
        (lambda x: jnp.sum(jnp.cosh(x.astype(jnp.float32) - 0.3)), [1.0, 0.0]),
        (lambda x: -jnp.sum(x**2), [1.0, 0.0]),
    ],
    ids=["large constant", "high frequency", "bounded domain", "kink", "float32", "no minimum"],
)
def test_difficult_function_has_no_false_mismatch(compute_value, start):
    function = lr.ObjectiveFunction(compute_value, np.array(start))
    lr.check_gradient(function, jax.jit(jax.grad(compute_value))).assert_ok()


def test_gradient_that_is_wrong_only_near_the_optimum_fails():
    y = 1e4 + Y
    function = lr.ObjectiveFunction(lambda m: optax.huber_loss(m - y).mean(), 0.0)
    lr.check_gradient(function, lambda m: np.clip(m - y, -1, 1).mean()).assert_ok()
    assert not lr.check_gradient(function, lambda m: np.sign(m - y).mean())


def test_gradient_is_called_only_within_the_bounds():
    points = []

    def compute_gradient(x):
        points.append(x)
        return rosen_der(x)

    function = ROSENBROCK.replace(lower_bounds=-1.2, upper_bounds=np.array([0.5, 1, 0]))
    lr.check_gradient(function, compute_gradient).assert_ok()
    assert np.min(points) >= -1.2 and (np.max(points, axis=0) <= [0.5, 1, 0]).all()


def test_backpropagation_of_a_model_is_checked():
    def apply_network(params, x):
        return jnp.tanh(x @ params["W"]) @ params["v"]

    def backpropagate(params, differentiate_tanh=lambda h: 1 - h**2):
        hidden = np.tanh(X @ params["W"])
        d_z = 2 * (hidden @ params["v"] - Y) / len(Y)
        d_hidden = np.outer(d_z, params["v"]) * differentiate_tanh(hidden)
        return {"W": X.T @ d_hidden, "v": d_z @ hidden}

    start = {"W": np.array([[0.3, -0.2], [0.1, 0.5]]), "v": np.array([1.0, -0.5])}
    problem = lr.Problem(X, Y, "quadratic", model_fn=apply_network, initial_params=start)
    lr.check_gradient(problem, backpropagate).assert_ok()
    check = lr.check_gradient(problem, lambda params: backpropagate(params, lambda h: h * (1 - h)))
    assert sorted(check.wrong) == ["W[0, 0]", "W[0, 1]", "W[1, 0]", "W[1, 1]"]


def test_invalid_arguments_are_named():
    assert lr.check_gradient(ROSENBROCK, lambda x: rosen_der(x) * [1, np.nan, 1]).wrong == (
        "params[1]",
    )
    with pytest.raises(ValueError, match="gradient must return the structure and shapes"):
        lr.check_gradient(ROSENBROCK, lambda x: x[:2])
    with pytest.raises(ValueError, match="at must have the structure"):
        lr.check_gradient(ROSENBROCK, at=np.ones(2))
    with pytest.raises(TypeError, match="ObjectiveFunction"):
        lr.check_gradient(compute_rosenbrock, rosen_der)
