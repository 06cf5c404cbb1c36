"""Losses and data on which a simpler convergence test reports a false optimum, or none."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import expit

import lr_jax as lr

# A two-by-two table, whose logistic optimum is (−ln 3, ln 6).
TABLE = np.repeat([0.0, 0, 1, 1], [2, 6, 4, 2]), np.repeat([1.0, 0, 1, 0], [2, 6, 4, 2])
# Two groups, whose means are 2 and 7.
GROUPS = np.repeat([0.0, 1], 3), np.array([0.0, 1, 5, 4, 6, 11])
ADAM = optax.adam(0.05)
OPTIMIZERS = {"default": None, "newton": lr.Newton(), "lbfgs": lr.LBFGS(), "adam": ADAM}
for_each_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)


def get_params(fit):
    return np.append(fit.intercept, fit.coef)


def draw_logistic(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    return X, 1.0 * (2 * X[:, 0] + rng.logistic(size=row_count) > 0)


def identity_poisson(z, y):
    return z - y * jnp.log(z)


def log_binomial(z, y):
    return -y * z - (1 - y) * jnp.log(-jnp.expm1(z))


def welsch(z, y):
    return 1 - jnp.exp(-((z - y) ** 2))


def tukey(z, y):
    return 1 - jnp.maximum(1 - ((z - y) / 4.685) ** 2, 0) ** 3


def cloglog(z, y):
    return -y * jnp.log(-jnp.expm1(-jnp.exp(z))) + (1 - y) * jnp.exp(z)


def cauchit(z, y):
    return -jnp.log(0.5 + (2 * y - 1) * jnp.arctan(z) / jnp.pi)


def tweedie(z, y):
    return y * jnp.exp(-0.9 * z) / 0.9 + jnp.exp(0.1 * z) / 0.1


@for_each_optimizer
def test_loss_that_is_infinite_at_zero(optimizer):
    problem = lr.Problem([0, 0, 1, 1], [1, 3, 5, 7], identity_poisson)
    fit = lr.minimize(problem, optimizer, init=([0], 1))
    assert_allclose(get_params(fit), [2, 4], atol=1e-3)


def test_infer_refuses_the_start_of_a_loss_that_is_infinite_at_zero():
    problem = lr.Problem([0, 0, 1, 1], [1, 3, 5, 7], identity_poisson)
    start = lr.minimize(problem, init=([0], 1), max_iter=0, warn=False)
    assert not start.converged
    with pytest.raises(ValueError, match="converged"):
        lr.infer(problem, start, "HC0")


@pytest.mark.parametrize(
    ("data", "loss", "init", "expected"),
    [
        (TABLE, log_binomial, ([0], -1), np.log([1 / 4, 8 / 3])),
        (TABLE, log_binomial, None, np.log([1 / 4, 8 / 3])),
        (GROUPS, identity_poisson, None, [2, 5]),
        (GROUPS, lambda z, y: y * z - jnp.log(z), None, [1 / 2, 1 / 7 - 1 / 2]),
    ],
)
def test_restricted_domain(data, loss, init, expected):
    assert_allclose(get_params(lr.minimize(lr.Problem(*data, loss), init=init)), expected, 1e-9)


@pytest.mark.parametrize("loss", [welsch, tukey])
def test_flat_start_is_left_by_default_and_reported_otherwise(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    problem = lr.Problem(X, 100 + X @ [1, 2, 3] + rng.normal(0, 0.3, 300), loss)
    assert_allclose(get_params(lr.minimize(problem)), [100, 1, 2, 3], atol=0.1)
    assert (np.ptp(lr.bootstrap(problem, 20).interval(), axis=0) > 0.01).all()
    for optimizer in (lr.Newton(), lr.LBFGS()):
        with pytest.warns(lr.FitWarning, match="flat"):
            assert lr.minimize(problem, optimizer).status == "stalled"


@for_each_optimizer
def test_maximum_is_not_converged(optimizer):
    problem = lr.Problem(*GROUPS, lambda z, y: (z**2 - y) ** 2)
    fit = lr.minimize(problem, optimizer, max_iter=100, warn=False)
    assert not fit.converged or np.allclose(fit.decision_function([0, 1]) ** 2, [2, 7], 1e-3)
    assert fit.converged or optimizer is not None


@pytest.mark.parametrize("penalty", [{"l2": 1e-4}, {"l1": 1e-4}, {}], ids=["l2", "l1", "none"])
@pytest.mark.parametrize(("value", "count"), [(1e12, 1), (9999999999, 10), (3.4e38, 2)])
def test_enormous_rows_in_a_tail_do_not_hide_the_slope(value, count, penalty):
    X, y = draw_logistic(1000, 8)
    rows = np.flatnonzero(y)[:count]
    # Such rows have a loss of 0 at the optimum, so only their weight remains.
    reduced = {name: strength * 1000 / (1000 - count) for name, strength in penalty.items()}
    expected = lr.minimize(lr.Problem(np.delete(X, rows, 0), np.delete(y, rows), **reduced))
    X[rows, 0] = value
    assert_allclose(lr.minimize(lr.Problem(X, y, **penalty)).coef, expected.coef, atol=1e-6)


def test_enormous_rows_in_two_columns():
    X, y = draw_logistic(1000, 3)
    X[:, 1] += y
    rows = np.flatnonzero(y)[:5]
    expected = lr.minimize(lr.Problem(np.delete(X, rows, 0), np.delete(y, rows)))
    X[rows, :2] = 9999999999
    assert_allclose(lr.minimize(lr.Problem(X, y)).coef, expected.coef, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "level_target"),
    [
        (cloglog, 1),
        (cloglog, 0),
        (cauchit, 1),
        (tweedie, 0),
        (lambda z, y: jnp.exp(z * (1 - 2 * y)), 1),
    ],
)
def test_separation_under_any_loss_with_an_asymptote(loss, level_target):
    X, y = draw_logistic(200, 2)
    X[:, 0] /= 4
    X[:, 1], y[:5] = np.arange(200) < 5, level_target
    with pytest.warns(lr.FitWarning, match="separated by 'x1'"):
        assert lr.minimize(lr.Problem(X, y, loss)).status == "separated"
    y[0] = 1 - level_target
    assert lr.minimize(lr.Problem(X, y, loss)).converged


def test_separation_under_a_loss_with_a_long_tail():
    problem = lr.Problem(
        [1, 2, 3, 5, 6], [-1, -1, -1, 1, 1], lambda z, y: jnp.logaddexp(0, -y * z / 10)
    )
    assert lr.minimize(problem, warn=False).status == "separated"


def test_loss_that_attains_its_minimum_is_not_separated():
    problem = lr.Problem(
        [1, 2, 3, 5, 6], [-1, -1, -1, 1, 1], lambda z, y: jnp.maximum(1 - y * z, 0) ** 2
    )
    assert lr.minimize(problem).objective < 1e-20


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ([-0.5, 0.5, 0.5, 0.5], "converged"),
        ([1, 1, 1, -1], "converged"),
        ([1, 2, 3, 4], "separated"),
    ],
)
def test_separation_of_one_unpenalized_column_among_thousands(values, status):
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((500, 2100), density=0.005, rng=rng).tolil(), np.arange(500) % 2
    X[:, 0] = 0
    X[[1, 3, 5, 7], 0] = np.array(values)[:, None]
    problem = lr.Problem(X.tocsr(), y, l2=0.01 * (np.arange(2100) > 0))
    assert lr.minimize(problem, warn=False).status == status


@pytest.mark.parametrize("optimizer", [None, lr.Newton()], ids=["default", "newton"])
@pytest.mark.parametrize("seed", range(4))
def test_nonconvex_lasso_reaches_a_stationary_point(seed, optimizer):
    X, y = draw_logistic(200, 4, seed)
    offset = np.random.default_rng(seed).normal(3, 0.1, 200)
    problem = lr.Problem(X, y, "squared_sigmoid", l1=0.01, offset=offset)
    fit = lr.minimize(problem, optimizer)
    gradient, intercept_gradient = problem.gradient(fit.coef, fit.intercept)
    assert (abs(gradient) <= np.where(fit.coef == 0, 0.01, 1e-9)).all()
    assert abs(intercept_gradient) < 1e-9


@pytest.mark.parametrize(("row_count", "shift"), [(300_000, 1e12), (100_000, 1e8), (1000, -1e12)])
def test_constant_added_to_y(row_count, shift):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 5))
    y = X.sum(axis=1) + rng.normal(size=row_count)
    expected = np.linalg.lstsq(np.column_stack([np.ones(row_count), X]), y)[0][1:]
    fit = lr.minimize(lr.Problem(X, y + shift, "quadratic"))
    assert_allclose(fit.coef, expected, atol=0.01 / row_count**0.5)


@for_each_optimizer
@pytest.mark.parametrize("constant", [1e9, -0.594126])
def test_constant_added_to_the_loss(constant, optimizer):
    problem = lr.Problem(*TABLE, lambda z, y: jnp.logaddexp(0, z) - y * z + constant)
    assert_allclose(get_params(lr.minimize(problem, optimizer)), np.log([1 / 3, 6]), atol=3e-4)


@pytest.mark.parametrize("counts", [[5e12, 7e12], [3e15, 4e15]])
def test_counts_of_very_different_sizes(counts):
    fit = lr.minimize(lr.Problem([0, 0, 0, 1, 1], [0, 0, 1, *counts], "poisson"))
    assert_allclose(fit.predict([0, 1]), [1 / 3, np.mean(counts)], rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-160, 1e-200, 1e160])
def test_columns_beyond_the_stated_limits_are_refused(unit):
    with pytest.raises(ValueError, match="below 1e-145"):
        lr.minimize(lr.Problem(TABLE[0] * unit, TABLE[1]))


@for_each_optimizer
@pytest.mark.parametrize("power", [1.5, 1.8])
def test_infinite_curvature_at_the_start(power, optimizer):
    low, high = (
        optimize.brentq(lambda m: np.sum(np.sign(m - y) * abs(m - y) ** (power - 1)), 0, 11)  # noqa: B023
        for y in GROUPS[1].reshape(2, 3)
    )
    fit = lr.minimize(lr.Problem(*GROUPS, lambda z, y: abs(z - y) ** power), optimizer)
    assert_allclose(get_params(fit), [low, high - low], atol=1e-3)


@pytest.mark.parametrize(
    ("data", "loss", "expected"),
    [
        (GROUPS, lambda z, y: jnp.linalg.norm(z - y) ** 2, [2, 5]),
        (
            GROUPS,
            lambda z, y: jnp.where(y > 0, y * jnp.log(y / jnp.exp(z)), 0) + jnp.exp(z),
            np.log([2, 3.5]),
        ),
        (
            GROUPS,
            lambda z, y: jax.scipy.special.xlogy(y, y / jnp.exp(z)) + jnp.exp(z),
            np.log([2, 3.5]),
        ),
        (GROUPS, lambda z, y: jnp.sqrt((z - y) ** 4), [2, 5]),
    ],
)
@pytest.mark.parametrize("optimizer", [None, lr.GradientDescent(0.1)], ids=["default", "descent"])
def test_nan_gradient_gives_the_optimum_or_its_row(data, loss, expected, optimizer):
    fit = lr.minimize(lr.Problem(*data, loss), optimizer, warn=False)
    if fit.converged:
        assert_allclose(get_params(fit), expected, atol=1e-3)
    else:
        assert "the gradient of the loss is nan at row 0, where z = 0" in fit.message


def test_nan_gradient_of_a_focal_loss_names_the_saturated_row():
    def focal(z, y):
        p = jax.nn.sigmoid((2 * y - 1) * z)
        return -((1 - p) ** 0.5) * jnp.log(p)

    fit = lr.minimize(
        lr.Problem(np.append(TABLE[0], 50), np.append(TABLE[1], 1), focal), warn=False
    )
    assert "the gradient of the loss is nan at row 14" in fit.message


def test_textbook_log_loss_names_the_rounded_probability():
    def log_loss(z, y):
        a = 1 / (1 + jnp.exp(-z))
        return -y * jnp.log(a) - (1 - y) * jnp.log(1 - a)

    with pytest.warns(lr.FitWarning, match="loss is nan at row.*rounded to 0 or 1"):
        lr.minimize(lr.Problem(*lr.datasets.breast_cancer(), log_loss, l2=1e-3))


@for_each_optimizer
def test_loss_with_only_a_reverse_mode_rule(optimizer):
    @jax.custom_vjp
    def log_loss(z, y):
        return jnp.logaddexp(0, z) - y * z

    log_loss.defvjp(
        lambda z, y: (log_loss(z, y), (z, y)),
        lambda saved, cotangent: (cotangent * (jax.nn.sigmoid(saved[0]) - saved[1]), None),
    )
    fit = lr.minimize(lr.Problem(*TABLE, log_loss), optimizer)
    assert_allclose(get_params(fit), np.log([1 / 3, 6]), atol=3e-4)


@pytest.mark.parametrize("distance", [1e-7, 1e-9])
def test_argmin_agrees_with_minimize_on_nearly_equal_columns(distance):
    X, y = draw_logistic(100, 2)
    problem = lr.Problem(np.column_stack([X[:, 0], X[:, 0] + distance * X[:, 1]]), y)
    expected = lr.minimize(problem).coef
    assert_allclose(lr.argmin(problem)[0], expected, rtol=1e-9)
    with jax.enable_x64(True):
        traced = jax.jit(lambda weights: lr.argmin(problem.replace(weights=weights))[0])
        assert_allclose(traced(np.ones(100)), expected, rtol=1e-4)


def test_optimizer_that_divides_zero_by_zero_at_the_optimum():
    def update_barzilai_borwein(gradient, state, params):
        step, change = jax.tree.map(jnp.subtract, (params, gradient), state)
        size = optax.tree.vdot(step, change) / optax.tree.vdot(change, change)
        return optax.tree.scale(-size, gradient), (params, gradient)

    def init(params):
        return optax.tree.full_like(params, -0.1), optax.tree.full_like(params, -20)

    optimizer = optax.GradientTransformation(init, update_barzilai_borwein)
    with pytest.warns(lr.FitWarning, match="update is not finite.*0 by 0"):
        fit = lr.minimize(lr.Problem(*GROUPS, "quadratic"), optimizer, max_iter=500, tol=0)
    assert_allclose(get_params(fit), [2, 5])


@pytest.mark.parametrize("optimizer", [optax.sgd(100.0), lr.GradientDescent(30.0)])
def test_step_that_is_too_large_is_named(optimizer):
    fit = lr.minimize(lr.Problem(*TABLE), optimizer, max_iter=1000, warn=False)
    assert "smaller step" in fit.message
    assert "Raise max_iter" not in fit.message


def test_perceptron_runs_until_no_row_is_wrong():
    X, y = lr.datasets.split_square(200)
    problem = lr.Problem(X, 2 * y - 1, lambda z, y: jnp.maximum(0, -y * z))
    fit = lr.minimize(problem, lr.GradientDescent(1.0), batch_size=1, max_iter=200_000, warn=False)
    assert fit.status != "diverged"
    assert ((fit.decision_function(X) > 0) == y).all()


@pytest.mark.parametrize(
    ("optimizer", "point"),
    [
        (optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1)), r"93\.8.* 1[12]\.\d"),
        (optax.sgd(lambda count: 0.1 * (count < 5)), r"\d"),
    ],
)
def test_optimizer_that_stops_short_of_the_optimum(optimizer, point):
    with pytest.warns(lr.FitWarning, match=f"stopped moving at.*{point}.*not the optimum"):
        lr.minimize(lr.Problem(GROUPS[0], GROUPS[1] + 100, "quadratic"), optimizer)


@pytest.mark.parametrize("optimizer", [None, lr.LBFGS(), lr.GradientDescent()])
@pytest.mark.parametrize("power", [2, 4])
def test_exact_fit(power, optimizer):
    x = np.linspace(0, 1, 20)
    loss = "quadratic" if power == 2 else lambda z, y: (z - y) ** 4
    fit = lr.minimize(lr.Problem(x, 1 + 2 * x, loss), optimizer, warn=False)
    # Descent approaches a singular minimum too slowly to arrive.
    assert fit.converged == (power == 2 or not isinstance(optimizer, lr.GradientDescent))
    assert not fit.converged or np.allclose(get_params(fit), [1, 2], atol=1e-10)


@pytest.mark.parametrize("weight", [1e4, 1e7])
def test_frequency_weights_keep_coefficients_within_a_hundredth_of_a_standard_error(weight):
    X, y = draw_logistic(60_000, 10)
    actual = get_params(lr.minimize(lr.Problem(X, y, weights=np.full(len(y), weight))))
    design = np.column_stack([np.ones(len(y)), X])
    a = expit(design @ actual)
    covariance = np.linalg.inv(design.T * (a * (1 - a)) @ design)
    error = covariance @ ((a - y) @ design)
    assert (abs(error) < 0.01 * np.sqrt(covariance.diagonal() / weight)).all()


@pytest.mark.parametrize("span", [600, 60])
def test_sparse_column_of_unix_times_matches_dense(span):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 20)) * (rng.random((30_000, 20)) < 0.05)
    X[:, 0] = 1.8e9 + span * rng.random(len(X))
    y = rng.logistic(size=len(X)) < (X[:, 0] - 1.8e9) / span
    problems = lr.Problem(X, y), lr.Problem(sparse.csr_array(X), y)
    expected, actual = (lr.infer(problem, lr.minimize(problem)) for problem in problems)
    assert_allclose([actual.coef, actual.stderr], [expected.coef, expected.stderr], rtol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_lbfgs_stops_soon_under_complete_separation(loss):
    X = np.random.default_rng(0).normal(size=(10, 6))
    y = np.arange(10) % (2 if loss == "logistic" else 3)
    fit = lr.minimize(lr.Problem(np.column_stack([X, y]), y, loss), lr.LBFGS(), warn=False)
    assert fit.status == "separated"
    assert fit.passes < 200


def test_bounded_loss_with_no_finite_optimum_says_so():
    problem = lr.Problem([1, 2, 3, 4, 5, 6, 7, 30], [0, 0, 0, 0, 1, 1, 1, 0], "squared_sigmoid")
    with pytest.warns(lr.FitWarning, match="coefficients keep growing"):
        assert lr.minimize(problem, init=([2.0], -9.0)).status == "stalled"
