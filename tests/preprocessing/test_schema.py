"""The schema as data: what `to_dict` writes and `from_dict` accepts."""

import copy
import json
import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax.preprocessing.prediction import compute_linear_predictor
from lr_jax.preprocessing.schema import Schema

_rng = np.random.default_rng(0)
COLUMNS = {
    "x": _rng.uniform(1, 2, 30),
    "zone": list("abc") * 10,
    "embedding": _rng.normal(size=(30, 2)).tolist(),
    "y": _rng.normal(size=30),
}
FORMULA = "y ~ zone * log(x) + bs(x, 4) + poly(x, 2) + embedding"


def create_version_1_schema(kind, levels=()):
    feature = {"name": "x", "kind": kind, "levels": list(levels), "exact": False, "fill": None}
    width = len(levels) - 1 if levels else 1
    content = {"width": width, "named": True, "missing": "error", "offset": False}
    return Schema.from_dict(content | {"features": [feature]})


@pytest.mark.parametrize("y", ["y", FORMULA])
@pytest.mark.parametrize("options", [{}, {"l2": 1.0, "missing": "impute"}])
def test_schema_round_trips_through_json(y, options):
    schema = lr.Problem(COLUMNS, y, "quadratic", **options).schema
    restored = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    assert (restored, restored.terms) == (schema, schema.terms)


@pytest.mark.parametrize(
    ("kind", "levels", "values", "expected"),
    [
        ("number", (), [timedelta(hours=12)], 0.5),
        ("date", (), pd.to_datetime(["1970-01-02 09:00"]).tz_localize("Asia/Tokyo"), 1),
        ("category", ("0", "18263"), [date(2020, 1, 2)], 1),
        ("category", ("200", "201"), pd.Series([pd.Period("2020Q2")], dtype="category"), 1),
        ("category", ("a", "{'left': 5, 'right': 10}"), pd.Series(pd.cut([7], [5, 10])), 1),
    ],
)
def test_version_1_schemas_predict_as_they_did(kind, levels, values, expected):
    schema = create_version_1_schema(kind, levels)
    assert_allclose(compute_linear_predictor(schema, np.ones(1), {"x": values}), [expected])


def list_locations(content):
    items = content.items() if isinstance(content, dict) else enumerate(content)
    for key, value in items:
        yield content, key
        if isinstance(value, dict | list):
            yield from list_locations(value)


REPLACEMENTS = [None, True, False, 0, -1, 2, 10**400, 1.5, "", "x", "zone", "list", "log(", [], {}]


@pytest.mark.parametrize("y", ["y", FORMULA])
def test_damaged_schemas_raise_only_value_error(y):
    original = lr.Problem(COLUMNS, y, "quadratic", l2=1.0, missing="impute").schema.to_dict()
    rng, rejected_count = random.Random(0), 0
    for _ in range(600):
        content = copy.deepcopy(original)
        parent, key = rng.choice(list(list_locations(content)))
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = rng.choice(REPLACEMENTS)
        try:
            schema = Schema.from_dict(content)
        except ValueError:
            rejected_count += 1
            continue
        try:
            z = compute_linear_predictor(schema, np.ones(schema.width), COLUMNS)
        except lr.InputError:
            continue
        assert z.shape == (30,)
    assert rejected_count > 300
