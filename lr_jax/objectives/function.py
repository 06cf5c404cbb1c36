"""Any scalar function of the parameters as an `Objective`.

One compiled kernel returns the value, the gradient and Hessian-vector products. A dense Hessian is
assembled from those products, so a small fit compiles nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import absolute, get_namespace, is_traced
from lr_jax._utils.control_flow import tree_where
from lr_jax._utils.linalg import get_diagonal, solve_positive_definite
from lr_jax._utils.typing import Array, PyTree
from lr_jax.objectives.base import Curvature, Iterate, Objective
from lr_jax.objectives.derivative_kernel import DirectionalKernel, HessianKernel, has_cheap_hessian
from lr_jax.objectives.function_probing import Neighborhood
from lr_jax.objectives.krylov import estimate_diagonal
from lr_jax.objectives.parameter_tree import ParameterTree
from lr_jax.objectives.penalties import SeparablePenalty


class Derivatives(NamedTuple):
    value: Array
    gradient: Array
    products: Any = None  # the Hessian times each direction, as rows
    gauss_newton: Any = None  # that matrix, in the basis of the directions

    def get_hessians(self) -> tuple[Array, Any]:
        """Return both matrices, if the directions were the coordinate axes."""
        return (self.products + self.products.T) / 2, self.gauss_newton


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FunctionObjective(Objective):
    function: Any  # a TracedFunction of the flat parameters
    parameter_tree: ParameterTree
    penalty: SeparablePenalty
    initial_params: Any
    initial_value: Any = 0.0
    curvature_weight: Any = 1.0  # see `exclude_unstable_curvature`

    allows_degenerate_minimum = True

    @property
    def parameter_count(self) -> int:
        return self.parameter_tree.size

    def with_initial_value(self, *values: Array) -> FunctionObjective:
        """Measure progress from the highest finite value among those of the starting points."""
        xp = get_namespace(*values)
        highest = xp.stack([xp.where(xp.isfinite(value), value, -np.inf) for value in values]).max()
        return replace(self, initial_value=highest)

    def differentiate(self, params: Array, directions: Any = None) -> Derivatives:
        """Return the derivatives of the smooth part. `directions` has one in each row."""
        return Derivatives(*self._kernel(params, directions))

    def evaluate(self, params: Array, passes: Any = 0.0) -> Iterate:
        if type(params) is not np.ndarray and not is_traced(params):
            params = np.asarray(params)
        has_hessians = type(params) is np.ndarray and self._has_hessian_kernel
        result = self.differentiate(params, np.eye(len(params)) if has_hessians else None)
        cache: Any = {} if get_namespace(result.value) is np else None  # see `compute_hessians`
        if has_hessians and cache is not None:
            cache["hessians"] = result.get_hessians()
        value = result.value + self.penalty.compute_value(params)
        return Iterate(params, value, result.gradient, passes + 1, cache)

    def compute_hessians(self, iterate: Iterate) -> tuple[Array, Any]:
        """Return the Hessian, and a model's Gauss-Newton matrix or else None."""
        cache = {} if iterate.cache is None else iterate.cache
        if "hessians" not in cache:
            result = self.differentiate(iterate.params, np.eye(self.parameter_count))
            cache["hessians"] = result.get_hessians()
        return cache["hessians"]

    def compute_curvature(
        self, iterate: Iterate, is_dense: bool = True, damping: Any = 0.0
    ) -> Curvature:
        scale = self.compute_scale(iterate)
        if is_dense or self.parameter_count <= config.MAX_TRUST_REGION_SIZE:
            hessian = self.compute_hessians(iterate)[0] * self.curvature_weight
            diagonal: Any = get_diagonal(hessian)
            return (
                Curvature(hessian, diagonal, scale)
                if is_dense
                else Curvature(None, abs(diagonal), scale)
            )
        cache = {} if iterate.cache is None else iterate.cache
        if "diagonal" not in cache:
            multiply = partial(self.multiply_hessian, iterate)
            cache["diagonal"] = estimate_diagonal(multiply, self.parameter_count)
        return Curvature(None, cache["diagonal"], scale)

    def multiply_hessian(self, iterate: Iterate, vector: Array) -> Array:
        return self.differentiate(iterate.params, vector[None]).products[0] * self.curvature_weight

    def compute_progress(self, iterate: Iterate) -> Array:
        return abs(self.initial_value - iterate.value)

    def compute_scale(self, iterate: Iterate) -> Array:
        """Return the decrease since the start, which no additive constant can enlarge, or the
        objective's size if that is less, as it is after a distant start."""
        progress, size = self.compute_progress(iterate), absolute(iterate.value)
        return tree_where(size < progress, size, progress)

    def compute_magnitudes(self, params: Array) -> Array:
        """Return each parameter's typical size. One that started at 0 is assumed to be about 1."""
        initial = self.initial_magnitudes
        return get_namespace(params, initial).maximum(abs(params), initial)

    @cached_property
    def initial_magnitudes(self) -> Array:
        return abs(self.initial_params) + (self.initial_params == 0)

    def compute_resolution(self, params: Any, diagonal: Array) -> Array:
        """A parameter whose optimum is 0 has no ulp, so it is measured against its start. One
        that is small because the objective is very sensitive to it is not."""
        magnitudes = self.compute_magnitudes(params)
        is_zero = abs(params) <= config.RESOLUTION_ULP_COUNT * config.EPSILON * magnitudes
        at_zero = super().compute_resolution(is_zero * magnitudes, diagonal)
        limit = (config.RESOLUTION_ULP_COUNT * config.EPSILON) ** 2 * abs(self.initial_value)
        return super().compute_resolution(params, diagonal) + at_zero * (at_zero <= limit)

    def exclude_unstable_curvature(
        self, iterate: Iterate, step: Array, max_drop: Any
    ) -> tuple[Any, Objective]:
        """A function has no rows to exclude, so if any curvature is unstable, all of it is."""
        end = iterate._replace(params=self.penalty.prox(iterate.params + step, 0.0), cache=None)
        if self.parameter_count > config.MAX_DENSE_HESSIAN_SIZE:
            before, after = (self.compute_curvature(p, False).diagonal for p in (iterate, end))
            is_stable = (after >= (1 - max_drop) * before).all()
            before, after = (step @ self.multiply_hessian(p, step) for p in (iterate, end))
            is_stable &= after >= (1 - max_drop) * before
        else:
            before, after = (self.compute_hessians(p)[0] for p in (iterate, end))
            is_free = ~self.penalty.get_blocked_mask(iterate.params, iterate.gradient)
            is_stable = (
                solve_positive_definite(after - (1 - max_drop) * before, step, is_free)[1] > 0
            )
        return ~is_stable, replace(self, curvature_weight=0.0)

    def is_degenerate_minimum(self, iterate: Iterate, tol: Any, limit: Any) -> Any:
        if is_traced(iterate):
            return np.False_
        is_minimum = Neighborhood(self, iterate).is_minimum(tol, limit, self._known_minima)
        if is_minimum:
            self._known_minima[:] = [iterate]
        return np.bool_(is_minimum)

    def unravel(self, params: Array) -> PyTree:
        return self.parameter_tree.unravel(params)

    def ravel(self, tree: PyTree) -> Array:
        return self.parameter_tree.ravel(tree)

    @cached_property
    def _known_minima(self) -> list[Iterate]:
        """The last point that passed `is_degenerate_minimum`, if any."""
        return []

    @cached_property
    def _has_hessian_kernel(self) -> bool:
        """Whether the call that computes the gradient computes the Hessian too."""
        return isinstance(self._kernel, HessianKernel)

    @cached_property
    def _kernel(self) -> Callable[..., Any]:
        return bind_function(self.function, self.parameter_count)


