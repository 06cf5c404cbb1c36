"""The contract that every optimizer must satisfy on every loss."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import lr_jax as lr


class Momentum(lr.Optimizer):
    """A user-defined optimizer that uses JAX arrays and is not registered as a pytree."""

    def init(self, objective, iterate):
        return jnp.zeros_like(iterate.params)

    def step(self, objective, iterate, velocity):
        velocity = 0.8 * velocity - 0.1 * iterate.gradient
        return objective.evaluate(np.array(iterate.params + velocity), iterate.passes), velocity


BUILT_IN_OPTIMIZERS = {
    "default": None,
    "newton": lr.Newton(),
    "lbfgs": lr.LBFGS(),
    "descent": lr.GradientDescent(),
}
ALL_OPTIMIZERS = BUILT_IN_OPTIMIZERS | {
    "optax.adam": optax.adam(0.03),
    "optax.lbfgs": optax.lbfgs(),
    "user": Momentum(),
}
parametrize_optimizers = pytest.mark.parametrize(
    "optimizer", ALL_OPTIMIZERS.values(), ids=ALL_OPTIMIZERS
)


def get_zeros(case):
    """Return the named optimizers' start. From its own, the default converges in one step."""
    return 0 * case.optimum[0], 0.0


@parametrize_optimizers
def test_optimum_matches_scipy(case, optimizer):
    fit = lr.minimize(case.problem, optimizer)
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(case.minimum, rel=1e-9)
    assert fit.objective == pytest.approx(case.problem.value(fit.coef, fit.intercept), rel=1e-12)
    assert_allclose(fit.coef, case.optimum[0], atol=3e-4)
    # Softmax intercepts are determined only up to a common shift.
    shift = fit.intercept.mean() - case.optimum[1].mean() if fit.coef.ndim == 2 else 0
    assert_allclose(fit.intercept - shift, case.optimum[1], atol=3e-4)
    assert fit.coef.dtype == np.float64
    assert (fit.history.iteration[-1], fit.history.objective[-1]) == (fit.n_iter, fit.objective)


@parametrize_optimizers
def test_tol_zero_makes_exactly_max_iter_updates_from_zero(logistic, optimizer):
    fit = lr.minimize(logistic.problem, optimizer, max_iter=25, tol=0)
    assert (fit.n_iter, fit.status) == (25, "max_iter")
    assert fit.history.iteration.tolist() == list(range(26))
    assert fit.history.objective[0] == pytest.approx(np.log(2))
    gradient = np.append(*logistic.problem.gradient(fit.coef, fit.intercept))
    assert fit.grad_norm == pytest.approx(np.linalg.norm(gradient), abs=1e-12)


@parametrize_optimizers
def test_truncated_run_warns_once_and_can_be_resumed(logistic, optimizer):
    with pytest.warns(lr.FitWarning, match="max_iter") as caught:
        truncated = lr.minimize(logistic.problem, optimizer, max_iter=1, init=get_zeros(logistic))
    assert (len(caught), truncated.status, truncated.converged) == (1, "max_iter", False)
    fit = lr.minimize(logistic.problem, optimizer, init=truncated)
    assert fit.history.objective[0] == pytest.approx(truncated.objective, rel=1e-12)
    assert fit.objective == pytest.approx(logistic.minimum, rel=1e-9)


@parametrize_optimizers
def test_separated_data_has_status_separated(logistic, optimizer):
    with pytest.warns(lr.FitWarning, match="separated"):
        fit = lr.minimize(lr.Problem(logistic.X, logistic.X[:, 0] > 0), optimizer)
    assert fit.status == "separated"
    assert np.isfinite(fit.coef).all()


@pytest.mark.parametrize("optimizer", BUILT_IN_OPTIMIZERS.values(), ids=BUILT_IN_OPTIMIZERS)
def test_l1_gives_scikit_learns_exact_zeros(quadratic, optimizer):
    X, y = quadratic.X, quadratic.y
    expected = ElasticNet(alpha=0.4, l1_ratio=0.75, tol=1e-13).fit(X, y)
    assert 0 < np.count_nonzero(expected.coef_) < 3
    fit = lr.minimize(lr.Problem(X, y, "quadratic", l1=0.6, l2=0.2), optimizer)
    assert_allclose(fit.coef, expected.coef_, atol=1e-4)
    assert ((fit.coef == 0) == (expected.coef_ == 0)).all()


