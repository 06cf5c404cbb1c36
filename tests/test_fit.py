import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lr_jax as lr


def test_cutoff_on_linear_predictor_is_converted():
    X, y = lr.datasets.gaussian_clouds()
    fit = lr.minimize(lr.Problem(X, y))
    z = fit.decision_function(X)
    cutoff = lr.metrics.choose_cutoff(y, z)
    converted = fit.with_cutoff(cutoff)
    assert converted.cutoff == pytest.approx(1 / (1 + np.exp(-float(cutoff))))
    assert_array_equal(converted.classify(X) == fit.classes[1], z >= float(cutoff))
    with pytest.raises(ValueError, match="rounds to the probability 1"):
        fit.with_cutoff(lr.metrics.choose_cutoff(y, z + 100))
