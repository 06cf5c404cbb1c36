"""Least squares on 0/1 labels: a classifier in closed form, whose boundary is a little off."""

from pathlib import Path

import numpy as np

import lr_jax as lr
from experiments.figures import create_figure


def main(output_directory: Path) -> None:
    X, y = lr.datasets.split_square()
    fit = lr.minimize(lr.Problem(X, y, "quadratic"))
    closed_form = np.linalg.pinv(np.column_stack([np.ones(len(y)), X])) @ y
    print("pseudo-inverse", closed_form.round(6), "(the intercept first)")
    print("minimize      ", np.append(fit.intercept, fit.coef).round(6))
    x0, x1 = (0.5 - fit.intercept) / fit.coef
    print(f"The score is 0.5 on the line through ({x0:.3f}, 0) and (0, {x1:.3f});")
    print(f"the labels change on the one through ({0.5 / 0.7:.3f}, 0) and (0, {0.5 / 0.4:.3f}).")
    print(
        f"A plane separates them, yet the accuracy is {np.mean((fit.predict(X) >= 0.5) == y):.1%}"
    )

    with create_figure(output_directory / "least_squares_classifier.png", 2) as (
        heatmap_ax,
        profile_ax,
    ):
        lr.plots.heatmap(fit, X, y, ax=heatmap_ax)
        heatmap_ax.axline((0.5 / 0.7, 0), (0, 0.5 / 0.4), color="k", ls=":", label="labels change")
        heatmap_ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)
        lr.plots.profile(fit, (0, 0), (1, 1), ax=profile_ax)
