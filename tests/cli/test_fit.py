import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax._utils.messages import Message, Option
from lr_jax.cli import problem_setup
from lr_jax.cli.messages import format_message
from lr_jax.io.text_source import TextSource

FIT = "fit loans.csv --target late"


def make_design(loans):
    return np.column_stack([np.ones(len(loans)), loans.x, loans.home == "rent"])


@pytest.mark.parametrize("flags", ["", "--stream", "--optimizer lbfgs", "--optimizer newton"])
def test_fit_matches_statsmodels(cli, loans, flags):
    expected = sm.Logit(loans.late == "yes", make_design(loans)).fit(disp=0)
    result = cli(f"{FIT} --json {flags}").json
    assert result["terms"] == ["Intercept", "x", "home[rent]"]
    assert (result["status"], result["n"], result["positive"]) == ("converged", 120, "yes")
    assert_allclose(result["coef"], expected.params, atol=1e-4)
    assert_allclose(result["stderr"], expected.bse, atol=1e-4)


@pytest.mark.parametrize("flags", ["descent", "adam --step 0.05 --precondition"])
def test_first_order_optimizers_reach_the_minimum(cli, loans, flags):
    expected = sm.Logit(loans.late == "yes", make_design(loans)).fit(disp=0)
    result = cli(f"{FIT} --json --optimizer {flags}").json
    assert result["n_iter"] > 10  # more than Newton's method would take
    assert result["objective"] == pytest.approx(-expected.llf / 120, abs=1e-9)


@pytest.mark.parametrize("kind", ["HC0", "HC3"])
def test_robust_errors_without_intercept_match_statsmodels(cli, loans, kind):
    expected = sm.OLS(loans.x, 1.0 * (loans.home == "rent")).fit(cov_type=kind)
    flags = f"--target x --ignore late --no-intercept --covariance {kind}"
    result = cli(f"fit loans.csv {flags} --json").json
    assert result["terms"] == ["home[rent]"]
    assert_allclose([result["coef"], result["stderr"]], [expected.params, expected.bse])


def test_poisson_with_offset_and_weights_matches_statsmodels(cli, loans):
    rng = np.random.default_rng(1)
    visits, known, w = rng.poisson(2, 120), rng.random(120).round(2), rng.integers(1, 4, 120)
    loans.assign(late=visits, known=known, w=w).to_csv("loans.csv", index=False)
    assert "If 'late' is a count, give --loss poisson" in cli(FIT).out
    family = sm.families.Poisson()
    expected = sm.GLM(visits, make_design(loans), family, offset=known, freq_weights=w).fit()
    result = cli(f"{FIT} --loss poisson --offset known --weights w --json").json
    assert_allclose(result["coef"], expected.params, atol=1e-7)
    assert result["training"]["mean_deviance"] == pytest.approx(expected.deviance / w.sum())


@pytest.mark.parametrize(
    ("name", "values", "flags", "has_warning"),
    [
        ("case", np.random.default_rng(0).permutation(200)[:120], "", True),
        ("case", np.arange(120), "--stream", True),
        ("LoanId", np.arange(120) % 50 * 977, "", True),
        ("case", np.arange(120), "--columns x,case", False),
        ("paid", np.random.default_rng(0).choice(10**6, 120, replace=False), "", False),
        ("age", np.arange(120) % 50, "", False),
    ],
)
def test_an_identifier_is_used_with_a_warning(cli, loans, name, values, flags, has_warning):
    loans.assign(**{name: values}).to_csv("loans.csv", index=False)
    result = cli(f"{FIT} --json {flags}").json
    assert name in result["terms"]
    assert any(f"--ignore {name} leaves it out" in note for note in result["notes"]) == has_warning


def test_report_has_no_duplicate_lines(cli, loans):
    loans.assign(x=loans.x.where(loans.index > 2)).to_csv("loans.csv", index=False)
    out = cli(f"{FIT} --missing drop").out
    assert out.count("3 of 120 rows") == out.count("fit of late on 117 rows") == 1


def test_streamed_fit_is_evaluated(cli, loans, monkeypatch):
    whole, streamed = (cli(f"{FIT} --json {flag}").json for flag in ("--no-stream", "--stream"))
    assert streamed["training"]["confusion"] == whole["training"]["confusion"]
    monkeypatch.setattr("lr_jax.cli.fit.MAX_EVALUATED_CELL_COUNT", 180)
    sampled = cli(f"{FIT} --json --stream").json
    assert 40 < sampled["training"]["n"] < 80 and "random sample" in str(sampled["notes"])


