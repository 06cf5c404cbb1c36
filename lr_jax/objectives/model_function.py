"""A user's `model_fn`, with its parameters and penalties, apart from any data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.typing import Array, PyTree
from lr_jax.data.partitioned import PartitionedData
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.losses.base import Loss
from lr_jax.objectives.function_model import ModelObjective
from lr_jax.objectives.parameter_tree import ParameterTree
from lr_jax.objectives.penalties import create_separable_penalty
from lr_jax.objectives.traced_function import TracedFunction, trace_function


class ModelFunction:
    """`arguments` are those of `Problem`, by name."""

    def __init__(self, arguments: dict[str, Any], loss: Loss) -> None:
        self.fn: Callable[[PyTree, Array], Array] = arguments["model_fn"]
        self.penalty_fn = arguments["penalty_fn"]
        self._has_scalar_rows = len(getattr(arguments["X"], "shape", ())) == 1 or (
            isinstance(arguments["X"], list) and all(map(np.isscalar, arguments["X"][:1]))
        )
        if not callable(self.fn):
            cause = f"model_fn must be a function (params, x), not {self.fn!r}"
            raise InputTypeError(cause, argument="model_fn")
        if loss.auxiliary_count:
            raise InputValueError(
                f"the loss {loss.name!r} has auxiliary parameters, which model_fn cannot have",
                argument="loss",
                remedy="Put them in initial_params, and return them as further outputs "
                "to a Loss with n_outputs",
            )
        for name in ("firth", "standardize"):
            if arguments[name]:
                raise InputValueError(f"{name} is for linear models, not model_fn", argument=name)
        with enable_float64():
            self.parameter_tree = tree = ParameterTree(arguments["initial_params"])
            self.l2, l1 = (self._expand_strengths(arguments[n], n) for n in ("l2", "l1"))
            bounds = arguments["lower_bounds"], arguments["upper_bounds"]
            self.penalty = create_separable_penalty(tree, *bounds, l1)

    def trace(self, column_count: int, output_shape: tuple[int, ...]) -> TracedFunction:
        """Return z as a function of the flat parameters and one row."""
        tree, shapes = self.parameter_tree, ((self.parameter_tree.size,), (column_count,))

        def trace_with(select: Callable[[Array], Array]) -> TracedFunction:
            def call_fn(params: Array, x: Array) -> Array:
                return self.fn(tree.to_tree(params), select(x))

            return trace_function(call_fn, shapes, "model_fn", output_shape)

        if self._has_scalar_rows and column_count == 1:
            # A row of a 1-D X is a number, unless the function uses it as a vector.
            try:
                model = trace_with(lambda x: x[0])
                if model.is_eager:
                    model(tree.initial_params, np.ones(1))
            except IndexError, TypeError, ValueError:
                pass
            else:
                return model
        try:
            return trace_with(lambda x: x)
        except (IndexError, TypeError) as error:
            error.add_note(
                f"model_fn(params, x) gets one row as x: a vector of {column_count:,} encoded "
                "terms, indexed by position"
            )
            raise

    def create_objective(self, loss: Loss, data: PartitionedData) -> ModelObjective:
        tree, function = self.parameter_tree, None
        if self.penalty_fn is not None:
            function = trace_function(
                lambda params: self.penalty_fn(tree.to_tree(params)), ((tree.size,),), "penalty_fn"
            )
        model = self.trace(data.column_count, loss.predictor_shape)
        return ModelObjective(
            function,
            tree,
            self.penalty,
            tree.initial_params,
            model=model,
            loss=loss,
            data=data,
            total_weight=1.0,
            ridge=self.l2,
        ).with_data(data)

    def _expand_strengths(self, value: Any, argument: str) -> Array | None:
        strengths = self.parameter_tree.expand_values(value, argument, 0.0)
        if is_traced(strengths):
            return strengths
        if (invalid := strengths[~((strengths >= 0) & (strengths < np.inf))]).size:
            cause = f"{argument} must be finite and not negative, but it has {invalid[0]:g}"
            raise InputValueError(cause, argument=argument)
        return strengths if strengths.any() else None
