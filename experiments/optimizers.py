"""Descent, momentum, Adam, L-BFGS and Newton on one problem."""

from pathlib import Path

import optax

import lr_jax as lr
from experiments.figures import create_figure


def main(output_directory: Path) -> None:
    problem = lr.Problem(*lr.datasets.overlapping_intervals(), "logistic")
    optimizers = {
        "descent": lr.GradientDescent(),
        "momentum": optax.sgd(1 / problem.lipschitz, momentum=0.9),
        "Adam": optax.adam(0.3),
        "L-BFGS": lr.LBFGS(),
        "Newton": lr.Newton(),
    }
    comparison = lr.compare(problem, optimizers, keep_params=True)
    print(f"Condition number {problem.condition_number:.0f}; safe step {problem.safe_step:.3f}")
    print(comparison)

    with create_figure(output_directory / "optimizers.png", 2) as (path_ax, convergence_ax):
        lr.plots.paths(problem, comparison.fits, ax=path_ax)
        comparison.plot(ax=convergence_ax)
