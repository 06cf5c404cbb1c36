"""A batch of fits to one small model under different row weights."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from lr_jax import config
from lr_jax._utils.linalg import solve_positive_definite
from lr_jax._utils.threads import run_in_background
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.data.row_block import RowBlock
from lr_jax.data.stacked import PairProductMatrix
from lr_jax.losses.base import Loss
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.optimizers.newton import Newton
from lr_jax.optimizers.quasi_newton import QuasiNewton
from lr_jax.solvers.batch import (
    ALL_MEMBERS,
    MemberSelector,
    can_batch,
    get_converged_mask,
    solve_batch,
)
from lr_jax.solvers.design_cache import DesignCache
from lr_jax.solvers.run import scale_tolerance


def start_compilation(model: LinearModel) -> None:
    """Compile the batches' kernel while the caller compiles another for the fit to all rows."""
    if can_batch(model) and model.config.is_small and not model.loss.predictor_shape:
        run_in_background(lambda: compute_derivatives(model.loss, np.eye(2), np.ones((2, 2))))


class ResampleSolver:
    """Every member starts from `optimum`, the original parameters of the fit to all rows."""

    def __init__(self, model: LinearModel, optimum: FloatArray) -> None:
        cache, self._shape = DesignCache(model), optimum.shape
        self._objective, _, self.aliased = cache.precondition(model.penalty)
        self._tol, self._curvature = scale_tolerance(config.TOLERANCE, model), None
        self.is_batched = (
            can_batch(model) and cache.should_materialize and cache.config.use_dense_hessian
        )
        self._third_derivative: Array | None = None
        if not self.is_batched:
            return
        objective, self._params = self._objective, self._objective.from_original(optimum)
        block: Any = objective.data
        self._block = block
        if model.data.row_count * objective.parameter_count**2 > config.MAX_BATCHED_HESSIAN_COST:
            self._curvature = objective.compute_curvature(objective.evaluate(self._params))
        else:
            self._block = block._replace(X=PairProductMatrix(block.X))
            # Only where the curvature changes slowly is a Taylor series a safe start.
            is_gradual = model.loss.max_curvature_decay and not model.loss.predictor_shape
            if is_gradual and model.penalty.is_smooth:
                self._third_derivative = _estimate_third_derivative(model.loss, block, self._params)

    def solve(self, weights: FloatArray) -> FloatArray:
        """Return each member's original parameters: NaN for one that must be fitted alone."""
        if not self.is_batched:
            return np.full((len(weights), *self._shape), np.nan)
        total_weights = weights.sum(axis=1)

        def select_objective(members: MemberSelector) -> LinearModelObjective:
            block = self._block._replace(weights=weights[members])
            return replace(self._objective, data=block, total_weight=total_weights[members])

        params, curvature = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (len(weights), *leaf.shape)),
            (self._params, self._curvature),
        )
        optimizer = Newton() if curvature is None else QuasiNewton(curvature)
        iterate = select_objective(ALL_MEMBERS).evaluate(params)
        if self._third_derivative is not None:
            objective = select_objective(ALL_MEMBERS)
            iterate = objective.evaluate(self._predict_optima(objective, iterate))
        # Newton's estimate is the test's own, so it needs no margin.
        margin = 1 if curvature is None else config.QUASI_NEWTON_MARGIN
        result = solve_batch(select_objective, optimizer, iterate, self._tol, margin=margin)
        # The test's Newton step costs nothing more, and doubles the correct digits.
        params = result.state.iterate.params + result.newton_direction
        solutions: Any = self._objective.to_original(self._objective.penalty.prox(params, 0.0))
        solutions[~get_converged_mask(result)] = np.nan
        return solutions

    def _predict_optima(self, objective: LinearModelObjective, iterate: Iterate) -> Array:
        """Take Chebyshev's third-order step from the shared start, which needs no kernel call."""
        X, hessians = self._block.X, objective.compute_curvature(iterate).hessian
        step = -solve_positive_definite(hessians, iterate.gradient)[0]
        block: Any = objective.data
        terms = np.square(X.matvec(step)) * self._third_derivative * block.weights
        gradient = X.rmatvec(terms) / (2 * objective.total_weight[:, None])
        step = step - solve_positive_definite(hessians, gradient)[0]
        is_short = np.abs(step).max(axis=1, keepdims=True) < config.MAX_PREDICTED_STEP
        return iterate.params + np.where(is_short, step, 0)


def _estimate_third_derivative(loss: Loss, block: RowBlock, params: Array) -> Array:
    """A start needs only a difference of second derivatives, which spares a compilation."""
    z, spacing = block.compute_predictor(params), config.EPSILON ** (1 / 3)
    below, above = (compute_derivatives(loss, z + s, block.y).hessian for s in (-spacing, spacing))
    return (above - below) / (2 * spacing)
