"""What bounds mean for inference: equal ones fix a parameter, and active ones rule it out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import BoolArray, FloatArray
from lr_jax.errors import InputValueError


def get_fixed_mask(params: FloatArray, lower: Any, upper: Any, names: Sequence[str]) -> BoolArray:
    """Mark the parameters with equal bounds. `names` labels the last axis of `params`."""
    if lower is None:
        return np.zeros(params.shape, bool)
    is_fixed = np.broadcast_to(np.equal(lower, upper), params.shape)
    is_at_lower, is_at_upper = (np.isclose(params, end, 1e-12, 0) for end in (lower, upper))
    is_active = ((params < lower) | (params > upper) | is_at_lower | is_at_upper) & ~is_fixed
    if is_active.any():
        active = [names[index] for index in np.unique(is_active.nonzero()[-1])]
        raise InputValueError(
            f"the fit is at the bounds of {format_list(active)}, where estimates are not normally "
            "distributed, so standard errors and p-values would mislead",
            argument="fit",
            remedy="Use bootstrap. For errors that take those values as known, fix them by equal "
            "lower_bounds and upper_bounds",
        )
    if (is_fixed & ~is_at_lower).any():
        cause = "the fit is not this problem's optimum: it does not keep the equal bounds"
        raise InputValueError(cause, argument="fit")
    return is_fixed


def create_penalty_error() -> InputValueError:
    return InputValueError(
        "a lasso, ridge or other penalty biases the coefficients, so standard errors and p-values "
        "would mislead: fit without l1, l2 and penalty_fn, or use bootstrap"
    )
