"""The sigmoid, and how a larger weight sharpens it into a step."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from experiments.figures import create_figure

STYLES = {1: ("#0072B2", "-"), 2: ("#D55E00", "--"), 4: ("#009E73", "-."), 8: ("#CC79A7", ":")}


def main(output_directory: Path) -> None:
    x = np.linspace(-6, 6, 601)
    with create_figure(output_directory / "sigmoid.png", 2) as (sigmoid_ax, scaled_ax):
        sigmoid_ax.plot(x, expit(x), color=STYLES[1][0])
        sigmoid_ax.set(xlabel="x", ylabel="σ(x)", title="σ(x) = 1 / (1 + exp(−x))")
        for q, (color, line_style) in STYLES.items():
            scaled_ax.plot(x, expit(q * x), color=color, linestyle=line_style, label=f"q = {q}")
            print(f"q = {q}: σ(qx) rises from 0.1 to 0.9 over a width of {2 * np.log(9) / q:.2f}")
        scaled_ax.set(xlabel="x", ylabel="σ(qx)", title="The slope at 0 is q/4")
        scaled_ax.legend()
