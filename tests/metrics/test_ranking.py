import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from lr_jax import metrics


def test_auc_counts_ties_as_half():
    result = metrics.roc([1, 1, 0, 1, 0, 0], [0.9, 0.6, 0.6, 0.6, 0.2, 0.1])
    assert result.auc == pytest.approx(8 / 9, abs=1e-15)
    # Placements are 1, 5/6, 5/6 for the positives and 2/3, 1, 1 for the negatives.
    assert result.stderr**2 == pytest.approx(1 / 324 + 1 / 81)
    assert result.interval == pytest.approx((8 / 9 - 1.959964 * 5**0.5 / 18, 1))
    assert str(result) == "ROC for event 1: AUC 0.8889 (95% interval 0.6454 to 1.0000)"


def test_auc_ranks_large_linear_predictors():
    assert metrics.roc([0, 0, 1, 1], [38, 39, 41, 42]).auc == 1


def test_roc_matches_scikit_learn(scored_sample):
    y, p, weights = scored_sample
    result = metrics.roc(y, p, weights=weights)
    expected = sk.roc_curve(y, p, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose([result.fpr, result.tpr, result.thresholds], expected, atol=1e-13)
    assert result.auc == pytest.approx(sk.roc_auc_score(y, p, sample_weight=weights), abs=1e-13)


def test_precision_recall_matches_scikit_learn(scored_sample):
    y, p, weights = scored_sample
    result = metrics.precision_recall(y, p, weights=weights)
    precision, recall, thresholds = sk.precision_recall_curve(y, p, sample_weight=weights)
    np.testing.assert_allclose(result.precision, precision[-2::-1])
    np.testing.assert_allclose(result.recall, recall[-2::-1])
    np.testing.assert_array_equal(result.thresholds, thresholds[::-1])
    expected = sk.average_precision_score(y, p, sample_weight=weights)
    assert result.average_precision == pytest.approx(expected)
    assert result.prevalence == pytest.approx(np.average(y, weights=weights))
    assert f"{expected:.4f}" in str(result)


rows = st.lists(st.tuples(st.integers(-4, 4), st.integers(1, 3)), min_size=2, max_size=12)


@given(rows, rows)
def test_weighted_auc_and_delong_variance_match_definition(positives, negatives):
    high, low = (np.repeat(*np.transpose(part)) for part in (positives, negatives))
    wins = (np.sign(high[:, None] - low) + 1) / 2
    variance = wins.mean(1).var(ddof=1) / len(high) + wins.mean(0).var(ddof=1) / len(low)
    scores, weights = np.transpose(positives + negatives)
    result = metrics.roc([1] * len(positives) + [0] * len(negatives), scores, weights=weights)
    assert (result.auc, result.stderr**2) == pytest.approx((wins.mean(), variance))


def test_auc_interval_is_nan_for_tiny_weights():
    result = metrics.roc([0, 1, 0, 1], [1, 2, 3, 4], weights=[1e-200] * 4)
    assert result.auc == pytest.approx(0.75)
    assert np.isnan(result.interval).all()
    assert "too few rows" in str(result)


def test_roc_rejects_zero_weight_class_and_invalid_level():
    with pytest.raises(ValueError, match="only one class of positive weight, 0"):
        metrics.roc([0, 0, 1], [1, 2, 3], weights=[1, 1, 0])
    with pytest.raises(ValueError, match="level"):
        metrics.roc([0, 1], [1, 2], level=95)


TABLES = "admissions birthwt default endometrial esoph pima saheart spambase titanic ucb_admissions"


@pytest.mark.parametrize("name", TABLES.split())
def test_auc_matches_r(reference_data, name):
    r = json.loads((reference_data / "glm" / f"{name}.json").read_text())
    frame = pd.read_csv(reference_data / "glm" / r["file"]).dropna()
    design = frame.assign(Intercept=1)
    for column in r["categorical"]:
        design = design.join(pd.get_dummies(frame[column].map(f"{column}[{{}}]".format)))
    z = (design[r["terms"]].to_numpy(float) @ r["coef"]).round(11)
    y, weights = frame[r["target"]], frame[r["weights"]] if r.get("weights") else None
    if "trials" in r:
        y, z, weights = np.repeat([1, 0], len(y)), np.r_[z, z], np.r_[y, frame[r["trials"]] - y]
    result = metrics.roc(y, z, weights=weights, positive=r["positive"])
    assert result.auc == pytest.approx(r["auc"], abs=1e-13)


@pytest.mark.parametrize("scores", [[1, 2, 3, 4], [4, 3, 2, 1], [1, 1, 1, 1]])
def test_auc_has_no_interval_when_variance_estimate_is_zero(scores):
    result = metrics.roc([0, 0, 1, 1], scores, weights=[1.1, 2.3, 0.7, 1.9])
    assert np.isnan(result.interval).all()
    assert "no interval" in str(result)
