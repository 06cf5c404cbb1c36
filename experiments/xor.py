"""No line separates XOR, so one neuron does no better than chance. Two layers solve it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lr_jax as lr
from experiments.figures import create_figure

HIDDEN_UNIT_COUNT = 8  # 2 suffice, but with few units many starts end on a plateau


def create_dataset() -> tuple[np.ndarray, np.ndarray]:
    """Return 50 noisy copies of each corner of the unit square, labelled x0 XOR x1."""
    corners = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (50, 1))
    noise = np.random.default_rng(0).normal(0, 0.1, corners.shape)
    return corners + noise, corners[:, 0] ^ corners[:, 1]


def apply_network(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    """Return z for one row: a neuron whose inputs are a layer of tanh neurons."""
    return jnp.tanh(x @ params["W1"] + params["b1"]) @ params["w2"] + params["b2"]


def fit_models(X: np.ndarray, y: np.ndarray) -> dict[str, lr.Fit]:
    # Hidden units that start equal get equal gradients, and so stay equal.
    rng = np.random.default_rng(0)
    start = {
        "W1": rng.normal(size=(2, HIDDEN_UNIT_COUNT)),
        "b1": np.zeros(HIDDEN_UNIT_COUNT),
        "w2": rng.normal(size=HIDDEN_UNIT_COUNT),
        "b2": 0.0,
    }
    problems = {
        "one neuron": lr.Problem(X, y, "logistic"),
        "two layers": lr.Problem(X, y, "logistic", model_fn=apply_network, initial_params=start),
    }
    # The network separates the classes, so its loss has no minimum: run a fixed number of steps.
    return {
        name: lr.minimize(problem, optax.adam(0.05), max_iter=400, tol=0)
        for name, problem in problems.items()
    }


def main(output_directory: Path) -> None:
    X, y = create_dataset()
    with create_figure(output_directory / "xor.png", 3) as (*heatmap_axes, loss_ax):
        for ax, (name, fit) in zip(heatmap_axes, fit_models(X, y).items(), strict=True):
            accuracy = np.mean(fit.classify(X) == y)
            print(f"{name}: loss {fit.objective:.4f}, accuracy {accuracy:.1%}")
            lr.plots.heatmap(fit, X, y, ax=ax).set_title(f"{name}: accuracy {accuracy:.0%}")
            loss_ax.semilogy(fit.history.iteration, fit.history.objective, label=name)
        loss_ax.axhline(np.log(2), color="k", linestyle=":", label="log 2: chance")
        loss_ax.set(xlabel="iteration", ylabel="logistic loss")
        loss_ax.legend()