def test_too_few_updates_is_status_1(cli, loans):
    output = cli(f"{FIT} --max-iter 1 --out m.json")
    assert output.status == 1 and "--max-iter" in output.err and not Path("m.json").exists()


def test_continuous_target_selects_quadratic_loss(cli, loans):
    output = cli("fit loans.csv --target X --columns HOME")
    assert "The loss is quadratic" in output.out and "120 rows" in output.out
    expected = sm.OLS(loans.x, make_design(loans)[:, ::2]).fit()
    result = cli("fit loans.csv --target x --ignore late --json").json
    assert_allclose(result["coef"], expected.params)
    assert result["training"]["r2"] == pytest.approx(expected.rsquared)


def test_large_files_are_streamed(cli, loans, monkeypatch):
    monkeypatch.setattr(problem_setup, "STREAMING_THRESHOLD_BYTES", 100)
    monkeypatch.setattr(lr, "read", None)
    assert cli(f"{FIT} --json").json["n"] == 120
    assert cli(f"{FIT} --holdout 0.2").is_rejected("--no-stream")


def test_holdout_is_stratified_and_cutoff_and_plots_are_saved(cli, loans):
    result = cli(f"{FIT} --json --holdout 0.25 --cutoff sensitivity=1 --plots p --out m.json").json
    assert (result["n"], result["holdout"]["n"]) == (90, 30)
    assert abs(sum(result["holdout"]["confusion"][1]) - (loans.late == "yes").sum() / 4) <= 1
    assert lr.load("m.json").cutoff == result["cutoff"] < 0.5
    assert Path("p/roc.png").read_bytes().startswith(b"\x89PNG")


def test_cross_validation_gives_the_optimum_at_its_strength(cli, loans):
    result = cli(f"{FIT} --json --l2 auto --folds 3").json
    X, coef = make_design(loans), np.array(result["coef"])
    slope = X.T @ (1 / (1 + np.exp(-X @ coef)) - (loans.late == "yes")) / 120
    assert result["l2"] > 0
    assert result["standardize"] == "l2"
    assert_allclose(slope + result["l2"] * coef * np.var(X, axis=0), 0, atol=1e-6)


def test_no_optimum_is_status_1_and_keeps_the_old_model(cli, loans):
    loans.assign(late=loans.x > 0).to_csv("loans.csv", index=False)
    Path("m.json").write_text(old := '{"format": "lr_jax model"}')
    output = cli(f"{FIT} --json --out m.json")
    assert (output.status, json.loads(output.out)["status"]) == (1, "separated")
    assert "--firth" in output.err and Path("m.json").read_text() == old


def test_an_input_is_never_overwritten(cli, loans):
    before = Path("loans.csv").read_bytes()
    Path("link").symlink_to("loans.csv")
    assert cli(f"{FIT} --out link").is_rejected("is an input")
    assert Path("loans.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("last_row", "flags", "cause"),
    [
        ("oops,own,no", "", "column 'x', row 121: 'oops'"),
        (",own,no", "", "(first at row 121). Pass --missing drop"),
        ("", "--ignore hom", "did you mean 'home'"),
        ("", "--positive maybe", "--positive maybe is not a label"),
        ("", "--weights late", "different columns"),
        ("", "--holdout 2", "between 0 and 1"),
        ("#REF!,own,no", "", "pass --na '#REF!'"),
        ("", "--ignore LATE", "leaves out the target"),
        ("", "--columns x --categorical home", "not among --columns"),
        ("", "--holdout 0.2 --seed -1", "--seed"),
        ("", "--optimizer adam --step 0", "positive"),
        ("", "--step 1", "--optimizer"),
        ("", "--l1 auto --l2 auto", "only one"),
    ],
)
def test_bad_input_is_one_line(cli, loans, last_row, flags, cause):
    Path("loans.csv").write_text(Path("loans.csv").read_text() + last_row)
    assert cli(f"{FIT} {flags}").is_rejected(cause)


