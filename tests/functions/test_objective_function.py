import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lr_jax as lr


def compute_rosenbrock(x):
    return jnp.sum(100 * (x[1::2] - x[::2] ** 2) ** 2 + (1 - x[::2]) ** 2)


def minimize_function(fn, start, *args, **options):
    return lr.minimize(lr.ObjectiveFunction(fn, start), *args, **options)


@given(st.integers(-12, 12), st.integers(-9, 9), st.sampled_from([0.0, -1.0, 1e8]))
def test_units_and_constants_do_not_move_the_minimum(value_exponent, exponent, constant):
    units, size = np.array([10.0**exponent, 10.0**-exponent]), 10.0**value_exponent
    function = lr.ObjectiveFunction(
        lambda x, units, size, constant: size * (compute_rosenbrock(x / units) + constant),
        units * [-1.2, 1],
        args=(units, size, constant),
    )
    assert_allclose(lr.minimize(function).params / units, 1, rtol=1e-8)


@pytest.mark.parametrize(
    ("fn", "start", "minimum"),
    [
        (lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [0, 0], 0),
        (lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], 0),
        (lambda x: x[0] ** 3 + x[0] ** 4, [0], -27 / 256),
        (lambda x: x[0] ** 3 + x[0] ** 4, [1], -27 / 256),
        (lambda x: (jnp.prod(x) - 1) ** 2, [0, 0, 0], 0),
        (lambda x: x[0] ** 4 + x[1] ** 2 + 3, [1, 1], 3),
        (lambda x: jnp.sum(x**4), [0, 0], 0),
        (lambda x: x @ x, [1, 2], 0),
        (lambda x: (x[0] * x[1] - 1) ** 2 + 1, [3, 2], 1),
        (lambda x: (x[0] - 1) ** 2, [3, 2], 0),
        (lambda x: x[0] - jnp.log(x[0]), [100], 1),
    ],
)
def test_saddles_are_left_and_singular_minima_converge(fn, start, minimum):
    assert minimize_function(fn, start).objective == pytest.approx(minimum, abs=1e-14)


@pytest.mark.parametrize(
    ("fn", "start", "status"),
    [
        (lambda x: x[0], [1], "diverged"),
        (lambda x: x[0] ** 3, [1], "diverged"),
        (lambda x: x[0] ** 2 - x[1] ** 2, [1, 0], "diverged"),
        (lambda x: jnp.exp(-x[0]), [0], "stalled"),
        (lambda x: (x[0] - 1) ** 2 + jnp.exp(-x[1]) + 1, [0, 0], "stalled"),
        (lambda x: -jnp.exp(-((x[0] - 100) ** 2)), [0], "stalled"),
        (lambda x: jnp.sqrt(x[0]), [1], "stalled"),
    ],
)
def test_function_without_a_minimum_is_never_converged(fn, start, status):
    with pytest.warns(lr.FitWarning):
        fit = minimize_function(fn, start)
    assert fit.status == status
    assert np.isfinite(fit.params).all()


@pytest.mark.parametrize("optimizer", [lr.Newton(), lr.LBFGS(), lr.GradientDescent(step=0.1)])
def test_named_optimizer_at_a_saddle_is_not_converged(optimizer):
    fit = minimize_function(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], optimizer, warn=False, max_iter=300
    )
    assert not fit.converged


def test_pytree_keeps_its_structure_and_args_arrive_in_float64():
    def compute_distance(params, target, name):
        assert (target.dtype, params["layer"]["w"].dtype) == (np.float64, np.float64)
        return jnp.sum((params[name]["w"] - target) ** 2) + (params["b"] - 1 / 3) ** 2

    start, target = {"b": 0, "layer": {"w": jnp.zeros((2, 2))}}, np.full((2, 2), 0.1)
    function = lr.ObjectiveFunction(compute_distance, start, args=(target, "layer"))
    fit = lr.minimize(function, keep_params=True)
    assert jax.tree.structure(fit.params) == jax.tree.structure(start)
    assert_allclose(fit.params["layer"]["w"], target, rtol=1e-14)
    assert fit.params["b"] == pytest.approx(1 / 3, rel=1e-14)
    assert fit.history.params["layer"]["w"].shape == (len(fit.history), 2, 2)
    assert "layer.w[1, 0]" in repr(fit)
    assert function.value(start) == pytest.approx(0.04 + 1 / 9)
    assert function.gradient(start)["b"] == pytest.approx(-2 / 3)


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.05)])
def test_equinox_module_learns_xor(optimizer):
    equinox = pytest.importorskip("equinox")
    network = equinox.nn.MLP(2, "scalar", 4, 1, jnp.tanh, key=jax.random.key(0))
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([0, 1, 1, 0.0])
    problem = lr.Problem(X, y, "quadratic", model_fn=lambda net, x: net(x), initial_params=network)
    fit = lr.minimize(problem, optimizer, **({"tol": 0, "max_iter": 500} if optimizer else {}))
    assert_allclose(fit.predict(X), y, atol=1e-6)
    assert isinstance(fit.params, equinox.nn.MLP)


