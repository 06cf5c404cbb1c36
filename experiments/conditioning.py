"""Descent zig-zags across an ill-conditioned valley. Momentum, whitening and Newton cure it."""

from pathlib import Path

import numpy as np
import optax

import lr_jax as lr
from experiments.figures import create_figure


def create_problem(scale_ratio: float = 6.0) -> lr.Problem:
    """Least squares on two uncorrelated columns, whose condition number is scale_ratio²."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(100, 2))).Q * 10 * [1, scale_ratio]
    return lr.Problem(X, X @ [4, 1] + rng.normal(size=100), "quadratic", intercept=False)


def compare_optimizers(problem: lr.Problem) -> dict[str, lr.Fit]:
    """Descent and Polyak's momentum get their optimal constants, from the Hessian's extremes."""
    largest, kappa = problem.lipschitz, problem.condition_number
    root = np.sqrt(kappa)
    momentum = optax.sgd(4 / largest / (1 + 1 / root) ** 2, ((root - 1) / (root + 1)) ** 2)
    optimizers = {
        "descent": lr.GradientDescent(factor=2 / (1 + 1 / kappa)),
        "momentum": momentum,
        "whitened descent": {"optimizer": lr.GradientDescent(), "precondition": True},
        "Newton": lr.Newton(),
    }
    return lr.compare(problem, optimizers, keep_params=True, max_iter=20_000).fits


def main(output_directory: Path) -> None:
    problem = create_problem()
    fits = compare_optimizers(problem)
    ratios = np.array([2, 6, 16, 40])
    sweep = [compare_optimizers(create_problem(ratio)) for ratio in ratios]
    counts = {name: [runs[name].n_iter for runs in sweep] for name in fits}
    print(f"{'condition number':18}", *(f"{kappa:7,}" for kappa in ratios**2))
    for name, row in counts.items():
        print(f"{name:18}", *(f"{count:7,}" for count in row))
    print("Updates to converge. Descent's grow as the condition number, momentum's as its root.")

    with create_figure(output_directory / "conditioning.png", 3) as axes:
        path_ax, convergence_ax, count_ax = axes
        lr.plots.paths(problem, fits, ax=path_ax)
        path_ax.set_title(f"Condition number {problem.condition_number:.0f}")
        lr.plots.convergence(fits, fits["Newton"], ax=convergence_ax)
        for line, row in zip(convergence_ax.lines, counts.values(), strict=True):
            count_ax.loglog(ratios**2, row, marker=".", c=line.get_color(), ls=line.get_linestyle())
        count_ax.set(xlabel="condition number", ylabel="updates to converge")
