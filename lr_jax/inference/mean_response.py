"""Derivatives of the mean response with respect to z, by autodiff of the inverse link.

`z` has the shape (loss.output_count, rows), and each result has the row axis last.
"""

import functools
from collections.abc import Callable

import jax

from lr_jax._utils.arrays import to_numpy, use_host_backend
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.inference.rows import split_predictor
from lr_jax.losses.base import Loss


def _jit_on_host(
    function: Callable[[Loss, Array], tuple[Array, Array]],
) -> Callable[[Loss, FloatArray], tuple[FloatArray, FloatArray]]:
    """z is a NumPy array, and so are the results."""
    compiled = use_host_backend()(jax.jit(function, static_argnums=0))
    return lambda loss, z: to_numpy(compiled(loss, z))


def _compute_row_mean(loss: Loss, z: Array) -> Array:
    """Return one row's mean response, as a vector, from its `loss.output_count` predictors."""
    linear, auxiliary = split_predictor(loss, z.reshape(*loss.predictor_shape, 1))
    return loss.compute_mean(linear, auxiliary).ravel()


@_jit_on_host
def differentiate_mean(loss: Loss, z: Array) -> tuple[Array, Array]:
    function = functools.partial(_compute_row_mean, loss)
    return jax.vmap(lambda z: (function(z), jax.jacrev(function)(z)), -1, -1)(z)


@_jit_on_host
def differentiate_mean_twice(loss: Loss, z: Array) -> tuple[Array, Array]:
    slope = jax.jacrev(functools.partial(_compute_row_mean, loss))
    return jax.vmap(lambda z: (slope(z), jax.jacrev(slope)(z)), -1, -1)(z)
