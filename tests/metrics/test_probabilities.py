import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from lr_jax import metrics


def test_log_loss_and_brier_match_scikit_learn(scored_sample):
    y, p, weights = scored_sample
    assert metrics.log_loss(y, p, weights=weights) == pytest.approx(
        sk.log_loss(y, p, sample_weight=weights)
    )
    assert metrics.brier(y, p, weights=weights) == pytest.approx(
        sk.brier_score_loss(y, p, sample_weight=weights)
    )


def test_log_loss_is_clipped_at_zero_probability():
    assert metrics.log_loss([0, 1], [0, 1]) == 0
    assert metrics.log_loss([0, 1], [1, 0]) == pytest.approx(52 * np.log(2))


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_weighted_calibration_matches_scikit_learn_on_repeated_rows(strategy):
    rng = np.random.default_rng(0)
    p, weights = rng.random(300), rng.permutation(np.tile([0, 1, 2], 100))
    y = rng.random(300) < p
    result = metrics.calibration(y, p, 5, strategy=strategy, weights=weights)
    expected = calibration_curve(y.repeat(weights), p.repeat(weights), n_bins=5, strategy=strategy)
    np.testing.assert_allclose([result.observed, result.predicted], expected)


def test_calibration_omits_empty_bins():
    result = metrics.calibration([0, 0, 1, 1], [0, 0.92, 0.96, 1], strategy="uniform")
    assert result.counts.tolist() == [1, 3]
    assert result.error == pytest.approx(0.22)
    assert str(result).splitlines()[-1].split() == ["0.9600", "0.6667", "3"]


@pytest.mark.parametrize("metric", [metrics.log_loss, metrics.brier, metrics.calibration])
def test_probability_metrics_reject_scores_outside_unit_interval(metric):
    with pytest.raises(ValueError, match="probabilities in"):
        metric([0, 1], [-2, 3])


@pytest.mark.parametrize(("option", "value"), [("bins", 0), ("bins", 10**9), ("strategy", "equal")])
def test_calibration_rejects_invalid_binning(option, value):
    with pytest.raises(ValueError, match=option):
        metrics.calibration([0, 1], [0.2, 0.8], **{option: value})


def test_default_bins_detect_miscalibration_of_a_rare_event():
    rng = np.random.default_rng(0)
    p = 0.0025 * rng.lognormal(-0.32, 0.8, 200_000)
    y = rng.random(len(p)) < p
    flattened = y.mean() + 0.01 * (p - p.mean())
    assert metrics.calibration(y, flattened).error > 1e-3 > 3 * metrics.calibration(y, p).error


def draw_class_probabilities(class_count):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(class_count), 200)
    return rng.choice(list("abcd")[:class_count], 200), probabilities, rng.random(200)


@pytest.mark.parametrize("class_count", [2, 4])
def test_scores_of_probability_matrix_match_scikit_learn(class_count):
    y, p, weights = draw_class_probabilities(class_count)
    expected = [f(y, p, sample_weight=weights) for f in (sk.log_loss, sk.brier_score_loss)]
    actual = [f(y, p, weights=weights) for f in (metrics.log_loss, metrics.brier)]
    assert actual == pytest.approx(expected)


def test_matrix_columns_are_named_by_classes_or_by_frame():
    y, p, _ = draw_class_probabilities(4)
    y, p = y[y != "b"], p[y != "b"]
    expected = pytest.approx(sk.log_loss(y, p, labels=list("abcd")))
    assert metrics.log_loss(y, p[:, ::-1], classes=np.array(list("DCBA"))) == expected
    assert metrics.log_loss(y, pd.DataFrame(p[:, ::-1], columns=list("dcba"))) == expected


def test_calibration_of_matrix_uses_top_class_or_positive():
    y, p, _ = draw_class_probabilities(4)
    is_correct = np.array(list("abcd"))[p.argmax(axis=1)] == y
    for positive, is_event, scores in [(None, is_correct, p.max(axis=1)), ("c", y == "c", p[:, 2])]:
        result = metrics.calibration(y, p, 5, positive=positive)
        expected = calibration_curve(is_event, scores, n_bins=5, strategy="quantile")
        np.testing.assert_allclose([result.observed, result.predicted], expected)


@pytest.mark.parametrize(
    ("y", "p", "options", "message"),
    [
        (["a", "c"], np.eye(3)[:2], {}, "3 columns, but the classes are 'a', 'c'"),
        (["a", "z"], np.eye(2), {"classes": ["a", "b"]}, "y has 'z' in row 1"),
        (["2", "10"], np.eye(2), {}, "sort differently"),
        ([0, 1], [[0.5, 0.5], [0.5, 0.4]], {}, "row 1 sums to 0.9"),
        ([0, 1], [[0.5, 0.5], [np.nan, 0.4]], {}, "NaN.* row 1"),
        ([0, 1], [[2, -1], [0, 1]], {}, "probabilities in"),
        ([0, 1], np.eye(2), {"positive": 2}, "not among"),
        ([0, 1], [0.2, 0.8], {"classes": [1, 0]}, "p is a vector"),
    ],
)
def test_invalid_probability_matrix_is_rejected(y, p, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.log_loss(y, p, **options)


@pytest.mark.parametrize("unused", [[], ["top"]])
def test_probability_matrix_needs_classes_if_declared_order_is_not_sorted(unused):
    classes = ["low", "mid", "high"]
    y, p = pd.Categorical(classes, classes + unused, ordered=True), 0.1 + 0.7 * np.eye(3)
    with pytest.raises(ValueError, match="declares the order.*classes=fit.classes"):
        metrics.log_loss(y, p)
    assert metrics.log_loss(y, p, classes=classes) == pytest.approx(-np.log(0.8))
