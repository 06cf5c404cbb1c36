import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax

import lr_jax as lr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Z = X @ [0.8, -0.5] + 0.3
DESIGN = sm.add_constant(X)
Y = {
    "logistic": RNG.binomial(1, expit(Z)),
    "poisson": RNG.poisson(np.exp(Z)),
    "quadratic": Z + RNG.normal(size=60) * (1 + abs(X[:, 0])),
    "softmax": RNG.integers(0, 3, 60),
}
# A two-by-two table, whose log odds ratio has the variance 1/2 + 1/6 + 1/4 + 1/2.
INDICATOR, OUTCOMES, COUNTS = (
    np.array([0.0, 0, 1, 1]),
    np.array([1, 0, 1, 0]),
    np.array([2, 6, 4, 2]),
)
STDERR = np.sqrt([1 / 2 + 1 / 6, (1 / COUNTS).sum()])


def fit_table(X, y, loss="logistic", covariance="model", level=0.95, **options):
    problem = lr.Problem(X, y, loss, **options)
    return lr.infer(problem, lr.minimize(problem), covariance, level)


def fit_statsmodels(loss, **options):
    if loss == "quadratic":
        return sm.OLS(Y[loss], DESIGN).fit(use_t=True, **options)
    family = sm.families.Binomial() if loss == "logistic" else sm.families.Poisson()
    return sm.GLM(Y[loss], DESIGN, family).fit(tol=1e-14, **options)


@pytest.mark.parametrize(
    ("loss", "covariance"),
    [(loss, c) for loss in ("logistic", "poisson", "quadratic") for c in ("model", "HC0")]
    + [("quadratic", "HC3")],
)
def test_table_and_predictions_match_statsmodels(loss, covariance):
    table = fit_table(X, Y[loss], loss, covariance, level=0.9)
    reference = fit_statsmodels(loss, cov_type="nonrobust" if covariance == "model" else covariance)
    actual = [table.coef, table.stderr, table.statistic, table.p_value, table.lower, table.upper]
    expected = [
        reference.params,
        reference.bse,
        reference.tvalues,
        reference.pvalues,
        *reference.conf_int(0.1).T,
    ]
    assert_allclose(actual, expected, rtol=1e-6)
    assert table.loglik == pytest.approx(reference.llf)
    if loss == "quadratic":
        assert_allclose([table.r2, table.aic], [reference.rsquared, reference.aic + 2])
    else:
        assert_allclose([table.null_deviance, table.aic], [reference.null_deviance, reference.aic])
    band = reference.get_prediction(DESIGN)
    assert_allclose(table.predict(X), [band.predicted_mean, *band.conf_int(alpha=0.1).T], rtol=1e-6)


def test_observation_interval_matches_statsmodels():
    actual = fit_table(X, Y["quadratic"], "quadratic").predict(X, observation=True)
    assert_allclose(
        actual[1:], fit_statsmodels("quadratic").get_prediction(DESIGN).conf_int(obs=True).T
    )
    with pytest.raises(ValueError, match="needs the quadratic loss"):
        fit_table(X, Y["logistic"]).predict(X, observation=True)


@pytest.mark.parametrize("covariance", ["model", "HC0"])
def test_softmax_matches_statsmodels(covariance):
    table = fit_table(X, Y["softmax"], "softmax", covariance)
    kind = "nonrobust" if covariance == "model" else covariance
    reference = sm.MNLogit(Y["softmax"], DESIGN).fit(disp=0, cov_type=kind)
    assert_allclose([table.coef, table.stderr], [reference.params.T, reference.bse.T], rtol=1e-6)
    assert table.to_dict()["class"] == [1, 1, 1, 2, 2, 2]

    def compute_log_odds(flat):
        return logit(softmax(np.append(0, flat.reshape(2, 3) @ DESIGN[0])))

    params = table.coef.ravel()
    jacobian = (
        np.array(
            [compute_log_odds(params + h) - compute_log_odds(params - h) for h in 1e-6 * np.eye(6)]
        )
        / 2e-6
    )
    margin = 1.959963985 * np.sqrt(np.diag(jacobian.T @ reference.cov_params() @ jacobian))
    assert_allclose(
        table.predict(X[:1]).upper[0], expit(compute_log_odds(params) + margin), rtol=1e-6
    )


