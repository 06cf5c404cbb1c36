import numpy as np
import pandas as pd

import lr_jax as lr
from lr_jax.inference import coefficient_tests
from lr_jax.inference.profile import Profile


def test_only_the_indicator_is_screened_among_columns_of_small_spread(monkeypatch):
    rng = np.random.default_rng(0)
    rare = np.arange(4000) % 200 == 0
    X = pd.DataFrame(
        {
            "small": rng.normal(0, 1e-3, 4000),
            "rare": rare - rare.mean(),
            "group": rng.choice(["a", "b"], 4000),
        }
    )
    problem = lr.Problem(X, rng.random(4000) < 0.5)
    fit, screened = lr.minimize(problem), []
    monkeypatch.setattr(coefficient_tests, "MIN_CLASSIFIED_ROW_COUNT", 0)
    monkeypatch.setattr(Profile, "measure_asymmetry", lambda p: screened.append(p.estimate) or 1.0)
    lr.infer(problem, fit)
    np.testing.assert_allclose(screened, [fit.coef[1]], rtol=1e-4)