def test_report_escapes_control_characters(cli, loans):
    loans.rename(columns={"x": "[red]\x1b[2J'\""}).to_csv("loans.csv", index=False)
    out = cli(FIT).out
    assert "[red]\\x1b[2J'\"" in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("option", "flags"),
    [
        (Option("decimal", ","), "--decimal ,"),
        (Option("categorical", ["zip code", "a,b"]), "--categorical 'zip code,\"a,b\"'"),
        (Option("na", ["1,5"]), "--na 1,5"),
        (Option("reference_levels", {"a": "x", "b": 2}), "--reference-levels a=x,b=2"),
        (Option("positive"), "--positive"),
        (Option("positive", "<=50K"), "--positive '<=50K'"),
        (Option("l2", 0.01), "--l2 0.01"),
        (Option("header", False), "--no-header"),
        (Option("exact_labels", True), "--exact-labels"),
        (Option("date_format", "%d/%m/%Y"), "--date-format %d/%m/%Y"),
    ],
)
def test_options_are_formatted_as_existing_flags(cli, option, flags):
    assert format_message(Message(option)) == flags
    manual = cli("fit --help").out + cli("predict --help").out
    assert all(flag in manual for flag in re.findall(r"--[\w-]+", flags))


@pytest.mark.parametrize(
    ("line", "shown", "unused_modules"),
    [("fit --help", "examples:", "jax|numpy"), (FIT, "AUC", "pandas.core|sklearn|matplotlib")],
)
def test_the_program_imports_only_what_it_needs(loans, monkeypatch, line, shown, unused_modules):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")  # which cannot spell the report's symbols
    command = [sys.executable, "-X", "importtime", "-m", "lr_jax", *line.split()]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert shown in output.stdout and not re.search(
        rf"\| +({unused_modules})$", output.stderr, re.M
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("admissions", "birthwt", "default", "endometrial", "esoph", "hsb", "insurance"),
        *("pima", "saheart", "spambase", "titanic", "ucb_admissions"),
    ],
)
def test_coefficients_match_r(cli, reference_data, name):
    r = json.loads((reference_data / "glm" / f"{name}.json").read_text())
    path = reference_data / "glm" / r["file"]
    flags = ["--target", r["target"], "--columns", ",".join(r["predictors"]), "--missing", "drop"]
    flags += ["--categorical", ",".join(r["categorical"])] + ["--firth"] * ("firth" in r["family"])
    flags += [
        word for key in ("positive", "weights") if r.get(key) for word in (f"--{key}", r[key])
    ]
    if "trials" in r:
        frame, path = pd.read_csv(path), "shares.csv"
        frame.assign(**{r["target"]: frame[r["target"]] / frame[r["trials"]]}).to_csv(path)
        flags += ["--loss", "logistic", "--weights", r["trials"]]
    if "exposure" in r:
        frame, path = pd.read_csv(path), "rates.csv"
        frame.assign(log=np.log(frame[r["exposure"]])).to_csv(path)
        flags += ["--loss", "poisson", "--offset", "log"]
    result = cli("fit --json", path, *flags).json
    assert result["terms"] == r["terms"]
    assert_allclose(result["coef"], r["coef"], rtol=1e-6, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "remedies", "n"),
    [
        ("Heart.csv", "--target AHD", ["--missing drop"], 297),
        ("bank.csv", "--target y", [], None),
        ("winequality-red.csv", "--target quality", [], 1599),
        ("student-dropout.csv", "--target Target", [], None),
        ("AirQualityUCI.csv", "--target T --na -200", ["--missing drop"], None),
        (
            "breast-cancer-data.csv",
            "--target diagnosis",
            ["--positive B", "--ignore id", "--l2 1e-4"],
            569,
        ),
        (
            "adult.data",
            "--target column15",
            ["--no-header", "--missing drop", "--positive '<=50K'", "--l2 1e-4"],
            None,
        ),
    ],
)
def test_irregular_files_fit_with_suggested_flags(cli, reference_data, name, flags, remedies, n):
    command = [f"fit --json {flags}", reference_data / "messy" / name]
    for remedy in remedies:
        output = cli(*command)
        assert output.status and remedy in output.err, output.err
        command += shlex.split(remedy)
    result = cli(*command).json
    assert result["status"] == "converged" and n in (None, result["n"])


def test_unique_id_column_is_rejected_unless_named(cli, loans):
    loans.sort_values("late").assign(id=np.arange(120)).to_csv("loans.csv", index=False)
    assert cli(f"{FIT} --l2 0.1 --out m.json").is_rejected("Pass --ignore id")
    assert not Path("m.json").exists()
    assert "id" in cli(f"{FIT} --l2 0.1 --columns x,id --json").json["terms"]


