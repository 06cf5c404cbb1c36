"""Gradient descent with a fixed step."""

import copy
import math
from numbers import Real
from typing import Any, Self

import jax

from lr_jax._utils.messages import Option
from lr_jax.errors import InputValueError
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.optimizers.base import Optimizer


@jax.tree_util.register_pytree_node_class
class GradientDescent(Optimizer):
    """θ ← θ − step·∇J(θ), followed by soft thresholding under l1, and projection on the bounds.

    Give `step` itself, or `factor` for step = factor / problem.lipschitz. Every factor below 2
    converges; the default is 1.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> lr.minimize(problem, lr.GradientDescent(step=0.1)).coef.round(3)
        array([2.])
    """

    supports_separable_penalty = True

    def __init__(self, step: float | None = None, factor: float | None = None) -> None:
        if step is not None and factor is not None:
            raise InputValueError("give GradientDescent either step or factor, not both")
        for name, value in (("step", step), ("factor", factor)):
            if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
                cause = f"{name} must be a positive number, not {value!r}"
                raise InputValueError(cause, argument=name)
        self.step_size: Any = None if step is None else float(step)
        self.factor = factor

    def step(self, objective: Objective, iterate: Iterate, state: Any) -> tuple[Iterate, Any]:
        params = iterate.params - self.step_size * iterate.gradient
        params = objective.penalty.prox(params, self.step_size)
        return objective.evaluate(params, iterate.passes), state

    def with_lipschitz_constant(self, constant: float) -> Self:
        """Return a copy whose `factor` has become a step size."""
        if not 0 < constant < math.inf:
            raise InputValueError(
                f"the objective's curvature is {constant}, which sets no step",
                argument="optimizer",
                remedy=t"Give {Option('step')} itself",
            )
        resolved = copy.copy(self)
        resolved.step_size, resolved.factor = (self.factor or 1.0) / constant, None
        return resolved

    # The step size is a leaf, so that all sizes share one compiled loop.

    def tree_flatten(self) -> tuple[tuple[Any], float | None]:
        return (self.step_size,), self.factor

    @classmethod
    def tree_unflatten(cls, factor: float | None, leaves: tuple[Any]) -> Self:
        optimizer = cls(factor=factor)
        (optimizer.step_size,) = leaves
        return optimizer

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.tree_flatten())

    def __repr__(self) -> str:
        return f"{type(self).__name__}(step={self.step_size}, factor={self.factor})"
