"""The `Optimizer` interface."""

from typing import Any, ClassVar

import numpy as np

from lr_jax._utils.typing import Array
from lr_jax.objectives.base import Iterate, Objective


class Optimizer:
    """A rule that maps one iterate to the next. A subclass defines `step`, and usually `init`.

    `iterate.params` and `iterate.gradient` are flat float64 vectors. The solver supplies the
    convergence test, the history and the minibatches.

    A subclass that is registered as a pytree runs in compiled chunks where that pays, with its
    fields traced. Any other runs from Python.

    Example:
        >>> import lr_jax as lr
        >>> class Momentum(lr.Optimizer):
        ...     def init(self, objective, iterate):
        ...         return 0 * iterate.params
        ...     def step(self, objective, iterate, velocity):
        ...         velocity = 0.5 * velocity - 0.1 * iterate.gradient
        ...         params = iterate.params + velocity
        ...         return objective.evaluate(params, iterate.passes), velocity
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> lr.minimize(problem, Momentum()).coef.round(3)
        array([2.])
    """

    max_iter: ClassVar[int] = 10_000
    # If so, it is invariant to preconditioning and never raises the objective.
    is_second_order: ClassVar[bool] = False
    # Whether it honours l1 and bounds, as by `objective.penalty.prox(params, step_size)`.
    supports_separable_penalty: ClassVar[bool] = False

    def init(self, objective: Objective, iterate: Iterate) -> Any:
        """Return the initial state."""
        return None

    def step(self, objective: Objective, iterate: Iterate, state: Any) -> tuple[Iterate, Any]:
        """Return `objective.evaluate(new_params, iterate.passes)` and the new state."""
        raise NotImplementedError

    def estimate_optimality(self, objective: Objective, iterate: Iterate, state: Any) -> Array:
        """Return a cheap number that falls with the suboptimality. It schedules the real test."""
        subgradient = objective.penalty.compute_subgradient(iterate.params, iterate.gradient)
        return (subgradient * subgradient).sum(axis=-1)

    def has_stalled(self, state: Any) -> Any:
        """Return whether the last step found no lower point."""
        return np.False_

    def get_newton_step(self, state: Any) -> tuple[Any, Any]:
        """Return whether the state holds the exact `NewtonStep` at the iterate, and that step."""
        return np.False_, None

    def count_updates(self, step_count: Any) -> Any:
        """Return how many parameter updates that many steps make."""
        return step_count
