"""Against R's answers for the other likelihoods, weights and covariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import lr_jax as lr
from experiments.tobit import tobit

TOBIT = lr.Loss(tobit, auxiliary_params={"log_scale": 0.0}, is_negative_log_likelihood=True)
OPTIONS = {
    "admissions_cloglog": {},
    "birthwt_inference": {},
    "endometrial_firth": {"firth": True},
    "engel": {"loss": lr.losses.QuantileLoss(0.5)},
    "engel_q90": {"loss": lr.losses.QuantileLoss(0.9)},
    "hsb_ordinal": {"loss": lr.losses.OrdinalLoss(["low", "middle", "high"])},
    "insurance_poisson": {"exposure": "Holders"},
    "pima_probit": {},
    "quine": {},
    "saheart_gamma": {},
    "saheart_splines": {},
    "schools": {},
    "schools_logistic_cluster": {},
    "schools_logistic_weighted": {"weights": "pw", "weight_type": "sampling"},
    "schools_wls": {"weights": "tested", "weight_type": "precision"},
    "spending": {"loss": lr.losses.TweedieLoss(1.5)},
    "spending_tobit": {"loss": TOBIT},
}
ATTRIBUTES = {"p": "p_value", "t": "statistic", "r_squared": "r2"} | {
    name: name
    for name in (
        "coef",
        "stderr",
        "loglik",
        "deviance",
        "null_deviance",
        "aic",
        "df_residual",
        "dispersion",
        "sigma",
    )
}
VARIANTS = {
    "stderr_hc0": {"covariance": "HC0"},
    "stderr_hc1": {"covariance": "HC1"},
    "stderr_cluster_hc0": {"covariance": "HC0", "cluster_labels": "district"},
    "stderr_cluster_hc1": {"covariance": "HC1", "cluster_labels": "district"},
    "stderr_quasi": {"covariance": "quasi"},
}


def assert_close(actual, expected, name=""):
    assert_allclose(actual, expected, rtol=1e-5, err_msg=name)


@pytest.fixture
def infer_model(load_model, infer_table):
    def compute_table(name, **options):
        frame, answer = load_model(name)
        options = {"loss": answer["loss"]} | OPTIONS[name] | options
        return infer_table(frame, answer["formula"], **options), answer

    return compute_table


@pytest.mark.parametrize("name", OPTIONS)
def test_default_table_matches_r(infer_model, name):
    table, answer = infer_model(name)
    assert table.terms == tuple(answer["terms"])
    for key in ATTRIBUTES.keys() & answer.keys():
        assert_close(getattr(table, ATTRIBUTES[key]), answer[key], key)
    for key in VARIANTS.keys() & answer.keys():
        assert_close(infer_model(name, **VARIANTS[key])[0].stderr, answer[key], key)
    for parameter, value in table.fit.auxiliary_params.items():
        assert_close(value, answer[parameter], parameter)
        assert_close(table.auxiliary_stderr[parameter], answer[f"{parameter}_stderr"], parameter)
    assert table.interval_method == ("profile" if "firth" in name else "wald")


def test_quasi_poisson_has_t_tests(infer_model):
    table, answer = infer_model("insurance_poisson", covariance="quasi")
    assert_close(table.p_value, answer["p_quasi"])
    assert_close(table.rate_ratios.estimate, np.exp(answer["coef"]))


@pytest.mark.parametrize("name", ["birthwt_inference", "endometrial_firth"])
def test_profile_intervals_match_r(infer_model, name):
    table, answer = infer_model(name, interval_method="profile")
    assert_close([table.lower, table.upper], [answer["profile"][end] for end in ("lower", "upper")])


def test_firth_fit_has_penalized_likelihood_ratio_tests(infer_model):
    table, answer = infer_model("endometrial_firth")
    expected = pd.DataFrame(answer["penalized_lr_tests"])
    assert_close([table.statistic**2, table.p_value], [expected.statistic, expected.p])
    assert_close(table.test_terms().statistic, expected.statistic[1:])
    assert "(1.84 to 2.58e+03)" in str(table)
    assert "profile likelihood, because" in str(table)


def test_term_tests_match_car(infer_model):
    table, answer = infer_model("birthwt_inference")
    tests, expected = table.test_terms(), pd.DataFrame(answer["lr_tests"]["type2"])
    assert tests.terms == tuple(expected.term)
    assert_close([tests.statistic, tests.df, tests.p_value], expected[["statistic", "df", "p"]].T)
    # Robust errors select Wald's test, for which R's answer uses the model's covariance.
    covariance = table._estimation.covariance._replace(likelihood_scale=np.nan)
    object.__setattr__(table._estimation, "covariance", covariance)
    assert_close(table.test_terms().statistic, pd.DataFrame(answer["wald_tests_type2"]).statistic)


def test_marginal_effects_and_influence_match_r(infer_model):
    table, answer = infer_model("birthwt_inference")
    effects, expected = table.get_marginal_effects(), pd.DataFrame(answer["effects"])
    assert effects.terms == tuple(expected.term)
    assert_close([effects.estimate, effects.stderr], [expected.effect, expected.stderr])
    expected = [answer[key] for key in ("leverage", "cooks", "pearson", "deviance_residual")]
    assert_close(np.array(table.get_influence())[:4, :5], expected)


def test_spline_band_matches_r(infer_model):
    table, answer = infer_model("saheart_splines")
    band = table.predict(pd.DataFrame(answer["new_rows"]))
    assert_close(band.estimate, answer["new_predicted"])
    assert_close((logit(band.upper) - logit(band.lower)) / 3.919928, answer["new_link_stderr"])
