"""The calls of lr_jax."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
lazy import optax
lazy from sklearn.model_selection import KFold

import lr_jax as lr
from experiments.benchmarks.adapters import run_python
lazy from experiments.benchmarks.adapters import jax as jax_adapter
lazy from experiments.standard_problems import load_mgh_problems, load_nist_problems

VERSION = lr.__version__
AUXILIARY_PARAMETER_NAMES = {"negative_binomial": "theta", "ordinal": "thresholds"}
FIT_SCRIPT = """import json, sys, numpy as np, lr_jax as lr
X, y = (np.load(f"{sys.argv[1]}/{name}.npy") for name in "Xy")
fit = lr.minimize(lr.Problem(X, y, "logistic", l2=1 / len(y)))
print(json.dumps([fit.coef.tolist(), float(fit.intercept)]))"""
PREDICT_SCRIPT = """import sys, numpy as np, lr_jax as lr
print(lr.load(sys.argv[1]).predict(np.load(sys.argv[2]))[0])"""


def get_coefficients(result):
    return result.coef, result.intercept


def create_problem(data):
    loss = data.loss
    if loss == "tweedie":
        loss = lr.losses.TweedieLoss(1.5)
    elif loss == "quantile":
        loss = lr.losses.QuantileLoss(0.9)
    return lr.Problem(data.X, data.y, loss, l2=data.l2)


def fit_model(data):
    fit = lr.minimize(create_problem(data))
    if name := AUXILIARY_PARAMETER_NAMES.get(data.loss):
        return fit.coef, fit.intercept, fit.auxiliary_params[name]
    return get_coefficients(fit)


def fit_estimator(data):
    estimator_type = lr.LinearRegression if data.loss == "quadratic" else lr.LogisticRegression
    estimator = estimator_type(l2=data.l2).fit(data.X, data.y)
    return estimator.coef_, estimator.intercept_


def fit_custom_loss(data):
    problem = lr.Problem(data.X, data.y, jax_adapter.compute_logistic_loss, l2=data.l2)
    return get_coefficients(lr.minimize(problem))


def fit_datasets(data):
    return [fit_model(SimpleNamespace(**dataset)) for dataset in data.datasets]


def fit_warmup_datasets(data):
    fit_datasets(SimpleNamespace(datasets=data.warmup_datasets))


def fit_formulas(data):
    fits = []
    for formula in data.formulas:
        problem = lr.Problem(data.frame, formula, loss="logistic")
        fits.append(lr.minimize(problem))
        lr.infer(problem, fits[-1])
    return lambda: [fit.predict(data.frame) for fit in fits]


def drop_unused_columns(data):
    data.column_count, data.used_columns = data.X.shape[1], np.unique(data.X.indices)
    data.X = data.X[:, data.used_columns]


def fit_used_columns(data):
    coef, intercept = fit_model(data)

    def expand_coefficients():
        full_coef = np.zeros((len(coef), data.column_count))
        full_coef[:, data.used_columns] = coef
        return full_coef, intercept

    return expand_coefficients


def run_fixed_steps(data):
    optimizer = lr.GradientDescent(step=data.step)
    return get_coefficients(
        lr.minimize(create_problem(data), optimizer, max_iter=data.step_count, tol=0)
    )


@cache
def create_sgd(step):
    return optax.sgd(step)


def run_row_updates(data):
    options = {"batch_size": 1, "shuffle": False, "max_iter": data.epoch_count * len(data.y)}
    return get_coefficients(
        lr.minimize(create_problem(data), create_sgd(data.step), tol=0, **options)
    )


def train_network(data):
    function = lr.ObjectiveFunction(
        jax_adapter.compute_network_loss, initial_params=data.initial_params, args=(data.X, data.y)
    )
    return lr.minimize(function, jax_adapter.ADAM, max_iter=data.step_count, tol=0).params


def load_standard_problems(data):
    data.nist_problems = load_nist_problems(data.reference_directory).values()
    data.mgh_problems = load_mgh_problems(data.reference_directory).values()


def fit_nist_problems(data):
    return [
        lr.minimize(
            lr.Problem(X, y, "quadratic", model_fn=model_fn, initial_params=starts[0])
        ).params
        for model_fn, X, y, starts, *_ in data.nist_problems
    ]


def minimize_mgh_problems(data):
    return [
        lr.minimize(lr.ObjectiveFunction(objective_fn, initial_params=start)).params
        for objective_fn, start, _ in data.mgh_problems
    ]


def run_bootstrap(data):
    return lr.bootstrap(create_problem(data), 1000, seed=0).coef


def fit_groups(data):
    return get_coefficients(lr.minimize_groups(create_problem(data), groups=data.groups))


def cross_validate_ridge(data):
    problem = lr.Problem(data.X, data.y, data.loss)
    return lr.cross_validate(problem, l2=data.strengths, folds=KFold(data.fold_count)).loss


def fit_lasso_path(data):
    return get_coefficients(lr.path(create_problem(data), l1=data.strengths))


def prepare_model(data):
    data.problem = create_problem(data)
    data.fit = lr.minimize(data.problem)


def save_model(data):
    data.fit = replace(lr.minimize(create_problem(data)), coef=data.coef, intercept=0.0)
    data.fit.save(data.directory / "model.json")


def predict_rows(data):
    return data.fit.predict(data.X_new).mean


def load_model(data):
    lr.load(data.directory / "model.json")


def build_problem(data):
    create_problem(data)


def run_inference(data):
    lr.infer(data.problem, data.fit)


def check_gradient(data):
    lr.check_gradient(data.problem)


def compute_auc(data):
    return lr.metrics.roc(data.y, data.scores).auc


def fit_parquet(data):
    scan = lr.scan(str(data.parquet_paths[0].with_name("*.parquet")))
    return get_coefficients(lr.minimize(lr.Problem(scan, "y", data.loss)))


def import_in_new_process(data):
    run_python("-c", "from lr_jax import Problem, minimize; print('null')")


def fit_in_new_process(data):
    return run_python("-c", FIT_SCRIPT, data.directory)


def predict_in_new_process(data):
    paths = data.directory / "model.json", data.directory / "X_new.npy"
    return run_python("-c", PREDICT_SCRIPT, *paths)


def fit_csv(data, flags=()):
    arguments = ("fit", data.path, "--target", "y", "--loss", data.loss, "--json", *flags)
    intercept, *coef = run_python("-m", "lr_jax", *arguments)["coef"]
    return coef, intercept
