"""Tail probabilities and quantiles. Infinite degrees of freedom give the normal and χ² limits."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

from lr_jax._utils.typing import FloatArray


def compute_p_value(statistic: FloatArray, df: float) -> FloatArray:
    """Return the two-sided p-value of a z or t statistic."""
    return 2 * (ndtr(-abs(statistic)) if np.isinf(df) else stdtr(df, -abs(statistic)))


def compute_quantile(level: float, df: float) -> float:
    """Return the half-width of an interval, in standard errors."""
    tail = (1 - level) / 2
    return -float(ndtri(tail) if np.isinf(df) else stdtrit(df, tail))


def compute_joint_p_value(statistic: ArrayLike, count: ArrayLike, df: float) -> FloatArray:
    """Refer a statistic to χ² on `count` degrees of freedom, or statistic / count to F."""
    counts = np.asarray(count)
    if np.isinf(df):
        return np.where(counts == 0, np.nan, chdtrc(counts, statistic))
    return fdtrc(counts, df, np.asarray(statistic) / counts)
