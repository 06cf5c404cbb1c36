"""Clusters, profiles, joint tests, marginal effects, influence and error propagation."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import chi2

import lr_jax as lr

RNG = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {"x": RNG.normal(size=120), "w": RNG.uniform(1, 3, 120), "g": RNG.choice(list("abc"), 120)}
)
FRAME["site"] = RNG.integers(0, 25, 120)
FRAME["y"] = FRAME.x + (FRAME.g == "b") + RNG.normal(size=120)
FRAME["count"] = RNG.poisson(np.exp(1 + FRAME.x / 2))
FRAME["event"] = (FRAME.y > 0.5) * 1
FRAME["grade"] = np.digitize(FRAME.y, [-0.5, 1])
X = FRAME[["x", "w"]].to_numpy()


def test_clustered_errors_and_wald_tests_match_statsmodels(infer_table):
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index < 3))
    options = {"missing": "drop", "cluster_labels": "site"}
    table = infer_table(frame, "y ~ g + x", "quadratic", **options)
    groups = {"groups": frame.site[3:]}
    expected = smf.ols("y ~ g + x", frame).fit(cov_type="cluster", cov_kwds=groups, use_t=True)
    assert_allclose([table.stderr, table.p_value], [expected.bse, expected.pvalues])
    p_value = expected.f_test(np.eye(4)[1:3]).pvalue
    reduced = infer_table(frame, "y ~ x", "quadratic", **options)
    assert_allclose(
        [table.test_terms().p_value[0], lr.compare_nested_models(reduced, table).p_value], p_value
    )


def test_clusters_span_blocks_and_storages(infer_table, tmp_path):
    """Repeating every row within its cluster adds no information."""
    expected = infer_table(X, FRAME.event, cluster_labels=FRAME.site).stderr
    rows = np.tile(np.arange(120), 1500)
    labels = np.char.add("site ", FRAME.site.to_numpy(str))[rows]
    table = infer_table(
        scipy.sparse.csr_array(X[rows]), FRAME.event.to_numpy()[rows], cluster_labels=labels
    )
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    streamed = infer_table(lr.scan(tmp_path / "rows.csv"), "event ~ x + w", cluster_labels="site")
    assert_allclose([table.stderr, streamed.stderr], [expected] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cluster_labels": [1, 2]}, "has 2 rows, but X has 120"),
        ({"cluster_labels": np.ones(120)}, "at least two"),
        ({"cluster_labels": "town"}, "no column 'town'"),
        ({"cluster_labels": FRAME.site.mask(FRAME.index == 7)}, "missing label in row 7"),
        ({"cluster_labels": FRAME.site[::-1]}, "another order"),
        ({"cluster_labels": "site", "covariance": "model"}, "HC0"),
        ({"covariance": "HC1", "interval_method": "profile"}, "trust the likelihood"),
        ({"interval_method": "exact"}, "interval_method must"),
    ],
)
def test_invalid_options_are_rejected(infer_table, options, reason):
    with pytest.raises(ValueError, match=reason):
        infer_table(FRAME, "event ~ x", **options)


def test_least_squares_profile_is_the_t_interval(infer_table):
    wald, profile = (
        infer_table(FRAME, "y ~ x + g", "quadratic", interval_method=method)
        for method in ("wald", "profile")
    )
    assert_allclose(
        [profile.lower, profile.upper, profile.p_value],
        [wald.lower, wald.upper, wald.p_value],
        rtol=1e-6,
    )


@pytest.mark.parametrize("loss", ["softmax", "ordinal"])
def test_two_classes_have_the_logistic_profile_and_effects(infer_table, loss):
    actual, expected = (
        infer_table(X, FRAME.event, name, interval_method="profile") for name in (loss, "logistic")
    )
    assert_allclose(actual.upper.ravel()[-2:], expected.upper[1:], rtol=1e-6)
    assert_allclose(actual.get_marginal_effects().stderr[1], expected.get_marginal_effects().stderr)
    assert_allclose(actual.predict(X).lower[:, 1], expected.predict(X).lower)
    assert_allclose(actual.get_influence().leverage, expected.get_influence().leverage)


def test_term_tests_of_least_squares_are_type_two_f_tests(infer_table):
    tests = infer_table(FRAME, "y ~ g * x + w", "quadratic").test_terms()
    expected = sm.stats.anova_lm(smf.ols("y ~ g * x + w", FRAME).fit(), typ=2).loc[
        list(tests.terms)
    ]
    assert_allclose([tests.statistic / tests.df, tests.p_value], [expected.F, expected["PR(>F)"]])
    assert "g:x" in str(tests)


def test_nested_models_may_have_different_terms(infer_table):
    reduced, full = (
        infer_table(FRAME, f"count ~ {terms}", "poisson") for terms in ("x", "bs(x, df=4)")
    )
    result = lr.compare_nested_models(reduced, full)
    assert_allclose([result.df, result.p_value], [3, chi2.sf(reduced.deviance - full.deviance, 3)])
    for other, reason in [
        (infer_table(FRAME, "count ~ w", "poisson"), "cannot represent the term 'w'"),
        (infer_table(FRAME[1:], "count ~ x", "poisson"), "different rows"),
        (infer_table(FRAME, "grade ~ x", "poisson"), "different targets"),
        (infer_table(FRAME, "count ~ x", "quadratic"), "same loss"),
        (full, "fewer parameters"),
    ]:
        with pytest.raises(ValueError, match=reason):
            lr.compare_nested_models(other, full)


def test_marginal_effects_match_statsmodels(infer_table):
    for loss, y, model in (
        ("logistic", FRAME.event, sm.Logit),
        ("softmax", FRAME.grade, sm.MNLogit),
    ):
        expected = model(y, sm.add_constant(X)).fit(disp=0).get_margeff()
        for arguments in ((X, y), (FRAME, f"{y.name} ~ x + w")):
            effects = infer_table(*arguments, loss).get_marginal_effects()
            assert_allclose(
                [effects.estimate.T, effects.stderr.T],
                [expected.margeff, expected.margeff_se],
                rtol=1e-5,
            )


def test_ordinal_effects_sum_to_zero_over_classes(infer_table):
    table = infer_table(FRAME, "grade ~ x + g + I(w > 2)", "ordinal")
    effects = table.get_marginal_effects()
    assert effects.terms == ("x", "g[b]", "g[c]", "w")
    difference = table.fit.predict(FRAME.assign(g="b")) - table.fit.predict(FRAME.assign(g="a"))
    assert_allclose(effects.estimate[:, 1], difference.mean(axis=0))
    assert_allclose(effects.estimate.sum(axis=0), [0, 0, 0, np.nan], atol=1e-9)


def test_influence_of_least_squares_matches_statsmodels(infer_table):
    influence = infer_table(X, FRAME.y, "quadratic").get_influence()
    expected = sm.OLS(FRAME.y, sm.add_constant(X)).fit().get_influence()
    assert_allclose(
        influence[:4], [expected.hat_matrix_diag, expected.cooks_distance[0], *[expected.resid] * 2]
    )


def test_propagated_error_of_a_ratio(infer_table):
    table = infer_table(X[:, 0] + 5, FRAME.event)
    result = table.propagate_error(lambda params: {"midpoint": -params[1] / params[0][0]})
    intercept, slope = table.coef
    gradient = np.array([-1 / slope, intercept / slope**2])
    assert result.estimate["midpoint"] == pytest.approx(-intercept / slope)
    assert result.stderr["midpoint"] ** 2 == pytest.approx(
        gradient @ table.covariance_matrix @ gradient
    )
    with pytest.raises(TypeError, match="jax.numpy"):
        table.propagate_error(lambda params: np.exp(params[0]))


def test_users_likelihood_with_a_scale_has_the_errors_of_least_squares(infer_table):
    def compute_normal_nll(z, y, log_scale):
        return log_scale + ((y - z) / jnp.exp(log_scale)) ** 2 / 2

    loss = lr.Loss(
        compute_normal_nll, auxiliary_params={"log_scale": 0.0}, is_negative_log_likelihood=True
    )
    for covariance, factor in (("model", (117 / 120) ** 0.5), ("HC0", 1), ("HC3", 1)):
        actual, expected = (
            infer_table(X, FRAME.y, name, covariance=covariance) for name in (loss, "quadratic")
        )
        assert_allclose(actual.stderr, factor * expected.stderr, rtol=1e-7)
    assert infer_table(X, FRAME.y, loss).auxiliary_stderr["log_scale"] == pytest.approx(240**-0.5)


def test_table_pickle_round_trip(infer_table):
    table = infer_table(FRAME, "event ~ x + g")
    assert str(pickle.loads(pickle.dumps(table))) == str(table)
