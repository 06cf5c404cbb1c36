import numpy as np
import pytest


@pytest.fixture(scope="session")
def data():
    """Columns of different scales, of which the last has no effect."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = (X @ [1.0, -1.0, 0.0] + rng.logistic(size=60) > 0) * 1.0
    return X * [1, 10, 0.5] + [0, 50, 1], y
