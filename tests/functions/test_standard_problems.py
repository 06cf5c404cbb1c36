"""The default optimizer on NIST's regressions and Moré, Garbow and Hillstrom's functions."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from experiments.standard_problems import (
    MGH_RESIDUALS,
    NIST_MODELS,
    load_mgh_problems,
    load_nist_problems,
)

MEYER_X = np.arange(50.0, 130, 5)
MEYER_Y = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147]
MEYER_Y = np.array([*MEYER_Y, 4427, 3820, 3307, 2872.0])


def compute_meyer(b, x):
    return b[0] * jnp.exp(b[1] / (x + b[2]))


def compute_watson_residuals(x):
    t, j = np.arange(1, 30)[:, None] / 29, np.arange(len(x))
    fitted = (j * t ** (j - 1.0)) @ x - (t**j @ x) ** 2 - 1
    return jnp.append(fitted, jnp.array([x[0], x[1] - x[0] ** 2 - 1]))


@pytest.mark.parametrize("name", NIST_MODELS)
def test_nist_parameters_have_six_digits_from_both_starts(reference_data, name):
    model_fn, X, y, starts, expected, *_ = load_nist_problems(reference_data)[name]
    for start in starts:
        fit = lr.minimize(lr.Problem(X, y, "quadratic", model_fn=model_fn, initial_params=start))
        assert_allclose(fit.params, expected, rtol=1e-6)


@pytest.mark.parametrize("name", MGH_RESIDUALS)
def test_mgh_function_converges_at_a_published_minimum(reference_data, name):
    objective_fn, start, minima = load_mgh_problems(reference_data)[name]
    fit = lr.minimize(lr.ObjectiveFunction(objective_fn, initial_params=start))
    assert any(fit.objective == pytest.approx(value, rel=1e-5, abs=1e-18) for value in minima)


def test_meyer_model_converges_from_a_start_whose_loss_is_1e13_times_the_minimum():
    start = [2, 400_000, 25_000]
    problem = lr.Problem(
        MEYER_X, MEYER_Y, "quadratic", model_fn=compute_meyer, initial_params=start
    )
    assert 16 * lr.minimize(problem).objective == pytest.approx(87.945855171, rel=1e-9)


@pytest.mark.parametrize(
    ("residual_fn", "start", "minimum"),
    [
        (lambda x: jnp.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]), [1, 1], 0),
        (compute_watson_residuals, [0] * 12, 4.72238e-10),
        (lambda x: np.arange(1, 21) * (np.arange(1, 11) @ x) - 1, [1] * 10, 380 / 82),
    ],
    ids=["Brown badly scaled", "Watson", "rank 1"],
)
def test_other_mgh_function_converges(residual_fn, start, minimum):
    fit = lr.minimize(lr.ObjectiveFunction(lambda x: jnp.sum(residual_fn(x) ** 2), start))
    assert fit.objective == pytest.approx(minimum, rel=1e-5, abs=1e-18)
