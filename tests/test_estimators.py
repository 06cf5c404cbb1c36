import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import lr_jax as lr

RNG = np.random.default_rng(0)
ROW_COUNT = 60
X = RNG.normal(size=(ROW_COUNT, 3))
QUANTITY = X @ [1.0, -0.5, 0.0] + 1.5 * RNG.normal(size=ROW_COUNT)
LABELS = np.where(QUANTITY > 0.5, "fraud", "ok")
THREE_CLASSES = np.array(["10", "9", "a"])[np.digitize(QUANTITY, [-1, 1])]
FRAME = pd.DataFrame({"size": X[:, 0], "town": RNG.choice(["Ayr", "Ely", "Rye"], ROW_COUNT)})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lr_jax.FitWarning")  # the checks' tiny tables are separable
@parametrize_with_checks([lr.LinearRegression(), lr.LogisticRegression()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [LABELS, THREE_CLASSES])
@given(st.integers(0, 2**16), st.sampled_from([10, 1, 1 / 30]))
def test_logistic_alpha_translates_to_l2(y, seed, alpha):
    weights = np.random.default_rng(seed).random(ROW_COUNT)
    actual = lr.LogisticRegression(l2=alpha / weights.sum()).fit(X, y, weights)
    expected = linear_model.LogisticRegression(alpha=alpha, solver="newton-cg", tol=1e-10).fit(
        X, y, weights
    )
    assert_array_equal(actual.classes_, expected.classes_)
    assert_array_equal(actual.predict(X), expected.predict(X))
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-6, strict=True)
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("class_weight", ["balanced", {"fraud": 5.0}])
def test_class_weights_match_scikit_learns(class_weight):
    actual = lr.LogisticRegression(class_weight=class_weight).fit(X, LABELS)
    expected = linear_model.LogisticRegression(alpha=1e-12, class_weight=class_weight, tol=1e-10)
    assert_allclose(actual.coef_, expected.fit(X, LABELS).coef_, atol=1e-6)
    with pytest.raises(ValueError, match="class weights"):
        actual.summary(X, LABELS)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fit_intercept": False}, linear_model.LinearRegression(fit_intercept=False)),
        ({"l2": 2 * 3 / ROW_COUNT, "optimizer": lr.Newton()}, linear_model.Ridge(3)),
        ({"l1": 2 * 0.2}, linear_model.Lasso(0.2, tol=1e-12)),
        ({"l1": 0.15, "l2": 0.45}, linear_model.ElasticNet(0.3, l1_ratio=0.25, tol=1e-12)),
    ],
)
def test_alpha_translates_to_l1_and_l2(options, expected):
    actual = lr.LinearRegression(**options).fit(X, QUANTITY)
    assert_allclose(actual.predict(X), expected.fit(X, QUANTITY).predict(X), atol=1e-7)


def test_optimizer_options_are_passed_to_minimize():
    model = lr.LinearRegression(optimizer=lr.GradientDescent(0.1), max_iter=1, tol=0)
    assert_allclose(model.fit(X, QUANTITY).coef_, 0.1 * 2 * QUANTITY @ X / ROW_COUNT)


@pytest.mark.parametrize("frame", [FRAME, pl.DataFrame(FRAME.to_dict("list"))])
def test_summary_of_a_frame_with_text(frame):
    model = pickle.loads(pickle.dumps(lr.LogisticRegression().fit(frame, LABELS)))
    expected = smf.logit("y ~ size + town", FRAME.assign(y=(LABELS == "ok") * 1)).fit(disp=0)
    table = model.summary(frame, LABELS)
    assert table.terms == ("Intercept", "size", "town[Ely]", "town[Rye]")
    assert_allclose(table.stderr, expected.bse.iloc[[0, 3, 1, 2]])
    assert_allclose(model.predict_proba(frame)[:, 1], expected.predict())
    assert "the event is 'ok'" in str(table)
    assert model.feature_names_in_.tolist() == ["size", "town"]
    with pytest.raises(ValueError, match="not this problem's optimum"):
        model.summary(frame[:40], LABELS[:40])


def test_missing_values_and_unseen_levels_require_options():
    new = pd.DataFrame({"size": [np.nan], "town": ["Usk"]})
    with pytest.raises(ValueError, match="'Usk'"):
        lr.LinearRegression().fit(FRAME, QUANTITY).predict(new)
    model = lr.LinearRegression(missing="impute", unseen="baseline").fit(FRAME, QUANTITY)
    assert_allclose(model.predict(new), model.intercept_ + model.coef_[0] * X[:, 0].mean())


def test_class_with_zero_weight_is_excluded():
    model = lr.LogisticRegression().fit(X, THREE_CLASSES, THREE_CLASSES != "10")
    without = lr.LogisticRegression().fit(
        X[THREE_CLASSES != "10"], THREE_CLASSES[THREE_CLASSES != "10"]
    )
    assert model.classes_.tolist() == ["9", "a"]
    assert_allclose(model.coef_, without.coef_)


