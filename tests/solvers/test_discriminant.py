import numpy as np
import pytest
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import lr_jax as lr


def get_start(problem):
    fit = lr.minimize(problem, max_iter=0, warn=False)
    return np.append(fit.intercept, fit.coef)


@pytest.mark.parametrize("seed", range(3))
def test_default_start_is_the_linear_discriminant(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 3))
    y = rng.random(400) < expit(X @ [1, -0.5, 0.2] - 1)
    X = X * [1, 100, 0.01] + [5, -300, 0]
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    np.testing.assert_allclose(
        get_start(lr.Problem(X, y)), np.append(expected.intercept_, expected.coef_), rtol=1e-7
    )


def test_start_is_zero_where_the_discriminant_is_extreme():
    """With rare events, the discriminant gives the exposed rows log-odds in the hundreds."""
    is_exposed, y = np.arange(5000) < 10, np.isin(np.arange(5000), [0, 1, 2, 20, 21])
    problem = lr.Problem(is_exposed[:, None], y)
    assert not get_start(problem).any()
    assert lr.minimize(problem).coef[0] == pytest.approx(np.log((3 / 7) / (2 / 4988)))
