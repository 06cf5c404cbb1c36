"""Fits under the built-in losses and the public `Loss`, through each part of the package."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy.stats import cauchy, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lr_jax as lr
from lr_jax import losses

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
Z = X @ [0.8, -0.5, 0]
TARGETS = {
    "negative_binomial": rng.negative_binomial(2, 2 / (2 + np.exp(1 + Z))),
    "ordinal": np.digitize(Z + rng.logistic(size=200), [-1, 0, 1.5]),
    "gamma": rng.gamma(2, np.exp(Z) / 2),
    "probit": 1 * (Z + rng.normal(size=200) > 0),
    "huber": Z + rng.standard_t(2, 200),
    "quantile": Z + rng.normal(size=200),
    "hinge": 1 * (Z + rng.normal(size=200) > 0.7),
}
AUXILIARY_LOSSES = ["negative_binomial", "ordinal"]


def compute_tobit(z, y, log_scale):
    residual = (y - z) / jnp.exp(log_scale)
    return jnp.where(y > 0, log_scale - norm.logpdf(residual), -norm.logcdf(residual))


def create_problem(loss, **options):
    return lr.Problem(X, TARGETS[loss], loss, **options)


def flatten_fit(fit):
    return np.hstack([fit.coef, fit.intercept, *fit.auxiliary_params.values()])


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("admissions_cloglog", "cloglog"),
        ("pima_probit", "probit"),
        ("saheart_gamma", "gamma"),
        ("spending", losses.TweedieLoss(1.5)),
        ("quine", "negative_binomial"),
        ("hsb_ordinal", losses.OrdinalLoss(["low", "middle", "high"])),
        ("engel", losses.QuantileLoss(0.5)),
        ("engel_q90", losses.QuantileLoss(0.9)),
        (
            "spending_tobit",
            lr.Loss(compute_tobit, inverse_link=lambda z: z, auxiliary_params={"log_scale": 0.0}),
        ),
    ],
)
def test_fit_and_saved_model_match_r(reference_data, tmp_path, name, loss):
    expected = json.loads((reference_data / "models" / f"{name}.json").read_text())
    frame = pd.read_csv(reference_data / "models" / expected["file"])
    fit = lr.minimize(lr.Problem(frame, expected["formula"], loss))
    assert_allclose([fit.intercept, *fit.coef][-len(expected["coef"]) :], expected["coef"], 1e-5)
    assert fit.auxiliary_params.keys() == expected.keys() & {"theta", "thresholds", "log_scale"}
    for parameter, value in fit.auxiliary_params.items():
        assert_allclose(value, expected[parameter], rtol=1e-9)
    fit.save(tmp_path / "model.json")
    assert_allclose(lr.load(tmp_path / "model.json").predict(frame[:5]), expected["fitted"], 1e-5)


@pytest.mark.parametrize("loss", TARGETS)
def test_paths_folds_and_resamples_equal_single_fits(loss):
    problem = create_problem(loss, offset=X[:, 2] / 4)
    path = lr.path(problem, l1=[0.1, 0.01])
    assert_allclose(path.coef[1], lr.minimize(problem.replace(l1=0.01)).coef, atol=1e-4)
    train, test = np.arange(150), np.arange(150, 200)
    search = lr.cross_validate(problem, l2=[0.1], folds=[(train, test)] * 2)
    fit = lr.minimize(problem.replace(l2=0.1, weights=np.arange(200) < 150))
    held_out = problem.replace(weights=np.arange(200) >= 150)
    assert_allclose(search.loss, held_out.value(*fit.params, fit.auxiliary_params), rtol=1e-5)
    draws = lr.bootstrap(problem, 3)
    fit = lr.minimize(problem.replace(weights=draws.weights(2)))
    assert_allclose([*draws.coef[2], draws.intercept[2]], flatten_fit(fit)[:4], atol=1e-4)


@pytest.mark.parametrize("loss", [*AUXILIARY_LOSSES, "quantile", "hinge"])
def test_automatic_lasso_grid_starts_at_the_null_model(loss, monkeypatch):
    monkeypatch.setattr("lr_jax.model_selection.grids.GRID_SIZE", 14)
    path = lr.path(create_problem(loss), l1="auto")
    assert abs(path.coef[0]).max() < 1e-3 < abs(path.coef[2 if loss == "hinge" else 1]).max()


@pytest.mark.parametrize("loss", [*AUXILIARY_LOSSES, "quantile"])
def test_every_storage_gives_the_same_fit(loss, tmp_path):
    expected = flatten_fit(lr.minimize(create_problem(loss)))
    pd.DataFrame(X).add_prefix("x").assign(y=TARGETS[loss]).to_parquet(tmp_path / "rows.parquet")
    for data, y in (lr.scan(tmp_path / "rows.parquet"), "y"), (sparse.csr_array(X), TARGETS[loss]):
        assert_allclose(flatten_fit(lr.minimize(lr.Problem(data, y, loss))), expected, atol=1e-5)


@pytest.mark.parametrize("loss", AUXILIARY_LOSSES)
def test_subsamples_reach_the_same_optimum(loss):
    large = lr.Problem(np.tile(X, (700, 1)), np.tile(TARGETS[loss], 700), loss)
    expected = flatten_fit(lr.minimize(create_problem(loss)))
    assert_allclose(flatten_fit(lr.minimize(large)), expected, atol=2e-4)


@pytest.mark.parametrize("optimizer", [lr.LBFGS(), lr.GradientDescent(), optax.adam(0.05)])
def test_every_optimizer_fits_thresholds(optimizer):
    problem = create_problem("ordinal")
    fit = lr.minimize(problem, optimizer, keep_params=True)
    assert_allclose(flatten_fit(fit), flatten_fit(lr.minimize(problem)), atol=1e-3)
    assert_allclose(fit.history.coef[-1], fit.coef)


@pytest.mark.parametrize("loss", AUXILIARY_LOSSES)
def test_warm_start_restores_auxiliary_parameters(loss):
    fit = lr.minimize(problem := create_problem(loss))
    assert_allclose(flatten_fit(lr.minimize(problem, init=fit, max_iter=0)), flatten_fit(fit))


def test_argmin_differentiates_thresholds():
    problem = create_problem("ordinal")
    with jax.enable_x64(True):
        slopes = jax.jacfwd(lambda l2: lr.argmin(problem.replace(l2=l2))[2]["thresholds"])(0.1)
    low, high = (lr.minimize(problem.replace(l2=l2)) for l2 in (0.0999, 0.1001))
    assert_allclose(slopes, (flatten_fit(high) - flatten_fit(low))[4:] / 2e-4, rtol=1e-4)


@pytest.mark.parametrize("loss", ["gamma", "tweedie", "poisson"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_log_link_fit_ignores_the_units_of_y(loss, unit):
    fit, scaled = (lr.minimize(lr.Problem(X, TARGETS["gamma"] * u, loss)) for u in (1, unit))
    assert_allclose(scaled.coef, fit.coef, atol=1e-8)
    assert scaled.n_iter <= fit.n_iter + 2


def test_underdispersed_counts_end_with_the_poisson_coefficients():
    y = np.random.default_rng(1).binomial(6, 1 / (1 + np.exp(-Z)))
    with pytest.warns(lr.FitWarning, match="theta grows without bound.*poisson"):
        fit = lr.minimize(lr.Problem(X, y, "negative_binomial"))
    assert fit.status == "diverged"
    assert_allclose(fit.coef, lr.minimize(lr.Problem(X, y, "poisson")).coef, atol=1e-6)


@pytest.mark.parametrize("loss", ["probit", "cloglog", "tweedie", *AUXILIARY_LOSSES])
def test_level_with_only_zeros_is_separated(loss):
    y = TARGETS.get(loss, TARGETS["probit"])
    is_level = (y == 0) & (np.cumsum(y == 0) <= 5)
    with pytest.warns(lr.FitWarning, match="separated by 'x3'"):
        lr.minimize(lr.Problem(np.column_stack([X, is_level]), y, loss))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_distant_scale_is_reached_and_not_taken_for_infinite(unit):
    loss, y = lr.Loss(compute_tobit, auxiliary_params={"log_scale": 0.0}), TARGETS["quantile"]
    fit, scaled = (lr.minimize(lr.Problem(X, np.maximum(y, 0) * u, loss)) for u in (1, unit))
    assert_allclose(scaled.coef / unit, fit.coef, rtol=1e-7)


@pytest.mark.parametrize("cuts", [[1.5], [0.5, 1.5, 2.5]])
def test_column_that_splits_ordinal_classes_is_separation(cuts):
    y = TARGETS["ordinal"]
    with pytest.warns(lr.FitWarning, match="separated.*'x3'"):
        lr.minimize(lr.Problem(np.column_stack([X, np.digitize(y, cuts)]), y, "ordinal"))


def test_ordinal_order_is_stated_and_never_alphabetical():
    order, expected = ["none", "mild", "bad", "acute"], lr.minimize(create_problem("ordinal"))
    labels = np.array(order)[TARGETS["ordinal"]]
    with pytest.raises(ValueError, match="needs the order"):
        lr.Problem(X, labels, "ordinal")
    with pytest.raises(ValueError, match="'acute'"):
        lr.Problem(X, labels, losses.OrdinalLoss(order[:3]))
    fit = lr.minimize(lr.Problem(X, pd.Series(pd.Categorical(labels, order, True)), "ordinal"))
    assert_allclose(flatten_fit(fit), flatten_fit(expected))
    assert_array_equal(fit.classify(X), np.array(order)[expected.predict(X).argmax(axis=1)])


def test_two_ordinal_classes_are_the_logistic_model():
    fit, expected = (
        lr.minimize(lr.Problem(X, X[:, 2] < Z, n, l2=0.1)) for n in ("ordinal", "logistic")
    )
    assert_allclose(flatten_fit(fit), [*expected.coef, 0, -expected.intercept])


@pytest.mark.parametrize(
    ("loss", "value"),
    [("gamma", 0), ("tweedie", -1), ("negative_binomial", -2), ("probit", 1.5), ("hinge", 0.5)],
)
def test_target_outside_the_domain_names_its_row(loss, value):
    y = np.array(TARGETS.get(loss, TARGETS["gamma"]), float)
    y[[3, 5, 7]] = np.nan, value, value
    with pytest.raises(ValueError, match=f"row 7 has {value}") as error:
        lr.Problem(X, y, loss, missing="drop", weights=np.arange(200) != 5)
    assert error.value.row == 7


def test_own_inverse_link_must_be_passed_to_load(tmp_path):
    def compute_cauchit(z, y):
        return -cauchy.logcdf((2 * y - 1) * z)

    loss = lr.Loss(compute_cauchit, inverse_link=cauchy.cdf)
    fit = lr.minimize(lr.Problem(X, TARGETS["probit"], loss))
    assert_allclose(fit.predict(X), 0.5 + np.arctan(fit.decision_function(X)) / np.pi, rtol=1e-12)
    fit.save(path := tmp_path / "model.json")
    with pytest.raises(ValueError, match="inverse_link"):
        lr.load(path).predict(X)
    assert_array_equal(lr.load(path, inverse_link=cauchy.cdf).predict(X), fit.predict(X))


def test_vector_outputs_with_auxiliary_array_reach_the_known_optimum():
    def compute_loss(z, y, shifts):
        return (z[0] - y) ** 2 + (z[1] - 2 * y) ** 2 + jnp.sum((shifts - y * jnp.arange(3)) ** 2)

    y = TARGETS["quantile"]
    loss = lr.Loss(compute_loss, auxiliary_params={"shifts": np.ones(3)}, n_outputs=2)
    fit, expected = (lr.minimize(lr.Problem(X, y, n, l2=0.1)) for n in (loss, "quadratic"))
    assert_allclose(fit.decision_function(X), np.outer(expected.predict(X), [1, 2]))
    assert_allclose(fit.auxiliary_params["shifts"], y.mean() * np.arange(3), atol=1e-12)


def test_two_outputs_fit_each_groups_mean_and_spread():
    def compute_gaussian(z, y):
        return z[1] + ((y - z[0]) / jnp.exp(z[1])) ** 2 / 2

    is_second, y = X[:, 0] > 0, 100 * TARGETS["gamma"]
    loss = lr.Loss(compute_gaussian, n_outputs=2, inverse_link=lambda z: z.at[1].set(jnp.exp(z[1])))
    fit = lr.minimize(lr.Problem(is_second, y, loss))
    assert_allclose(
        fit.predict([0, 1]), [[g.mean(), g.std()] for g in (y[~is_second], y[is_second])]
    )


@pytest.mark.parametrize(
    "options",
    [{"n_outputs": 0}, {"inverse_link": "exp"}, {"auxiliary_params": {"log_scale": np.nan}}],
)
def test_invalid_loss_argument_is_named(options):
    with pytest.raises(lr.InputError, match=next(iter(options))):
        lr.Loss(compute_tobit, **options)
