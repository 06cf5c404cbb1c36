"""The calls of statsmodels."""

import numpy as np
import statsmodels
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

from experiments.benchmarks.adapters import run_python

VERSION = statsmodels.__version__
MAX_ITER = 10_000
TOLERANCE_NAMES = {"newton": "tol", "bfgs": "gtol"}
CSV_SCRIPT = """import json, sys, pandas as pd
from statsmodels.discrete.discrete_model import Logit
X = pd.read_csv(sys.argv[1], engine=sys.argv[2])
y = X.pop("y")
X["const"] = 1.0
*coef, intercept = Logit(y, X).fit(disp=False, tol=float(sys.argv[3])).params
print(json.dumps([coef, intercept]))"""

log = np.log  # formulas look up functions in the calling module


def append_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def fit_params(model, tol, method="newton", start_params=None):
    options = {TOLERANCE_NAMES[method]: tol, "maxiter": MAX_ITER, "disp": False}
    return model.fit(start_params, method=method, skip_hessian=True, **options).params


def fit_probit(data, tol, method):
    params = fit_params(sm.Probit(data.y, append_ones(data.X), check_rank=False), tol, method)
    return params[:-1], params[-1]


def fit_negative_binomial(data, tol, method):
    model = sm.NegativeBinomial(data.y, append_ones(data.X), check_rank=False)
    params = fit_params(model, tol, method)
    return params[:-2], params[-2], 1 / params[-1]


def fit_ordinal(data, tol, method):
    model = OrderedModel(data.y, data.X, distr="logit")
    params = fit_params(model, tol, method)
    return params[: data.X.shape[1]], 0.0, model.transform_threshold_params(params)[1:-1]


def fit_quantile(data, tol):
    params = sm.QuantReg(data.y, append_ones(data.X)).fit(0.9, p_tol=tol, max_iter=MAX_ITER).params
    return params[:-1], params[-1]


def fit_formulas(data, tol):
    results = [smf.logit(formula, data.frame).fit(tol=tol, disp=False) for formula in data.formulas]
    for result in results:
        _ = result.bse, result.pvalues, result.conf_int()  # computed on first access
    return lambda: [result.predict() for result in results]


def run_bootstrap(data):
    """The resamples differ between solvers, so no search can set the tolerance.

    1e-2 is the loosest decade at which the fits are within 1e-8 of their minima.
    """
    design, y = append_ones(data.X), data.y
    start_params = sm.Logit(y, design).fit(disp=False).params
    resamples = np.random.default_rng(0).choice(len(y), (1000, len(y)))
    models = (sm.Logit(y[indices], design[indices], check_rank=False) for indices in resamples)
    return [fit_params(model, 1e-2, start_params=start_params)[:-1] for model in models]


def fit_groups(data, tol):
    boundaries = np.flatnonzero(np.diff(data.groups)) + 1  # the rows are sorted by group
    groups = zip(
        np.split(data.y, boundaries), np.split(append_ones(data.X), boundaries), strict=True
    )
    params = np.array([fit_params(sm.Logit(y, X, check_rank=False), tol) for y, X in groups])
    return params[:, :-1], params[:, -1]


def fit_csv(data, tol, engine):
    return run_python("-c", CSV_SCRIPT, data.path, engine, tol)
