"""Profile-likelihood intervals and tests, and the check for where Wald's approximation fails.

The profile of a coefficient is the least objective with that coefficient held fixed. Its signed
root, sqrt(2·(maximum log-likelihood − profile log-likelihood)), is the statistic.
"""

from typing import NamedTuple

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.inference.optimum import Optimum

ROOT_TOLERANCE = 1e-4  # of the statistic; a final Newton correction squares this error
MAX_REFIT_COUNT = 60  # for one end of an interval
MAX_EXPANSION = 1e4  # times the Wald margin; an end beyond this is infinite
# Of the statistics at the two ends of the 95% Wald interval. A Poisson count of 1 has 1.9, and a
# count of 2 has 1.6.
MAX_WALD_ASYMMETRY = 1.8


class ProfileResult(NamedTuple):
    statistic: float  # for the hypothesis that the coefficient is 0
    lower: float
    upper: float


class Profile(NamedTuple):
    """Of the coefficient estimate + gradient·(params − optimum.params)."""

    optimum: Optimum
    estimate: float
    gradient: FloatArray
    direction: FloatArray  # the change in params for each unit of the coefficient, to first order
    stderr: float  # infinite if the coefficient is unbounded
    likelihood_scale: float  # the summed objective over the negative log-likelihood

    @staticmethod
    def from_factor(
        optimum: Optimum,
        estimate: float,
        gradient: FloatArray,
        factor: FloatArray,
        likelihood_scale: float,
    ) -> Profile:
        is_unbounded = optimum.get_unbounded_mask(gradient)
        factor = optimum.unbounded_basis.T if is_unbounded else factor
        norm = float(np.linalg.norm(loadings := factor @ gradient))
        direction, stderr = loadings @ factor / norm**2, np.inf if is_unbounded else norm
        return Profile(optimum, estimate, gradient, direction, stderr, likelihood_scale)

    def measure_asymmetry(self) -> float:
        """Compare the two ends of the Wald interval without a refit: 1 means equal likelihoods."""
        step, optimum = 1.96 * self.stderr * self.direction, self.optimum
        values = (optimum.objective.evaluate(optimum.params + s * step).value for s in (-1, 1))
        low, high = np.sort([self._compute_statistic(float(value)) for value in values])
        return float(np.nan_to_num(high / low, nan=np.inf))

    def compute_result(self, quantile: float) -> ProfileResult:
        sign = np.sign(self.estimate)
        statistic = sign * self._refit_at(-self.estimate)[0]
        lower, upper = (
            side * np.inf
            if np.isinf(self.stderr) and side == sign
            else self.estimate + side * self._find_margin(side, quantile)
            for side in (-1.0, 1.0)
        )
        return ProfileResult(statistic, lower, upper)

    def _find_margin(self, side: float, quantile: float) -> float:
        """Solve statistic = `quantile` by Newton's method, safeguarded by bisection."""
        initial = margin = abs(self.estimate) if np.isinf(self.stderr) else quantile * self.stderr
        inside, outside, start = 0.0, np.inf, self.optimum.params
        for _ in range(MAX_REFIT_COUNT):
            statistic, slope, params = self._refit_at(side * margin, start)
            proposal = margin + (quantile - statistic) / (side * slope)
            if abs(statistic - quantile) < ROOT_TOLERANCE:
                return proposal
            inside, outside = (margin, outside) if statistic < quantile else (inside, margin)
            start = params if statistic < 2 * quantile else start
            if inside > MAX_EXPANSION * initial:
                return np.inf
            if not inside < proposal < min(outside, 3 * margin):
                proposal = min((inside + outside) / 2, 3 * margin)
            margin = proposal
        return np.nan

    def _refit_at(
        self, change: float, start: FloatArray | None = None
    ) -> tuple[float, float, FloatArray]:
        """Return the statistic at estimate + `change`, its derivative, and the parameters."""
        optimum = self.optimum
        start = optimum.params if start is None else start
        start = start + (change - self.gradient @ (start - optimum.params)) * self.direction
        if (iterate := optimum.refit_constrained(start, self.gradient[None])) is None:
            return np.nan, np.nan, start
        statistic = self._compute_statistic(float(iterate.value))
        slope = iterate.gradient @ self.direction * optimum.total_weight / self.likelihood_scale
        return statistic, float(slope / statistic), np.asarray(iterate.params)

    def _compute_statistic(self, value: float) -> float:
        increase = (value - self.optimum.value) * self.optimum.total_weight / self.likelihood_scale
        return np.sqrt(2 * np.maximum(increase, 0))
