import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import lr_jax as lr
from lr_jax import metrics

CRITERIA = [
    ({}, lambda c: c.accuracy),
    ({"rule": "youden"}, lambda c: c.sensitivity + c.specificity),
    ({"fp_cost": 2, "fn_cost": 7}, lambda c: -2 * c.fp - 7 * c.fn),
    ({"fp_cost": 5}, lambda c: -5 * c.fp - c.fn),
    ({"sensitivity": 0.9}, lambda c: c.specificity if c.sensitivity >= 0.9 else -1),
    ({"rule": "f1"}, lambda c: c.f1),
]
# These criteria can be infeasible. The fp term breaks ties in sensitivity.
CONSTRAINED_CRITERIA = [
    ({"specificity": 0.8}, lambda c: c.tp - 1e-4 * c.fp if c.specificity >= 0.8 else -1),
    ({"precision": 0.6}, lambda c: c.tp - 1e-4 * c.fp if c.precision >= 0.6 else -1),
]


@pytest.mark.parametrize(("criterion", "objective"), CRITERIA + CONSTRAINED_CRITERIA)
def test_cutoff_matches_exhaustive_search(scored_sample, criterion, objective):
    y, p, weights = scored_sample
    cutoff = metrics.choose_cutoff(y, p, weights=weights, **criterion)
    assert cutoff.confusion == metrics.confusion(y, p, cutoff, weights=weights)
    best = max(objective(metrics.confusion(y, p, c, weights=weights)) for c in {*p, 1})
    assert objective(cutoff.confusion) == pytest.approx(best)


probabilities = st.lists(
    st.floats(0, 1) | st.sampled_from([0.3, 0.1 + 0.2, 1 - 2**-53]), min_size=1, max_size=6
)


@pytest.mark.parametrize("criterion", [criterion for criterion, _ in CRITERIA])
@given(positives=probabilities, negatives=probabilities)
def test_cutoff_is_in_unit_interval_and_stable_under_rounding(criterion, positives, negatives):
    y, p = [1] * len(positives) + [0] * len(negatives), np.array(positives + negatives)
    cutoff = float(metrics.choose_cutoff(y, p, **criterion))
    assert 0 <= cutoff <= 1
    for direction in (0, 1):
        np.testing.assert_array_equal(np.nextafter(p, direction) >= cutoff, p >= cutoff)


@pytest.mark.parametrize(
    ("y", "p", "expected"),
    [
        ([0, 0, 1, 1], [0.1, 0.2, 0.6, 0.9], 0.4),
        ([1, 0, 0, 0], [0.1, 0.2, 0.3, 0.4], 0.7),  # no positives at all
        ([1, 1, 1, 0], [0.1, 0.2, 0.3, 0.4], 0.05),  # all are positives
        ([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4], 0.15),  # the lower of two that tie
        ([0, 1, 1], [0.3, 0.1 + 0.2, 0.1 + 0.2], 0.15),  # one bit apart is no gap
        ([0, 0, 1, 1], [38, 39, 41, 42], 40),
    ],
)
def test_cutoff_is_midpoint_between_scores(y, p, expected):
    assert float(metrics.choose_cutoff(y, p)) == pytest.approx(expected)


def test_sensitivity_constraint_is_inclusive():
    y, p = [1, 0] + [1] * 9, np.linspace(0, 1, 11)
    cutoff = metrics.choose_cutoff(y, p, sensitivity=0.9, weights=[0.1] * 11)
    assert str(cutoff).startswith("Cutoff 0.15, for a sensitivity of at least 0.9")


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ({"rule": "f2"}, "'accuracy', 'youden' or 'f1'"),
        ({"precision": 0.5, "specificity": 0.9}, "only one"),
        ({"scale": "logit"}, "scale must be"),
        ({"rule": "youden", "sensitivity": 0.9}, "only one"),
        ({"fn_cost": -1}, "must be positive"),
        ({"sensitivity": 90}, "at most 1"),
    ],
)
def test_choose_cutoff_rejects_invalid_criteria(criterion, message):
    with pytest.raises(ValueError, match=message):
        metrics.choose_cutoff([0, 1], [0.2, 0.8], **criterion)


@pytest.mark.parametrize("criterion", [{"specificity": 0.3}, {"precision": 0.5}])
def test_constrained_cutoff_adds_no_needless_false_positive(criterion):
    cutoff = metrics.choose_cutoff([0, 0, 0, 1, 1], [0.1, 0.2, 0.3, 0.7, 0.9], **criterion)
    assert float(cutoff) == pytest.approx(0.5)


def test_unreachable_precision_reports_the_highest():
    with pytest.raises(ValueError, match="precision of 0.9; the highest is 0.6667"):
        metrics.choose_cutoff([0, 1, 1, 0], [0.1, 0.2, 0.3, 0.4], precision=0.9)


def test_scale_is_inferred_or_given():
    assert metrics.choose_cutoff([0, 1], [0.2, 0.8]).scale == "probability"
    assert metrics.choose_cutoff([0, 1], [-0.2, 0.8]).scale == "linear_predictor"
    assert (
        metrics.choose_cutoff([0, 1], [0.2, 0.8], scale="linear_predictor").scale != "probability"
    )
    with pytest.raises(ValueError, match="'probability' if p lies in"):
        metrics.choose_cutoff([0, 1], [-0.2, 0.8], scale="probability")


@pytest.fixture(scope="module")
def fitted_clouds():
    X, y = lr.datasets.gaussian_clouds()
    return lr.minimize(lr.Problem(X, y, "logistic")), X, y


def test_fit_converts_cutoff_chosen_on_linear_predictor(fitted_clouds):
    fit, X, y = fitted_clouds
    cutoff = metrics.choose_cutoff(y, fit.decision_function(X))
    assert fit.with_cutoff(cutoff).cutoff == pytest.approx(expit(float(cutoff)))
    assert fit.with_cutoff(cutoff).classify(X)[y == 0].sum() == cutoff.confusion.fp == 12


def test_confusion_rejects_cutoff_on_another_scale(fitted_clouds):
    fit, X, y = fitted_clouds
    z, p = fit.decision_function(X), fit.predict(X)
    with pytest.raises(ValueError, match="default cutoff is a probability"):
        metrics.confusion(y, z)
    with pytest.raises(ValueError, match="the cutoff is a probability"):
        metrics.confusion(y, z, metrics.choose_cutoff(y, p, sensitivity=0.95))
    with pytest.raises(ValueError, match="cutoff is on the linear predictor"):
        metrics.confusion(y, p, metrics.choose_cutoff(y, z))
    assert metrics.confusion(y, z, fit.threshold).sensitivity == 0.84
