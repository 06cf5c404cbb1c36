import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lr_jax import metrics

METRICS = [
    metrics.confusion,
    metrics.roc,
    metrics.precision_recall,
    metrics.calibration,
    metrics.log_loss,
    metrics.brier,
    metrics.choose_cutoff,
]
P = [0.2, 0.7, 0.4]


@pytest.mark.parametrize("container", [list, np.array, lambda v: np.c_[v], pd.Series, pl.Series])
@pytest.mark.parametrize("y", [[0, 1, 1], [-1, 1, 1], [False, True, True], ["no", "yes", "yes"]])
def test_metrics_accept_containers_and_known_binary_labels(container, y):
    score = metrics.brier(container(y), container(P), weights=container([1, 2, 1]))
    assert score == pytest.approx((0.04 + 2 * 0.09 + 0.36) / 4)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("y", "p", "options", "message"),
    [
        ([1, 1, 1], P, {}, "only one class"),
        ([0, 1, 2], P, {}, "3 classes"),
        (["ok", "fraud", "ok"], P, {}, "positive="),
        ([1, np.nan, 1], P, {"positive": 1}, "missing label in row 1"),
        (pl.Series(["yes", None, "no"]), P, {}, "missing"),
        (["yes", np.nan, "no"], P, {}, "missing label in row 1"),
        (pd.Series(["yes", np.nan, "no"], dtype=object), P, {}, "missing label in row 1"),
        (np.ma.array([0, 1, 1], mask=[0, 1, 0]), P, {}, "missing label in row 1"),
        (np.ma.array(["no", "yes", "no"], mask=[0, 1, 0]), P, {}, "missing label in row 1"),
        ([0, 1, 1], np.ma.array(P, mask=[0, 0, 1]), {}, "missing .* row 2"),
        ([0, 1, 1], P, {"weights": np.ma.array(P, mask=[0, 0, 1])}, "weights has a missing"),
        ([0, 1, 1], [0.1, np.inf, 0.2], {}, "infinite at row 1"),
        (pd.Series([0, 1, 1], index=[2, 0, 1]), pd.Series(P), {}, "index in another order"),
        ([0, 1, 1], pd.Series(P), {"weights": pd.Series(P)[::-1]}, "index in another order"),
        (["yes", "Yes", "yes"], P, {"positive": "yes"}, "exact_labels=True"),
        ([0, 1, 1], P, {"weights": [1e308] * 3}, "too large"),
        ([], [], {}, "no rows"),
        ([0, 1], P, {}, "y has 2 rows and .* has 3"),
        ([0, 1, 1], [0.1, 0.2, np.nan], {}, "NaN.* row 2"),
        ([0, 1, 1], np.c_[P, P], {}, "one value for each row|must sum to 1"),
        ([0, 1, 1], P, {"weights": [1, -1, 1]}, "not be negative, but row 1"),
        ([0, 1, 1], P, {"weights": [0, 0, 0]}, "all zero"),
        ([0, 1, 1], P, {"weights": [1, 1]}, "weights has 2"),
    ],
)
def test_metrics_reject_invalid_input(metric, y, p, options, message):
    with pytest.raises(ValueError, match=message):
        metric(y, p, **options)


def test_labels_and_positive_match_as_in_a_fit():
    expected = metrics.brier([0, 1, 1], P)
    assert metrics.brier(["ok", "Fraud", " fraud"], P, positive="FRAUD") == expected
    assert metrics.brier(["a", "A", "A"], P, positive="A", exact_labels=True) == expected
    assert (
        metrics.brier(pd.Categorical(["no", "yes", "yes"], ["maybe", "no", "yes"]), P) == expected
    )


def test_errors_carry_argument_and_row():
    with pytest.raises(ValueError, match="score NaN") as caught:
        metrics.roc([0, 1, 1], [0.1, 0.2, np.nan])
    assert (caught.value.argument, caught.value.row) == ("scores", 2)


def test_text_scores_raise_type_error():
    with pytest.raises(TypeError, match="p must hold numbers"):
        metrics.confusion(["no", "yes"], ["no", "yes"])


def test_importing_metrics_loads_no_heavy_library():
    code = "import sys, lr_jax.metrics; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "sklearn", "scipy", "matplotlib"} & set(loaded)
