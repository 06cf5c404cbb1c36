"""Gradient descent on a straight line, beside the closed form, and the best length of its step."""

from pathlib import Path

import numpy as np

import lr_jax as lr
from experiments.figures import create_figure

UPDATE_COUNT = 2000


def run_descent(problem: lr.Problem, factor: float) -> lr.Fit:
    optimizer = lr.GradientDescent(factor=factor)
    return lr.minimize(problem, optimizer, max_iter=UPDATE_COUNT, tol=0, keep_params=True)


def count_updates_to_small_step(fit: lr.Fit) -> float:
    """Return the index of the first update whose norm is below 1e-7, or NaN if there is none.

    This compares steps of like size. It is no test of convergence: a tiny step passes it at once.
    """
    path = np.column_stack([fit.history.coef, fit.history.intercept])
    is_small = np.linalg.norm(np.diff(path, axis=0), axis=1) < 1e-7
    return int(is_small.argmax()) if is_small.any() else np.nan


def compute_best_factor(problem: lr.Problem) -> float:
    """2L / (L + μ) equalizes the contraction rates of the extreme Hessian eigenvalues L and μ."""
    return 2 / (1 + 1 / problem.condition_number)


def main(output_directory: Path) -> None:
    X, y = lr.datasets.noisy_line()
    problem = lr.Problem(X, y, "quadratic")
    slope, intercept = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    fits = {
        f"factor {factor:g}": run_descent(problem, factor) for factor in (1, 1.6, 1.96, 1.99, 2)
    }
    fit, best = fits["factor 1.6"], compute_best_factor(problem)
    print(f"closed form  y = {slope:.6f}x + {intercept:.6f}")
    print(f"descent      y = {fit.coef[0]:.6f}x + {fit.intercept:.6f}")
    print(f"L = {len(y) * problem.lipschitz:.6f} for the summed loss; the step is factor / L")
    for name, run in fits.items():
        count = count_updates_to_small_step(run)
        print(f"{name:12}", "oscillates for ever" if np.isnan(count) else f"{count:,} updates")
    print(f"In the long run the best factor is 2L/(L + μ) = {best:.3f}")

    factors = np.append(np.linspace(0.5, 1.9, 15), np.linspace(1.91, 1.99, 17))
    with create_figure(output_directory / "line_fit.png", 3) as (
        curve_ax,
        convergence_ax,
        count_ax,
    ):
        lr.plots.curve({"descent": fit, "exact": lr.minimize(problem)}, X, y, ax=curve_ax)
        lr.plots.convergence(fits, problem.value([slope], intercept), ax=convergence_ax)
        count_ax.plot(
            factors, [count_updates_to_small_step(run_descent(problem, f)) for f in factors], ".-"
        )
        count_ax.axvline(best, color="k", linestyle=":", label="2L / (L + μ)")
        count_ax.set(xlabel="step factor", ylabel="updates until one is shorter than 1e-7")
        count_ax.legend()
