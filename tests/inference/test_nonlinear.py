"""`infer` for a `model_fn` and an `ObjectiveFunction`, and under bounds."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, curve_fit, minimize_scalar
from scipy.stats import chi2, t

import lr_jax as lr
from experiments.standard_problems import NIST_MODELS, load_nist_problems

TIMES, SIGMA = np.linspace(0, 10, 12), np.linspace(3, 1, 12)
COUNTS = 100 * np.exp(-0.3 * TIMES) + SIGMA * np.random.default_rng(0).normal(size=12)
START = {"amplitude": 50.0, "rate": 0.1}
SAMPLE = np.random.default_rng(0).normal(3, 2, 15)


def compute_decay(params, x):
    return params["amplitude"] * jnp.exp(-params["rate"] * x[0])


def fit_with_scipy(**options):
    def compute_curve(x, amplitude, rate):
        return amplitude * np.exp(-rate * x)

    return curve_fit(compute_curve, TIMES, COUNTS, [100, 0.3], ftol=1e-14, xtol=1e-14, **options)


def compute_normal_nll(params, sample):
    return jnp.sum(jnp.log(params["sd"]) + ((sample - params["mean"]) / params["sd"]) ** 2 / 2)


def infer_normal(infer_options=(), **options):
    options = {"is_negative_log_likelihood": True, "args": (SAMPLE,)} | options
    function = lr.ObjectiveFunction(compute_normal_nll, {"mean": 0.0, "sd": 1.0}, **options)
    return lr.infer(function, lr.minimize(function), **dict(infer_options))


@pytest.fixture
def infer_decay(infer_table):
    return lambda **options: infer_table(
        TIMES, COUNTS, "quadratic", **{"model_fn": compute_decay, "initial_params": START} | options
    )


@pytest.mark.parametrize("name", NIST_MODELS)
def test_standard_errors_match_nist(reference_data, infer_table, name):
    case = load_nist_problems(reference_data)[name]
    table = infer_table(
        case.X, case.y, "quadratic", model_fn=case.model_fn, initial_params=case.starts[1]
    )
    # Lanczos1's residuals are 1e-13, so rounding y to float64 changes their third digit.
    assert_allclose(table.stderr, case.certified_stderr, rtol=2e-3 if name == "Lanczos1" else 1e-4)


def test_decay_curve_has_error_bars_a_half_life_and_a_band(infer_decay):
    table = infer_decay(weights=SIGMA**-2, weight_type="inverse_variance")
    (amplitude, rate), covariance = fit_with_scipy(sigma=SIGMA, absolute_sigma=True)
    assert table.terms == ("amplitude", "rate")
    assert_allclose(table.covariance_matrix, covariance, rtol=1e-5)
    half_life = table.propagate_error(lambda params: np.log(2) / params["rate"])
    assert_allclose(
        half_life[:2],
        np.log(2) * np.array([1 / rate, covariance[1, 1] ** 0.5 / rate**2]),
        rtol=1e-5,
    )
    jacobian = np.exp(-rate * TIMES) * np.array([np.ones(12), -amplitude * TIMES])
    band = table.predict(TIMES)
    assert_allclose(
        band.upper - band.estimate,
        1.959964 * np.sqrt((covariance @ jacobian * jacobian).sum(axis=0)),
        rtol=1e-5,
    )
    assert "on 10 degrees of freedom" in str(table)


def test_profile_of_a_curve_follows_the_curve_and_not_its_tangent(infer_decay):
    table = infer_decay(interval_method="profile")

    def compute_excess(rate):
        result = minimize_scalar(lambda a: ((a * np.exp(-rate * TIMES) - COUNTS) ** 2).sum())
        return (result.fun - table.deviance) / table.dispersion - t.ppf(0.975, 10) ** 2

    assert_allclose(table.covariance_matrix, fit_with_scipy()[1], rtol=1e-5)
    assert table.upper[1] == pytest.approx(brentq(compute_excess, table.coef[1], 1), rel=1e-7)


def test_nested_curves_and_fixed_parameters(infer_decay):
    full = infer_decay()
    reduced = infer_decay(lower_bounds={"rate": 0.3}, upper_bounds={"rate": 0.3})
    assert_allclose(reduced.stderr, [reduced.sigma / np.linalg.norm(np.exp(-0.3 * TIMES)), np.nan])
    result = lr.compare_nested_models(reduced, full)
    assert_allclose(
        [result.df, result.statistic], [1, (reduced.deviance - full.deviance) / full.dispersion]
    )


def test_unsuitable_models_are_rejected(infer_decay):
    def compute_scaled_decay(params, x):
        return params["scale"] * compute_decay(params, x)

    for options, reason in [
        ({"l2": 1e-3}, "penalty biases"),
        ({"upper_bounds": {"rate": 0.2}}, "at the bounds of 'rate'"),
        (
            {"model_fn": compute_scaled_decay, "initial_params": START | {"scale": 1.0}},
            "do not identify",
        ),
    ]:
        with pytest.raises(ValueError, match=reason):
            infer_decay(**options)


def test_likelihood_function_has_the_textbook_errors_and_profile():
    table, sd = infer_normal({"interval_method": "profile"}, lower_bounds={"sd": 0}), SAMPLE.std()
    assert table.terms == ("mean", "sd")
    assert_allclose([table.coef, table.stderr], [[SAMPLE.mean(), sd], sd / np.sqrt([15, 30])])
    margin = sd * np.expm1(chi2.ppf(0.95, 1) / 15) ** 0.5
    assert table.upper[0] == pytest.approx(SAMPLE.mean() + margin, rel=1e-7)
    assert table.propagate_error(lambda p: p["sd"] ** 2).stderr == pytest.approx(
        sd**2 * (2 / 15) ** 0.5
    )
    assert "AIC" in str(table)


def test_function_that_is_no_likelihood_or_needs_rows_is_rejected():
    with pytest.raises(ValueError, match="is_negative_log_likelihood=True"):
        infer_normal(is_negative_log_likelihood=False)
    with pytest.raises(ValueError, match="needs rows of data"):
        infer_normal({"covariance": "HC0"})
    with pytest.raises(ValueError, match="needs rows of data"):
        infer_normal().get_influence()


def test_lasso_matches_glmnet_and_has_no_table(load_model):
    frame, answer = load_model("pima_lasso")
    problem = lr.Problem(frame, answer["formula"], l1=answer["lambda"], standardize=True)
    fit = lr.minimize(problem)
    assert_allclose([fit.intercept, *fit.coef], answer["coef"], rtol=1e-5)
    with pytest.raises(ValueError, match="lasso"):
        lr.infer(problem, fit)


def test_active_bounds_are_rejected_until_they_are_fixed(load_model, infer_table):
    frame, answer = load_model("saheart_bounded")
    with pytest.raises(ValueError, match="at the bounds of 'adiposity', 'obesity'"):
        infer_table(frame, answer["formula"], lower_bounds=answer["lower"])
    upper = dict.fromkeys(answer["active"], 0)
    table = infer_table(frame, answer["formula"], lower_bounds=answer["lower"], upper_bounds=upper)
    assert_allclose(table.coef, answer["coef"], rtol=1e-5)
    assert_allclose(table.stderr, np.array(answer["stderr"], float), rtol=1e-5)
    assert table.deviance == pytest.approx(answer["deviance"])
