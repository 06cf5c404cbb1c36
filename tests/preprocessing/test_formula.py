"""Formulas, against R's fits and formulaic's design matrices."""

import json
import random

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lr_jax as lr
from lr_jax.data.sparse import SparseMatrix
from lr_jax.preprocessing import bases
from lr_jax.preprocessing.inputs import RowSubset
from lr_jax.preprocessing.schema import Schema

ROW_COUNT = 120
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": _rng.normal(size=ROW_COUNT),
        "u": _rng.uniform(1, 9, ROW_COUNT),
        "k": _rng.integers(1, 4, ROW_COUNT),
        "a": _rng.choice(["p", "q"], ROW_COUNT),
        "b": _rng.choice(["r", "s", "t"], ROW_COUNT),
        "y": _rng.normal(size=ROW_COUNT),
    }
)


def get_design(problem):
    return problem.data.in_memory_block.X.to_dense()


def create_problem(formula, frame=FRAME, **options):
    return lr.Problem(frame, formula, "quadratic", **options)


def fit_reference_model(reference_data, name, formula=None, **options):
    expected = json.loads((reference_data / "models" / f"{name}.json").read_text())
    frame = pd.read_csv(reference_data / "models" / expected["file"])
    formula = formula or expected["formula"]
    problem = lr.Problem(frame, formula, expected["loss"], **options)
    return lr.minimize(problem), frame, expected


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("saheart_splines", None, {}),
        ("pima_lasso", None, {"l1": 0.02, "standardize": True}),
        ("insurance_poisson", None, {"exposure": "Holders"}),
        ("birthwt_inference", None, {}),
        (
            "birthwt_inference",
            "low ~ age * race + log(lwt) + smoke + ht",
            {"reference_levels": {"race": "white"}},
        ),
    ],
)
def test_fits_match_r_also_after_loading(reference_data, tmp_path, name, formula, options):
    fit, frame, expected = fit_reference_model(reference_data, name, formula, **options)
    assert ["Intercept", *fit.terms] == expected["terms"]
    assert_allclose([fit.intercept, *fit.coef], expected["coef"], rtol=1e-6, atol=1e-8)
    fit.save(tmp_path / "model.json")
    loaded = lr.load(tmp_path / "model.json")
    assert loaded.schema == fit.schema
    assert_array_equal(loaded.predict(frame), fit.predict(frame))
    assert_allclose(loaded.predict(frame[:5]), expected["fitted"], rtol=1e-6)
    if "new_rows" in expected:
        assert_allclose(loaded.predict(expected["new_rows"]), expected["new_predicted"], rtol=1e-6)


VARIABLES = ["x", "a", "b", "C(k)", "log(u)", "I(x**2 - u/2)", "poly(u, 2)", "bs(x, df=4)"]


def generate_formula(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(VARIABLES)
    left, right = generate_formula(rng, depth - 1), generate_formula(rng, depth - 1)
    return f"({left}{rng.choice([' + ', ' + ', ':', ' * '])}{right})"


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_give_the_columns_of_formulaic(seed):
    rng = random.Random(seed)
    formula = f"{generate_formula(rng, 2)} + {generate_formula(rng, 1)}"
    formula += rng.choice(["", "", " - 1", " - a:b", " + 0"])
    expected = formulaic.model_matrix(formula, FRAME)
    problem = create_problem(f"y ~ {formula}")
    assert problem.intercept == ("Intercept" in expected)
    expected = expected.drop(columns="Intercept", errors="ignore")
    assert_allclose(get_design(problem), expected.to_numpy(float), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x:a + b + x", ["b[s]", "b[t]", "x", "x:a[q]"]),
        ("y ~ . - u - b", ["x", "k", "a[q]"]),
        ("y ~ . - u - b - a + C(k)", ["x", "k[2]", "k[3]"]),
        ("y ~ C(k) + k:x", ["k[2]", "k[3]", "k:x"]),
        ("y ~ a - 1", ["a[p]", "a[q]"]),
        ("y ~ a / x", ["a[q]", "a[p]:x", "a[q]:x"]),
        ("y ~ (x + u + a)^2", ["x", "u", "a[q]", "x:u", "x:a[q]", "u:a[q]"]),
        ("y ~ `x` + Q('u') + C(b, Treatment('t'))", ["x", "u", "b[r]", "b[s]"]),
        ("y ~ np.log(u) + log( u ) + a + C(a)", ["np.log(u)", "a[q]"]),
        ("y ~ 1", []),
    ],
)
def test_terms_are_named_and_ordered(formula, terms):
    assert list(create_problem(formula).terms) == terms


