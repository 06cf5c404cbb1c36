import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import lr_jax as lr

STRENGTHS = np.array([0.01, 1.0, 0.1, 100.0])


def compute_scikit_learn_losses(X, y, folds):
    """Shape (strengths, folds), for folds that train on 48 rows."""
    models = [LogisticRegression(alpha=48 * s, solver="newton-cg", tol=1e-10) for s in STRENGTHS]
    pipelines = [make_pipeline(SimpleImputer(), model) for model in models]
    return -np.array(
        [cross_val_score(p, X, y, cv=folds, scoring="neg_log_loss") for p in pipelines]
    )


@pytest.mark.parametrize("case", ["plain", "imputed", "softmax"])
def test_losses_and_choices_match_scikit_learn(data, case):
    X, y = data[0].copy(), np.arange(60) % 3 if case == "softmax" else data[1]
    if case == "imputed":
        X[:12, 0] += 3  # so the first fold's mean is far from that of all rows
        X[::4, 0] = np.nan
    problem = lr.Problem(X, y, "softmax" if case == "softmax" else "logistic", missing="impute")
    cv = lr.cross_validate(problem, l2=STRENGTHS, folds=KFold(5))
    losses = compute_scikit_learn_losses(X, y, KFold(5))
    loss, stderr = losses.mean(axis=1), losses.std(axis=1, ddof=1) / 5**0.5
    np.testing.assert_allclose([cv.loss, cv.stderr], [loss, stderr], atol=1e-6)
    assert cv.best_strength == STRENGTHS[loss.argmin()]
    assert cv.one_se_strength == STRENGTHS[loss <= loss.min() + stderr[loss.argmin()]].max()
    for fit, l2 in ((cv.best, cv.best_strength), (cv.one_se, cv.one_se_strength)):
        np.testing.assert_allclose(fit.coef, lr.minimize(problem.replace(l2=l2)).coef, atol=1e-8)


@pytest.mark.parametrize(
    ("loss", "penalty"), [("logistic", "l2"), ("logistic", "l1"), ("softmax", "l2")]
)
def test_large_folds_match_single_fits(loss, penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(45_000, 20)).cumsum(axis=1)
    z = X @ rng.normal(0, 0.2, 20) + rng.logistic(size=len(X))
    y = np.digitize(z, [-1, 1] if loss == "softmax" else [0])
    train, test, strengths = np.arange(40_000), np.arange(40_000, len(X)), [0.1, 1e-2, 1e-4]
    cv = lr.cross_validate(lr.Problem(X, y, loss), folds=[(train, test)], **{penalty: strengths})
    fits = [lr.minimize(lr.Problem(X[train], y[train], loss, **{penalty: s})) for s in strengths]
    held_out = lr.Problem(X[test], y[test], loss)
    expected = [held_out.value(fit.coef, fit.intercept) for fit in fits]
    np.testing.assert_allclose(cv.loss, expected, rtol=2e-6)


def test_folds_are_seeded(data):
    first, repeated, other = (
        lr.cross_validate(lr.Problem(*data), l1="auto", seed=s) for s in (1, 1, 2)
    )
    assert (first.loss == repeated.loss).all() and (first.loss != other.loss).all()
    assert "best" in repr(first) and first.plot().get_xlabel() == "l1 penalty"


def test_folds_are_stratified(data):
    """With one event in each fold, the null model predicts the base rate in all of them."""
    cv = lr.cross_validate(lr.Problem(data[0], np.arange(60) < 5), l1=[1e3])
    assert cv.loss[0] == pytest.approx(-(np.log(1 / 12) + 11 * np.log(11 / 12)) / 12)
    assert cv.stderr[0] < 1e-12


def test_weights_count_as_repeated_rows_in_sparse_data(data):
    (X, y), counts, groups = data, 1 + (np.arange(60) < 4), np.arange(60) % 3
    splits = [(groups != k, groups == k) for k in range(3)]
    weighted = lr.Problem(sparse.csr_array(X), y, weights=counts)
    repeated = lr.Problem(X.repeat(counts, axis=0), y.repeat(counts))
    actual = lr.cross_validate(weighted, l2=STRENGTHS, folds=splits)
    expected = lr.cross_validate(
        repeated, l2=STRENGTHS, folds=GroupKFold(3), groups=groups.repeat(counts)
    )
    np.testing.assert_allclose(actual.loss, expected.loss, rtol=1e-7)


def test_a_level_unseen_in_training_counts_as_the_baseline(data):
    X, y = data
    frame = pd.DataFrame({"x": X[:, 0], "g": ["c", *"ab" * 29, "a"]})
    train, test = np.arange(10, 60), np.arange(10)
    cv = lr.cross_validate(lr.Problem(frame, y), l2=[0.1], folds=[(train, test)])
    fit = lr.minimize(lr.Problem(frame.iloc[train], y[train], l2=0.1))
    z = fit.decision_function(frame.iloc[test], unseen="baseline")
    assert cv.loss[0] == pytest.approx(np.mean(np.logaddexp(0, z) - y[test] * z))


def test_a_separated_strength_is_never_chosen(data):
    problem = lr.Problem(data[0], data[0][:, 0] > 0)
    with pytest.warns(lr.FitWarning, match="5 separated"):
        cv = lr.cross_validate(problem, l2=[0, 1])
    assert np.isnan(cv.loss[0]) and cv.best_strength == 1
    with pytest.raises(ValueError, match="no strength can be scored"):
        lr.cross_validate(problem, l2=[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 4}, "more than the 3 members of the class 'yes'"),
        ({"folds": 1}, "from 2"),
        ({"folds": 2.5}, "must be an integer"),
        ({"folds": [([0, 1], [1, 2])]}, "none in both"),
        ({"folds": [([0, 1], [99])]}, "positions"),
        ({"groups": np.arange(60)}, "needs a splitter"),
    ],
)
def test_invalid_folds_are_rejected(data, arguments, message):
    problem = lr.Problem(data[0], np.where(np.arange(60) < 3, "yes", "no"))
    with pytest.raises((ValueError, TypeError), match=message):
        lr.cross_validate(problem, l2=[1], **arguments)
