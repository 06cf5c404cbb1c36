import json

import pandas as pd
import pytest

import lr_jax as lr


@pytest.fixture(scope="session")
def infer_table():
    """Fit a problem and return its table. Options go to `infer` or to `Problem`, by name."""

    def compute_table(X, y, loss="logistic", **options):
        names = {"covariance", "level", "cluster_labels", "interval_method"} & options.keys()
        infer_options = {name: options.pop(name) for name in names}
        problem = lr.Problem(X, y, loss, **options)
        return lr.infer(problem, lr.minimize(problem, warn=False), **infer_options)

    return compute_table


@pytest.fixture(scope="session")
def load_model(reference_data):
    """Return the frame and R's answer for a reference model."""

    def load_reference(name):
        answer = json.loads((reference_data / "models" / f"{name}.json").read_text())
        return pd.read_csv(reference_data / "models" / answer["file"]), answer

    return load_reference
