"""Inverse links, from the linear predictor to the mean of y.

They take NumPy or traced arrays, with the row axis first. Prediction needs no JAX.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
lazy import jax.scipy.special as jax_special
lazy from scipy.special import ndtr, ndtri

from lr_jax._utils.arrays import get_namespace
from lr_jax._utils.typing import Array


def _apply_sigmoid(z: Array) -> Array:
    if get_namespace(z) is not np:
        return jax_special.expit(z)
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-z))


def _apply_normal_cdf(z: Array) -> Array:
    return ndtr(z) if get_namespace(z) is np else jax_special.ndtr(z)


def _apply_gumbel_cdf(z: Array) -> Array:
    xp = get_namespace(z)
    return -xp.expm1(-xp.exp(xp.minimum(z, 7.0)))  # exactly 1 from there on


def _apply_softmax(z: Array) -> Array:
    odds = get_namespace(z).exp(z - z.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _apply_cumulative_sigmoid(z: Array, thresholds: Array) -> Array:
    """σ(u) − σ(l) = σ(u)·σ(−l)·(1 − eˡ⁻ᵘ), which keeps its digits in both tails."""
    xp = get_namespace(z, thresholds)
    margins, ones = thresholds - z[..., None], xp.ones((*z.shape, 1))
    below = xp.concat([_apply_sigmoid(margins), ones], axis=-1)
    above = xp.concat([ones, _apply_sigmoid(-margins)], axis=-1)
    return below * above * xp.pad(-xp.expm1(-xp.diff(thresholds)), 1, constant_values=1)


# The keys are the values of `Loss.link`, `Fit.link` and the model file's "link".
INVERSE_LINKS: dict[str, Callable[..., Array]] = {
    "identity": lambda z: z,
    "sigmoid": _apply_sigmoid,
    "probit": _apply_normal_cdf,
    "cloglog": _apply_gumbel_cdf,
    "exp": lambda z: get_namespace(z).exp(z),
    "softmax": _apply_softmax,
    "ordinal": _apply_cumulative_sigmoid,
}
# From an event's probability back to z.
BINARY_LINKS: dict[str, Callable[[float], float]] = {
    "sigmoid": lambda p: np.log(p) - np.log1p(-p),
    "probit": lambda p: ndtri(p),
    "cloglog": lambda p: np.log(-np.log1p(-p)),
}
MULTICLASS_LINKS = ("softmax", "ordinal")
PROBABILITY_LINKS = (*BINARY_LINKS, *MULTICLASS_LINKS)


def apply_inverse_link(link: str, z: Array, auxiliary_params: Mapping[str, Any]) -> Any:
    arguments = (auxiliary_params["thresholds"],) if link == "ordinal" else ()
    return INVERSE_LINKS[link](z, *arguments)
