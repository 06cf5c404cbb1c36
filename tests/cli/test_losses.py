from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax.cli.arguments import LOSSES


@pytest.fixture
def visits(cli):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150).round(3)
    count = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x)))
    grade = np.array(["low", "middle", "high"])[np.digitize(count, [2, 5])]
    frame = pd.DataFrame({"x": x, "count": count, "grade": grade})
    frame.to_csv("visits.csv", index=False)
    return frame


def test_every_built_in_loss_is_offered():
    assert set(LOSSES) == set(lr.losses.BUILT_IN)


@pytest.mark.parametrize(
    ("flags", "loss", "metric"),
    [
        ("tweedie --power 1.2", "tweedie(1.2)", "mean_deviance"),
        ("quantile --quantile 0.9", "quantile(0.9)", "mean_loss"),
        ("huber --delta 2", "huber(2.0)", "mean_loss"),
        ("negative_binomial", "negative_binomial", "mean_deviance"),
    ],
)
def test_flags_set_the_loss(cli, visits, flags, loss, metric):
    report = cli(f"fit visits.csv --formula count~x --json --out m.json --loss {flags}").json
    expected = lr.minimize(lr.Problem(visits, "count ~ x", loss))
    assert report["loss"] == loss
    assert report.get("auxiliary_params", {}) == pytest.approx(expected.auxiliary_params)
    assert_allclose(
        cli("predict m.json visits.csv").get_numbers("prediction"), expected.predict(visits)
    )
    assert cli("evaluate m.json visits.csv --json").json[metric] == report["training"][metric]


def test_quantile_is_evaluated_against_the_best_constant(cli):
    # The groups' upper quartiles are 3 and 13, and the overall one is 12.
    Path("t.csv").write_text("x,y\n0,1\n0,2\n0,3\n1,11\n1,12\n1,13\n")
    assert cli("fit t.csv --target y --loss quantile --quantile 0.75 --out m.json").status == 0
    Path("t.csv").write_text("x,y\n0,1\n0,2\n0,4\n1,11\n1,12\n1,14\n")
    metrics = cli("evaluate m.json t.csv --json").json
    loss, null_loss = 2 * (0.25 * (2 + 1) + 0.75), 0.25 * (11 + 10 + 8 + 1) + 0.75 * 2
    assert "r2" not in metrics
    assert metrics["pseudo_r2"] == pytest.approx(1 - loss / null_loss)
    assert metrics["coverage"] == pytest.approx(4 / 6)


def test_ordinal_model_predicts_and_evaluates_its_classes(cli, visits):
    command = "fit visits.csv --formula grade~x --loss ordinal"
    assert cli(command).is_rejected("--classes")
    report = cli(f"{command} --classes low,middle,high --json --out m.json").json
    assert (report["terms"], report["classes"]) == (["x"], ["low", "middle", "high"])
    assert report["training"]["log_loss"] == pytest.approx(report["objective"])
    actual = cli("predict m.json visits.csv").get_numbers("probability[high]")
    assert_allclose(actual, lr.load("m.json").predict(visits)[:, 2])


def test_hinge_model_predicts_scores_and_labels(cli, loans):
    assert cli("fit loans.csv --target late --loss hinge --out m.json").status == 0
    result = cli("predict m.json loans.csv")
    assert (
        result.get_column("label")
        == np.where(result.get_numbers("score") >= 0, "yes", "no").tolist()
    )


def test_flag_of_another_loss_is_rejected(cli, visits):
    assert cli("fit visits.csv --formula count~x --power 1.2").is_rejected("--loss tweedie")
