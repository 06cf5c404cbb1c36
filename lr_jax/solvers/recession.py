"""Infima at infinity that involve auxiliary parameters or a user's vector loss.

`find_separation` knows the margins of scalar losses and softmax only. Here the objective itself is
followed along the last Newton step: if it falls and then stays level, no finite optimum exists.
"""

import numpy as np

from lr_jax import config
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.solvers.diagnosis import Solution, diagnose_result
from lr_jax.solvers.loop import CONVERGED, SolverResult
from lr_jax.solvers.separation import Separation
from lr_jax.status import Status


def diagnose_recession(objective: LinearModelObjective, result: SolverResult) -> Solution | None:
    """Return the solution, or None if the step leads to no such infimum."""
    loss, (params, value, *_) = objective.loss, result.state.iterate
    if not loss.predictor_shape or loss.is_shift_invariant or result.state.stop_code == CONVERGED:
        return None
    sizes = np.abs(result.newton_direction)
    if not sizes.max() > config.MIN_RECESSION_STEP:
        return None
    min_size = config.RECESSION_COMPONENT * sizes.max()
    step = result.newton_direction * (sizes > min_size)
    near, far = (float(objective.evaluate(params + t * step).value) for t in config.RECESSION_STEPS)
    noise = config.TOLERANCE * abs(near) + config.VALUE_NOISE
    if not (near <= value + noise and abs(far - near) <= noise):
        return None
    solution = diagnose_result(objective, result)
    auxiliary = step[len(step) - loss.auxiliary_count :]
    changes = np.abs(objective.to_original(step)[: loss.linear_count, 1:]).max(axis=0)
    columns = tuple(
        np.flatnonzero(changes > min_size * objective.preconditioner.scale[1:]).tolist()
    )
    if columns or not auxiliary.any():
        return solution._replace(status=Status.SEPARATED, separation=Separation(columns, False))
    return solution._replace(status=Status.DIVERGED, hint=loss.describe_divergence(auxiliary))
