import numpy as np
import pytest


@pytest.fixture(params=["plain", "tied", "weighted", "tied and weighted"])
def scored_sample(request):
    """Labels, probabilities, and weights that are None or fractional with some zeros."""
    rng = np.random.default_rng(0)
    p = rng.random(400)
    y = (rng.random(400) < p**2).astype(int)
    weights = rng.exponential(size=400) * (rng.random(400) > 0.1)
    return (
        y,
        p.round(1) if "tied" in request.param else p,
        weights if "weighted" in request.param else None,
    )
