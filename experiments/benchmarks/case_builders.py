"""The solvers and the kinds of case that `cases.py` combines."""

from dataclasses import replace
from functools import partial
from operator import methodcaller as inputs_from

from experiments.benchmarks import accuracy
from experiments.benchmarks.measurement import BenchmarkCase
from experiments.benchmarks.solver_process import Solver

PARITY_TARGET = 0.9  # "as fast as the baseline", allowing for timing noise
NEWTON_FIRST = ("newton-cholesky", "lbfgs", "newton-cg")
LBFGS_FIRST = ("lbfgs", "newton-cg", "newton-cholesky")
NEWTON_CG_FIRST = ("newton-cg", "lbfgs", "newton-cholesky")
JAX_ADAPTER = "experiments.benchmarks.adapters.jax"


def call_lr_jax(function, *imports, name="lr_jax", setup=None, **options):
    """`lr_jax` loads its names lazily, so those that the call uses are imported before timing."""
    imports = ("lr_jax:Problem", "lr_jax:minimize", *imports)
    return Solver(name, "lr_jax", function, options, setup=setup, imports=imports, compiles=True)


def list_sklearn_solvers(solvers, function="fit_logistic", tolerance=1e-4, **options):
    suffix = "".join(f", {value}" for value in options.values())
    return [
        Solver(
            f"scikit-learn {solver}{suffix}",
            "sklearn",
            function,
            {"solver": solver, **options},
            tolerance,
        )
        for solver in solvers
    ]


def list_statsmodels_solvers(function, methods):
    tolerances = {"newton": 1e-2, "bfgs": 1e-4}
    return [
        Solver(
            f"statsmodels {method}", "statsmodels", function, {"method": method}, tolerances[method]
        )
        for method in methods
    ]


FIT_MODEL = call_lr_jax("fit_model")
GLUM = Solver("glum", "glum", "fit_glm", tolerance=1e-4)
BASELINES_BY_COLUMNS = {
    "independent": [*list_sklearn_solvers(LBFGS_FIRST, tolerance=3e-5), GLUM],
    "correlated": [*list_sklearn_solvers(NEWTON_FIRST), GLUM],
    "raw": [
        *list_sklearn_solvers(NEWTON_FIRST[:1], tolerance=0.1),
        GLUM,
        *list_sklearn_solvers(NEWTON_FIRST[1:], tolerance=1e-2),
    ],
}


def get_dense_memory_limit(data):
    return {"extra_mb": 0.25 * data.X.nbytes / 1e6 + 300}


def define_dense_case(title, make_inputs, baselines, first_target=1.5, warm_target=2.5, **changes):
    case = BenchmarkCase(
        title,
        make_inputs,
        FIT_MODEL,
        baselines,
        accuracy.LOGISTIC_OBJECTIVE,
        first_target,
        warm_target,
        get_dense_memory_limit,
    )
    return replace(case, **changes)


def define_logistic_cases(title, l2=None, is_default=True):
    return {
        name: define_dense_case(
            f"{title}, {row_count:,} × {column_count} {columns}",
            inputs_from("make_dense", row_count, column_count, columns, l2=l2),
            BASELINES_BY_COLUMNS[columns],
            first_target=None if name == "small" else 2,
            warm_target=2,
            is_default=is_default,
        )
        for name, row_count, column_count, columns in [
            ("small", 20_000, 50, "raw"),
            ("independent", 1_000_000, 100, "independent"),
            ("raw", 1_000_000, 100, "raw"),
            ("tall", 2_000_000, 20, "raw"),
            ("wide", 100_000, 500, "correlated"),
        ]
    }


def define_difficult_case(variant, description):
    baselines = BASELINES_BY_COLUMNS["raw"]
    if variant == "float32":  # a solver that stays in float32 may never reach the accuracy
        baselines = [
            *list_sklearn_solvers(NEWTON_FIRST[:1], tolerance=0.1, conversion="float64"),
            *baselines,
        ]
    make_inputs = inputs_from("make_difficult_dataset", variant)
    return define_dense_case(f"500,000 × 50 raw, {description}", make_inputs, baselines)


