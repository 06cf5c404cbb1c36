"""The calls of glum."""

import glum
from sklearn.model_selection import KFold

from experiments.benchmarks.adapters import fit_coefficients

VERSION = glum.__version__
FAMILIES = {
    "logistic": {"family": "binomial"},
    "gamma": {"family": "gamma", "link": "log"},
    "tweedie": {"family": glum.TweedieDistribution(1.5), "link": "log"},
}


def fit_glm(data, tol):
    X = data.X
    if hasattr(X, "columns"):
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        for name, column in X.select_dtypes("category").items():
            if len(column.cat.categories) == 2:  # one term, as in lr_jax
                X[name] = column.cat.codes.astype(float)
    model = glum.GeneralizedLinearRegressor(
        alpha=data.l2, l1_ratio=0, gradient_tol=tol, **FAMILIES[data.loss]
    )
    return fit_coefficients(model, X, data.y)


def cross_validate_ridge(data, tol):
    model = glum.GeneralizedLinearRegressorCV(
        family="binomial",
        alphas=data.strengths,
        l1_ratio=0,
        cv=KFold(data.fold_count),
        gradient_tol=tol,
    )
    return model.fit(data.X, data.y).deviance_path_.mean(axis=0).ravel() / 2


def fit_lasso_path(data, tol):
    model = glum.GeneralizedLinearRegressor(
        family="binomial",
        alpha=list(data.strengths),
        alpha_search=True,
        l1_ratio=1,
        gradient_tol=tol,
    ).fit(data.X, data.y)
    return model.coef_path_, model.intercept_path_
