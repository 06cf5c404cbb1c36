"""Standard test problems for nonlinear optimizers.

The formulas are defined here. Observations, starting points and published minima are read from
the reference data directory. Evaluate the formulas in float64.

- NIST's Statistical Reference Datasets for nonlinear least squares.
- Moré, Garbow and Hillstrom's (MGH) sums of squares.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# NIST models. Each maps the parameter vector `b` and one row `x` to the predicted y.


def predict_saturation(b, x):
    return b[0] * (1 - jnp.exp(-b[1] * x[0]))


def predict_seasonal_cycles(b, x):
    angles = 2 * jnp.pi * x[0] / jnp.array([12, b[3], b[6]])
    return b[0] + b[1::3] @ jnp.cos(angles) + b[2::3] @ jnp.sin(angles)


def predict_gaussian_peaks(b, x):
    heights, centers, widths = b[2::3], b[3::3], b[4::3]
    return b[0] * jnp.exp(-b[1] * x[0]) + heights @ jnp.exp(-(((x[0] - centers) / widths) ** 2))


def predict_cubic_ratio(b, x):
    powers = jnp.array([x[0], x[0] ** 2, x[0] ** 3])
    return (b[0] + b[1:4] @ powers) / (1 + b[4:] @ powers)


def predict_exponential_sum(b, x):
    return b[::2] @ jnp.exp(-b[1::2] * x[0])


def predict_quadratic_ratio(b, x):
    return b[0] * x[0] * (x[0] + b[1]) / (x[0] * (x[0] + b[2]) + b[3])


NIST_MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x[0]) ** (-1 / b[2]),
    "BoxBOD": predict_saturation,
    "Chwirut2": lambda b, x: jnp.exp(-b[0] * x[0]) / (b[1] + b[2] * x[0]),
    "DanWood": lambda b, x: b[0] * x[0] ** b[1],
    "ENSO": predict_seasonal_cycles,
    "Gauss1": predict_gaussian_peaks,
    "Gauss3": predict_gaussian_peaks,
    "Hahn1": predict_cubic_ratio,
    "Lanczos1": predict_exponential_sum,
    "Lanczos2": predict_exponential_sum,
    "MGH09": predict_quadratic_ratio,
    "MGH17": lambda b, x: b[0] + b[1:3] @ jnp.exp(-x[0] * b[3:]),
    "Misra1a": predict_saturation,
    "Misra1b": lambda b, x: b[0] * (1 - 1 / (1 + b[1] * x[0] / 2) ** 2),
    "Misra1d": lambda b, x: b[0] * b[1] * x[0] / (1 + b[1] * x[0]),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * jnp.exp(-b[2] * x[1]),
    "Rat42": lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x[0])),
    "Thurber": predict_cubic_ratio,
}


class NistProblem(NamedTuple):
    model_fn: Callable[[jax.Array, jax.Array], jax.Array]
    X: np.ndarray
    y: np.ndarray
    starts: np.ndarray  # shape (2, parameter_count); the first is farther from the optimum
    certified_params: np.ndarray
    certified_stderr: np.ndarray
    certified_rss: float

    def compute_residuals(self, params):
        return jax.vmap(self.model_fn, (None, 0))(params, self.X) - self.y


def load_nist_problems(data_directory: Path) -> dict[str, NistProblem]:
    entries = json.loads((data_directory / "nist" / "nonlinear.json").read_text())
    return {
        name: NistProblem(
            NIST_MODELS[name],
            np.column_stack(list(entry["columns"].values())),
            *(np.array(entry[key]) for key in ("y", "starts", "params", "stderr")),
            entry["rss"],
        )
        for name, entry in entries.items()
    }


# MGH residuals. The objective is the sum of their squares.


def compute_rosenbrock_residuals(params):
    a, b = params
    return jnp.array([10 * (b - a**2), 1 - a])


def compute_powell_badly_scaled_residuals(params):
    a, b = params
    return jnp.array([1e4 * a * b - 1, jnp.exp(-a) + jnp.exp(-b) - 1.0001])


def compute_beale_residuals(params):
    a, b = params
    return jnp.array([1.5 - a * (1 - b), 2.25 - a * (1 - b**2), 2.625 - a * (1 - b**3)])


def compute_helical_valley_residuals(params):
    a, b, height = params
    turns = jnp.arctan(b / a) / (2 * jnp.pi) + jnp.where(a < 0, 0.5, 0.0)
    return jnp.array([10 * (height - 10 * turns), 10 * (jnp.sqrt(a**2 + b**2) - 1), height])


def compute_gaussian_residuals(params):
    height, precision, center = params
    t = (8 - np.arange(1, 16)) / 2
    density = np.round(np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi), 4)
    return height * jnp.exp(-precision * (t - center) ** 2 / 2) - density


def compute_gulf_residuals(params):
    scale, location, power = params
    t = np.arange(1, 100) / 100
    y = 25 + (-50 * np.log(t)) ** (2 / 3)
    return jnp.exp(-(jnp.abs(y - location) ** power) / scale) - t


def compute_powell_singular_residuals(params):
    a, b, c, d = params
    return jnp.array([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def compute_kowalik_osborne_residuals(params):
    u = np.array([40_000, 20_000, 10_000, 5000, 2500, 1670, 1250, 1000, 833, 714, 625]) / 1e4
    y = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    return y - predict_quadratic_ratio(params, u[None])


def compute_biggs_residuals(params):
    t = np.arange(1, 14) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    a, b, c, d, e, f = params
    return c * jnp.exp(-t * a) - d * jnp.exp(-t * b) + f * jnp.exp(-t * e) - y


def compute_penalty_residuals(params):
    return jnp.append(np.sqrt(1e-5) * (params - 1), jnp.sum(params**2) - 1 / 4)


MGH_RESIDUALS = {
    "Rosenbrock": compute_rosenbrock_residuals,
    "Powell badly scaled": compute_powell_badly_scaled_residuals,
    "Beale": compute_beale_residuals,
    "Helical valley": compute_helical_valley_residuals,
    "Gaussian": compute_gaussian_residuals,
    "Gulf research and development (m=99)": compute_gulf_residuals,
    "Powell singular": compute_powell_singular_residuals,
    "Kowalik and Osborne": compute_kowalik_osborne_residuals,
    "Biggs EXP6 (m=13)": compute_biggs_residuals,
    "Penalty I (n=10)": compute_penalty_residuals,
}


class MghProblem(NamedTuple):
    objective_fn: Callable[[jax.Array], jax.Array]
    start: np.ndarray
    minima: tuple[float, ...]  # to six digits: the global minimum, then any published local one


def _sum_squares(residual_fn):
    return lambda params: jnp.sum(residual_fn(params) ** 2)


def load_mgh_problems(data_directory: Path) -> dict[str, MghProblem]:
    entries = json.loads((data_directory / "mgh.json").read_text())
    return {
        name: MghProblem(
            _sum_squares(MGH_RESIDUALS[name]), np.array(entry["start"]), tuple(entry["minima"])
        )
        for name, entry in entries.items()
    }
