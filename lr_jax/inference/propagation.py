"""The delta method: errors of any function of the parameters, from its derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from lr_jax._utils.arrays import to_numpy, use_host_backend
from lr_jax._utils.typing import Array, FloatArray, PyTree
from lr_jax.errors import InputTypeError
from lr_jax.inference.distributions import compute_quantile
from lr_jax.inference.estimation import Estimation


class PropagatedError(NamedTuple):
    """Each field has the shape of the function's result."""

    estimate: PyTree
    stderr: PyTree
    lower: PyTree
    upper: PyTree

    def __repr__(self) -> str:
        if not isinstance(self.estimate, float):
            return f"PropagatedError(estimate={self.estimate!r}, stderr={self.stderr!r})"
        return f"{self.estimate:.6g} ± {self.stderr:.6g} ({self.lower:.4g} to {self.upper:.4g})"


@use_host_backend()
def propagate_error(
    estimation: Estimation, function: Callable[[PyTree], PyTree]
) -> PropagatedError:
    if not callable(function):
        cause = f"propagate_error takes a function of fit.params, not {function!r}"
        raise InputTypeError(cause, argument="fn")
    if estimation.is_linear:
        flat_params, unravel_params = _ravel_tree(estimation.fit.params)
    else:  # its pytree may hold constants too
        tree = estimation.fit.parameter_tree
        flat_params, unravel_params = tree.ravel(estimation.fit.params), tree.to_tree

    def evaluate_flat(flat: Array) -> tuple[Array, PyTree]:
        result = function(unravel_params(flat))
        return ravel_pytree(result)[0].astype(jnp.float64), result

    try:
        jacobian, result = to_numpy(jax.jit(jax.jacrev(evaluate_flat, has_aux=True))(flat_params))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = f"the function must be written with jax.numpy: {str(error).splitlines()[0]}"
        raise InputTypeError(cause, argument="fn") from error
    stderr = estimation.compute_stderr(jacobian @ estimation.original_jacobian)
    values, unravel_result = _ravel_tree(result)
    margins = compute_quantile(estimation.level, estimation.covariance.df) * stderr
    values = np.where(np.isinf(stderr), np.nan, values)  # it depends on an unbounded term
    return PropagatedError(
        *(
            jax.tree.map(lambda leaf: np.asarray(leaf)[()], unravel_result(flat))
            for flat in (values, stderr, values - margins, values + margins)
        )
    )


def _ravel_tree(tree: PyTree) -> tuple[FloatArray, Callable[[Array], PyTree]]:
    """Like `ravel_pytree`, which would compile a program for each tree, but in NumPy."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([0, *map(np.size, leaves)])

    def unravel_vector(flat: Array) -> PyTree:
        spans = zip(ends, ends[1:], leaves, strict=False)
        parts = [flat[start:stop].reshape(np.shape(leaf)) for start, stop, leaf in spans]
        return jax.tree.unflatten(structure, parts)

    return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=np.float64), unravel_vector


@use_host_backend()
def compute_auxiliary_stderr(estimation: Estimation) -> dict[str, Any]:
    """Return the errors of the loss's auxiliary parameters, in the units of the fit."""
    objective = estimation.get_row_objective("auxiliary_stderr")

    def get_auxiliary_params(params: Array) -> dict[str, Array]:
        return objective.loss.unpack_params(objective.to_original(params))[2]

    jacobians: dict[str, FloatArray] = to_numpy(
        jax.jit(jax.jacfwd(get_auxiliary_params))(estimation.optimum.params)
    )
    return {
        name: estimation.compute_stderr(jacobians[name])[()]
        for name in estimation.fit.auxiliary_params
    }