def test_reference_levels_may_name_columns_outside_the_formula():
    assert create_problem("y ~ a", reference_levels={"a": "q", "b": "t"}).terms == ("a[p]",)
    with pytest.raises(ValueError, match="names 'c'"):
        create_problem("y ~ a", reference_levels={"c": "q"})


def test_boolean_is_both_a_category_and_a_number():
    frame = FRAME.assign(flag=FRAME.k > 1)
    design = get_design(create_problem("y ~ C(flag) + flag:x", frame))
    assert_allclose(design.T, [frame.flag, frame.flag * frame.x])


def test_infinite_response_is_not_dropped_as_missing():
    with pytest.raises(ValueError, match="y is infinite at row 0"):
        create_problem("log(u) ~ x", FRAME.assign(u=[np.inf, *FRAME.u[1:]]), missing="drop")


def test_arithmetic_follows_the_usual_precedence():
    problem = create_problem("log(u) ~ I(-x^2 + 2**-k / 3 * x - 1 - x) + I(x > 0)")
    x, k = FRAME.x, FRAME.k
    assert_allclose(get_design(problem).T, [-(x**2) + 2.0**-k / 3 * x - 1 - x, x > 0])
    assert_allclose(problem.data.in_memory_block.y, np.log(FRAME.u))
    assert problem.target == "log(u)"


def test_quoted_names_may_hold_any_punctuation():
    frame = FRAME.rename(columns={"u": "mass (kg) ~ dry", "y": "a~b"})
    problem = create_problem("`a~b` ~ log(`mass (kg) ~ dry`)", frame)
    schema = Schema.from_dict(json.loads(json.dumps(problem.schema.to_dict())))
    assert schema == problem.schema
    assert_allclose(get_design(problem)[:, 0], np.log(FRAME.u))
    assert create_problem("a~b", frame).target == "a~b"


FORMULA = "y ~ bs(x, df=4) + poly(u, 2) * a + k:b"


@pytest.mark.parametrize("container", ["polars", "arrow", "dict", "scan"])
def test_containers_give_the_same_fit(container, tmp_path):
    FRAME[:50].to_parquet(tmp_path / "0.parquet", index=False)
    FRAME[50:].to_parquet(tmp_path / "1.parquet", index=False)
    X = {
        "polars": lambda: pl.DataFrame(FRAME.to_dict("list")),
        "arrow": lambda: pa.table(FRAME),
        "dict": lambda: FRAME.to_dict("list"),
        "scan": lambda: lr.scan(tmp_path / "?.parquet"),
    }[container]()
    actual, expected = lr.minimize(create_problem(FORMULA, X)), lr.minimize(create_problem(FORMULA))
    assert_allclose(actual.coef, expected.coef, rtol=1e-7)
    assert_allclose(actual.predict(X), expected.predict(FRAME), atol=1e-8)


def test_streamed_quantiles_are_close_past_the_memory_bound(monkeypatch):
    monkeypatch.setattr(bases, "MAX_STREAMED_VALUE_COUNT", 2000)
    values = np.random.default_rng(0).random(20_000)
    merged, *parts = (bases.Distribution.from_rows(part, None) for part in np.split(values, 10))
    for part in parts:
        merged = merged.merge(part)
    assert len(merged.values) <= 2000
    quantiles = merged.compute_quantiles(np.array([0, 0.3, 1]))
    assert quantiles[[0, 2]].tolist() == [values.min(), values.max()]
    assert quantiles[1] == pytest.approx(np.quantile(values, 0.3), abs=2e-3)


def test_bases_are_fitted_to_the_training_rows_of_a_split():
    train, test = np.arange(80), np.arange(80, ROW_COUNT)
    training, block = create_problem(FORMULA).split(RowSubset(train), RowSubset(test))
    assert training.schema == create_problem(FORMULA, FRAME[:80]).schema
    fit = lr.minimize(training)
    assert_allclose(block.X.matvec(fit.coef) + fit.intercept, fit.predict(FRAME[80:]))


def test_integer_weights_give_the_bases_of_repeated_rows():
    counts = np.arange(ROW_COUNT) % 4
    weighted = lr.minimize(create_problem(FORMULA, weights=counts))
    repeated = lr.minimize(create_problem(FORMULA, FRAME.loc[FRAME.index.repeat(counts)]))
    assert_allclose(weighted.coef, repeated.coef, rtol=1e-7)
    sampled = create_problem(FORMULA, weights=counts, weight_type="sampling")
    assert sampled.schema == create_problem(FORMULA, FRAME[counts > 0]).schema