@pytest.mark.parametrize("name", ["descent", "optax.adam"])
def test_preconditioned_fit_is_scale_invariant(logistic, name):
    expected = lr.minimize(lr.Problem(logistic.X, logistic.y))
    problem = lr.Problem(logistic.X * [1e6, 1, 1e-4] + [0, 500, 0], logistic.y)
    fit = lr.minimize(problem, ALL_OPTIMIZERS[name], precondition=True)
    assert fit.objective == pytest.approx(expected.objective, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"optimizer": "adam"}, TypeError, "optimizer"),
        ({"optimizer": optax.adam}, TypeError, "optimizer"),
        ({"optimizer": lr.Newton}, TypeError, "optimizer"),
        ({"max_iter": -1}, ValueError, "max_iter"),
        ({"tol": np.nan}, ValueError, "tol"),
        ({"batch_size": 4}, ValueError, "batch_size"),
        ({"init": (np.zeros(2), 0.0)}, ValueError, "shapes"),
        ({"init": (np.full(3, np.nan), 0.0)}, ValueError, "finite"),
    ],
)
def test_error_names_invalid_option(logistic, options, error, cause):
    with pytest.raises(error, match=cause):
        lr.minimize(logistic.problem, **options)


def test_optax_rejects_l1(logistic):
    with pytest.raises(ValueError, match="l1"):
        lr.minimize(logistic.problem.replace(l1=0.1), ALL_OPTIMIZERS["optax.adam"])


def create_general_form(case, form):
    """Return the logistic case as a function or a model. Both have its pair of parameters."""
    if form == "function":
        return lr.ObjectiveFunction(case.objective, case.zero_params, args=(case.X, case.y))
    return lr.Problem(
        case.X,
        case.y,
        model_fn=lambda params, x: params[0] @ x + params[1],
        initial_params=case.zero_params,
        l2=(case.problem.l2, 0.0),
    )


@parametrize_optimizers
@pytest.mark.parametrize("form", ["function", "model"])
def test_functions_and_models_satisfy_contract(logistic, form, optimizer):
    problem = create_general_form(logistic, form)
    fixed = lr.minimize(problem, optimizer, max_iter=25, tol=0)
    assert fixed.history.iteration.tolist() == list(range(26))
    assert fixed.history.objective[0] == pytest.approx(np.log(2))
    with pytest.warns(lr.FitWarning, match="max_iter"):
        truncated = lr.minimize(problem, optimizer, max_iter=1)
    fit = lr.minimize(problem, optimizer, init=truncated)
    assert fit.history.objective[0] == pytest.approx(truncated.objective, rel=1e-12)
    assert fit.objective == pytest.approx(logistic.minimum, rel=1e-9)
    assert_allclose(fit.params[0], logistic.optimum[0], atol=3e-4)


@parametrize_optimizers
@pytest.mark.parametrize("form", ["neuron", "function", "model"])
def test_callback_receives_each_record_and_can_stop_run(logistic, form, optimizer):
    problem = logistic.problem if form == "neuron" else create_general_form(logistic, form)
    calls = []

    def should_stop(info):
        calls.append(info)
        return info.iteration == 2

    init = get_zeros(logistic) if form == "neuron" else None
    fit = lr.minimize(problem, optimizer, init=init, callback=should_stop)
    assert (fit.status, fit.n_iter) == ("stopped", 2)
    assert [info.objective for info in calls] == fit.history.objective[1:].tolist()
    assert_allclose(calls[-1].params[0], fit.params[0], rtol=1e-14)


@pytest.mark.parametrize("options", [{}, {"batch_size": 16, "shuffle": False}])
def test_custom_optimizer_matches_optax_momentum(logistic, options):
    actual, expected = (
        lr.minimize(logistic.problem, optimizer, max_iter=10, tol=0, **options)
        for optimizer in (Momentum(), optax.sgd(0.1, momentum=0.8))
    )
    assert_allclose(actual.coef, expected.coef, rtol=1e-12)
    assert isinstance(lr.GradientDescent(), lr.Optimizer)