def define_frame_case(title, make_inputs):
    baselines = [
        *list_sklearn_solvers(NEWTON_FIRST[:1], tolerance=1e-2, conversion="sparse dummies"),
        *list_sklearn_solvers(NEWTON_FIRST[:1], conversion="dense dummies"),
        *list_sklearn_solvers(NEWTON_CG_FIRST[:2], conversion="sparse dummies"),
        GLUM,
    ]
    return define_dense_case(f"Frame, {title}", make_inputs, baselines, memory_limit=None)


def define_shapes_case(title, first_target, setup=None):
    return BenchmarkCase(
        title,
        inputs_from("make_shapes", after_warmup=bool(setup)),
        call_lr_jax("fit_datasets", setup=setup),
        [Solver("scikit-learn newton-cholesky", "sklearn", "fit_datasets", {}, 1e-4, setup)],
        accuracy.DATASET_OBJECTIVES,
        first_target,
    )


def define_loss_case(title, loss, baselines, warm_target=3, row_count=100_000):
    return BenchmarkCase(
        f"{title}, {row_count:,} × 20",
        inputs_from("make_dense", row_count, 20, "independent", loss, l2=0.0),
        FIT_MODEL,
        baselines,
        accuracy.OBJECTIVE,
        warm_target=warm_target,
    )


def define_row_update_case(baseline, warm_target):
    return BenchmarkCase(
        f"500,000 one-row updates, against {baseline.name}",
        inputs_from("make_row_updates"),
        call_lr_jax("run_row_updates", "optax"),
        [baseline],
        accuracy.EQUAL_OBJECTIVE,
        warm_target=warm_target,
    )


def define_cross_validation_case(row_count, warm_target):
    function = "cross_validate_ridge"
    return BenchmarkCase(
        f"5 folds × 20 ridge penalties, {row_count:,} × 100",
        inputs_from("make_ridge_path", row_count),
        call_lr_jax(function, "lr_jax:cross_validate", "sklearn.model_selection"),
        [*list_sklearn_solvers(NEWTON_CG_FIRST, function, 1e-5), replace(GLUM, function=function)],
        accuracy.HELD_OUT_LOSSES,
        warm_target=warm_target,
    )


def define_lasso_case(row_count, column_count, baselines, warm_target, **options):
    return BenchmarkCase(
        f"Lasso path of 50, {row_count:,} × {column_count:,}",
        inputs_from("make_lasso_path", row_count, column_count),
        call_lr_jax("fit_lasso_path", "lr_jax:path"),
        baselines,
        accuracy.PATH_OBJECTIVES,
        warm_target=warm_target,
        **options,
    )


def define_prediction_case(title, row_count, function="predict_rows", **targets):
    return BenchmarkCase(
        title,
        inputs_from("make_prediction", row_count),
        call_lr_jax(function, setup="save_model"),
        [Solver("scikit-learn", "sklearn", function, setup="save_model")],
        accuracy.EQUAL_VALUES,
        **targets,
    )


def define_parquet_case(row_count):
    return BenchmarkCase(
        f"Parquet, {row_count:,} × 40, against one read",
        inputs_from("make_parquet", row_count),
        call_lr_jax("fit_parquet", "lr_jax:scan"),
        [Solver("one read", "numpy", "read_parquet", imports=("pyarrow.parquet",))],
        accuracy.LOGISTIC_OBJECTIVE,
        warm_target=1 / 8,
        memory_limit=lambda _: {"peak_mb": 1500},
        is_default=False,
    )


GLM_BASELINES = [*list_sklearn_solvers(("lbfgs", "newton-cholesky"), "fit_glm"), GLUM]
LASSO_BASELINES = [
    Solver("adelie", "adelie", "fit_lasso_path", {"thread_count": 1}, 1e-9),
    Solver("adelie, 2 threads", "adelie", "fit_lasso_path", {"thread_count": 2}, 1e-11),
    Solver("scikit-learn newton-cd", "sklearn", "fit_lasso_path", tolerance=1e-5),
]
define_optional_case = partial(BenchmarkCase, is_default=False)