def test_softmax_of_two_classes_has_the_logistic_hc3():
    tables = [fit_table(X, Y["logistic"], loss, "HC3") for loss in ("softmax", "logistic")]
    assert_allclose(tables[0].stderr[0], tables[1].stderr)


def test_weights_are_frequencies_and_proportions_are_groups():
    weighted = fit_table(INDICATOR, OUTCOMES, weights=COUNTS)
    grouped = fit_table([0.0, 1], [2 / 8, 4 / 6], weights=[8, 6])
    outlier = fit_table([*INDICATOR, 1e12], [*OUTCOMES, 0], weights=[*COUNTS, 0], covariance="HC0")
    assert_allclose([weighted.stderr, grouped.stderr, outlier.stderr], [STDERR] * 3)
    assert_allclose(weighted.odds_ratios.estimate, [1 / 3, 6])
    assert grouped.deviance == pytest.approx(0, abs=1e-12)


@given(st.integers(0, 2**16), st.sampled_from(list(Y)), st.sampled_from(["model", "HC0", "HC3"]))
def test_stderr_is_equivariant_to_repeats_row_order_and_units(seed, loss, covariance):
    rng = np.random.default_rng(seed)
    weights, units = rng.integers(1, 3, 60), 10.0 ** rng.integers(-8, 9, 2)
    rows = rng.permutation(np.repeat(np.arange(60), weights))
    weighted = fit_table(X, Y[loss], loss, covariance, weights=weights)
    repeated = fit_table((X[rows] + 1e4) * units, Y[loss][rows], loss, covariance)
    assert_allclose(repeated.stderr[..., 1:] * units, weighted.stderr[..., 1:], rtol=1e-6)
    assert repeated.aic == pytest.approx(weighted.aic)


@pytest.mark.parametrize("covariance", ["model", "HC3"])
def test_every_storage_gives_the_same_table(tmp_path, covariance):
    path = tmp_path / "rows.csv"
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y["logistic"]}).to_csv(path, index=False)
    dense = fit_table(X, Y["logistic"], covariance=covariance)
    for source, y in ((scipy.sparse.csr_array(X), Y["logistic"]), (lr.scan(path), "y")):
        table = fit_table(source, y, covariance=covariance)
        assert_allclose(table.stderr, dense.stderr, rtol=1e-6)
        assert_allclose(table.predict(source), dense.predict(X), rtol=1e-6)
        assert table.null_deviance == pytest.approx(dense.null_deviance)


@pytest.mark.parametrize("loss", list(Y))
def test_null_deviance_is_that_of_a_fit_to_no_columns(loss):
    """The rows are sorted, so blocks differ in their means. The first rows have weight 0."""
    order = np.argsort(Y[loss]).repeat(5000)
    weights = np.repeat([0.0, 1, 2.5], [20_000, 140_000, 140_000])
    options = {"weights": weights, "weight_type": "frequency"}
    y = Y[loss][order] + (1e6 if loss == "quadratic" else 0)
    table = fit_table(np.tile(X, (5000, 1)), y, loss, **options)
    with pytest.warns(lr.FitWarning, match="aliased|constant"):
        null_table = fit_table(np.ones(len(y)), y, loss, **options)
    assert table.null_deviance == pytest.approx(null_table.deviance, rel=1e-8)


def test_multiple_blocks_match_statsmodels():
    table = fit_table(np.tile(X, (3000, 1)), np.tile(Y["logistic"], 3000), covariance="HC0")
    assert_allclose(
        table.stderr * 3000**0.5, fit_statsmodels("logistic", cov_type="HC0").bse, rtol=1e-4
    )


@pytest.mark.parametrize("second_column", [1 - INDICATOR, np.full(4, 0.1)])
def test_an_aliased_term_has_no_standard_error(second_column):
    with pytest.warns(lr.FitWarning):
        table = fit_table(np.column_stack([INDICATOR, second_column]), OUTCOMES, weights=COUNTS)
    assert_allclose(table.stderr, [*STDERR, np.nan])
    assert table.coef[2] == 0
    assert table.df_residual == 12
    assert "Aliased, and held at 0: 'x1'" in str(table)


def test_custom_loss_has_only_robust_errors():
    def compute_scaled_quadratic(z, y):
        return 3 * (z - y) ** 2

    table = fit_table(X, Y["quadratic"], compute_scaled_quadratic, "HC3")
    assert_allclose(table.stderr, fit_statsmodels("quadratic", cov_type="HC3").bse)
    assert np.isnan(table.aic)
    with pytest.raises(ValueError, match="not known to be a likelihood"):
        fit_table(X, Y["quadratic"], compute_scaled_quadratic)


