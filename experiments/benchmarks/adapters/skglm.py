"""The calls of skglm."""

from types import SimpleNamespace

import numpy as np
import skglm

from experiments.benchmarks.adapters import fit_coefficients

VERSION = skglm.__version__


def fit_lasso_path(data, tol):
    model, X = skglm.SparseLogisticRegression(tol=tol, warm_start=True), np.asfortranarray(data.X)
    path = np.array(
        [
            np.append(*fit_coefficients(model.set_params(alpha=strength), X, data.y))
            for strength in data.strengths
        ]
    )
    return path[:, :-1], path[:, -1]


def compile_kernels(data):
    """Keep Numba's compilation out of the timeout, which bounds the time of a warm call."""
    fit_lasso_path(SimpleNamespace(X=data.X[:, :50], y=data.y, strengths=data.strengths[-1:]), 1e-3)
