import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import lr_jax as lr
from lr_jax.cli.outputs import write_tables


@pytest.fixture
def p(loans):
    return (
        smf.logit("y ~ x + home", loans.assign(y=1 * (loans.late == "yes"))).fit(disp=0).predict()
    )


def test_predictions_are_in_order_and_exact(cli, loans, model, p):
    output = cli("predict model.json loans.csv")
    assert_allclose(output.get_numbers("probability"), p, atol=1e-8)
    assert_array_equal(
        output.get_numbers("probability"), lr.load(model).predict(lr.scan("loans.csv"))
    )
    assert output.get_column("label") == list(np.where(p >= 0.5, "yes", "no"))
    assert list(output.get_numbers("row")) == list(range(1, 121))


def test_format_variant_gives_same_predictions(cli, loans, model):
    variant = (
        loans.assign(home=" " + loans.home.str.upper()).rename(columns=str.title).iloc[:, ::-1]
    )
    text = "\ufeffLoans\r\n\r\n" + variant.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    Path("new.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert cli("predict model.json new.csv.gz") == cli("predict model.json loans.csv")


def test_kept_columns_are_verbatim_with_formulas_escaped(cli, model):
    Path("new.csv").write_text("@id,x,home\n007,1.50,own\n=1+1,-2,rent\n")
    output = cli("predict model.json new.csv --keep @id,x")
    assert (output.get_column("'@id"), output.get_column("x")) == (["007", "'=1+1"], ["1.50", "-2"])
    assert cli("predict model.json new.csv --keep @id --out p.parquet").status == 0
    written = pd.read_parquet("p.parquet")
    assert list(written["@id"]) == ["007", "=1+1"]
    assert_array_equal(written.probability, output.get_numbers("probability"))


@given(st.lists(st.text("=+-@a1 ,\"'\t\n", min_size=1), min_size=1))
def test_written_text_round_trips_with_formulas_escaped(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("written") / "cells.csv.gz"
    write_tables(iter([pa.table({"cell": cells, "n": [0] * len(cells)})]), str(path))
    for cell, back in zip(cells, pd.read_csv(path, dtype=str).cell, strict=True):
        assert back in (cell, "'" + cell)
        assert back[0] not in "=+-@\t" or back[1:].replace(",", "", 1).isdigit()


def test_missing_value_markers_are_remembered_and_no_row_is_lost(cli, loans):
    assert cli("fit loans.csv --target late --na -200 --missing drop --out m.json").status == 0
    Path("new.csv").write_text("x,home,late\n-200,own,no\n1,NA,no\n1,own,yes\n")
    output = cli("predict m.json new.csv")
    assert list(np.isnan(output.get_numbers("probability"))) == [True, True, False]
    assert output.get_column("label")[:2] == ["", ""] and "2 of 3 rows" in output.err
    result = cli("evaluate m.json new.csv --json").json
    assert (result["n"], result["skipped"]) == (1, 2)


@pytest.mark.parametrize(("own", "rent"), [("007", "A7"), ("NA", "EU"), ("None", "Some")])
def test_single_level_column_is_read_as_labels(cli, loans, p, own, rent):
    coded = loans.replace({"home": {"own": own, "rent": rent}})
    coded.to_csv("coded.csv", index=False)
    assert cli("fit coded.csv --target late --text home --out m.json").status == 0
    coded[coded.home == own].to_csv("new.csv", index=False)
    result = cli("predict m.json new.csv").get_numbers("probability")
    assert_allclose(result, p[loans.home == "own"], atol=1e-8)


def test_a_missing_cell_is_missing_among_labels_that_look_like_numbers(cli, loans):
    loans.replace({"home": {"own": "25-34", "rent": "35+"}}).to_csv("ages.csv", index=False)
    assert cli("fit ages.csv --target late --missing drop --out m.json").status == 0
    Path("new.csv").write_text("x,home\n1,NA\n1,35+\n")
    output = cli("predict m.json new.csv --unseen baseline")
    assert list(np.isnan(output.get_numbers("probability"))) == [True, False]


def test_dates_and_booleans_are_read_as_the_fit_had_them(cli, loans):
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(np.arange(120) % 17, "D")
    frame = loans.assign(home=loans.home == "own", day=days)
    frame.to_parquet("typed.parquet")
    assert cli("fit typed.parquet --target late --missing drop --out m.json").status == 0
    frame.to_csv("new.csv", index=False, date_format="%d/%m/%Y")
    assert cli("predict m.json new.csv") == cli("predict m.json typed.parquet")
    Path("new.csv").write_text("x,home,day\n1,true,\n")
    assert cli("predict m.json new.csv").get_column("label") == [""]
    Path("new.csv").write_text("x,home,day\n1,true,45304\n")
    assert cli("predict m.json new.csv").is_rejected("Format the column as dates")


def test_filled_cells_are_reported(cli, loans):
    assert cli("fit loans.csv --target late --missing impute --out m.json").status == 0
    assert cli("predict m.json loans.csv").err == ""
    Path("new.csv").write_text("x,home\n-,\nNaN,own\n1,own\n")
    output = cli("predict m.json new.csv")
    assert output.status == 0 and "3 missing cells in 'x', 'home' are filled" in output.err


def test_column_without_term_may_be_absent(cli, loans, p):
    loans.assign(remark="checked").to_csv("more.csv", index=False)
    assert cli("fit more.csv --target late --out m.json").status == 0
    assert_allclose(cli("predict m.json loans.csv").get_numbers("probability"), p, atol=1e-8)


def test_failed_run_modifies_no_file(cli, model):
    Path("new.csv").write_text("x,home,label\n1,own,a\n2,boat,b\n")
    Path("old.csv").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cli("predict model.json new.csv --out old.csv").is_rejected("--unseen baseline")
    assert (
        cli("predict model.json new.csv --out old.csv --unseen baseline --keep label").status == 2
    )
    assert cli("predict model.json loans.csv --out model.json").is_rejected("is an input")
    assert cli("predict model.json *.csv --out old.csv").is_rejected("is an input")
    assert cli("predict new.csv model.json").is_rejected("not a model file")
    assert cli("predict absent.json new.csv").is_rejected("absent.json")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_evaluate_agrees_with_scikit_learn(cli, loans, model, p):
    result, y = cli("evaluate model.json loans.csv --json --cutoff 0.3").json, loans.late == "yes"
    assert result["confusion"] == metrics.confusion_matrix(y, p >= 0.3).tolist()
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert result["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert f"AUC {result['auc']:.4f}" in cli("evaluate model.json loans.csv").out
    assert cli("evaluate model.json loans.csv --target home").is_rejected("the model's classes")


def test_multiclass_metrics_match_scikit_learn(cli, loans):
    grade = np.resize(["c", "a", "b", "a"], 120)
    loans.assign(late=grade).to_csv("loans.csv", index=False)
    assert cli("fit loans.csv --target late --out m.json --json").json["loss"] == "softmax"
    output, result = cli("predict m.json loans.csv"), cli("evaluate m.json loans.csv --json").json
    each = np.column_stack([output.get_numbers(f"probability[{name}]") for name in "abc"])
    assert_allclose(each.mean(axis=0), [0.5, 0.25, 0.25])
    assert result["log_loss"] == pytest.approx(metrics.log_loss(grade, each))
    assert (
        result["confusion"] == metrics.confusion_matrix(grade, output.get_column("label")).tolist()
    )


@pytest.mark.parametrize("batch_element_count", [4, 2**20])
def test_empty_row_keeps_its_position(cli, model, monkeypatch, batch_element_count):
    monkeypatch.setattr("lr_jax.cli.predict.BATCH_ELEMENT_COUNT", batch_element_count)
    Path("a.csv").write_text("x,home\n1,own\n,\n\n2,own\n,\n")
    Path("b.csv").write_text("x,home\n3,own\n,\n,\n")
    output = cli("predict model.json a.csv b.csv")
    a, b, c = lr.load(model).predict({"x": [1, 2, 3], "home": ["own"] * 3})
    assert_array_equal(output.get_numbers("probability"), [a, np.nan, b, np.nan, c])
    assert output.get_column("row") == list("12345") and "2 of 5 rows" in output.err
    assert cli("predict model.json a.csv b.csv --keep x").get_column("x") == ["1", "", "2", "", "3"]


def test_empty_workbook_row_is_skipped_like_a_blank_line(cli, model):
    pd.DataFrame({"x": [1, None, 2], "home": ["own", None, "own"]}).to_excel(
        "new.xlsx", index=False, engine="xlsxwriter"
    )
    Path("new.csv").write_text("x,home\n1,own\n\n2,own\n")
    output = cli("predict model.json new.xlsx")
    assert output == cli("predict model.json new.csv") and output.get_column("row") == ["1", "2"]


def test_blank_line_in_single_column_is_an_empty_row(cli, loans):
    assert cli("fit loans.csv --target late --columns x --out m.json").status == 0
    Path("new.csv").write_text('x\n1\n""\n\n2\n')
    probabilities = cli("predict m.json new.csv").get_numbers("probability")
    assert list(np.isnan(probabilities)) == [False, True, True, False]


def test_evaluate_reads_numbers_and_weights_as_the_fit_did(cli, loans):
    thousands = [f"{value:.3f}" for value in loans.x + 5]
    frame = loans.assign(x=thousands, w=np.where(loans.late == "yes", 5, 1))
    frame.to_csv("t.tsv", sep="\t", index=False)
    expected = cli("fit t.tsv --target late --decimal , --weights w --out m.json --json").json
    assert cli("evaluate m.json t.tsv --json").json == expected["training"] | {"weights": "w"}
    unweighted = cli("evaluate m.json t.tsv --json --no-weights").json
    assert np.sum(unweighted["confusion"]) == 120
    frame.drop(columns="w").to_csv("t.tsv", sep="\t", index=False)
    output = cli("evaluate m.json t.tsv --json")
    assert output.json == unweighted and "each row counts once" in output.err


def test_python_applies_the_missing_values_of_the_command(cli, loans):
    loans.assign(x=loans.x.where(loans.index > 2, -999)).to_csv("loans.csv", index=False)
    assert cli("fit loans.csv --target late --na -999 --missing impute --out m.json").status == 0
    expected = cli("predict m.json loans.csv").get_numbers("probability")
    assert expected.min() > 1e-3
    assert_array_equal(lr.load("m.json").predict(lr.read("loans.csv")), expected)


def test_error_quotes_unseen_level_verbatim(cli, model):
    Path("new.csv").write_text("x,home\n1,at row 5 l2=3\n")
    assert cli("predict model.json new.csv").is_rejected("'at row 5 l2=3' (first at row 1)")


def test_predict_writes_many_classes_in_bounded_batches(cli, model, monkeypatch):
    fit, sizes = lr.load(model), []
    changes = {"loss": "softmax", "link": "softmax", "classes": tuple(range(1000))}
    replace(fit, coef=np.zeros((1000, 2)), intercept=np.zeros(1000), **changes).save(model)
    Path("new.csv").write_text("x,home\n" + "1,own\n" * 2500)
    monkeypatch.setattr(
        "lr_jax.cli.predict.write_tables", lambda tables, out: sizes.extend(map(len, tables))
    )
    assert cli("predict model.json new.csv").status == 0
    assert sum(sizes) == 2500 and max(sizes) * 1000 <= 2**20
