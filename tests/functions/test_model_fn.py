import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import lr_jax as lr

RNG = np.random.default_rng(0)
TIMES = np.linspace(0, 4, 40)
COUNTS = 3 * np.exp(-0.7 * TIMES) + 0.05 * RNG.normal(size=40)
X = RNG.normal(size=(80, 3))
LABELS = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + RNG.logistic(size=80), [-0.5, 0.5])]


def compute_decay(params, t):
    return params["height"] * jnp.exp(-params["rate"] * t)


def compute_linear(params, x):
    return params["coef"] @ x + params["intercept"]


def create_decay_problem(X=TIMES, y=COUNTS, **options):
    start = {"height": 1.0, "rate": 1.0}
    return lr.Problem(X, y, "quadratic", model_fn=compute_decay, initial_params=start, **options)


def test_weighted_curve_matches_curve_fit():
    sigma = 0.5 + TIMES
    expected = optimize.curve_fit(
        lambda t, a, b: a * np.exp(-b * t), TIMES, COUNTS, sigma=sigma, xtol=1e-14, ftol=1e-14
    )[0]
    fit = lr.minimize(create_decay_problem(weights=sigma**-2))
    assert_allclose(list(fit.params.values()), expected, rtol=1e-7)
    assert_allclose(fit.predict([0, 1, 2]), expected[0] * np.exp(-expected[1] * np.arange(3)))
    with pytest.raises(TypeError, match="fit.params"):
        fit.save("unused.json")


@pytest.mark.parametrize(("loss", "shape"), [("logistic", ()), ("softmax", (3,))])
def test_linear_model_fn_matches_the_neuron_under_l1_and_l2(loss, shape):
    y = LABELS if shape else np.where(LABELS == "a", "no", "yes")
    expected = lr.minimize(lr.Problem(X, y, loss, l2=0.1, l1=0.04))
    start = {"coef": np.zeros((*shape, 3)), "intercept": np.zeros(shape)}
    options = {"l2": {"coef": 0.1}, "l1": {"coef": 0.04}, "initial_params": start}
    fit = lr.minimize(lr.Problem(sparse.csr_array(X), y, loss, model_fn=compute_linear, **options))
    assert_allclose(fit.params["coef"], expected.coef, rtol=1e-7, atol=0)
    assert_allclose(fit.predict(X), expected.predict(X), rtol=1e-7)
    assert (fit.classify(X) == expected.classify(X)).all()


def test_scan_and_offset_give_the_fit_in_memory(tmp_path):
    frame = pd.DataFrame({"t": TIMES, "y": COUNTS + TIMES, "known": TIMES})
    for index in range(2):
        frame[index::2].to_parquet(tmp_path / f"{index}.parquet", index=False)
    problem = create_decay_problem(lr.scan(str(tmp_path / "*.parquet")), "y", offset="known")
    fit, expected = lr.minimize(problem), lr.minimize(create_decay_problem())
    assert fit.params == pytest.approx(expected.params, rel=1e-9)
    assert_allclose(fit.predict(frame), expected.predict(TIMES) + TIMES)


def test_row_of_weight_zero_may_be_outside_the_domain():
    options = {"model_fn": lambda a, x: jnp.log(a * x), "initial_params": 1.0}
    problem = lr.Problem([1, -1, 2], np.log([3, 1, 6]), "quadratic", weights=[1, 0, 1], **options)
    assert lr.minimize(problem).params == pytest.approx(3)
    with pytest.raises(ValueError, match="row 1"):
        lr.minimize(problem.replace(weights=None))


def test_minibatches_take_the_steps_of_a_plain_loop():
    problem, adam = create_decay_problem(penalty_fn=lambda p: p["rate"] ** 2 / 10), optax.adam(0.1)
    fit = lr.minimize(problem, adam, batch_size=10, shuffle=False, max_iter=12, tol=0)

    @jax.jit
    @jax.grad
    def compute_gradient(params, t, y):
        return jnp.mean((compute_decay(params, t) - y) ** 2) + params["rate"] ** 2 / 10

    with jax.enable_x64(True):
        params = {"height": 1.0, "rate": 1.0}
        state = adam.init(params)
        for rows in np.tile(np.arange(40), 3).reshape(12, 10):
            updates, state = adam.update(compute_gradient(params, TIMES[rows], COUNTS[rows]), state)
            params = optax.apply_updates(params, updates)
    assert fit.params == pytest.approx(jax.tree.map(float, params), rel=1e-10)


def test_default_descent_step_is_safe_for_single_rows():
    fit = lr.minimize(
        create_decay_problem(), lr.GradientDescent(), batch_size=1, max_iter=400, tol=0
    )
    assert fit.objective < 0.01


def test_operations_of_linear_models_are_refused():
    with pytest.raises(ValueError, match="model_fn"):
        lr.path(create_decay_problem(), l2=[1.0, 0.1])
    with pytest.raises(TypeError, match="initial_params"):
        lr.Problem(TIMES, COUNTS, "quadratic", model_fn=compute_decay)


def test_indexing_row_by_name_explains_what_model_fn_receives():
    model = {"model_fn": lambda a, x: a * x["t"], "initial_params": 1.0}
    with pytest.raises(TypeError, match="one row as x: a vector of 1 encoded terms"):
        lr.minimize(lr.Problem({"t": [0.0, 1], "y": [0.0, 2]}, "y", "quadratic", **model))
