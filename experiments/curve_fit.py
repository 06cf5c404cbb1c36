"""A damped oscillation fitted by nonlinear least squares, from a poor first guess."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lr_jax as lr
from experiments.figures import create_figure

TRUE_PARAMS = {"amplitude": 2.0, "decay": 0.3, "frequency": 3.0, "phase": 0.5}
NOISE = 0.1
START = {"amplitude": 1.0, "decay": 0.1, "frequency": 2.6, "phase": 0.0}


def compute_oscillation(params: dict[str, float], x: jax.Array) -> jax.Array:
    """Return the curve at one row, whose only column is the time."""
    envelope = params["amplitude"] * jnp.exp(-params["decay"] * x[0])
    return envelope * jnp.cos(params["frequency"] * x[0] + params["phase"])


def create_dataset() -> tuple[np.ndarray, np.ndarray]:
    times = np.linspace(0, 10, 120)
    noise = np.random.default_rng(0).normal(0, NOISE, len(times))
    return times[:, None], np.asarray(compute_oscillation(TRUE_PARAMS, times[None])) + noise


def create_problem(X: np.ndarray, y: np.ndarray) -> lr.Problem:
    return lr.Problem(X, y, "quadratic", model_fn=compute_oscillation, initial_params=START)


def main(output_directory: Path) -> None:
    X, y = create_dataset()
    optimizers = {"default": None, "Adam": optax.adam(0.05), "descent": lr.GradientDescent(0.03)}
    comparison = lr.compare(create_problem(X, y), optimizers)
    fit = comparison.fits["default"]
    print(comparison, f"\n{'':10}   start  fitted    true", sep="\n")
    for name, true_value in TRUE_PARAMS.items():
        print(f"{name:10}{START[name]:8.3f}{fit.params[name]:8.3f}{true_value:8.3f}")

    with create_figure(output_directory / "curve_fit.png", 3) as axes:
        curve_ax, residual_ax, convergence_ax = axes
        curve_ax.scatter(X, y, 8, color="0.5")
        curve_ax.plot(X, fit.predict(X), label="fitted")
        curve_ax.plot(X, compute_oscillation(START, X.T), "--", label="start")
        curve_ax.set(xlabel="time", ylabel="y")
        curve_ax.legend()
        residual_ax.scatter(X, y - fit.predict(X), 8)
        residual_ax.axhline(0, color="k", linestyle=":")
        residual_ax.set(xlabel="time", ylabel="residual", title=f"The noise was {NOISE}")
        comparison.plot(ax=convergence_ax)
