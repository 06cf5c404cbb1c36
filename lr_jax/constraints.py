"""A linear model's bounds and `penalty_fn`, from the arguments of `Problem`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64, get_namespace
from lr_jax._utils.typing import Array
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.objectives.penalties import Penalty, expand_bounds
from lr_jax.preprocessing.schema import Schema
from lr_jax.preprocessing.term_values import expand_term_values
lazy from lr_jax.losses.base import Loss
lazy from lr_jax.objectives.traced_function import trace_function


def add_constraints(
    penalty: Penalty, arguments: Mapping[str, Any], schema: Schema, loss: Loss, has_intercept: bool
) -> Penalty:
    """Return `penalty` with the bounds and the traced `penalty_fn` in `arguments`."""

    def expand_bound(value: Any, argument: str, default: float) -> Array:
        intercept = default
        if isinstance(value, Mapping):
            keys = {"Intercept", "intercept"}.difference(schema.column_names).intersection(value)
            if keys and not has_intercept:
                cause = f"{argument} names the intercept, but the model has none"
                raise InputValueError(cause, argument=argument)
            intercept = value[min(keys)] if keys else default
            value = {key: bound for key, bound in value.items() if key not in keys}
        bounds = expand_term_values(value, schema, argument, default)
        return get_namespace(bounds, intercept).append(intercept, bounds)

    values = arguments["lower_bounds"], arguments["upper_bounds"]
    if bounds := expand_bounds(expand_bound, *values, lambda i: ("Intercept", *schema.terms)[i]):
        l1 = np.zeros(1 + schema.width) if penalty.l1 is None else penalty.l1
        penalty = penalty._replace(l1=l1, lower=bounds[0], upper=bounds[1])
    if (penalty_fn := arguments["penalty_fn"]) is not None:
        if not callable(penalty_fn):
            cause = f"penalty_fn must be a function (coef, intercept), not {penalty_fn!r}"
            raise InputTypeError(cause, argument="penalty_fn")
        shapes = ((*loss.predictor_shape, 1 + schema.width),)
        with enable_float64():
            function = trace_function(
                lambda params: penalty_fn(*loss.unpack_params(params)[:2]), shapes, "penalty_fn"
            )
        penalty = penalty._replace(function=function)
    if not penalty.is_elastic_net and (arguments["firth"] or loss.is_piecewise_linear):
        other = "firth=True" if arguments["firth"] else f"the loss {loss.name!r}"
        raise InputValueError(f"bounds and penalty_fn cannot be combined with {other}")
    return penalty