@pytest.mark.filterwarnings("ignore::lr_jax.FitWarning")
@pytest.mark.parametrize(
    ("y", "options", "reason"),
    [
        (Y["logistic"], {"l2": 0.1}, "ridge"),
        (Y["logistic"], {"l1": 0.01}, "lasso"),
        (Z > 0, {}, "separated"),
        (
            Y["logistic"],
            {"weights": np.full(60, 1 / 60), "weight_type": "frequency"},
            "weights are frequencies",
        ),
        (Y["logistic"], {"weights": np.full(60, 1.5)}, "weight_type"),
        (Y["logistic"], {"weights": np.full(60, 2), "weight_type": "sampling"}, "no likelihood"),
        (Y["logistic"], {"weight_type": "survey"}, "weight_type must be"),
        (Y["logistic"], {"class_weight": "balanced"}, "class weights"),
        (Y["logistic"], {"loss": "hinge"}, "no curvature"),
        (expit(Z), {}, "numbers of trials"),
        (expit(Z), {"weights": np.full(60, 5), "covariance": "HC0"}, "each trial"),
        (Y["logistic"], {"firth": True, "covariance": "HC0"}, "firth"),
        (Y["logistic"], {"covariance": "HC9"}, "covariance must be"),
        (Y["logistic"], {"level": 95}, "level must"),
    ],
)
def test_unsupported_problems_are_rejected(y, options, reason):
    with pytest.raises(ValueError, match=reason):
        fit_table(X, y, **options)


def test_non_optimal_fit_is_rejected():
    problem = lr.Problem(X, Y["logistic"])
    with pytest.raises(ValueError, match="has not converged"):
        lr.infer(problem, lr.minimize(problem, max_iter=1, tol=0))
    for changes in ({"l2": 0.01}, {"X": X[1:], "y": Y["logistic"][1:]}, {"loss": "poisson"}):
        with pytest.raises(ValueError, match="not this problem's optimum"):
            lr.infer(problem, lr.minimize(problem.replace(**changes)))


def test_a_saturated_model_has_errors_only_if_its_likelihood_sets_the_variance():
    assert_allclose(fit_table([0, 1], [4, 9], "poisson").stderr ** 2, [1 / 4, 1 / 4 + 1 / 9])
    with pytest.raises(ValueError, match="no degrees of freedom"):
        fit_table([0, 1], [4, 9], "quadratic")


def test_non_optimal_fit_is_rejected_with_large_counts():
    fit = lr.minimize(lr.Problem([0, 1], [1e8, 2e8], "poisson"))
    with pytest.raises(ValueError, match="not this problem's optimum"):
        lr.infer(lr.Problem([0, 1], [1e8, 2.001e8], "poisson"), fit)


def test_an_exact_fit_has_no_p_values():
    table = fit_table(X, 0.1 + X[:, 0], "quadratic")
    assert np.isnan(table.p_value).all()
    assert_allclose(table.stderr, 0, atol=1e-14)


def test_hc3_is_rejected_at_leverage_one():
    with pytest.raises(ValueError, match="leverage 1"):
        fit_table(
            np.column_stack([X[:, 0], np.arange(60) == 0]), Y["quadratic"], "quadratic", "HC3"
        )


def test_narrow_odds_interval_is_printed_with_enough_digits():
    """The log odds ratio is log 6 ± 1.96·1.19 for 10,000 units."""
    assert "1.00018 (0.999946 to 1.00041)" in repr(
        fit_table(1e4 * INDICATOR, OUTCOMES, weights=COUNTS)
    )


def test_printed_forms_name_event_and_escape_text():
    frame = pd.DataFrame(X, columns=["<script>", "b\x1b[2J"])
    table = fit_table(frame, np.where(Y["logistic"], "<b>", "ok"), positive="<b>")
    assert "the event is '<b>'" in str(table)
    assert "\x1b" not in str(table)
    assert "&lt;script&gt;" in table._repr_html_()
    assert "<b>" not in table._repr_html_()
    assert table.to_frame()["stderr"].tolist() == table.stderr.tolist()
    assert table.to_frame("polars")["term"].to_list() == ["Intercept", *frame.columns]
