"""Minibatch descent stalls at a noise floor that its step sets. A decaying step goes below it."""

from pathlib import Path

import numpy as np
import optax

import lr_jax as lr
from experiments.figures import create_figure

ROW_COUNT, BATCH_SIZE, EPOCH_COUNT = 1000, 10, 100
UPDATES_PER_EPOCH = ROW_COUNT // BATCH_SIZE
UPDATE_COUNT = EPOCH_COUNT * UPDATES_PER_EPOCH
SCHEDULES = {
    "step 0.3": optax.constant_schedule(0.3),
    "step 0.03": optax.constant_schedule(0.03),
    "step 0.3 / (1 + t/100)": lambda t: 0.3 / (1 + t / 100),
    "cosine decay from 0.3": optax.cosine_decay_schedule(0.3, UPDATE_COUNT),
}


def create_problem() -> lr.Problem:
    return lr.Problem(*lr.datasets.overlapping_intervals(ROW_COUNT), "logistic")


def run_schedules(problem: lr.Problem) -> dict[str, lr.Fit]:
    options = {"batch_size": BATCH_SIZE, "max_iter": UPDATE_COUNT, "tol": 0, "keep_params": True}
    options["history_interval"] = UPDATES_PER_EPOCH
    return {name: lr.minimize(problem, optax.sgd(s), **options) for name, s in SCHEDULES.items()}


def compute_mean_gaps(fit: lr.Fit, optimum: lr.Fit) -> np.ndarray:
    """Return the moving average of the suboptimality over ten epochs."""
    return np.convolve(fit.history.objective - optimum.objective, np.full(10, 0.1), "valid")


def main(output_directory: Path) -> None:
    problem = create_problem()
    fits, optimum = run_schedules(problem), lr.minimize(problem)
    print(f"The gap to the optimum after {EPOCH_COUNT} epochs in batches of {BATCH_SIZE} rows:")
    for name, fit in fits.items():
        print(f"{name:24}{compute_mean_gaps(fit, optimum)[-1]:8.1e}")

    with create_figure(output_directory / "minibatch_noise.png", 3) as axes:
        schedule_ax, path_ax, gap_ax = axes
        lr.plots.paths(problem, fits, ax=path_ax).set_title("One point for each epoch")
        updates = np.arange(0, UPDATE_COUNT, 50)
        for line, (name, schedule) in zip(path_ax.lines, SCHEDULES.items(), strict=True):
            style = {"color": line.get_color(), "linestyle": line.get_linestyle()}
            steps = np.broadcast_to(schedule(updates), updates.shape)
            schedule_ax.plot(updates / UPDATES_PER_EPOCH, steps, **style)
            gaps = compute_mean_gaps(fits[name], optimum)
            gap_ax.semilogy(np.arange(len(gaps)) + 9, gaps, **style)
        schedule_ax.set(xlabel="epoch", ylabel="step size")
        gap_ax.set(xlabel="epoch", ylabel="objective − optimum, mean of ten epochs")
