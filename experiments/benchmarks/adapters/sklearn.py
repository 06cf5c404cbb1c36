"""The calls of scikit-learn, whose logistic `alpha` multiplies a summed loss, not a mean."""

from types import SimpleNamespace

import joblib
import numpy as np
import sklearn
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.model_selection import KFold
lazy import pandas as pd  # loaded with the frame, before timing

from experiments.benchmarks.adapters import fit_coefficients, run_python

VERSION = sklearn.__version__
MAX_ITER = 10_000
FIT_SCRIPT = """import json, sys, numpy as np
from sklearn.linear_model import LogisticRegression
X, y = (np.load(f"{sys.argv[1]}/{name}.npy") for name in "Xy")
model = LogisticRegression(solver="newton-cholesky", tol=float(sys.argv[2])).fit(X, y)
print(json.dumps([model.coef_.tolist(), model.intercept_.tolist()]))"""
PREDICT_SCRIPT = """import sys, joblib, numpy as np
print(joblib.load(sys.argv[1]).predict_proba(np.load(sys.argv[2]))[0, 1])"""


def encode_dense_dummies(frame):
    """One column per level, or one for two levels: lr_jax's terms under a penalty."""
    blocks = [frame.select_dtypes("number")]
    for _, column in frame.select_dtypes(exclude="number").astype("category").items():
        blocks.append(pd.get_dummies(column, drop_first=len(column.cat.categories) == 2))
    return pd.concat(blocks, axis=1).to_numpy(float)


def encode_sparse_dummies(frame):
    """Build the matrix from pandas' category codes, which is faster than `OneHotEncoder`."""
    blocks = [sparse.csr_array(frame.select_dtypes("number").to_numpy(float))]
    for _, column in frame.select_dtypes(exclude="number").astype("category").items():
        level_count = len(column.cat.categories)
        indicators = sparse.eye_array(level_count, format="csr")[:, int(level_count == 2) :]
        blocks.append(indicators[column.cat.codes.to_numpy()])
    return sparse.hstack(blocks, format="csr")


CONVERSIONS = {
    None: lambda X: X,
    "float64": lambda X: X.astype(float),
    "dense dummies": encode_dense_dummies,
    "sparse dummies": encode_sparse_dummies,
}


def fit_logistic(data, tol, solver, conversion=None):
    model = linear_model.LogisticRegression(
        alpha=data.l2 * len(data.y), solver=solver, tol=tol, max_iter=MAX_ITER
    )
    return fit_coefficients(model, CONVERSIONS[conversion](data.X), data.y)


def fit_datasets(data, tol):
    return [
        fit_logistic(SimpleNamespace(**dataset), tol, "newton-cholesky")
        for dataset in data.datasets
    ]


def fit_warmup_datasets(data):
    fit_datasets(SimpleNamespace(datasets=data.warmup_datasets), 1e-4)


def fit_ridge(data):
    return fit_coefficients(linear_model.Ridge(alpha=0, solver="cholesky"), data.X, data.y)


def fit_linear_regression(data):
    return fit_coefficients(linear_model.LinearRegression(), data.X, data.y)


def fit_glm(data, tol, solver):
    options = {"alpha": data.l2, "solver": solver, "tol": tol, "max_iter": MAX_ITER}
    if data.loss == "gamma":
        model = linear_model.GammaRegressor(**options)
    else:
        model = linear_model.TweedieRegressor(power=1.5, link="log", **options)
    return fit_coefficients(model, data.X, data.y)


def run_row_updates(data):
    schedule = {"learning_rate": "constant", "eta0": data.step, "max_iter": data.epoch_count}
    model = linear_model.SGDClassifier(
        "log_loss", penalty=None, shuffle=False, tol=None, **schedule
    )
    return fit_coefficients(model, data.X, data.y)


def cross_validate_ridge(data, tol, solver):
    """Return the held-out loss at each strength. The model is also refitted at the best one."""
    model = linear_model.LogisticRegressionCV(
        alphas=data.strengths * len(data.y) * (1 - 1 / data.fold_count),
        cv=KFold(data.fold_count),
        scoring="neg_log_loss",
        solver=solver,
        tol=tol,
        max_iter=MAX_ITER,
    )
    return -model.fit(data.X, data.y).scores_.mean(axis=0).ravel()


def fit_lasso_path(data, tol):
    model = linear_model.LogisticRegression(l1_ratio=1, tol=tol, warm_start=True, max_iter=MAX_ITER)
    path = np.array(
        [
            np.append(*fit_coefficients(model.set_params(alpha=alpha), data.X, data.y))
            for alpha in data.strengths * len(data.y)
        ]
    )
    return path[:, :-1], path[:, -1]


def save_model(data):
    data.model = linear_model.LogisticRegression().fit(data.X, data.y)
    data.model.coef_[0], data.model.intercept_[0] = data.coef, 0
    joblib.dump(data.model, data.directory / "model.joblib")


def predict_rows(data):
    return data.model.predict_proba(data.X_new)[:, 1].mean


def compute_auc(data):
    return metrics.auc(*metrics.roc_curve(data.y, data.scores)[:2])


def fit_in_new_process(data, tol):
    return run_python("-c", FIT_SCRIPT, data.directory, tol)


def predict_in_new_process(data):
    paths = data.directory / "model.joblib", data.directory / "X_new.npy"
    return run_python("-c", PREDICT_SCRIPT, *paths)
