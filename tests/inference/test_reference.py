"""Against R's answers and NIST's certified values."""

import json

import numpy as np
import pandas as pd
import pytest

import lr_jax as lr

TABLES = (
    "admissions birthwt default endometrial esoph hsb insurance pima saheart spambase titanic "
    "ucb_admissions"
)
DIGITS = dict.fromkeys(["Norris", "Pontius", "NoInt1", "NoInt2", "Longley"], 9)
DIGITS |= {"Filip": 7, "Wampler1": 9, "Wampler2": 9, "Wampler3": 9, "Wampler4": 9, "Wampler5": 9}


def create_problem(frame, answer):
    y, options = frame[answer["target"]], {}
    if "trials" in answer:
        y, options = y / frame[answer["trials"]], {"weights": frame[answer["trials"]]}
    if "weights" in answer:
        options = {"weights": frame[answer["weights"]]}
    if "exposure" in answer:
        options = {"offset": np.log(frame[answer["exposure"]])}
    return lr.Problem(
        frame[answer["predictors"]],
        y,
        {"multinomial": "softmax", "poisson": "poisson"}.get(answer["family"], "logistic"),
        positive=answer["positive"],
        categorical=answer["categorical"],
        firth=answer["family"] == "binomial_firth",
        missing="drop",
        **options,
    )


@pytest.mark.parametrize("name", TABLES.split())
def test_tables_match_r(reference_data, name):
    answer = json.loads((reference_data / "glm" / f"{name}.json").read_text())
    problem = create_problem(pd.read_csv(reference_data / "glm" / answer["file"]), answer)
    answer |= answer.get("expanded", {})
    fit = lr.minimize(problem)
    # Profiles of spambase's rare words take seconds, and change nothing that is checked.
    table = lr.infer(problem, fit, interval_method="wald" if name == "spambase" else "auto")
    assert table.interval_method == ("profile" if name == "endometrial" else "wald")
    assert table.terms == tuple(answer["terms"])
    assert (abs(table.coef - answer["coef"]) / answer["stderr"]).max() < 1e-6
    np.testing.assert_allclose(table.stderr, answer["stderr"], rtol=1e-6)
    for key in {"deviance", "null_deviance", "loglik", "aic", "df_residual"} & answer.keys():
        assert getattr(table, key) == pytest.approx(answer[key], rel=1e-8), key
    if "stderr_hc0" in answer and "trials" not in answer:
        for covariance in ("HC0", "HC3"):
            robust = lr.infer(problem, fit, covariance).stderr
            np.testing.assert_allclose(robust, answer[f"stderr_{covariance.lower()}"], rtol=1e-6)


@pytest.mark.parametrize(("name", "digits"), DIGITS.items())
def test_standard_errors_match_nist(reference_data, name, digits):
    answer = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    values = np.loadtxt(reference_data / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = values[:, 1:] ** np.arange(1, 1 + (answer["degree"] or 1))
    problem = lr.Problem(X, values[:, 0], "quadratic", intercept=answer["intercept"])
    table = lr.infer(problem, lr.minimize(problem))
    exact = answer["residual_sd"] == 0  # NIST then counts the digits of the absolute error
    close = {"rtol": 10.0**-digits, "atol": exact * 10.0**-digits}
    np.testing.assert_allclose(table.stderr, answer["stderr"], **close)
    np.testing.assert_allclose(table.sigma, answer["residual_sd"], **close)
    np.testing.assert_allclose(table.r2, answer["r2"], **close)
