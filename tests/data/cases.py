"""One data set, and the fits on which every storage must agree."""

import functools
import warnings

import numpy as np
import pandas as pd

import lr_jax as lr

ROW_COUNT = 64_000  # enough for the default optimizer to start from a subsample
L2, STEP_SIZE, STEP_COUNT = 1e-3, 0.5, 15
RARE_LEVEL_START = ROW_COUNT - 40  # the city "oslo" occurs only from this row on

LOSSES = (
    *("probit", "cloglog", "gamma", "tweedie", "negative_binomial"),
    *("ordinal", "huber", "quantile", "hinge"),
)


@functools.cache
def create_frame():
    """Sorted by label up to row RARE_LEVEL_START. The values are exact in float32."""
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(ROW_COUNT, 5)) * (rng.random((ROW_COUNT, 5)) < 0.7)).astype(
        np.float32
    )
    frame = pd.DataFrame(values.astype(np.float64), columns=list("abcde"))
    frame["city"] = rng.choice(["bern", "lima", "nice"], ROW_COUNT, p=[0.6, 0.25, 0.15])
    z = values @ [1, -1, 0.5, 0, 0] + 0.7 * (frame.city == "lima") - 0.3
    frame["y"] = np.where(rng.logistic(size=ROW_COUNT) < z, "yes", "no")
    parts = [
        frame[:RARE_LEVEL_START].sort_values("y", kind="stable"),
        frame[RARE_LEVEL_START:].assign(city="oslo"),
    ]
    return pd.concat(parts, ignore_index=True)


@functools.cache
def create_arrays():
    frame = create_frame()
    cities = [frame.city == city for city in ("bern", "lima", "nice", "oslo")]
    return np.column_stack([frame[list("abcde")], *cities]), np.array(frame.y == "yes", float)


@functools.cache
def serialize_partitions(extension):
    row_slices = slice(20_000), slice(20_000, RARE_LEVEL_START), slice(RARE_LEVEL_START, None)
    if extension == "parquet":
        return [create_frame()[rows].to_parquet(index=False) for rows in row_slices]
    return [create_frame()[rows].to_csv(index=False).encode() for rows in row_slices]


def write_files(output_directory, extension):
    for file_index, content in enumerate(serialize_partitions(extension)):
        (output_directory / f"{file_index}.{extension}").write_bytes(content)


def summarize_fit(fit):
    params = np.column_stack([np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef)]).squeeze()
    return {
        "params": params.tolist(),
        "status": str(fit.status),
        "n": fit.n,
        "aliased": [*fit.aliased],
    }


def fit_default_and_descent(X, y, **options):
    problem = lr.Problem(X, y, l2=L2, **options)
    descent = lr.minimize(problem, lr.GradientDescent(STEP_SIZE), max_iter=STEP_COUNT, tol=0)
    return {"default": summarize_fit(lr.minimize(problem)), "descent": summarize_fit(descent)}


def fit_edge_cases(convert_storage, **options):
    """Fit the less common code paths, on arrays that pass through `convert_storage`."""
    X, y = (array[::32] for array in create_arrays())
    X, rng = X[:, [0, 1, 2, 3, 4, 6, 7]], np.random.default_rng(1)
    X_with_missing = np.where(rng.random(X.shape) < 0.02, np.nan, X)
    weights, offset = rng.integers(0, 3, len(y)) * 1.0, rng.normal(size=len(y))

    def run_fit(X, y, *optimizer, precondition=False, weights=None, offset=None, **settings):
        X, y, weights, offset = (
            v if v is None else convert_storage(v) for v in (X, y, weights, offset)
        )
        problem = lr.Problem(X, y, weights=weights, offset=offset, **settings, **options)
        with warnings.catch_warnings(action="ignore", category=lr.FitWarning):
            return summarize_fit(lr.minimize(problem, *optimizer, precondition=precondition))

    return {
        "lasso": run_fit(X, y, l1=0.02),
        "weighted": run_fit(X, y, weights=weights, offset=offset),
        "imputed": run_fit(X_with_missing, y, missing="impute"),
        "dropped": run_fit(X_with_missing, y, missing="drop"),
        "aliased": run_fit(np.column_stack([X[:, :6], X[:, 0]]), y),
        "separated": run_fit(X, np.where(X[:, 6] == 1, 1, y)) | {"params": []},
        "softmax": run_fit(X, y + (offset > 1), loss="softmax"),
        "whitened": run_fit(X, y, lr.GradientDescent(), precondition=True),
        "lbfgs": run_fit(X, y, lr.LBFGS()),
    }


@functools.cache
def create_loss_frame():
    """Two features, and a target for each loss. Class 2 of "ordinal" is in the last rows only."""
    rng, row_count = np.random.default_rng(2), 600
    X = rng.normal(size=(row_count, 2))
    z = X @ [0.8, -0.5]
    noisy, mean = z + rng.logistic(size=row_count), np.exp(z / 2)
    targets = dict.fromkeys(("probit", "cloglog", "hinge"), noisy > 0) | {
        "gamma": rng.gamma(2, mean / 2),
        "tweedie": rng.gamma(rng.poisson(mean), 1.0),
        "negative_binomial": rng.negative_binomial(2, 1 / (1 + mean)),
        "ordinal": np.digitize(noisy, [-1, 1]),
        "huber": noisy,
        "quantile": noisy,
    }
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], **targets})
    return frame.sort_values("ordinal", kind="stable", ignore_index=True)


def fit_loss(source, loss, **options):
    """Fit the column of `create_loss_frame` that is named after `loss`."""
    fit = lr.minimize(lr.Problem(source, f"{loss} ~ a + b", loss, l2=L2, **options))
    auxiliary_params = [np.ravel(value).tolist() for value in fit.auxiliary_params.values()]
    return summarize_fit(fit) | {"objective": fit.objective, "auxiliary": auxiliary_params}


def resample_and_infer(convert_storage):
    """The folds are unsorted, and each takes 500 rows from either half of the data."""
    X, y = (array[::32] for array in create_arrays())
    problem = lr.Problem(convert_storage(X[:, [0, 1, 2, 3, 4, 6, 7]]), convert_storage(y))
    folds = [(np.arange(1999, 0, -2), np.arange(0, 2000, 2))]
    table = lr.infer(problem, lr.minimize(problem), cluster_labels=np.arange(2000) % 40)
    results = {
        "stderr": table.stderr,
        "folds": lr.cross_validate(problem, l2=[0.1, 0.01], folds=2 * folds).loss,
        "bootstrap": lr.bootstrap(problem, 2).coef,
    }
    return {name: values.tolist() for name, values in results.items()}