def test_predict_does_not_copy_x():
    model = lr.LinearRegression().fit(np.tile(np.eye(101, 100), (2, 1)), np.arange(202.0))
    large = np.ones((400_000, 100), np.float32)
    tracemalloc.start()
    model.predict(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes


@pytest.mark.slow
def test_grid_search_over_a_pipeline_in_two_processes():
    def run_search(model, name, values, **options):
        grid = {f"logisticregression__{name}": values}
        pipeline = make_pipeline(StandardScaler(), model)
        result = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", **options).fit(
            X, LABELS
        )
        return result.cv_results_["mean_test_score"]

    actual = run_search(lr.LogisticRegression(), "l2", [0.01, 1], n_jobs=2)
    expected = run_search(linear_model.LogisticRegression(tol=1e-10), "alpha", [0.3, 30])
    assert_allclose(actual, expected, rtol=1e-6)


TWO_BY_TWO_X = np.repeat([[0.0], [0], [1], [1]], [2, 6, 4, 2], axis=0)
TWO_BY_TWO_Y = np.repeat([1, 0, 1, 0], [2, 6, 4, 2])


def test_predictions_follow_edits_of_coef_and_intercept():
    model = lr.LogisticRegression().fit(TWO_BY_TWO_X, TWO_BY_TWO_Y)
    model.intercept_ += np.log(0.01)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(1 / 301)
    model.coef_[0, 0] = 0
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(1 / 301)
    assert model.fit_.predict([1]) == pytest.approx(1 / 301)
    model.coef_ = np.ones(2)
    with pytest.raises(ValueError, match="shapes"):
        model.predict([[0]])


def test_predict_uses_the_cutoff_of_the_fit():
    model = lr.LogisticRegression().fit(TWO_BY_TWO_X, TWO_BY_TWO_Y)
    assert model.predict([[0], [1]]).tolist() == [0, 1]
    model.fit_ = model.fit_.with_cutoff(0.2)
    assert model.predict([[0], [1]]).tolist() == [1, 1]


def test_dict_of_columns_and_scalar_weight_are_accepted():
    expected = lr.LinearRegression().fit(FRAME, QUANTITY)
    actual = lr.LinearRegression().fit(FRAME.to_dict("list"), QUANTITY, sample_weight=2.0)
    assert_allclose(actual.predict(FRAME.to_dict("records")), expected.predict(FRAME))
    assert actual.feature_names_in_.tolist() == ["size", "town"]


def test_balanced_weights_ignore_a_class_of_weight_zero():
    is_kept = THREE_CLASSES != "10"
    actual = lr.LogisticRegression(class_weight="balanced").fit(X, THREE_CLASSES, is_kept)
    expected = linear_model.LogisticRegression(alpha=0, class_weight="balanced", tol=1e-10)
    assert_allclose(actual.coef_, expected.fit(X[is_kept], THREE_CLASSES[is_kept]).coef_, atol=1e-6)


def test_rare_unseen_levels_do_not_fail_cross_validation():
    frame = FRAME.assign(town=["Usk", *FRAME.town[1:]])
    with pytest.warns(UserWarning, match="'Usk'.*no effect"):
        scores = cross_val_score(lr.LogisticRegression(l2=0.1), frame, LABELS, scoring="roc_auc")
    assert np.isfinite(scores).all()
    with pytest.raises(ValueError, match="'Usk'"):
        lr.LogisticRegression(unseen="error").fit(FRAME, LABELS).predict(frame)


def test_unseen_policy_survives_saving(tmp_path):
    model = lr.LinearRegression(unseen="baseline").fit(FRAME, QUANTITY)
    model.fit_.save(tmp_path / "model.json")
    record = {"size": 0.0, "town": "Usk"}
    assert lr.load(tmp_path / "model.json").predict(record) == pytest.approx(model.intercept_)


def test_select_from_model_selects_columns_of_a_frame():
    frame = FRAME.assign(noise=X[:, 2])
    y = 3.0 * (frame.town == "Rye") + frame["size"]
    selector = SelectFromModel(lr.LinearRegression(), threshold=0.1).fit(frame, y)
    assert selector.get_feature_names_out().tolist() == ["size", "town"]
    assert selector.transform(frame).shape == (ROW_COUNT, 2)


def test_formula_takes_its_response_from_y_or_from_the_frame():
    frame = FRAME.assign(cost=np.exp(QUANTITY))
    expected = smf.ols("np.log(cost) ~ size * town", frame).fit().predict()
    model = lr.LinearRegression(formula="log(cost) ~ size * town")
    assert_allclose(model.fit(frame).predict(FRAME), expected)
    with pytest.raises(ValueError, match="response, log\\(cost\\)"):
        model.fit(frame, frame.cost)
    model = lr.LinearRegression(formula="size * town").fit(frame, QUANTITY)
    assert_allclose(model.predict(frame), expected)
    classifier = lr.LogisticRegression(formula="label ~ .").fit(FRAME.assign(label=LABELS))
    assert_allclose(classifier.coef_, lr.LogisticRegression().fit(FRAME, LABELS).coef_)
