"""Logistic regression on one feature: the path of descent, and the curve that it ends on."""

from pathlib import Path

import lr_jax as lr
from experiments.figures import create_figure


def fit_descent_and_exact(problem: lr.Problem) -> dict[str, lr.Fit]:
    descent = lr.minimize(problem, lr.GradientDescent(), max_iter=20_000, keep_params=True)
    return {"descent": descent, "exact": lr.minimize(problem)}


def main(output_directory: Path) -> None:
    X, y = lr.datasets.overlapping_intervals()
    problem = lr.Problem(X, y, "logistic")
    fits = fit_descent_and_exact(problem)
    for name, fit in fits.items():
        print(f"{name:8} w = {fit.coef[0]:.5f}, b = {fit.intercept:.5f}, {fit.n_iter:,} updates")
    descent, exact = fits.values()
    inflection = -exact.intercept / exact.coef[0]
    print(f"The probability passes one half at the inflection point −b/w = {inflection:.4f}")

    with create_figure(output_directory / "logistic_1d.png", 3) as (
        path_ax,
        convergence_ax,
        curve_ax,
    ):
        lr.plots.paths(problem, {"descent": descent}, ax=path_ax)
        lr.plots.convergence(descent, exact, ax=convergence_ax)
        lr.plots.curve(fits, X, y, ax=curve_ax)
        curve_ax.axvline(inflection, color="0.5", linestyle=":", label="inflection point")
        curve_ax.legend(fontsize="small")