def test_spline_of_tied_values_has_full_rank_and_a_row_at_the_maximum():
    frame = FRAME.assign(x=np.minimum(FRAME.x, -0.3))
    design = get_design(create_problem("y ~ bs(x, df=6)", frame))
    assert np.linalg.matrix_rank(design) == 6
    assert design[frame.x.argmax()].tolist() == [0, 0, 0, 0, 0, 1]


def test_interaction_with_many_levels_is_sparse():
    frame = FRAME.assign(group=np.arange(ROW_COUNT) % 40)
    problem = create_problem("y ~ a + x:C(group)", frame)
    matrix = problem.data.in_memory_block.X
    assert isinstance(matrix, SparseMatrix)
    assert matrix.nnz_per_row <= 2
    assert_allclose(matrix.to_dense(), formulaic.model_matrix("a + x:C(group)", frame).iloc[:, 1:])
    assert create_problem("y ~ C(group):b", frame).data.in_memory_block.X.nnz_per_row == 2


def test_only_the_columns_in_the_formula_can_be_missing():
    frame = FRAME.assign(k=np.nan, u=[np.nan, *FRAME.u[1:]])
    assert create_problem("y ~ x", frame).data.row_count == ROW_COUNT
    imputed = create_problem("y ~ log(u)", frame, missing="impute")
    assert get_design(imputed)[0, 0] == pytest.approx(np.log(FRAME.u[1:].mean()))
    fit = lr.minimize(create_problem("y ~ I(u > 3) + bs(u):a", frame, missing="drop"))
    assert np.flatnonzero(np.isnan(fit.predict(frame))).tolist() == [0]


def test_value_outside_a_domain_is_reported_with_its_original_row():
    frame = FRAME.assign(u=[np.nan, 1, 2, 0, *FRAME.u[4:]])
    with pytest.raises(ValueError, match=r"log\(u\) is -inf at row 3, where 'u' is 0"):
        create_problem("y ~ log(u)", frame, missing="drop")


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + uu", "character 9.*no column 'uu'; did you mean 'u'"),
        ("y ~ x + ln(u)", r"character 9, `ln\(u\)`.*'ln' is not a function"),
        ("y ~ __import__('os')", "'__import__' is not a function"),
        ("y ~ x + offset(log(u))", "exposure="),
        ("y ~ x +", "at its end"),
        ("y ~ body mass", "no column 'body'"),
        ("y ~ x u", "backticks"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ I(1 < u < 3)", r"\(a < x\)"),
        ("y ~ y + x", "response is also a predictor"),
        ("y ~ poly(k, 3)", "at least 4 distinct values"),
        ("y ~ bs(x, df=2)", "integer from 3 to 200"),
        ("y ~ bs(u, knots=[20])", "strictly between"),
        ("y ~ bs(u, width=3)", r"expected bs\(x, df, knots, degree\)"),
        ("y ~ C(b, Sum)", "only contrast"),
        ("y ~ " + "(" * 200 + "x" + ")" * 200, "more than 100"),
        ("y ~ I(" + "x + " * 200 + "x)", "more than 100"),
        ("y ~ " + "x + " * 30_000 + "x", "limit is 100,000"),
        ("y ~ " + "*".join(f"I(x + {i})" for i in range(30)), "more than 6 variables"),
        ("y ~ (" + "+".join(f"I(x + {i})" for i in range(200)) + ")**2", "10,000 interactions"),
        ("y ~ bs(x, 200):bs(u, 200)", "40,000 values in each row"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_formula_error_names_the_cause(formula, cause):
    with pytest.raises(ValueError, match=cause):
        create_problem(formula)


def test_arithmetic_on_text_is_rejected():
    with pytest.raises(ValueError, match=r"log\(a\).*column 'a' holds 'p', 'q'"):
        create_problem("y ~ log(a)")


FRAGMENTS = [*"xukab.+-*:/^()[],=~`'<1023 ", "log(", "C(", "I(", "bs(", "poly(", "df=", "1e999"]


def test_mutated_formulas_raise_only_value_error():
    rng, accepted_count = random.Random(0), 0
    for _ in range(2500):
        parts = list(generate_formula(rng, 1))
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(parts) + 1)
            parts[index : index + rng.randint(0, 1)] = rng.choice(FRAGMENTS)
        try:
            problem = create_problem("y ~ " + "".join(parts))
        except ValueError:
            continue
        accepted_count += 1
        assert np.isfinite(get_design(problem)).all()
    assert accepted_count > 50
