"""Logistic regression on two Gaussian clouds, with a cutoff that is evaluated on test rows."""

from pathlib import Path

import lr_jax as lr
from experiments.figures import create_figure


def main(output_directory: Path) -> None:
    X, y = lr.datasets.gaussian_clouds(seed=0)
    problem = lr.Problem(X, y, "logistic")
    exact = lr.minimize(problem)
    fit = lr.minimize(problem, lr.GradientDescent(), max_iter=50_000)
    cutoff = lr.metrics.choose_cutoff(y, fit.predict(X), "youden")
    X_test, y_test = lr.datasets.gaussian_clouds(2000, seed=1)
    p = fit.predict(X_test)
    counts, roc = lr.metrics.confusion(y_test, p), lr.metrics.roc(y_test, p)
    tuned = lr.metrics.confusion(y_test, p, cutoff)
    print(fit, "\nOn test rows:", counts, roc, sep="\n")
    print(
        f"The best cutoff, {float(cutoff):.3f}, has a balanced accuracy of "
        f"{cutoff.confusion.balanced_accuracy:.3f} on the rows that chose it, "
        f"and {tuned.balanced_accuracy:.3f} on test rows."
    )

    with create_figure(output_directory / "logistic_2d.png", 2) as (convergence_ax, confusion_ax):
        lr.plots.convergence({"descent": fit}, exact, ax=convergence_ax)
        lr.plots.confusion(counts, ax=confusion_ax).set_title("Test rows, cutoff 0.5")
    with create_figure(output_directory / "boundary.png", 2) as (heatmap_ax, roc_ax):
        lr.plots.heatmap(fit, X, y, ax=heatmap_ax).set_title("Training rows")
        lr.plots.roc(roc, cutoff, ax=roc_ax).set_title("Test rows")
