"""Tune one ridge penalty for each feature, by running Adam on the validation loss.

Five of twenty features matter. A single penalty must shrink all alike; twenty of them, far too many
for a grid, can switch off the useless features. `lr.argmin` supplies their gradient.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import lr_jax as lr

FEATURE_COUNT, INFORMATIVE_COUNT, STEP_COUNT = 20, 5, 100


def draw_dataset(rng, row_count):
    X = rng.normal(size=(row_count, FEATURE_COUNT))
    return X, (X[:, :INFORMATIVE_COUNT].sum(axis=1) + rng.logistic(size=row_count) > 0) * 1.0


def compute_held_out_loss(problem, log_l2, X, y):
    coef, intercept = lr.argmin(problem.replace(l2=jnp.exp(log_l2)))
    return optax.sigmoid_binary_cross_entropy(jnp.dot(X, coef) + intercept, y).mean()


def tune_penalties(loss_fn, log_l2):
    """The tuned log-penalties, and the loss before each step."""
    adam = optax.adam(0.1)

    def take_step(carry, _):
        log_l2, state = carry
        value, gradient = jax.value_and_grad(loss_fn)(log_l2)
        updates, state = adam.update(gradient, state)
        return (optax.apply_updates(log_l2, updates), state), value

    (log_l2, _), values = jax.lax.scan(take_step, (log_l2, adam.init(log_l2)), length=STEP_COUNT)
    return log_l2, values


def plot_results(values, log_l2):
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(values)
    left.set(xlabel="Adam step, from the best single penalty", ylabel="validation loss")
    features, l2 = np.arange(FEATURE_COUNT), np.exp(log_l2)
    right.plot(features[:INFORMATIVE_COUNT], l2[:INFORMATIVE_COUNT], "o", label="informative")
    right.plot(features[INFORMATIVE_COUNT:], l2[INFORMATIVE_COUNT:], "x", label="noise")
    right.set(xlabel="feature", ylabel="tuned l2", yscale="log", xticks=features[::5])
    right.legend()
    return figure


def main(output_directory: Path):
    """Returns the loss on test rows under the best single penalty, and under the tuned ones."""
    rng = np.random.default_rng(0)
    problem, validation, test = (
        lr.Problem(*draw_dataset(rng, 120)),
        draw_dataset(rng, 500),
        draw_dataset(rng, 5000),
    )

    def compute_validation_loss(log_l2):
        return compute_held_out_loss(problem, log_l2, *validation)

    grid = jnp.linspace(-8, 1, 19)
    single = jnp.full(FEATURE_COUNT, grid[jax.vmap(compute_validation_loss)(grid).argmin()])
    tuned, values = tune_penalties(compute_validation_loss, single)
    before, after = (
        float(compute_held_out_loss(problem, log_l2, *test)) for log_l2 in (single, tuned)
    )
    print(f"Loss on test rows: {before:.4f} with one penalty, {after:.4f} with one a feature")
    output_directory.mkdir(parents=True, exist_ok=True)
    plot_results(values, tuned).savefig(output_directory / "tune_penalties.png")
    return before, after


if __name__ == "__main__":
    main(Path("figures"))
