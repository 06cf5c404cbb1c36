import datetime as dt
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lr_jax as lr
from lr_jax.io import model_file
from lr_jax.preprocessing.schema import Schema

# Never regenerate these files: every later release has to read them as they are.
VERSION_1 = Path(__file__).with_name("model_version_1.json")
VERSION_2 = Path(__file__).with_name("model_version_2.json")
ROWS = pd.DataFrame({"x": [2.0, np.nan, -1.0], "home": ["rent", "own", None]})


def log_cosh(z, y):
    return jnp.log(jnp.cosh(z - y))


@pytest.mark.parametrize(
    "loss", ["quadratic", "logistic", "squared_sigmoid", "softmax", "poisson", log_cosh]
)
def test_loaded_model_predictions_are_bit_identical(tmp_path, loss):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=60), "home": rng.choice(["own", "rent", "é\n"], 60)})
    fit = lr.minimize(lr.Problem(X, rng.integers(3 if loss == "softmax" else 2, size=60), loss))
    fit.save(tmp_path / "model.json")
    loaded = lr.load(tmp_path / "model.json")
    assert_array_equal(loaded.decision_function(X), fit.decision_function(X))
    assert repr(loaded) == repr(fit) and loaded.loss == getattr(loss, "__name__", loss)
    if fit.link:
        assert_array_equal(loaded.predict(X), fit.predict(X))
    if fit.classes:
        assert_array_equal(loaded.classify(X), fit.classify(X))


def test_load_reads_version_1():
    fit = lr.load(VERSION_1)
    assert (fit.terms, fit.na, fit.converged) == (("x", "home[rent]"), ("-200",), True)
    z = np.array([-1 + 0.5 * 2 + 2, -1 + 0.5 * 0.25, -1 - 0.5 + 2])
    assert_allclose(fit.predict(ROWS), 1 / (1 + np.exp(-z)), rtol=1e-15)
    assert list(fit.classify(ROWS)) == ["yes", "no", "no"]


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2))
def test_coefficients_round_trip_exactly(tmp_path_factory, coef):
    path = tmp_path_factory.mktemp("exact") / "model.json"
    replace(lr.load(VERSION_1), coef=np.array(coef)).save(path)
    assert lr.load(path).coef.tobytes() == np.array(coef).tobytes()


@given(st.integers(0, len(VERSION_1.read_bytes().strip()) - 1))
def test_load_rejects_truncated_file(tmp_path_factory, size):
    path = tmp_path_factory.mktemp("cut") / "model.json"
    path.write_bytes(VERSION_1.read_bytes()[:size])
    with pytest.raises(ValueError, match="truncated"):
        lr.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "not an lr_jax model"),
        ({"version": 3}, "upgrade lr_jax"),
        ({"coef": [1.0]}, "its coefficients"),
        ({"coef": [1.0, None]}, "its numbers"),
        ({"link": "eval"}, "its link"),
        ({"link": "exp"}, "damaged.*its link"),
        ({"na": "-999"}, "damaged.*its na"),
        ({"notes": [1]}, "its notes"),
        ({"classes": "ny"}, "its classes"),
        ({"coef": {"shape": [2], "indices": [2], "values": [1.0]}}, "its coefficients"),
        ({"coef": {"shape": [2], "indices": [0, 0], "values": [1, 2]}}, "its coefficients"),
        ({"cutoff": 3}, "its cutoff"),
        ({"classes": ["no", "no"]}, "its classes"),
        ({"schema": {}}, "damaged"),
    ],
)
def test_load_rejects_foreign_newer_or_damaged_file(tmp_path, change, cause):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        lr.load(path)


def test_save_and_load_enforce_size_limit(tmp_path, monkeypatch):
    fit, path = lr.load(VERSION_1), tmp_path / "model.json"
    path.write_text("old")
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than any model"):
        lr.load(VERSION_1)
    with pytest.raises(ValueError, match="at most 100"):
        fit.save(path)
    assert path.read_text() == "old"


def test_version_1_migrates_to_version_2(tmp_path):
    lr.load(VERSION_1).save(path := tmp_path / "model.json")
    old, new = (json.loads(p.read_text()) for p in (VERSION_1, path))
    assert new["version"] == 2
    assert all(new[key] == old[key] for key in old.keys() - {"version", "schema"})
    assert_array_equal(lr.load(path).predict(ROWS), lr.load(VERSION_1).predict(ROWS))


def test_load_reads_version_2():
    fit = lr.load(VERSION_2)
    assert (fit.weights_column, fit.text_format["decimal"]) == ("w", ",")
    assert fit.auxiliary_params["scale"] == 1.5 and fit.auxiliary_params["cuts"].shape == (2,)
    assert_array_equal(fit.params[0], [0, 2])
    assert_array_equal(fit.decision_function(ROWS), [1, -1, 1])


def test_numpy_values_and_dates_round_trip(tmp_path):
    days = [dt.date(2020, 1, 2), dt.date(2020, 1, 3)]
    X = {"x": ["a", "a", "a", "b", "b", "b"], "y": [days[i] for i in (0, 0, 1, 0, 1, 1)]}
    fit = lr.minimize(lr.Problem(X, "y", positive=days[1], exact_labels=np.True_))
    auxiliary_params = {"scale": np.float64(2), "thresholds": np.array([-1.0, 1.0])}
    replace(fit, auxiliary_params=auxiliary_params).save(path := tmp_path / "model.json")
    loaded = lr.load(path)
    assert list(loaded.classify({"x": ["a", "b"]})) == days
    np.testing.assert_equal(loaded.auxiliary_params, auxiliary_params)


def test_sparse_coefficients_take_space_for_nonzeros_only(tmp_path):
    coef = np.zeros(1_000_000)
    coef[[3, 7, -1]] = 0.1, -0.0, -2.5
    fit = replace(lr.load(VERSION_1), coef=coef, schema=Schema(len(coef)))
    fit.save(path := tmp_path / "model.json")
    assert path.stat().st_size < 2000 and lr.load(path).coef.tobytes() == coef.tobytes()


def test_built_in_links_match_the_losses():
    assert {n: loss.link for n, loss in lr.losses.BUILT_IN.items()} == model_file.BUILT_IN_LINKS


def test_foreign_json_is_rejected_without_parsing(tmp_path, monkeypatch):
    (path := tmp_path / "other.json").write_text(json.dumps({"rows": [[]] * 1000}))
    monkeypatch.setattr(json, "loads", None)
    with pytest.raises(ValueError, match="not an lr_jax model"):
        lr.load(path)
    with pytest.raises(ValueError, match="not a model file"):
        lr.load("/dev/zero")


def test_save_replaces_only_a_model(tmp_path):
    fit, path = lr.load(VERSION_1), tmp_path / "model.json"
    path.write_text(json.dumps({"coef": [0] * 500_000, "format": "lr_jax model"}))
    fit.save(path)
    assert lr.load(path).n == fit.n
    path.write_text(other := '{"name": "settings"}')
    with pytest.raises(ValueError, match="JSON that is not a model"):
        fit.save(path)
    assert path.read_text() == other


def test_load_and_predict_import_no_jax():
    script = f"""
import sys, lr_jax as lr
fit = lr.load({str(VERSION_1)!r})
assert fit.predict({{"x": 2.0, "home": "rent"}}).round(4).tolist() == [0.8808]
assert list(fit.classify([{{"x": 2, "home": "rent"}}, {{"x": 0, "home": "own"}}])) == ["yes", "no"]
assert not {{"jax", "scipy", "pandas"}} & set(sys.modules), sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
