"""Small data sets for teaching and tests. Each unpacks as `X, y`, with one row of X a sample."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.datasets import load_breast_cancer

from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.errors import InputValueError

__all__ = [
    "Dataset",
    "breast_cancer",
    "gaussian_clouds",
    "noisy_line",
    "overlapping_intervals",
    "split_square",
]


class _Pair(NamedTuple):
    X: FloatArray
    y: NDArray[np.number]


class Dataset(_Pair):
    """The pair `(X, y)`. `feature_names` is an attribute, not a field, so it unpacks as two.

    Example:
        >>> import lr_jax as lr
        >>> lr.datasets.gaussian_clouds().feature_names
        ('x0', 'x1')
    """

    feature_names: tuple[str, ...]


def breast_cancer() -> Dataset:
    """The Wisconsin diagnostic data: 569 tumours, 30 raw measurements, y = 1 for malignant.

    Rows are in scikit-learn's order, but its labels are reversed: there, 0 is malignant.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.breast_cancer()
        >>> X.shape
        (569, 30)
    """
    data = load_breast_cancer()
    return _create_dataset(data.data, 1 - data.target, *data.feature_names.tolist())


def noisy_line(n: int = 300, seed: int = 0) -> Dataset:
    """y = 3x + 2 plus Gaussian noise of deviation 0.5, for x evenly spaced over [1, 4).

    Args:
        n: The number of rows.
        seed: The seed of the random generator.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.noisy_line()
        >>> X.shape
        (300, 1)
    """
    rng = _create_rng(n, seed)
    x = 1 + np.arange(n) * 3 / n
    return _create_dataset(np.c_[x], 3 * x + 2 + rng.normal(0, 0.5, n), "x")


def overlapping_intervals(n: int = 20, seed: int = 0) -> Dataset:
    """Half the rows uniform on [−2, 5) with y = 0, then half on [1, 7) with y = 1.

    Args:
        n: The number of rows.
        seed: The seed of the random generator.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.overlapping_intervals()
        >>> X.shape
        (20, 1)
    """
    rng, y = _create_rng(n, seed), _create_balanced_labels(n)
    low, high = np.array([[-2, 5], [1, 7]])[y].T
    return _create_dataset(np.c_[rng.uniform(low, high)], y, "x")


def gaussian_clouds(n: int = 200, seed: int = 0) -> Dataset:
    """Half the rows around (3, 3), deviation 1.5, y = 0; half around (6, 5), deviation 2, y = 1.

    Args:
        n: The number of rows.
        seed: The seed of the random generator.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> X.shape
        (200, 2)
    """
    rng, y = _create_rng(n, seed), _create_balanced_labels(n)
    centres, deviations = np.array([[3, 3], [6, 5]]), np.array([[1.5], [2]])
    return _create_dataset(rng.normal(centres[y], deviations[y]), y, "x0", "x1")


def split_square(n: int = 1000, seed: int = 0) -> Dataset:
    """Uniform points of the unit square, with y = 1 where 0.7·x0 + 0.4·x1 > 0.5: separable.

    Args:
        n: The number of rows.
        seed: The seed of the random generator.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.split_square()
        >>> X.shape
        (1000, 2)
    """
    X = _create_rng(n, seed).random((n, 2))
    return _create_dataset(X, (X @ [0.7, 0.4] > 0.5).astype(int), "x0", "x1")


def _create_dataset(X: FloatArray, y: NDArray[np.number], *feature_names: str) -> Dataset:
    data = Dataset(X, y)
    data.feature_names = feature_names
    return data


def _create_rng(n: int, seed: int) -> np.random.Generator:
    if not isinstance(n, Integral) or n < 2:
        raise InputValueError(
            f"n is the number of rows, an integer of at least 2; got {n!r}", argument="n"
        )
    return np.random.default_rng(seed)


def _create_balanced_labels(n: int) -> IntArray:
    return (np.arange(n) >= n // 2).astype(int)
