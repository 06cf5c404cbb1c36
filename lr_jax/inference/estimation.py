"""What `infer` has computed, and from which a table's methods derive everything else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from lr_jax._utils.typing import BoolArray, FloatArray
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.inference.likelihood import FitStatistics
from lr_jax.inference.optimum import Optimum
from lr_jax.objectives.linear_model import LinearModelObjective


class Estimates(NamedTuple):
    """The reported coefficients, flat, as linear functions of the optimum's parameters."""

    terms: tuple[str, ...]
    shape: tuple[int, ...]  # (terms,), or (outputs, terms)
    values: FloatArray
    jacobian: FloatArray  # (coefficients, parameters)
    is_fixed: BoolArray  # aliased, or held by equal bounds

    def get_name(self, index: SupportsIndex) -> str:
        return self.terms[int(index) % len(self.terms)]


class Covariance(NamedTuple):
    """Each matrix is a factor R of RᵀR, so a variance is a sum of squares and cannot cancel."""

    name: str
    factor: FloatArray
    inverse_information_factor: FloatArray
    # The summed objective over the negative log-likelihood. NaN if the errors are robust.
    likelihood_scale: float
    df: float = np.inf  # of t and F tests
    cluster_count: int | None = None
    reason: str = ""  # why "auto" did not choose "model"

    @property
    def is_robust(self) -> bool:
        return bool(np.isnan(self.likelihood_scale))


@dataclass(frozen=True)
class Estimation:
    problem: Any  # a Problem or an ObjectiveFunction
    fit: Any  # refined
    optimum: Optimum  # for a `model_fn`, that of its linearization
    estimates: Estimates
    statistics: FitStatistics
    covariance: Covariance
    level: float
    original_jacobian: FloatArray  # of the flattened `fit.params`
    is_linear: bool = True  # whether the model has coefficients and an intercept
    exact_optimum: Optimum | None = None  # of the `model_fn` itself, in its own parameters
    linearize: Callable[[RowBlock], RowBlock] = RowBlock._make  # from rows to the optimum's columns

    def get_row_objective(self, purpose: str) -> LinearModelObjective:
        if not isinstance(objective := self.optimum.objective, LinearModelObjective):
            raise InputValueError(f"{purpose} needs rows of data, which an ObjectiveFunction hides")
        return objective

    def get_linear_objective(self, purpose: str) -> LinearModelObjective:
        if not self.is_linear:
            raise InputValueError(
                f"{purpose} needs a linear model, not a model_fn or an ObjectiveFunction",
                remedy="Use propagate_error, or compare_nested_models",
            )
        return self.get_row_objective(purpose)

    def compute_stderr(self, gradients: FloatArray) -> FloatArray:
        """Return the standard error of each linear function of the flat parameters."""
        stderr = np.linalg.norm(gradients @ self.covariance.factor.T, axis=-1)
        return np.where(self.optimum.get_unbounded_mask(gradients), np.inf, stderr)

    def get_original_factor(self) -> FloatArray:
        return self.covariance.factor @ self.original_jacobian.T
