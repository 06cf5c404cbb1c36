"""The `Objective` interface: what optimizers and the solver may ask of a function.

Parameters are one flat vector. Any leading axis is a batch of independent fits.
"""

from typing import Any, NamedTuple

from lr_jax._utils.arrays import absolute
from lr_jax._utils.typing import Array, PyTree
from lr_jax.config import EPSILON, MAX_DENSE_HESSIAN_SIZE, VALUE_NOISE
from lr_jax.objectives.penalties import SeparablePenalty


class Iterate(NamedTuple):
    """A point, the objective there, and the work spent to reach it."""

    params: Array
    value: Array
    gradient: Array  # of the smooth part: everything but the separable penalty
    passes: Any  # over the data
    cache: Any = None  # whatever the objective can reuse for the curvature at this point


class Curvature(NamedTuple):
    hessian: Any  # None if only the diagonal was requested
    diagonal: Array
    # The unit of the tolerance. It has the objective's units, but ignores additive constants.
    scale: Array


class Objective:
    penalty: SeparablePenalty
    allows_degenerate_minimum = False  # whether it defines `is_degenerate_minimum`
    value_noise = VALUE_NOISE  # a smaller relative change in the value may be rounding error

    @property
    def is_convex(self) -> bool:
        """Whether a zero gradient proves a minimum, even where the Hessian is singular."""
        return False

    @property
    def is_strongly_convex(self) -> bool:
        return False

    @property
    def parameter_count(self) -> int:
        raise NotImplementedError

    @property
    def has_dense_hessian(self) -> bool:
        """Whether the Hessian is affordable as a matrix. If not, the test uses products with it."""
        return self.parameter_count <= MAX_DENSE_HESSIAN_SIZE

    @property
    def is_piecewise_linear(self) -> bool:
        return False

    @property
    def initial_damping(self) -> float:
        """1 if `compute_curvature` has a damped Hessian that is safer far from the optimum."""
        return 0.0

    def evaluate(self, params: Array, passes: Any = 0.0) -> Iterate:
        """Compute the value and the gradient in one pass, after `passes` earlier ones."""
        raise NotImplementedError

    def compute_curvature(
        self, iterate: Iterate, is_dense: bool = True, damping: Any = 0.0
    ) -> Curvature:
        raise NotImplementedError

    def multiply_hessian(self, iterate: Iterate, vector: Array) -> Array:
        raise NotImplementedError

    def precondition_vector(self, curvature: Curvature, vector: Array) -> Array:
        """Multiply by a cheap approximation of the inverse Hessian."""
        return vector / curvature.diagonal

    def bound_newton_decrease(self, curvature: Curvature, gradient: Array) -> float:
        """Return an upper bound on ½·gradientᵀH⁻¹gradient that needs no pass over the data."""
        return float("inf")

    def exclude_unstable_curvature(
        self, iterate: Iterate, step: Array, max_drop: Any
    ) -> tuple[Any, Objective]:
        """Return whether any curvature falls by the fraction `max_drop` along `step`, and an
        objective whose Hessian omits that curvature."""
        raise NotImplementedError

    def is_degenerate_minimum(self, iterate: Iterate, tol: Any, limit: Any) -> Any:
        """Return whether evaluations nearby show a minimum that is singular or has the value 0."""
        raise NotImplementedError

    def compute_resolution(self, params: Array, diagonal: Array) -> Array:
        """Return the suboptimality that an error of one ulp in each parameter would cause."""
        return (absolute(diagonal) * (EPSILON * params) ** 2).sum(axis=-1) / 2

    def unravel(self, params: Array) -> PyTree:
        """Return the pytree that a plain `jax.grad` loop would hand to optax."""
        raise NotImplementedError

    def ravel(self, tree: PyTree) -> Array:
        raise NotImplementedError

    def to_original(self, params: Array) -> Array:
        """Undo any preconditioning."""
        return params

    def compute_gradient_norm(self, iterate: Iterate) -> Array:
        """Return the norm of the shortest subgradient, in the user's coordinates."""
        gradient = self.penalty.compute_subgradient(iterate.params, iterate.gradient)
        return (gradient * gradient).sum(axis=-1) ** 0.5
