"""A gradient check passes a correct formula, and names the wrong entry of another."""

from pathlib import Path

import numpy as np
from scipy.special import expit

import lr_jax as lr

L2 = 0.01


def main(output_directory: Path) -> None:
    X, y = lr.datasets.breast_cancer()
    problem = lr.Problem(X, y, "logistic", l2=L2)

    def compute_correct_gradient(coef: np.ndarray, intercept: float) -> tuple[np.ndarray, float]:
        pointwise_gradient = expit(X @ coef + intercept) - y
        return pointwise_gradient @ X / len(y) + L2 * coef, pointwise_gradient.mean()

    def compute_wrong_gradient(coef: np.ndarray, intercept: float) -> tuple[np.ndarray, float]:
        d_coef, d_intercept = compute_correct_gradient(coef, intercept)
        return d_coef, d_intercept + L2 * intercept

    print(
        "The formula a − y, on raw columns:",
        lr.check_gradient(problem, compute_correct_gradient),
        sep="\n",
    )
    print("\nThe same with the intercept penalized, a mistake that vanishes at zero:")
    print(lr.check_gradient(problem, compute_wrong_gradient))
