"""A tobit likelihood in five lines, and its table: censoring biases least squares, but not this."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import lr_jax as lr
from experiments.figures import create_figure

FORMULA = "spending ~ income + children + owner"
TRUE_COEF = {"Intercept": -4.0, "income": 1.0, "children": 0.8, "owner[yes]": 1.5}
TRUE_SCALE = 3.0


def tobit(z, y, log_scale):
    """The latent y is normal around z. A negative one is recorded as 0."""
    residual = (y - z) / jnp.exp(log_scale)
    uncensored = norm.logpdf(residual) - log_scale
    return -jnp.where(y > 0, uncensored, norm.logcdf(residual))


def simulate_households(row_count: int = 600, seed: int = 0) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    income, children = rng.gamma(3, 1.2, row_count), rng.poisson(1, row_count)
    is_owner = rng.random(row_count) < 0.4
    design = np.column_stack([np.ones(row_count), income, children, is_owner])
    latent = design @ list(TRUE_COEF.values()) + rng.normal(0, TRUE_SCALE, row_count)
    owner = np.where(is_owner, "yes", "no")
    return {"income": income, "children": children, "owner": owner, "spending": latent.clip(0)}


def compute_tables(households: dict[str, np.ndarray]) -> dict:
    loss = lr.Loss(
        tobit,
        inverse_link=lambda z: z,
        auxiliary_params={"log_scale": 0.0},
        is_negative_log_likelihood=True,
    )
    problems = {
        "tobit": lr.Problem(households, FORMULA, loss),
        "least squares": lr.Problem(households, FORMULA, "quadratic"),
    }
    return {name: lr.infer(problem, lr.minimize(problem)) for name, problem in problems.items()}


def main(output_directory: Path) -> None:
    households = simulate_households()
    tables = compute_tables(households)
    print(f"{np.mean(households['spending'] == 0):.0%} of the simulated households spend nothing.")
    print(f"The true values are {TRUE_COEF}, and log_scale {np.log(TRUE_SCALE):.3f}.\n")
    print(tables["tobit"], tables["tobit"].test_terms(), tables["least squares"], sep="\n\n")

    with create_figure(output_directory / "tobit.png", 3) as (coef_ax, effect_ax, residual_ax):
        lr.plots.coefficients(tables, ax=coef_ax)
        coef_ax.plot(list(TRUE_COEF.values())[1:], range(3), "k|", markersize=22, label="truth")
        coef_ax.legend(fontsize="small")
        effect_ax.scatter(households["income"], households["spending"], s=6, color="0.7")
        lr.plots.effect(tables["tobit"], households, "income", by="owner", ax=effect_ax)
        effect_ax.set(title="The tobit fit", ylabel="latent spending")
        lr.plots.residuals(tables["least squares"], ax=residual_ax)
        residual_ax.set_title("Least squares misses the bend at 0")
