from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import lr_jax as lr
from lr_jax.preprocessing.features import Feature
from lr_jax.preprocessing.schema import Schema


@pytest.fixture
def ax():
    """Axes not managed by pyplot. The figure is rendered after the test, to catch errors."""
    figure = Figure(dpi=40)
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture(scope="session")
def make_fit():
    """Logistic fits with chosen coefficients. With `terms`, columns are matched by name."""
    template = lr.minimize(lr.Problem(*lr.datasets.overlapping_intervals(), "logistic"))

    def create_fit(coef, intercept=0.0, terms=None, **changes):
        features = terms and tuple(Feature(name, "number") for name in terms)
        schema = Schema(np.shape(coef)[-1], features, named=bool(terms))
        coef = np.array(coef, float)
        return replace(template, coef=coef, intercept=intercept, schema=schema, **changes)

    return create_fit
