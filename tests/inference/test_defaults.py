"""Cases in which the usual table misleads, and the digits of large, weighted and sparse data."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import brentq, curve_fit
from scipy.special import expit
from scipy.stats import chi2

import lr_jax as lr
from experiments.coverage import SCENARIOS, measure_coverage


def test_propensity_weights_are_not_counts(infer_table, reference_data):
    frame = pd.read_csv(reference_data / "glm" / "birthwt.csv")
    propensity = lr.minimize(lr.Problem(frame, "smoke ~ age + lwt + race")).predict(frame)
    weights = 1 / np.where(frame.smoke, propensity, 1 - propensity)
    with pytest.raises(ValueError, match="weight_type"):
        infer_table(frame, "low ~ smoke", weights=weights)
    for options in ({"covariance": "HC0"}, {"weight_type": "sampling"}):
        table = infer_table(frame, "low ~ smoke", weights=weights, **options)
        assert table.stderr[1] == pytest.approx(0.368, abs=5e-4)
        assert table.df_residual == 187


def test_overdispersed_counts_get_quasi_likelihood_errors(infer_table, load_model):
    frame, answer = load_model("quine")
    table = infer_table(frame, answer["formula"], "poisson")
    model = sm.GLM.from_formula(answer["formula"], frame, family=sm.families.Poisson())
    assert_allclose(table.p_value, model.fit(scale="X2", use_t=True, tol=1e-13).pvalues, rtol=1e-6)
    assert table.p_value[2] == pytest.approx(0.3, abs=0.01)
    assert "because the data are overdispersed, with 13.2 times" in str(table)
    assert infer_table(frame, answer["formula"], "poisson", covariance="model").p_value[2] < 2e-4


def test_overdispersed_proportions_get_quasi_likelihood_errors(infer_table):
    rng = np.random.default_rng(0)
    x, events = rng.normal(size=50), rng.binomial(30, rng.beta(3, 3, 50))
    table = infer_table(x, events / 30, weights=np.full(50, 30))
    expected = sm.GLM(events / 30, sm.add_constant(x), sm.families.Binomial()).fit(scale="X2")
    assert table.covariance == "quasi"
    assert_allclose(table.stderr, expected.bse, rtol=1e-5)


def test_one_rare_event_is_not_overdispersion(infer_table):
    rng = np.random.default_rng(0)
    x = np.linspace(-8, 2, 200)
    y = rng.poisson(np.exp(x))
    y[0] = 1
    table = infer_table(x, y, "poisson")
    assert table.dispersion > 4
    assert table.covariance == "model"


def test_nearly_separated_rows_get_a_likelihood_ratio_test(infer_table):
    x = np.arange(1.0, 21)
    y = np.array([0] * 9 + [1, 0] + [1] * 9)
    table = infer_table(x, y)
    assert table.p_value[1] == pytest.approx(chi2.sf(table.null_deviance - table.deviance, 1))
    assert table.p_value[1] == pytest.approx(1.9e-6, rel=0.03)
    assert "too asymmetric" in str(table)
    assert infer_table(x, y, interval_method="wald").p_value[1] == pytest.approx(0.113, abs=1e-3)


def test_users_tweedie_loss_has_hc3_errors_under_small_weights(infer_table):
    def compute_tweedie(z, y):
        return 2 * y * jnp.exp(-z / 2) + 2 * jnp.exp(z / 2)

    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=500), rng.uniform(0.001, 0.01, 500)
    y = rng.gamma(rng.poisson(np.exp(x / 2)) + 1e-300)
    table = infer_table(x, y, compute_tweedie, weights=exposure, covariance="HC3")
    design = sm.add_constant(x)
    z = design @ table.coef
    scores = exposure * (np.exp(z / 2) - y * np.exp(-z / 2))
    curvatures = exposure * (np.exp(z / 2) + y * np.exp(-z / 2)) / 2
    loadings = design @ np.linalg.inv(design.T * curvatures @ design)
    changes = loadings.T * scores / (1 - curvatures * (loadings * design).sum(axis=1))
    assert_allclose(table.stderr, np.linalg.norm(changes, axis=1), rtol=1e-9)


@pytest.mark.parametrize(("zero_level", "finite_terms"), [("c", [0, 1, 3]), ("a", [3])])
def test_level_with_only_zeros_does_not_withhold_other_terms(infer_table, zero_level, finite_terms):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat(list("abc"), 30), "x": rng.normal(size=90)})
    frame["y"] = rng.poisson(np.exp(1 + frame.x / 2)) * (frame.g != zero_level)
    table = infer_table(frame, "y ~ g + x", "poisson")
    expected = infer_table(frame[frame.g != zero_level], "y ~ g + x", "poisson")
    assert table.unbounded == tuple(np.delete(table.terms, finite_terms))
    for name in ("coef", "stderr", "p_value"):
        values = getattr(expected, name)[-len(finite_terms) :]
        assert_allclose(getattr(table, name)[finite_terms], values, rtol=1e-7)
    assert "Unbounded" in str(table)
    assert np.isnan(table.predict(frame).upper).tolist() == (frame.g == zero_level).tolist()
    assert np.isfinite(table.p_value).all()


def test_unbounded_term_has_a_one_sided_profile_interval(infer_table):
    """With counts 20 and 0, the profile deviance at the rate ratio r is 40·log(1 + r)."""
    table = infer_table([0, 0, 1, 1], [9, 11, 0, 0], "poisson")
    end = brentq(lambda b: 40 * np.log1p(np.exp(b)) - chi2.ppf(0.95, 1), -9, 9)
    assert (table.coef[1], table.lower[1]) == (-np.inf, -np.inf)
    assert table.upper[1] == pytest.approx(end, rel=1e-6)
    assert table.p_value[1] == pytest.approx(chi2.sf(40 * np.log(2), 1), rel=1e-6)


def test_known_error_bars_give_absolute_errors_and_chi_squared(infer_table):
    x, sigma = np.arange(8.0), np.linspace(0.05, 0.2, 8)
    y = 1 + 2 * x + sigma * np.random.default_rng(0).normal(size=8)
    table = infer_table(x, y, "quadratic", weights=sigma**-2, weight_type="inverse_variance")
    params, covariance = curve_fit(
        lambda x, a, b: a + b * x, x, y, sigma=sigma, absolute_sigma=True
    )
    squares = (((y - params[0] - params[1] * x) / sigma) ** 2).sum()
    assert_allclose(table.covariance_matrix, covariance, rtol=1e-5)
    assert_allclose([table.chi_squared, table.chi_squared_p_value], [squares, chi2.sf(squares, 6)])
    assert table.loglik == pytest.approx(-squares / 2 - np.log(sigma * (2 * np.pi) ** 0.5).sum())
    assert table.test == "z"


@pytest.mark.parametrize("loss", ["poisson", "quadratic", "gamma"])
@pytest.mark.parametrize("weight_type", ["sampling", "precision"])
def test_relative_weights_have_no_unit(infer_table, loss, weight_type):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=50), 1 + rng.poisson(3, 50), rng.uniform(1, 3, 50)
    small, large = (
        infer_table(x, y, loss, weights=weights * unit, weight_type=weight_type)
        for unit in (1e-4, 1e4)
    )
    assert_allclose([small.stderr, small.p_value], [large.stderr, large.p_value], rtol=1e-7)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_default_intervals_cover_about_95_percent(scenario):
    coverage = measure_coverage(scenario, 120)
    assert 0.9 <= coverage.default <= 0.995
    assert scenario != "overdispersed counts" or coverage.usual < 0.8


@pytest.mark.parametrize("base", [lr.losses.LogisticLoss, lr.losses.PoissonLoss])
def test_table_compiles_nothing_beyond_the_fit(compilations, base):
    class UncompiledLoss(base):
        pass

    rng = np.random.default_rng(0)
    problem = lr.Problem(rng.normal(size=(4000, 2)), rng.integers(0, 2, 4000), UncompiledLoss())
    fit = lr.minimize(problem)
    compilations.clear()
    str(lr.infer(problem, fit, interval_method="profile"))
    assert not compilations


@pytest.mark.parametrize("weight", [1, 10_000])
def test_every_printed_digit_is_right_on_large_data(infer_table, weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 4))
    y = rng.random(len(X)) < expit(X @ [1, -0.5, 0.1, 0])
    table = infer_table(X, y, weights=np.full(len(X), weight))
    design, coef = sm.add_constant(X), table.coef
    for _ in range(2):
        p = expit(design @ coef)
        covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design)
        coef = coef + covariance @ design.T @ (y - p)
    assert_allclose(
        [table.coef, table.stderr], [coef, np.sqrt(covariance.diagonal() / weight)], rtol=1e-8
    )


@pytest.mark.parametrize("seconds", [600, 60])
def test_sparse_unix_times_give_the_errors_of_centered_times(infer_table, seconds):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, seconds, 150_000), rng.random((150_000, 3)) < 0.05]) * 1.0
    y = rng.random(len(X)) < expit(X @ [1 / seconds, 1, 0, -1])
    actual, expected = (
        infer_table(scipy.sparse.csr_array(X + np.array([1.7e9, 0, 0, 0])), y),
        infer_table(X, y),
    )
    assert_allclose(
        [actual.coef[1:], actual.stderr[1:]], [expected.coef[1:], expected.stderr[1:]], rtol=1e-7
    )


def test_deviance_of_huge_counts_keeps_its_digits(infer_table):
    table = infer_table([0, 0, 1, 1], [1e12 - 1e6, 1e12 + 1e6, 3e12 - 2e6, 3e12 + 2e6], "poisson")
    assert table.deviance == pytest.approx(14 / 3, rel=1e-7)


def test_empty_cell_of_softmax_leaves_the_other_contrast(infer_table):
    """The counts by class are 6, 4, 5 at x = 0, and 3, 9, 0 at x = 1."""
    table = infer_table([0, 0, 0, 1, 1], [0, 1, 2, 0, 1], "softmax", weights=[6, 4, 5, 3, 9])
    variances = [[1 / 6 + 1 / 4, 1 / 6 + 1 / 4 + 1 / 3 + 1 / 9], [1 / 6 + 1 / 5, np.inf]]
    assert_allclose(table.stderr**2, variances)
    assert_allclose(table.coef[:, 1], [np.log(4.5), -np.inf])
