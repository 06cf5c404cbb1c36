"""A sigmoid under a squared error, trained one row at a time: its weights grow without bound."""

from pathlib import Path

import numpy as np

import lr_jax as lr
from experiments.figures import create_figure

LEARNING_RATES = (0.01, 0.1, 1)


def train_stages(problem: lr.Problem) -> dict[str, lr.Fit]:
    """Apply w ← w − η·(a − y)·a·(1 − a)·x, a step of η/2 on (a − y)², in warm-started stages."""
    stages, fit = {}, None
    for rate in LEARNING_RATES:
        optimizer = lr.GradientDescent(step=rate / 2)
        stages[f"η = {rate}"] = fit = lr.minimize(
            problem, optimizer, init=fit, batch_size=1, shuffle=False, max_iter=500_000, tol=0
        )
    return stages


def compute_norm(fit: lr.Fit) -> float:
    return float(np.linalg.norm([fit.intercept, *fit.coef]))


def main(output_directory: Path) -> None:
    X, y = lr.datasets.split_square()
    fits = train_stages(lr.Problem(X, y, "squared_sigmoid"))
    fits["logistic, l2 = 1e-8"] = lr.minimize(lr.Problem(X, y, "logistic", l2=1e-8))
    for name, fit in fits.items():
        print(
            f"{name:19} norm {compute_norm(fit):6.1f}, accuracy {np.mean(fit.classify(X) == y):.1%}"
        )
    print("The classes are separable: only a penalty, or stopping, keeps the weights finite.")

    with create_figure(output_directory / "squared_sigmoid.png", 3, 2) as grid:
        for ax, (name, fit) in zip(grid.flat, fits.items(), strict=False):
            lr.plots.heatmap(fit, X, ax=ax).set_title(name)
        boundaries = lr.plots.boundary(fits, X, y, ax=grid[1, 1])
        profiles = lr.plots.profile(fits, (0, 0), (1, 1), ax=grid[1, 2])
        colors = {line.get_label(): line.get_color() for line in boundaries.lines}
        for line in profiles.lines[: len(fits)]:  # one color for each fit in both panels
            line.set_color(colors[line.get_label()])
        profiles.legend(fontsize="small")
