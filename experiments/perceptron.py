"""Rosenblatt's perceptron rule is descent, one row at a time, on the loss max(0, −y·z)."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

import lr_jax as lr
from experiments.figures import create_figure

EPOCH_COUNT = 10


def compute_perceptron_loss(z: jax.Array, y: jax.Array) -> jax.Array:
    """For y = ±1. A row on the boundary counts as an error, or training would not leave 0."""
    return jnp.where(y * z <= 0, -y * z, 0.0)


def create_datasets() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    X, y = lr.datasets.split_square(100)
    has_margin = abs(X @ [0.7, 0.4] - 0.5) > 0.03
    X, y = X[has_margin], 2.0 * y[has_margin] - 1
    return {"separable": (X, y), "five labels flipped": (X, np.append(-y[:5], y[5:]))}


def train_perceptron(X: np.ndarray, y: np.ndarray) -> lr.Fit:
    """A step of 1 on one row adds y·x to coef and y to the intercept if that row is an error."""
    return lr.minimize(
        lr.Problem(X, y, compute_perceptron_loss),
        lr.GradientDescent(step=1),
        batch_size=1,
        shuffle=False,
        max_iter=EPOCH_COUNT * len(y),
        tol=0,
        keep_params=True,
        history_interval=1,
        warn=False,
    )


def count_errors(fit: lr.Fit, X: np.ndarray, y: np.ndarray) -> int:
    return int(np.sum(y * fit.decision_function(X) <= 0))


def draw_boundary(ax: Axes, coef: np.ndarray, intercept: float, **style: Any) -> None:
    nearest_point = -intercept * coef / (coef @ coef)
    ax.axline(nearest_point, nearest_point + coef[::-1] * [-1, 1], **style)


def main(output_directory: Path) -> None:
    with create_figure(output_directory / "perceptron.png", 3) as (*data_axes, update_ax):
        for ax, (name, (X, y)) in zip(data_axes, create_datasets().items(), strict=True):
            fit = train_perceptron(X, y)
            coef, intercept = fit.history.coef, fit.history.intercept
            is_update = np.diff(intercept, prepend=0) != 0
            print(f"{name}: {is_update.sum()} updates, {count_errors(fit, X, y)} errors at the end")
            update_ax.plot(fit.history.iteration / len(y), is_update.cumsum(), label=name)
            ax.scatter(*X[y < 0].T, 18, color="#0072B2", label="y = −1")
            ax.scatter(*X[y > 0].T, 18, color="#D55E00", marker="^", label="y = +1")
            for normal, offset in zip(
                coef[is_update][-30:], intercept[is_update][-30:], strict=True
            ):
                draw_boundary(ax, normal, offset, color="0.7", linewidth=0.6, zorder=0)
            draw_boundary(ax, fit.coef, fit.intercept, color="k", label="last boundary")
            ax.set(xlabel="x0", ylabel="x1", xlim=(0, 1), ylim=(0, 1), title=name)
            ax.legend(loc="upper right", fontsize="small")
        update_ax.set(xlabel="epoch", ylabel="updates so far")
        update_ax.legend()
    print("The rule stops once a line separates the classes. If none does, it never stops.")