def test_changed_closure_is_read_again_and_new_data_compiles_nothing(compilations):
    target = np.array([1.0, 2.0])
    function = lr.ObjectiveFunction(lambda x: jnp.sum(jnp.cosh(x - target)), [0, 0])
    assert_allclose(lr.minimize(function).params, [1, 2])
    target = np.array([3.0, 4.0])
    assert_allclose(lr.minimize(function).params, [3, 4])
    assert len(compilations) == 1


def test_custom_vjp_rule_is_used():
    square = jax.custom_vjp(lambda x: x**2)
    square.defvjp(lambda x: (square(x), x), lambda x, cotangent: (2 * x * cotangent,))
    assert_allclose(minimize_function(lambda x: square(x - 2).sum(), [0, 1]).params, 2)
    problem = lr.Problem(
        [1, 2], [9, 36], "quadratic", model_fn=lambda a, x: square(a * x), initial_params=1.0
    )
    assert lr.minimize(problem).params == pytest.approx(3)


def test_100_000_parameters_take_linear_memory():
    function = lr.ObjectiveFunction(compute_rosenbrock, np.tile([0.9, 1], 50_000))
    lr.minimize(function, max_iter=0, tol=0)  # tracemalloc would slow the compilation
    tracemalloc.start()
    fit = lr.minimize(function)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.params, 1, rtol=1e-6)
    assert peak_bytes < 150 * fit.params.nbytes


def test_matrix_free_method_leaves_a_saddle_and_meets_bounds():
    scales = np.logspace(-3, 3, 3000)
    function = lr.ObjectiveFunction(
        lambda x: jnp.sum(scales * (x**2 - 1) ** 2),
        np.zeros(3000),
        lower_bounds=-2,
        upper_bounds=0.5,
    )
    params = lr.minimize(function).params
    assert ((params == 0.5) | (abs(params + 1) < 1e-4)).all()


def test_jit_false_runs_python_control_flow():
    def compute_branches(x):
        return (x[0] - 2) ** 2 if x[0] > 0 else 4 - 4 * x[0]

    with pytest.raises(TypeError, match="jit=False"):
        minimize_function(compute_branches, [-1])
    for optimizer in (None, optax.sgd(0.4)):
        fit = minimize_function(compute_branches, [-1], optimizer, jit=False)
        assert fit.params == pytest.approx([2], rel=1e-4)


@pytest.mark.parametrize(
    ("fn", "start", "options", "error", "cause"),
    [
        (lambda x: x**2, [1, 2], {}, TypeError, r"real scalar, not float64 of shape \(2,\)"),
        (lambda x: (x @ x, x), [1, 2], {}, TypeError, "real scalar, not tuple"),
        (lambda x: jnp.log(x[0]), [-1], {}, ValueError, "nan, which is not finite"),
        (jnp.linalg.norm, [0, 0], {}, ValueError, r"gradient is not finite in 'params\[0\]'"),
        (jnp.sum, [1, np.nan], {}, ValueError, r"params\[1\] is nan"),
        (jnp.sum, {}, {}, TypeError, "initial_params"),
        (jnp.sum, [1], {"init": [1, 2]}, ValueError, "shapes of initial_params"),
        (jnp.sum, [1], {"batch_size": 1}, ValueError, "model_fn"),
        (jnp.sum, [1], {"precondition": True}, ValueError, "precondition"),
    ],
)
def test_bad_function_is_explained(fn, start, options, error, cause):
    with pytest.raises(error, match=cause):
        minimize_function(fn, start, **options)


def test_compare_measures_against_the_minimum_that_init_leads_to():
    function = lr.ObjectiveFunction(lambda x: (x[0] ** 2 - 1) ** 2 + x[0] / 2, [-1.0])
    comparison = lr.compare(function, {"newton": lr.Newton()}, init=[1.0])
    assert comparison.optimum > 0
    assert abs(comparison.gaps["newton"]) < 1e-12
