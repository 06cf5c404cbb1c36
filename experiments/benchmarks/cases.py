"""The benchmark cases: inputs, solvers, accuracy criteria and speed targets."""

from dataclasses import replace
from operator import methodcaller as inputs_from

from experiments.benchmarks import accuracy
from experiments.benchmarks.case_builders import (
    BASELINES_BY_COLUMNS,
    FIT_MODEL,
    GLM_BASELINES,
    JAX_ADAPTER,
    LASSO_BASELINES,
    NEWTON_CG_FIRST,
    PARITY_TARGET,
    call_lr_jax,
    define_cross_validation_case,
    define_dense_case,
    define_difficult_case,
    define_frame_case,
    define_lasso_case,
    define_logistic_cases,
    define_loss_case,
    define_optional_case,
    define_parquet_case,
    define_prediction_case,
    define_row_update_case,
    define_shapes_case,
    list_sklearn_solvers,
    list_statsmodels_solvers,
)
from experiments.benchmarks.measurement import BenchmarkCase
from experiments.benchmarks.solver_process import Solver

GROUPS = {
    "shapes": {
        "twenty": define_shapes_case("Twenty logistic fits of distinct shapes", 0.5),
        "more": define_shapes_case("Twenty more shapes, same process", 2, "fit_warmup_datasets"),
        "formulas": BenchmarkCase(
            "Twenty formulas with infer, 5,000 rows",
            inputs_from("make_formulas"),
            call_lr_jax("fit_formulas", "lr_jax:infer"),
            [Solver("statsmodels formulas", "statsmodels", "fit_formulas", tolerance=1e-2)],
            accuracy.LOG_LOSSES,
            first_target=2,
        ),
    },
    "dense": {
        "cancer": define_dense_case(
            "Logistic, breast cancer 426 × 30",
            inputs_from("make_breast_cancer"),
            BASELINES_BY_COLUMNS["raw"],
            first_target=None,
            warm_target=2,
        ),
        **define_logistic_cases("Logistic"),
    },
    "difficult": {
        "sorted": define_difficult_case("sorted", "rows sorted by label"),
        "rare": define_difficult_case("rare", "a column non-zero in five rows"),
        "heavy": define_difficult_case("heavy", "heavy tails"),
        "fortran": define_difficult_case("fortran", "Fortran order"),
        "float32": define_difficult_case("float32", "float32"),
    },
    "frames": {
        "adult": define_frame_case(
            "adult", inputs_from("make_reference_frame", "adult", "income", ">50K")
        ),
        "bank": define_frame_case("bank", inputs_from("make_reference_frame", "bank", "y", "yes")),
        "levels": define_frame_case(
            "300,000 rows with 100 levels", inputs_from("make_categorical_frame")
        ),
    },
    "sparse": {
        "ridge": BenchmarkCase(
            "Sparse, 200,000 × 50,000",
            inputs_from("make_sparse", 200_000, 50_000),
            FIT_MODEL,
            list_sklearn_solvers(NEWTON_CG_FIRST[:2], tolerance=1e-7),
            accuracy.OBJECTIVE,
            first_target=1.5,
            warm_target=2.5,
        ),
        "million": define_optional_case(
            "Sparse, 100,000 × 1,000,000",
            inputs_from("make_sparse", 100_000, 1_000_000),
            FIT_MODEL,
            list_sklearn_solvers(NEWTON_CG_FIRST[:2], tolerance=1e-7),
            accuracy.OBJECTIVE,
            memory_limit=lambda _: {"peak_mb": 2000},
        ),
    },
    "softmax": {
        "dense": define_dense_case(
            "Softmax, 100,000 × 100, 10 classes",
            inputs_from("make_dense", 100_000, 100, "correlated", "softmax"),
            list_sklearn_solvers(NEWTON_CG_FIRST, tolerance=1e-5),
            first_target=5,
            warm_target=8,
            criterion=accuracy.OBJECTIVE,
        ),
        "embeddings": define_dense_case(
            "Softmax on embeddings, 6,000 × 768, 50 classes",
            inputs_from("make_embeddings"),
            list_sklearn_solvers(NEWTON_CG_FIRST[:2], tolerance=1e-7),
            first_target=None,
            warm_target=4,
            criterion=accuracy.OBJECTIVE,
        ),
        "hashed": BenchmarkCase(
            "Softmax on hashed text, 2,000 × 2²⁰, 5 classes",
            inputs_from("make_hashed_text"),
            FIT_MODEL,
            [
                call_lr_jax(
                    "fit_used_columns", name="lr_jax on used columns", setup="drop_unused_columns"
                )
            ],
            accuracy.OBJECTIVE,
            warm_target=0.5,
        ),
    },
    "losses": {
        "least-squares": define_dense_case(
            "Least squares, 1,000,000 × 100 raw",
            inputs_from("make_dense", 1_000_000, 100, loss="quadratic", l2=0.0),
            [
                Solver("scikit-learn Ridge", "sklearn", "fit_ridge"),
                Solver("scikit-learn LinearRegression", "sklearn", "fit_linear_regression"),
            ],
            criterion=accuracy.OBJECTIVE,
        ),
        "custom": define_dense_case(
            "Custom loss, 200,000 × 50",
            inputs_from("make_dense", 200_000, 50, "independent"),
            [
                Solver("optax lbfgs", "jax", "fit_custom_loss", tolerance=1e-4, compiles=True),
                Solver(
                    "optimistix BFGS",
                    "optimistix",
                    "fit_custom_loss",
                    tolerance=1e-4,
                    compiles=True,
                ),
            ],
            solver=call_lr_jax("fit_custom_loss", JAX_ADAPTER),
        ),
        "custom-built-in": define_optional_case(
            "Custom loss, against the same loss built in",
            inputs_from("make_dense", 200_000, 50, "independent"),
            call_lr_jax("fit_custom_loss", JAX_ADAPTER),
            [replace(FIT_MODEL, name="lr_jax built in")],
            accuracy.LOGISTIC_OBJECTIVE,
            warm_target=PARITY_TARGET,
        ),
        "gamma": define_loss_case("Gamma", "gamma", GLM_BASELINES),
        "tweedie": define_loss_case("Tweedie", "tweedie", GLM_BASELINES),
        "probit": define_loss_case(
            "Probit", "probit", list_statsmodels_solvers("fit_probit", ("newton", "bfgs"))
        ),
        "negative-binomial": define_loss_case(
            "Negative binomial",
            "negative_binomial",
            list_statsmodels_solvers("fit_negative_binomial", ("bfgs", "newton")),
        ),
        "ordinal": define_loss_case(
            "Ordinal",
            "ordinal",
            list_statsmodels_solvers("fit_ordinal", ("bfgs", "newton")),
            10,
            20_000,
        ),
        "quantile": define_loss_case(
            "Quantile",
            "quantile",
            [Solver("statsmodels", "statsmodels", "fit_quantile", tolerance=3e-6)],
            4,
        ),
    },
    "descent": {
        "fixed": BenchmarkCase(
            "40,000 fixed steps, breast cancer",
            inputs_from("make_fixed_steps"),
            call_lr_jax("run_fixed_steps", "lr_jax:GradientDescent"),
            [Solver("NumPy loop", "numpy", "run_fixed_steps")],
            accuracy.EQUAL_OBJECTIVE,
            warm_target=2,
        ),
        "rows": define_row_update_case(
            Solver("a JAX loop", "jax", "run_row_updates", compiles=True), PARITY_TARGET
        ),
        "rows-sklearn": define_row_update_case(
            Solver("SGDClassifier", "sklearn", "run_row_updates"), None
        ),
        "network": BenchmarkCase(
            "5,000 Adam steps on a small network",
            inputs_from("make_network"),
            call_lr_jax("train_network", "lr_jax:ObjectiveFunction", JAX_ADAPTER),
            [Solver("lax.scan loop", "jax", "train_network", compiles=True)],
            accuracy.NETWORK_ERROR,
            warm_target=PARITY_TARGET,
        ),
    },
    "nonlinear": {
        "nist": BenchmarkCase(
            "18 NIST nonlinear fits",
            inputs_from("make_standard_problems"),
            call_lr_jax("fit_nist_problems", setup="load_standard_problems"),
            [
                Solver(
                    "optimistix Levenberg–Marquardt",
                    "optimistix",
                    "fit_nist_problems",
                    tolerance=3e-9,
                    setup="load_standard_problems",
                    compiles=True,
                )
            ],
            accuracy.NIST_RSS,
            first_target=2,
        ),
        "mgh": BenchmarkCase(
            "10 Moré–Garbow–Hillstrom problems",
            inputs_from("make_standard_problems"),
            call_lr_jax(
                "minimize_mgh_problems", "lr_jax:ObjectiveFunction", setup="load_standard_problems"
            ),
            [
                Solver(
                    "SciPy trust-exact on JAX",
                    "jax",
                    "minimize_mgh_problems",
                    tolerance=1e-8,
                    setup="load_standard_problems",
                    imports=("scipy.optimize",),
                    compiles=True,
                )
            ],
            accuracy.MGH_MINIMA,
            first_target=1.5,
        ),
    },
    "many": {
        "bootstrap": BenchmarkCase(
            "1,000 bootstrap fits, 1,000 × 10",
            inputs_from("make_dense", 1000, 10, "independent", l2=0.0),
            call_lr_jax("run_bootstrap", "lr_jax:bootstrap"),
            [Solver("statsmodels loop", "statsmodels", "run_bootstrap")],
            accuracy.BOOTSTRAP_STDERR,
            first_target=2,
            warm_target=12,
        ),
        "groups": BenchmarkCase(
            "10,000 groups of 200 × 6",
            inputs_from("make_groups"),
            call_lr_jax("fit_groups", "lr_jax:minimize_groups"),
            [Solver("statsmodels loop", "statsmodels", "fit_groups", tolerance=1e-2)],
            accuracy.GROUP_OBJECTIVES,
            first_target=8,
            warm_target=15,
        ),
        "folds": define_cross_validation_case(50_000, 6),
        "folds-small": define_cross_validation_case(5000, 2),
        "lasso-tall": define_lasso_case(50_000, 200, LASSO_BASELINES, 1.5),
        "lasso-wide": define_lasso_case(500, 5000, LASSO_BASELINES, 1),
        "lasso-large": define_lasso_case(
            5000,
            50_000,
            [
                Solver("skglm", "skglm", "fit_lasso_path", tolerance=1e-5, setup="compile_kernels"),
                Solver("glum", "glum", "fit_lasso_path", tolerance=1e-5),
            ],
            2,
            timeout_seconds=600,
            max_ratio=3,
            is_default=False,
        ),
    },
    "predict": {
        "one": define_prediction_case("Predict 1 row of 100", 1, warm_target=3.9),
        "million": define_prediction_case(
            "Predict 1,000,000 rows of 100", 1_000_000, warm_target=2.6
        ),
    },
    "process": {
        "fit": BenchmarkCase(
            "New process: import and a small fit",
            inputs_from("make_breast_cancer"),
            call_lr_jax("fit_in_new_process"),
            [Solver("scikit-learn", "sklearn", "fit_in_new_process", tolerance=1e-3)],
            accuracy.LOGISTIC_OBJECTIVE,
            first_target=1,
        ),
        "predict": define_prediction_case(
            "New process: load a model, predict 1 row", 1, "predict_in_new_process", first_target=3
        ),
        "csv": BenchmarkCase(
            "lr-jax fit, CSV of 1,000,000 × 20",
            inputs_from("make_csv", 1_000_000),
            call_lr_jax("fit_csv"),
            [
                Solver(
                    f"pandas ({engine}), statsmodels",
                    "statsmodels",
                    "fit_csv",
                    {"engine": engine},
                    tolerance,
                )
                for engine, tolerance in (("pyarrow", 1e-1), ("c", 1e-3))
            ],
            accuracy.LOGISTIC_OBJECTIVE,
            first_target=2.5,
        ),
    },
    "stream": {
        "csv": define_optional_case(
            "lr-jax fit, streamed CSV of 10,000,000 × 20",
            inputs_from("make_csv", 10_000_000),
            call_lr_jax("fit_csv", flags=("--stream",)),
            [call_lr_jax("fit_csv", name="lr-jax fit --no-stream", flags=("--no-stream",))],
            accuracy.LOGISTIC_OBJECTIVE,
            first_target=0.8,
            timeout_seconds=300,
            has_warm_call=False,
        ),
        "parquet": define_parquet_case(3_000_000),
        "parquet-large": define_parquet_case(30_000_000),
    },
    "unpenalized": define_logistic_cases("Unpenalized", l2=0.0, is_default=False),
    "steps": {
        "problem": define_optional_case(
            "Problem, 1,000,000 × 100",
            inputs_from("make_dense", 1_000_000, 100),
            call_lr_jax("build_problem"),
        ),
        "infer": define_optional_case(
            "infer, 200,000 × 50",
            inputs_from("make_dense", 200_000, 50, l2=0.0),
            call_lr_jax("run_inference", "lr_jax:infer", setup="prepare_model"),
        ),
        "check-gradient": define_optional_case(
            "check_gradient, 200,000 × 50",
            inputs_from("make_dense", 200_000, 50, l2=0.0),
            call_lr_jax("check_gradient", "lr_jax:check_gradient", setup="prepare_model"),
        ),
        "roc": define_optional_case(
            "ROC of 1,000,000 scores",
            inputs_from("make_scores"),
            call_lr_jax("compute_auc", "lr_jax:metrics"),
            [Solver("scikit-learn", "sklearn", "compute_auc")],
            accuracy.EQUAL_VALUES,
        ),
        "load": define_optional_case(
            "Load a model",
            inputs_from("make_prediction", 1),
            call_lr_jax("load_model", "lr_jax:load", setup="save_model"),
        ),
        "import": define_optional_case(
            "New process: import", lambda _: {}, call_lr_jax("import_in_new_process")
        ),
    },
}
CASES = {f"{group}/{name}": case for group, cases in GROUPS.items() for name, case in cases.items()}
CASES |= {
    f"estimators/{name.replace('/', '-')}": replace(
        CASES[name],
        title=f"Estimator: {CASES[name].title}",
        solver=call_lr_jax("fit_estimator", "lr_jax:LogisticRegression"),
        is_default=False,
    )
    for name in (
        "dense/cancer",
        "dense/raw",
        "frames/levels",
        "losses/least-squares",
        "softmax/dense",
    )
}
LARGE_DENSE_CASES = ("dense/independent", "dense/raw", "dense/tall", "dense/wide")
# (description, call, case names, target)
GEOMETRIC_MEAN_TARGETS = (
    ("four large dense logistic cases", "first", LARGE_DENSE_CASES, 4),
    ("six dense logistic cases", "warm", ("dense/cancer", "dense/small", *LARGE_DENSE_CASES), 6),
)


def select_cases(patterns):
    """Return the names of the requested cases: a case, a group's default cases, or "all"."""
    selected = set() if patterns else {name for name, case in CASES.items() if case.is_default}
    for pattern in patterns:
        matches = [name for name in CASES if pattern in ("all", name, name.partition("/")[0])]
        if not matches:
            raise ValueError(f"no case or group is called {pattern!r}; --list shows them")
        defaults = [name for name in matches if CASES[name].is_default and pattern != "all"]
        selected.update(defaults or matches)
    return [name for name in CASES if name in selected]
