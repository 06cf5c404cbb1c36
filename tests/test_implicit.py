import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lr_jax as lr
from experiments import tune_penalties
from lr_jax.objectives.derivative_kernel import FAST_COMPILE_OPTIONS

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3)) * [1, 4, 0.5] + [0, 8, 1]
y = (X[:, 0] - X[:, 1] / 4 + 2 + rng.logistic(size=60) > 0) * 1.0
# Each program runs once, so compilation is all of its cost.
jit = functools.partial(jax.jit, compiler_options=FAST_COMPILE_OPTIONS)


def summarize_params(coef, intercept):
    return (coef**2).sum() + (coef[..., 0] * intercept).sum()


def compute_finite_difference(problem, point, name, direction, step=1e-6):
    """Differentiate `minimize`, which shares no derivative code with `argmin`."""
    endpoints = (point | {name: point[name] + sign * step * direction} for sign in (1, -1))
    upper_fit, lower_fit = (lr.minimize(problem.replace(**endpoint)) for endpoint in endpoints)
    return (
        summarize_params(upper_fit.coef, upper_fit.intercept)
        - summarize_params(lower_fit.coef, lower_fit.intercept)
    ) / (2 * step)


def check_gradients(problem, point):
    gradients = jit(jax.grad(lambda p: summarize_params(*lr.argmin(problem.replace(**p)))))(point)
    for name, gradient in gradients.items():
        direction = np.random.default_rng(1).uniform(0.5, 1, np.shape(gradient))
        expected = compute_finite_difference(problem, point, name, direction)
        assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-5), name


@pytest.mark.parametrize("x64", [False, True])
def test_gradients_in_penalties_and_data_match_finite_differences(x64):
    point = {
        "l2": np.array([0.02, 0.1, 0.05]),
        "l1": np.array([0.01, 0.02, 0.5]),
        "weights": np.linspace(0.5, 2, 60),
        "offset": np.linspace(-0.3, 0.3, 60),
        "X": X,
        "y": 0.1 + 0.8 * y,
    }
    assert (lr.minimize(lr.Problem(**point)).coef == 0).tolist() == [False, False, True]
    with jax.enable_x64(x64):
        check_gradients(lr.Problem(X, y), point)


def test_softmax_gradient_matches_finite_differences():
    check_gradients(lr.Problem(X, y + np.arange(60) % 2, "softmax"), {"l2": 0.1})


def test_custom_loss_gradient_without_intercept_matches_finite_differences():
    problem = lr.Problem(X, y, lambda z, y: jnp.sqrt(1 + (z - y) ** 2), intercept=False)
    check_gradients(problem, {"l2": 0.1})


def test_untraced_result_has_float64_precision():
    coef, intercept = lr.argmin(lr.Problem(X, y, l2=0.1))
    fit = lr.minimize(lr.Problem(X, y, l2=0.1))
    np.testing.assert_allclose([intercept, *coef], [fit.intercept, *fit.coef], rtol=1e-11)


@pytest.mark.parametrize(
    "compose",
    [
        lambda f: jax.vmap(jax.value_and_grad(f)),
        lambda f: jax.vmap(jax.value_and_grad(jit(f))),
        lambda f: jax.vmap(jit(jax.value_and_grad(f))),
    ],
)
def test_only_batch_members_without_optimum_are_nan(compose):
    problem = lr.Problem(X, X[:, 0] > 0)
    batched = compose(lambda l2: summarize_params(*lr.argmin(problem.replace(l2=l2))))
    values, gradients = batched(jnp.array([0.1, 0.0, -1e-3]))
    fit = lr.minimize(problem.replace(l2=0.1))
    assert values[0] == pytest.approx(summarize_params(fit.coef, fit.intercept), rel=1e-5)
    assert gradients[0] == pytest.approx(
        compute_finite_difference(problem, {"l2": 0.1}, "l2", 1), rel=1e-5
    )
    assert np.isnan(values[1:]).all() and np.isnan(gradients[1:]).all()


@pytest.mark.parametrize("column", [X[:, 0], (np.arange(60) == 0) * 1.0])
def test_aliased_or_partly_separated_data_gives_nan(column):
    assert np.isnan(lr.argmin(lr.Problem(np.column_stack([X[:, :2], column]), y))[0]).all()


def test_second_derivative_of_ridge_regression_matches_its_formula():
    x = X[:, 0]
    problem = lr.Problem(x, y, "quadratic", intercept=False)
    with jax.enable_x64(True):
        second_derivative = float(
            jit(jax.hessian(lambda t: lr.argmin(problem.replace(l2=t))[0][0]))(0.5)
        )
    assert second_derivative == pytest.approx(
        4 * np.mean(x * y) / (2 * np.mean(x * x) + 0.5) ** 3, rel=1e-10
    )


def test_firth_is_rejected():
    with pytest.raises(ValueError, match="firth"):
        lr.argmin(lr.Problem(X, y, firth=True))


