"""The bases of `poly` and `bs`, fitted to the distribution of a variable as R fits them."""

from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline

from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError

MAX_STREAMED_VALUE_COUNT = 2**18  # distinct values that are kept while batches are merged


class Distribution(NamedTuple):
    """The sorted distinct values of a variable, over the rows of positive weight."""

    values: FloatArray
    row_counts: FloatArray
    total_weights: FloatArray
    has_integer_weights: bool

    @staticmethod
    def from_rows(values: FloatArray, weights: FloatArray | None) -> Distribution:
        weights = np.ones(len(values)) if weights is None else weights
        values, weights = values[weights > 0], weights[weights > 0]
        is_integer = bool((weights == np.round(weights)).all())
        return Distribution(values, np.ones(len(values)), weights, is_integer)._merge_ties()

    @property
    def frequencies(self) -> FloatArray:
        """Integer weights count as repeated rows. Other weights have no natural scale."""
        return self.total_weights if self.has_integer_weights else self.row_counts

    def merge(self, other: Distribution) -> Distribution:
        """Combine two batches. Past the limit, neighboring inner values are averaged."""
        values, row_counts, weights = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        is_integer = self.has_integer_weights and other.has_integer_weights
        merged = Distribution(values, row_counts, weights, is_integer)._merge_ties()
        if len(merged.values) <= MAX_STREAMED_VALUE_COUNT:
            return merged
        ranks = merged.row_counts.cumsum()
        bins = (ranks // (2 * ranks[-1] / MAX_STREAMED_VALUE_COUNT)).astype(np.intp)
        sums = np.bincount(bins, merged.row_counts * merged.values)[bins]
        means = sums / np.bincount(bins, merged.row_counts)[bins]
        means[[0, -1]] = merged.values[[0, -1]]
        return merged._replace(values=means)._merge_ties()

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """R's type 7: linear interpolation between the order statistics."""
        ends = self.frequencies.cumsum()
        ranks = probabilities * (ends[-1] - 1)
        low, high = (self.values[ends.searchsorted(f(ranks), "right")] for f in (np.floor, np.ceil))
        return low + (ranks - np.floor(ranks)) * (high - low)

    def _merge_ties(self) -> Distribution:
        values, codes = np.unique(self.values, return_inverse=True)
        row_counts, weights = (np.bincount(codes, totals) for totals in self[1:3])
        return Distribution(values, row_counts, weights, self.has_integer_weights)


class PolynomialBasis(NamedTuple):
    """Polynomials that are orthonormal on the training rows, by the three-term recurrence.

    p₀ = 1 / norms[0], and pₖ₊₁ = ((x − centers[k])·pₖ − norms[k]·pₖ₋₁) / norms[k + 1].
    """

    centers: tuple[float, ...]
    norms: tuple[float, ...]

    @staticmethod
    def fit(distribution: Distribution, degree: int, label: str) -> PolynomialBasis:
        _check_distinct_count(distribution, degree + 1, label)
        x, frequencies = distribution.values, distribution.frequencies
        centers, norms = [], [float(np.sqrt(frequencies.sum()))]
        previous, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
        for _ in range(degree):
            centers.append(float(frequencies @ (x * current**2)))
            residual = (x - centers[-1]) * current - norms[-1] * previous
            norms.append(float(np.sqrt(frequencies @ residual**2)))
            previous, current = current, residual / norms[-1]
        return PolynomialBasis(tuple(centers), tuple(norms))

    @property
    def size(self) -> int:
        return len(self.centers)

    @property
    def is_valid(self) -> bool:
        return len(self.norms) == self.size + 1 >= 2 and all(0 < n < np.inf for n in self.norms)

    def evaluate(self, x: FloatArray) -> FloatArray:
        columns = [np.zeros(len(x)), np.full(len(x), 1 / self.norms[0])]
        for k, center in enumerate(self.centers):
            residual = (x - center) * columns[-1] - self.norms[k] * columns[-2]
            columns.append(residual / self.norms[k + 1])
        return np.array(columns[2:]).T


class SplineBasis(NamedTuple):
    """B-splines without the first. Beyond the boundary knots, the outer polynomials continue."""

    knots: tuple[float, ...]  # the lower boundary, the inner knots, the upper boundary
    degree: int

    @staticmethod
    def fit(
        distribution: Distribution,
        degree: int,
        df: int,
        inner_knots: tuple[float, ...] | None,
        label: str,
    ) -> SplineBasis:
        _check_distinct_count(distribution, 2, label)
        values, probabilities = distribution.values, np.linspace(0, 1, df - degree + 2)
        if inner_knots is None:
            basis = SplineBasis(
                tuple(distribution.compute_quantiles(probabilities).tolist()), degree
            )
            # Ties can put a knot on the boundary, where it would leave a column of zeros.
            fallback = SplineBasis(tuple(np.quantile(values, probabilities).tolist()), degree)
            return basis if basis.is_valid else fallback
        basis = SplineBasis((float(values[0]), *inner_knots, float(values[-1])), degree)
        if not basis.is_valid:
            raise InputValueError(
                f"the knots of {label} must lie strictly between {values[0]:g} and {values[-1]:g}, "
                f"the range of its values, and none may occur more than {degree} times",
                argument="formula",
            )
        return basis

    @property
    def size(self) -> int:
        return len(self.knots) - 2 + self.degree

    @property
    def is_valid(self) -> bool:
        knots, degree = np.array(self.knots), self.degree
        if degree < 1 or len(knots) < 2 or (knots[1:] < knots[:-1]).any():
            return False
        has_excess_ties = (knots[degree:] == knots[:-degree]).any()
        return knots[0] < knots[1] and knots[-2] < knots[-1] and not has_excess_ties

    def evaluate(self, x: FloatArray) -> FloatArray:
        knots = np.pad(self.knots, self.degree, "edge")
        return BSpline(knots, np.eye(self.size + 1)[:, 1:], self.degree)(x)


type Basis = PolynomialBasis | SplineBasis


def _check_distinct_count(distribution: Distribution, required: int, label: str) -> None:
    if len(distribution.values) < required:
        raise InputValueError(
            f"{label} needs at least {required} distinct values, but the training rows have "
            f"{len(distribution.values)}",
            argument="formula",
        )
