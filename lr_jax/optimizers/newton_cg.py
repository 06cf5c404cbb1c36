"""The trust-region method without a Hessian matrix, for functions of many parameters."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import Array
from lr_jax.config import TRUNCATED_CG_TOLERANCE_RANGE
from lr_jax.objectives.base import Iterate
from lr_jax.objectives.krylov import solve_truncated_cg
from lr_jax.optimizers.trust_region import TrustRegion, select_projected_step


class DiagonalModel(NamedTuple):
    unit: Array  # 1 / scaling, and 0 for a parameter that is held at a bound
    gradient: Array  # scaled
    decrease: Any  # of the Newton step, if the Hessian were diagonal


@dataclass(frozen=True)
class TruncatedNewton(TrustRegion):
    """Each step runs conjugate gradients on Hessian-vector products."""

    max_iter = 1000

    def get_diagonal(self, objective: Any, iterate: Iterate) -> Array:
        return objective.compute_curvature(iterate, is_dense=False).diagonal

    def prefers_exact_hessian(self, objective: Any, start: Iterate, end: Iterate) -> Any:
        return np.True_

    def create_model(self, objective: Any, iterate: Iterate, scaling: Array, is_exact: Any) -> Any:
        params, penalty = iterate.params, objective.penalty
        unit = ~penalty.get_blocked_mask(params, iterate.gradient) / scaling
        gradient = unit * penalty.compute_subgradient(params, iterate.gradient)
        return DiagonalModel(unit, gradient, gradient @ gradient / 2)

    def propose_step(
        self, objective: Any, iterate: Iterate, state: Any, radius: Any
    ) -> tuple[Array, Any]:
        unit, gradient, _ = state.model
        multiply = partial(objective.multiply_hessian, iterate)
        # The tolerance tightens with the gradient, which makes convergence superlinear.
        optimality = self.estimate_optimality(objective, iterate, state)
        tolerance = np.clip(optimality**0.25, *TRUNCATED_CG_TOLERANCE_RANGE)
        step, decrease = solve_truncated_cg(
            lambda vector: unit * multiply(unit * vector), gradient, radius, float(tolerance)
        )
        if objective.penalty.is_smooth:
            return iterate.params + unit * step, np.float64(-decrease)
        steepest = -unit * gradient * np.fmin(1, radius / np.linalg.norm(gradient))
        return select_projected_step(objective, iterate, (unit * step, steepest), multiply)