@pytest.mark.slow
def test_tuned_penalties_have_lower_test_loss_than_single_penalty(tmp_path):
    single_loss, tuned_loss = tune_penalties.main(tmp_path)
    assert tuned_loss < 0.95 * single_loss
    assert (tmp_path / "tune_penalties.png").stat().st_size > 0


@pytest.mark.parametrize("x64", [False, True])
def test_validation_problem_accepts_traced_optimum(x64):
    frame = {"x": X[:, 0], "kind": np.resize(["a", "b", "c"], 60)}
    training, validation = lr.Problem(frame, y), lr.Problem(frame, y[::-1], l2=0.3)

    def compute_validation_loss(l2):
        fit = lr.minimize(training.replace(l2=l2))
        return validation.value(fit.coef, fit.intercept)

    with jax.enable_x64(x64):
        gradient = jax.grad(lambda l2: validation.value(*lr.argmin(training.replace(l2=l2))))(0.1)
    assert gradient == pytest.approx(
        (compute_validation_loss(0.1 + 1e-6) - compute_validation_loss(0.1 - 1e-6)) / 2e-6, rel=1e-5
    )


def test_traced_labels_match_eager_result():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(40, 2)), rng.integers(3, size=40)
    signs = np.where(labels > 0, 1, -1)
    actual = jit(lambda y: lr.argmin(lr.Problem(X, y)))(signs)
    np.testing.assert_allclose(actual[0], lr.argmin(lr.Problem(X, signs))[0], rtol=1e-5)
    problem = lr.Problem(X, 5 * labels, "softmax", l2=0.1)
    actual = jit(lambda y: lr.argmin(problem.replace(y=y)))(5 * labels)
    np.testing.assert_allclose(actual[0], lr.argmin(problem)[0], rtol=1e-5)
    with pytest.raises(TypeError, match="one_hot"):
        jit(lambda y: lr.argmin(lr.Problem(X, y, "softmax")))(labels)


def test_value_matches_the_coefficients_of_argmin_by_name():
    a, b = np.array([0, 1, 2, 4.0]), np.array([1, 0, 5, 2.0])
    training = lr.Problem({"a": a, "b": b}, a - 2 * b, "quadratic")
    validation = lr.Problem({"b": b, "a": a}, a - 2 * b, "quadratic")
    assert validation.value(*lr.argmin(training)) == pytest.approx(0, abs=1e-20)
    assert jit(lambda l2: validation.value(*lr.argmin(training.replace(l2=l2))))(0.0) < 1e-10
    with pytest.raises(ValueError, match="terms"):
        lr.Problem({"a": a, "c": b}, a, "quadratic").value(*lr.argmin(training))


def test_function_is_differentiated_through_args_closures_and_bounds():
    def compute_optimum(values):
        """x = log(a / b), and y sits on its bound c."""
        a, b, c = values
        function = lr.ObjectiveFunction(
            lambda p, a: b * jax.numpy.exp(p["x"]) - a * p["x"] + p["y"] ** 2,
            {"x": 0.0, "y": 9.0},
            args=(a,),
            lower_bounds={"y": c},
        )
        params = lr.argmin(function)
        return params["x"] + 3 * params["y"]

    values = np.array([4.0, 2.0, 1.0])
    assert compute_optimum(values) == pytest.approx(np.log(2) + 3, rel=1e-12)
    value, gradient = jit(jax.value_and_grad(compute_optimum))(values)
    np.testing.assert_allclose([value, *gradient], [np.log(2) + 3, 1 / 4, -1 / 2, 3], rtol=1e-6)
    assert np.isnan(lr.argmin(lr.ObjectiveFunction(lambda x: x.sum() ** 2, [1, 2]))).all()


def test_model_is_differentiated_through_its_data():
    x = np.array([1.0, 2.0, 3.0])

    def compute_slope(y):
        options = {"model_fn": lambda a, x: jax.numpy.exp(a) * x, "initial_params": 0.0}
        return jax.numpy.exp(lr.argmin(lr.Problem(x, y, "quadratic", **options)))

    np.testing.assert_allclose(jax.grad(compute_slope)(x[::-1]), x / (x @ x), rtol=1e-5)


def test_optimum_keeps_float64_inside_a_float32_caller():
    """The coefficient is 1 + 1e-9, and the derivative in the weights is of the order of 1e-9."""
    x, excess = np.array([1.0, 2.0]), np.array([5e-9, 0.0])
    problem = lr.Problem(x, x + excess, "quadratic", intercept=False)
    compute_gradient = jit(jax.grad(lambda w: lr.argmin(problem.replace(weights=w))[0][0]))
    expected = x * (excess - 1e-9 * x) / (x @ x)
    np.testing.assert_allclose(compute_gradient(np.ones(2)), expected, rtol=1e-5)