def test_error_names_empty_column_units_row_and_stray_label(cli, loans):
    loans.assign(remark=None).to_csv("empty.csv", index=False)
    output = cli("fit empty.csv --target late")
    assert output.is_rejected("so it is empty") and "--ignore remark" in output.err
    header, rows = Path("loans.csv").read_text().split("\n", 1)
    Path("units.csv").write_text(f"{header}\nkg,,\n{rows}")
    assert cli("fit units.csv --target late").is_rejected("If this row holds units, remove it")
    Path("units.csv").write_text(f"{header}\n-,,\n{rows}")
    assert cli("fit units.csv --target late").is_rejected("If it is a row of units, remove it")
    Path("stray.csv").write_text(f"{header}\n{rows}1,own.,no\n")
    output = cli("fit stray.csv --target late")
    assert re.search(r"'own\.'.*once.*row 121", output.err)


def test_exposure_matches_statsmodels_and_is_suggested_for_raw_offset(cli, loans):
    rng = np.random.default_rng(2)
    years = rng.uniform(1, 9, 120).round(1)
    visits = rng.poisson(0.3 * years)
    loans.assign(late=visits, years=years).to_csv("loans.csv", index=False)
    expected = sm.GLM(visits, make_design(loans), sm.families.Poisson(), exposure=years).fit()
    result = cli(f"{FIT} --loss poisson --exposure years --json --out m.json").json
    assert_allclose(result["coef"], expected.params, atol=1e-7)
    assert_allclose(cli("predict m.json loans.csv").get_numbers("prediction"), expected.mu, 1e-6)
    assert "pass --exposure years" in cli(f"{FIT} --loss poisson --offset years").out


@pytest.mark.parametrize("flags", ["", "--stream"])
def test_formula_matches_statsmodels(cli, loans, flags):
    frame = loans.assign(size=np.exp(loans.x), id=np.arange(120))
    frame.to_csv("loans.csv", index=False)
    is_own, is_late = loans.home == "own", loans.late == "yes"
    design = np.column_stack([np.ones(120), is_own, is_late, is_own & is_late])
    expected = sm.OLS(loans.x, design).fit()
    command = f"fit loans.csv --reference-levels home=rent --out m.json --json {flags} --formula"
    result = cli(command, "log(size) ~ home * late").json
    assert result["terms"] == ["Intercept", "home[own]", "late[yes]", "home[own]:late[yes]"]
    assert_allclose(result["coef"], expected.params)
    assert cli("evaluate m.json loans.csv --json").json["r2"] == pytest.approx(expected.rsquared)


@pytest.mark.parametrize(("text", "event_weight"), [("yes=3,no=1", 3), ("balanced", None)])
def test_class_weight_matches_statsmodels(cli, loans, text, event_weight):
    y = loans.late == "yes"
    weights = np.where(y, event_weight or (~y).sum() / y.sum(), 1)
    expected = sm.GLM(y, make_design(loans), sm.families.Binomial(), var_weights=weights).fit()
    result = cli(f"{FIT} --formula x+home --class-weight {text} --json").json
    assert_allclose(result["coef"], expected.params, atol=1e-6)


def test_streamed_text_is_parsed_once(cli, loans, monkeypatch):
    calls, iter_partitions = [], TextSource.iter_partitions
    monkeypatch.setattr(
        TextSource, "iter_partitions", lambda *a: calls.append(0) or iter_partitions(*a)
    )
    assert cli(f"{FIT} --stream --json").json["n"] == 120 and len(calls) == 1


@pytest.mark.parametrize("storage", ["--no-stream", "--stream"])
def test_cluster_column_is_no_predictor_and_sets_the_errors(cli, loans, storage):
    frame = loans.assign(branch=np.arange(120) // 5, w=np.linspace(1, 2, 120))
    frame.to_csv("branches.csv", index=False)
    flags = f"--target late --weights w --weight-type sampling --cluster branch {storage}"
    result = cli(f"fit branches.csv {flags} --json").json
    model = sm.GLM.from_formula(
        "I(1 * (late == 'yes')) ~ x + home",
        frame,
        family=sm.families.Binomial(),
        var_weights=frame.w,
    )
    with pytest.warns(Warning, match="var_weights"):
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": frame.branch}, tol=1e-12)
    assert result["terms"] == ["Intercept", "x", "home[rent]"]
    assert_allclose(result["stderr"], expected.bse.iloc[[0, 2, 1]] * (117 / 119) ** 0.5, rtol=1e-6)
    assert "--weight-type sampling" in cli("fit branches.csv --target late --weights w").out
