"""Any differentiable function of a pytree, as something to minimize."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.formatting import escape_control_characters
from lr_jax._utils.precision import call_in_float64
from lr_jax._utils.typing import Array, PyTree
from lr_jax.errors import InputTypeError
from lr_jax.objectives.function import FunctionObjective
from lr_jax.objectives.parameter_tree import ParameterTree
from lr_jax.objectives.penalties import create_separable_penalty
from lr_jax.objectives.traced_function import convert_args, trace_function


class ObjectiveFunction:
    """Minimize the scalar `fn(params, *args)` over `params`.

    Args:
        fn: Written with `jax.numpy`. It is evaluated in float64.
        initial_params: An array or any pytree of them, such as a Flax or Equinox model. Results
            have its structure. A list of numbers is one array.
        args: Data for `fn`. Float arrays arrive in float64; they may be traced, for `argmin`.
        lower_bounds, upper_bounds: A number, one for each parameter, or a dict by parameter name.
            Equal bounds hold a parameter fixed.
        is_negative_log_likelihood: Whether `fn` is one, summed over the data, so that `infer`
            can give standard errors.

    Example:
        >>> import lr_jax as lr
        >>> function = lr.ObjectiveFunction(lambda x: (x - 3) ** 2, initial_params=0.0)
        >>> round(float(lr.minimize(function).params), 3)
        3.0
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        initial_params: PyTree,
        args: Any = (),
        *,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        is_negative_log_likelihood: bool = False,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        if not callable(fn):
            raise InputTypeError(f"fn must be a function, not {fn!r}", argument="fn")
        self.fn, self.is_negative_log_likelihood = fn, bool(is_negative_log_likelihood)
        self.args = convert_args(args if type(args) is tuple else (args,))
        with enable_float64():
            self.parameter_tree = ParameterTree(initial_params)
            self.penalty = create_separable_penalty(self.parameter_tree, lower_bounds, upper_bounds)

    @property
    def initial_params(self) -> PyTree:
        return self.parameter_tree.to_tree(self.parameter_tree.initial_params)

    @property
    def name(self) -> str:
        return getattr(self.fn, "__name__", type(self.fn).__name__)

    def replace(self, **changes: Any) -> ObjectiveFunction:
        """Return the same function with some arguments changed."""
        return ObjectiveFunction(**self._arguments | changes)

    def value(self, params: PyTree) -> Any:
        """Return the objective at a pytree or a fit. The parameters may be traced."""
        return compute_value(self, params)

    def gradient(self, params: PyTree) -> PyTree:
        """Return the gradient by autodiff, with the structure of the parameters."""
        return compute_gradient(self, params)

    def __repr__(self) -> str:
        name = escape_control_characters(self.name)
        return f"ObjectiveFunction({name}, {self.parameter_tree.size:,} parameters)"

    # The following members are for the rest of the package.

    def pack_params(self, point: Any) -> Array:
        with enable_float64():
            return self.parameter_tree.pack_params(point)

    def create_objective(self) -> FunctionObjective:
        """Trace `fn`. Call it, and use the result, under `enable_float64`."""
        tree = self.parameter_tree

        def call_fn(params: Array, *args: Any) -> Any:
            return self.fn(tree.to_tree(params), *args)

        function = trace_function(call_fn, ((tree.size,),), "fn", args=self.args)
        return FunctionObjective(function, tree, self.penalty, tree.initial_params)


def compute_value(source: Any, point: Any) -> Any:
    """`source` is an `ObjectiveFunction`, or a `Problem` with a `model_fn`."""
    with enable_float64():
        objective = source.create_objective()
        if not is_traced(objective, point):
            return float(
                objective.evaluate(source.parameter_tree.pack_params(point, "params")).value
            )
        tree = source.parameter_tree.select_parameters(point)
    return call_in_float64(lambda o, tree: o.evaluate(o.ravel(tree)).value, objective, tree)


def compute_gradient(source: Any, point: Any) -> PyTree:
    with enable_float64():
        objective = source.create_objective()
        params = source.parameter_tree.pack_params(point, "params")
        gradient, l1 = np.array(objective.evaluate(params).gradient), objective.penalty.l1
    return objective.unravel(gradient if l1 is None else gradient + l1 * np.sign(params))
