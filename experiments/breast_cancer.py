"""Four million steps of descent on raw tumour measurements, then the same data solved well.

As in Hugues Talbot's lecture on the perceptron, y = 1 is benign: cancer is the class 0.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import optax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import lr_jax as lr
from experiments.figures import create_figure

STEP = 1e-6 * 426 / 30  # the lecture's 1e-6, on a gradient divided by 30 columns, not 426 rows
L2 = 1 / 426  # scikit-learn's alpha = 1


def load_split() -> list[np.ndarray]:
    """X_train, X_test, y_train, y_test."""
    X, malignant = lr.datasets.breast_cancer()
    return train_test_split(X, 1 - malignant, random_state=0)


def run_short_descent(problem: lr.Problem) -> lr.Fit:
    return lr.minimize(problem, lr.GradientDescent(step=STEP), max_iter=40_000, tol=0)


def run_long_descent(problem: lr.Problem, start: lr.Fit) -> lr.Fit:
    optimizer = lr.GradientDescent(step=2 * STEP)
    return lr.minimize(problem, optimizer, init=start, max_iter=4_000_000, tol=0)


def compute_diagnosis_confusion(benign: np.ndarray, p_benign: np.ndarray) -> lr.metrics.Confusion:
    """Return the confusion counts with malignant as the positive class."""
    return lr.metrics.confusion(
        np.where(benign, "benign", "malignant"), 1 - p_benign, positive="malignant"
    )


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main(output_directory: Path) -> None:
    X, X_test, y, y_test = load_split()
    problem = lr.Problem(X, y, "logistic")
    print(
        f"The condition number is {problem.condition_number:.1e}, so descent is slow. Its step is "
        f"{STEP / problem.safe_step:.1f} times the safe one,\nso the loss increases at first. "
        "A plane separates the classes, so without a penalty there is no optimum.\n"
    )

    def print_row(name: str, seconds: float, n_iter: int, objective: float, p: np.ndarray) -> None:
        counts = compute_diagnosis_confusion(y_test, p)
        print(
            f"{name:22}{seconds:8.3f}{n_iter:12,}{objective:11.6f}{counts.accuracy:10.1%}"
            f"{counts.sensitivity:15.1%}{counts.specificity:16.1%}",
            flush=True,
        )

    print(f"{'':22} seconds  iterations  objective  accuracy  cancers found  benign cleared")
    short, seconds = time_call(run_short_descent, problem)
    print_row("descent", seconds, short.n_iter, short.objective, short.predict(X_test))
    long, seconds = time_call(run_long_descent, problem, short)
    print_row("descent, continued", seconds, long.n_iter, long.objective, long.predict(X_test))

    ridge = problem.replace(l2=L2)
    baseline, seconds = time_call(LogisticRegression(solver="newton-cholesky").fit, X, y)
    objective, p = (
        ridge.value(baseline.coef_[0], baseline.intercept_[0]),
        baseline.predict_proba(X_test)[:, 1],
    )
    print_row("ridge, scikit-learn", seconds, baseline.n_iter_[0], objective, p)
    optimizers = {
        "descent": lr.GradientDescent(step=STEP),
        "Adam": optax.adam(1e-3),
        "default": None,
    }
    comparison = lr.compare(ridge, optimizers, max_iter=40_000)
    for name, fit in comparison.fits.items():
        print_row(
            f"ridge, {name}",
            comparison.seconds[name],
            fit.n_iter,
            fit.objective,
            fit.predict(X_test),
        )
    print("\nThe rates are on the 143 test rows. Only the first line's time includes compilation.")

    with create_figure(output_directory / "breast_cancer.png", 3, 2) as (top, bottom):
        continued_history = replace(long.history, iteration=short.n_iter + long.history.iteration)
        stages = {"40,000 steps": short, "4,000,000 more": replace(long, history=continued_history)}
        lr.plots.convergence(stages, ax=top[0]).set_title("No penalty, so no optimum")
        comparison.plot(ax=bottom[0]).set_title("With a small ridge")
        for row, name, fit in (
            (top, "Descent", long),
            (bottom, "Ridge", comparison.fits["default"]),
        ):
            for ax, subset, features, labels in (
                (1, "training", X, y),
                (2, "test", X_test, y_test),
            ):
                lr.plots.confusion(
                    compute_diagnosis_confusion(labels, fit.predict(features)), ax=row[ax]
                )
                row[ax].set_title(f"{name}, {subset} rows")
