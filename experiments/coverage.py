"""How often 95% intervals contain the truth: the default ones, against the usual Wald intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import lr_jax as lr

type Simulation = Callable[[np.random.Generator], tuple[lr.Problem, float]]


class Coverage(NamedTuple):
    """Fractions of the replicates, for the last coefficient."""

    default: float
    usual: float  # of covariance="model" with interval_method="wald"
    adjusted: float  # in which "auto" chose something else
    separated: float  # completely, which leaves no table; these are excluded from the others


def simulate_logistic(rng, row_count, slope):
    x = rng.normal(size=row_count)
    return lr.Problem(x, rng.random(row_count) < expit(slope * x)), slope


def simulate_counts(rng, dispersion):
    """A gamma mixture of Poisson counts has the variance dispersion × mean."""
    x = rng.normal(size=100)
    mean = np.exp(1 + x / 2)
    rate = rng.gamma(mean / (dispersion - 1), dispersion - 1) if dispersion > 1 else mean
    return lr.Problem(x, rng.poisson(rate), "poisson"), 0.5


def simulate_rare_level(rng):
    """The second group expects 1 to 5 events. Counts are discrete, so coverage varies with that."""
    x, ratio = np.repeat([0.0, 1.0], [90, 10]), rng.uniform(0.05, 0.25)
    return lr.Problem(x, rng.poisson(2 * ratio**x), "poisson"), np.log(ratio)


SCENARIOS: dict[str, Simulation] = {
    "ordinary logistic": lambda rng: simulate_logistic(rng, 200, 1.0),
    "ordinary counts": lambda rng: simulate_counts(rng, 1),
    "mildly overdispersed counts": lambda rng: simulate_counts(rng, 1.5),
    "overdispersed counts": lambda rng: simulate_counts(rng, 5),
    "nearly separated logistic": lambda rng: simulate_logistic(rng, 40, 4.0),
    "level with few events": simulate_rare_level,
}


def measure_coverage(scenario: str, replicate_count: int, seed: int = 0) -> Coverage:
    rng, results = np.random.default_rng(seed), []
    for _ in range(replicate_count):
        problem, truth = SCENARIOS[scenario](rng)
        fit = lr.minimize(problem, warn=False)
        if "completely separated" in fit.message:
            continue
        tables = lr.infer(problem, fit), lr.infer(problem, fit, "model", interval_method="wald")
        is_adjusted = tables[0].covariance != "model" or tables[0].is_profiled[-1]
        results.append([*(t.lower[-1] <= truth <= t.upper[-1] for t in tables), is_adjusted])
    return Coverage(*np.mean(results, axis=0), 1 - len(results) / replicate_count)


def print_coverage(replicate_count: int) -> None:
    print(f"{f'{replicate_count:,} replicates':30}", *(f"{name:>9}" for name in Coverage._fields))
    for scenario in SCENARIOS:
        print(f"{scenario:30}", *(f"{x:9.1%}" for x in measure_coverage(scenario, replicate_count)))


if __name__ == "__main__":
    print_coverage(2000)
