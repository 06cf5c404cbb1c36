import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, log_softmax, softmax

import lr_jax as lr
from lr_jax import losses

X, Y = np.array([0.0, 1, 2, 3, 4, 5]), np.array([1.0, 2, 2, 5, 4, 9])


def compute_derivatives(loss, z, y):
    """Return the value, gradient and Hessian with respect to z."""
    with jax.enable_x64(True):
        z = np.asarray(z, np.float64)
        return [np.asarray(f(z, y)) for f in (loss, jax.grad(loss), jax.hessian(loss))]


@pytest.mark.parametrize("y", [0.0, 0.3, 1.0])
def test_logistic_is_smooth_at_zero(y):
    assert_allclose(
        compute_derivatives(losses.logistic, 0, y), [np.log(2), 0.5 - y, 0.25], rtol=1e-15
    )


@pytest.mark.parametrize(
    ("z", "y", "value", "gradient"),
    [(40, 1.0, 4.248e-18, -4.248e-18), (40, 0.0, 40, 1), (-800, 1.0, 800, -1)],
)
def test_logistic_is_accurate_in_both_tails(z, y, value, gradient):
    assert_allclose(compute_derivatives(losses.logistic, z, y)[:2], [value, gradient], rtol=1e-4)


@pytest.mark.parametrize(("z", "y", "gradient"), [(40, 0.0, 8.497e-18), (-40, 1.0, -8.497e-18)])
def test_squared_sigmoid_gradient_is_accurate_in_both_tails(z, y, gradient):
    assert_allclose(compute_derivatives(losses.squared_sigmoid, z, y)[1], gradient, rtol=1e-4)


def test_newton_descends_where_squared_sigmoid_is_concave():
    assert compute_derivatives(losses.squared_sigmoid, -2, 1.0)[2] == pytest.approx(
        -0.119, abs=5e-4
    )
    problem = lr.Problem(np.repeat([0, 1], 4), [1, 1, 1, 0, 1, 1, 0, 0], "squared_sigmoid")
    fit = lr.minimize(problem, lr.Newton(), init=([0.0], -2.0))
    assert (np.diff(fit.history.objective) <= 1e-15).all()
    assert_allclose(fit.predict([0, 1]), [0.75, 0.5], rtol=1e-9)


@given(st.floats(-300, 300), st.sampled_from([0.0, 1.0]))
def test_logistic_matches_scipy_to_rounding(z, y):
    sign = 2 * y - 1
    expected = [-log_expit(sign * z), -sign * expit(-sign * z), expit(z) * expit(-z)]
    assert_allclose(compute_derivatives(losses.logistic, z, y), expected, rtol=1e-12)


@given(st.lists(st.floats(-900, 900), min_size=3, max_size=3), st.integers(0, 2))
def test_softmax_matches_scipy(z, y):
    p = softmax(z)
    expected = [-log_softmax(z)[y], p - np.eye(3)[y], np.diag(p) - np.outer(p, p)]
    for actual, reference in zip(compute_derivatives(losses.softmax, z, y), expected, strict=True):
        assert_allclose(actual, reference, rtol=1e-12, atol=1e-14)


def test_padding_and_zero_weight_rows_are_ignored_where_loss_is_singular():
    def compute_log_error(z, y):
        return (z - jnp.log(y)) ** 2

    problem = lr.Problem(np.append(X, 1), np.append(Y, 0), compute_log_error, weights=[1] * 6 + [0])
    fit = lr.minimize(problem)
    assert_allclose([*fit.coef, fit.intercept], np.polyfit(X, np.log(Y), 1), rtol=1e-10)
    assert_allclose(fit.predict(X), np.exp(fit.decision_function(X)))


def test_predict_raises_without_known_inverse_link():
    fit = lr.minimize(lr.Problem(X, Y, lambda z, y: (z - 2 * y) ** 2))
    with pytest.raises(ValueError, match="decision_function"):
        fit.predict(X)


@pytest.mark.parametrize("mode", ["jvp", "vjp", "jit"])
def test_loss_is_retraced_when_only_its_custom_rule_changes(mode):
    settings = {}
    square = (jax.custom_vjp if mode == "vjp" else jax.custom_jvp)(lambda r: r**2)
    if mode == "vjp":
        square.defvjp(lambda r: (r**2, r), lambda r, g: (settings["factor"] * r * g,))
    else:
        square.defjvps(lambda t, _, r: settings["factor"] * r * t)

    def loss_fn(z, y):
        return (jax.jit(lambda r: square(r)) if mode == "jit" else square)(z - y)

    for settings["factor"] in (2.0, 3.0):
        slope = lr.Problem([1.0], [1.0], loss_fn).gradient([0.0])[1]
        assert slope == -settings["factor"]


def test_loss_is_retraced_when_captured_variable_changes():
    def compute_shifted_error(z, y):
        return (z - y - shift) ** 2

    for shift in (0.0, 3.0):
        fit = lr.minimize(lr.Problem(X, Y, compute_shifted_error))
        assert fit.intercept == pytest.approx(np.polyfit(X, Y, 1)[1] + shift)


@pytest.mark.parametrize(
    "loss",
    [lambda z, y: np.exp(z), lambda z, y: z if z > y else y, lambda z: z, lambda z, y: (z, y)],
)
def test_invalid_loss_function_raises_type_error(loss):
    with pytest.raises(TypeError, match="loss"):
        lr.Problem(X, Y, loss)