def bind_function(function: Any, parameter_count: int) -> Callable[..., Any]:
    """Return a map from (params, directions) to the value, the gradient and the products."""
    program = function.program
    if has_cheap_hessian(parameter_count, program.element_count):
        return HessianKernel(_differentiate_function, function)
    sizes = parameter_count, program.element_count
    return DirectionalKernel(_differentiate_function, program, function, *sizes)


def apply_directions(
    function: Callable[[Array], Any], params: Array, directions: Array
) -> tuple[Any, Any]:
    """Return `function(params)` and its derivative along each direction, by forward mode."""
    if len(directions) > 1:
        differentiate = jax.vmap(lambda v: jax.jvp(function, (params,), (v,)), out_axes=(None, 0))
        return differentiate(directions)
    result, tangents = jax.jvp(function, (params,), (directions[0],))
    return result, jax.tree.map(lambda tangent: tangent[None], tangents)


def _differentiate_function(function: Any, params: Array, directions: Any) -> tuple[Array, ...]:
    differentiate = jax.value_and_grad(function)
    if directions is None:
        return differentiate(params)
    if function.program.supports_forward_mode:
        result, (_, products) = apply_directions(differentiate, params, directions)
        return *result, products
    result, pull_back = jax.vjp(differentiate, params)
    return *result, jax.vmap(lambda v: pull_back((np.float64(0), v))[0])(directions)
