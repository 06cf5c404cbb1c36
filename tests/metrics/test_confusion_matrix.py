import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from lr_jax import metrics


def test_confusion_matches_scikit_learn(scored_sample):
    y, p, weights = scored_sample
    result = metrics.confusion(y, p, 0.4, weights=weights)

    def approx_expected(metric, **options):
        return pytest.approx(metric(y, (p >= 0.4).astype(int), sample_weight=weights, **options))

    assert result.matrix == approx_expected(sk.confusion_matrix)
    assert result.sensitivity == result.recall == approx_expected(sk.recall_score)
    assert result.specificity == approx_expected(sk.recall_score, pos_label=0)
    assert result.precision == approx_expected(sk.precision_score)
    assert result.accuracy == approx_expected(sk.accuracy_score)
    assert result.balanced_accuracy == approx_expected(sk.balanced_accuracy_score)
    assert result.f1 == approx_expected(sk.f1_score)


def test_score_equal_to_cutoff_is_positive():
    y = ["fraud", "fraud", "fraud", "ok", "ok", "ok"]
    result = metrics.confusion(y, [0.9, 0.5, 0.7, 0.6, 0.8, 0.1], positive="fraud")
    assert (result.tp, result.fp, result.fn, result.tn) == (3, 2, 0, 1)
    lines = [line.split() for line in str(result).splitlines()]
    assert lines[0][:2] == ["Event", "'fraud',"]
    assert ["actual", "ok", "1", "2"] in lines
    assert ["precision", "0.6000"] in lines


def test_rate_with_zero_denominator_is_nan():
    result = metrics.confusion([0, 1], [0.1, 0.2])
    assert np.isnan(result.precision)
    assert result.f1 == 0


def test_repr_escapes_control_characters():
    assert "\x1b" not in str(metrics.confusion(["a", "\x1b[2J"], [0, 1], positive="\x1b[2J"))


def test_confusion_rejects_labels_as_scores_and_nan_cutoff():
    with pytest.raises(ValueError, match="p holds labels"):
        metrics.confusion([1, 2, 2], [1, 2, 1], positive=2)
    with pytest.raises(ValueError, match="cutoff is NaN"):
        metrics.confusion([0, 1], [0.1, 0.2], np.nan)


def test_multiclass_confusion_matches_scikit_learn():
    rng = np.random.default_rng(0)
    y, predicted = rng.choice(list("abcd"), (2, 200))
    weights = rng.random(200)
    result = metrics.multiclass_confusion(y, predicted, weights=weights)

    def approx_expected(metric, **options):
        return pytest.approx(metric(y, predicted, sample_weight=weights, **options))

    assert result.matrix == approx_expected(sk.confusion_matrix)
    assert result.recall == approx_expected(sk.recall_score, average=None)
    assert result.precision == approx_expected(sk.precision_score, average=None)
    assert result.accuracy == approx_expected(sk.accuracy_score)
    assert result.balanced_accuracy == approx_expected(sk.balanced_accuracy_score)


def test_multiclass_confusion_uses_union_of_classes():
    result = metrics.multiclass_confusion(["a", "c", "c"], ["b", "c", "b"])
    assert result.classes == ("a", "b", "c")
    assert result.matrix.tolist() == [[0, 1, 0], [0, 0, 0], [0, 1, 1]]
    assert result.balanced_accuracy == 0.25
    assert "predicted b" in str(result)


@pytest.mark.parametrize(
    ("predicted", "error", "message"),
    [
        (["0", "1"], TypeError, "unlike types"),
        ([0.2, 0.9], ValueError, "fractions"),
        ([0], ValueError, "lengths differ"),
    ],
)
def test_multiclass_confusion_rejects_invalid_predictions(predicted, error, message):
    with pytest.raises(error, match=message):
        metrics.multiclass_confusion([0, 1], predicted)


def test_multiclass_confusion_merges_labels_as_a_fit_does():
    result = metrics.multiclass_confusion(["Cat", "cat", "cat ", "dog"], ["Cat"] * 3 + ["dog"])
    assert (result.classes, result.accuracy) == (("Cat", "dog"), 1)
    assert metrics.multiclass_confusion(["Cat", "cat"], ["cat", "Cat"]).accuracy == 0
    assert metrics.multiclass_confusion(["A", "b"], ["a", "b"], exact_labels=True).accuracy == 0.5


def test_multiclass_confusion_rejects_spellings_that_may_be_distinct():
    with pytest.raises(ValueError, match="exact_labels=True"):
        metrics.multiclass_confusion(["AA", "Aa", "aa", "b"] * 5, ["AA", "b"] * 10)


def test_multiclass_confusion_rejects_too_many_labels():
    with pytest.raises(ValueError, match="20,000 distinct labels; the limit is 2,000"):
        metrics.multiclass_confusion(np.arange(20_000), np.arange(20_000))


def test_repr_of_many_classes_lists_lowest_recalls():
    y = np.arange(1000)
    lines = str(metrics.multiclass_confusion(y, np.where(y == 77, 0, y))).splitlines()
    assert lines[2].split() == ["77", "1", "0.0000", "nan"]
    assert len(lines) < 30


def test_multiclass_confusion_keeps_declared_order():
    y = pd.Categorical(["high", "low", "mid", "mid"], ["none", "low", "mid", "high"], ordered=True)
    result = metrics.multiclass_confusion(y, ["high", "low", "mid", "high"])
    assert result.classes == ("low", "mid", "high")
    assert result.matrix.tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 1]]
