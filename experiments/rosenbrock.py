"""Five optimizers follow the curved valley of Rosenbrock's function to its minimum at (1, 1)."""

from pathlib import Path

import jax
import numpy as np
import optax

import lr_jax as lr
from experiments.figures import create_figure


def compute_rosenbrock(params: jax.Array) -> jax.Array:
    return (1 - params[0]) ** 2 + 100 * (params[1] - params[0] ** 2) ** 2


def main(output_directory: Path) -> None:
    function = lr.ObjectiveFunction(compute_rosenbrock, initial_params=np.array([-1.2, 1.0]))
    optimizers = {
        "descent": lr.GradientDescent(step=1e-3),
        "momentum": optax.sgd(1e-3, momentum=0.9),
        "Adam": optax.adam(0.02),
        "L-BFGS": lr.LBFGS(),
        "Newton": lr.Newton(),
    }
    comparison = lr.compare(function, optimizers, keep_params=True, max_iter=20_000)
    print(comparison)

    with create_figure(output_directory / "rosenbrock.png", 2) as (path_ax, convergence_ax):
        comparison.plot(ax=convergence_ax)
        lr.plots.paths(function, comparison.fits, ax=path_ax)
