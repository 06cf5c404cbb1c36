"""The user's own `Loss`, traced. The facts that it does not state are inferred by evaluating it."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.typing import Array
from lr_jax.errors import InputTypeError
from lr_jax.fingerprint import fingerprint_derivatives
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives, differentiate_row
from lr_jax.losses.links import BINARY_LINKS, INVERSE_LINKS

_SCALAR_LINKS = ("identity", "exp", *BINARY_LINKS)


class UserDefinedLoss(Loss):
    """The function is traced at once, and identified by what it computes.

    A function that reads a variable which has since changed therefore never meets a stale
    compiled program, and equal lambdas share one.
    """

    has_short_kernel = False  # probing the loss would compile it, even for a fit to many rows

    def __init__(self, source: Loss, name: str) -> None:
        vars(self).update(vars(source), name=name)
        self._source, z, y = source, np.zeros(self.predictor_shape)[()], np.float64(0)
        with enable_float64():
            self._jaxpr = _trace_loss(source, z, y)
            trace = jax.make_jaxpr(functools.partial(differentiate_row, self))
            self._fingerprint = fingerprint_derivatives(
                self._jaxpr, lambda: trace(z, y), f"loss {name!r}"
            )
            self.link, self.is_convex = _infer_facts(self)
            if self.inverse_link is not None:
                self.link = _identify_link(self)
                self.inverse_link = None if self.link else self.inverse_link

    def compute_value(self, z: Array, y: Array) -> Array:
        return jax.core.eval_jaxpr(self._jaxpr.jaxpr, self._jaxpr.consts, z, y)[0]

    @property
    def can_start_at_zero(self) -> bool:
        return False

    @property
    def cache_key(self) -> Hashable:
        return self._fingerprint, self.coef_shape, self.auxiliary_count

    def __reduce__(self) -> tuple[Any, ...]:
        return UserDefinedLoss, (self._source, self.name)


def _trace_loss(loss: Loss, z: Array, y: np.float64) -> Any:
    try:
        jaxpr = jax.make_jaxpr(lambda z, y: loss.compute_value(z, y))(z, y)
    except (TypeError, IndexError) as error:
        arguments = ", ".join(["z", "y", *loss.auxiliary_params])
        raise InputTypeError(
            f"loss {loss.name!r} must take ({arguments}) and be written with jax.numpy, using "
            f"jnp.where in place of `if`: {str(error).splitlines()[0]}",
            argument="loss",
        ) from error
    results = jaxpr.out_avals
    if len(results) != 1 or results[0].shape != () or results[0].dtype.kind != "f":
        cause = f"loss {loss.name!r} must return one float for one row, not {results}"
        raise InputTypeError(cause, argument="loss")
    if is_traced(jaxpr.consts):
        cause = f"loss {loss.name!r} reads a traced value; only penalties and data may be traced"
        raise InputTypeError(cause, argument="loss")
    return jaxpr


def _identify_link(loss: Loss) -> str | None:
    """Return the built-in link that equals `loss.inverse_link`, which a model file can name."""
    z = np.sinh(np.linspace(-7, 7, 57))
    z = z if not loss.coef_shape else z[:, None] + np.arange(loss.linear_count)
    shifted = {name: value + 1 for name, value in loss.auxiliary_params.items()}
    try:
        with jax.ensure_compile_time_eval():  # the problem may be created inside `jit`
            means = [np.asarray(loss.compute_mean(z, a)) for a in (loss.auxiliary_params, shifted)]
    except (TypeError, IndexError) as error:
        raise InputTypeError(
            "inverse_link must take one row's z and be written with jax.numpy: "
            f"{str(error).splitlines()[0]}",
            argument="inverse_link",
        ) from error
    for link in _SCALAR_LINKS if means[0].shape == z.shape and not loss.coef_shape else ():
        if np.allclose(means, INVERSE_LINKS[link](z), rtol=1e-12, atol=1e-15):
            return link
    return None


@functools.lru_cache(maxsize=32)
def _infer_facts(loss: Loss) -> tuple[str | None, bool]:
    """Return the link m for which z minimizes loss(·, m(z)), and whether the loss looks convex."""
    if loss.coef_shape:
        return None, False

    def evaluate_rows(z: Array, y: Array) -> Any:
        if loss.auxiliary_count:  # they keep their initial values
            z = np.vstack([z, np.zeros((loss.auxiliary_count, len(z)))])
        return compute_derivatives(loss, z, y)

    z = np.array([-2.3, -0.7, 0.4, 1.9]) + np.array([[0], [-0.01], [0.01]])
    grid, targets = np.meshgrid(np.sinh(np.linspace(-12, 12, 200)), [-1.0, 0, 0.3, 1, 7])
    hessian = evaluate_rows(grid.ravel(), targets.ravel()).hessian
    is_convex = hessian is not None and bool(hessian.min() >= -1e-9 * min(hessian.max(), 1))
    for link in _SCALAR_LINKS:
        y = np.tile(INVERSE_LINKS[link](z[0]), 3)
        values = evaluate_rows(z.ravel(), y).value.reshape(z.shape)
        is_defined = np.isfinite(values).all(axis=0)  # the domain of z may be restricted
        if is_defined.sum() >= 2 and (values[0] < values[1:])[:, is_defined].all():
            return link, is_convex
    return None, is_convex
