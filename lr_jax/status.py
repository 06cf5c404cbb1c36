"""How a fit ended."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum


class Status(StrEnum):
    """Only `converged` means that the coefficients are the optimum.

    Example:
        >>> import lr_jax as lr
        >>> print(lr.minimize(lr.Problem([0, 1, 2, 3], [0, 0, 1, 1]), warn=False).status)
        separated
    """

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    STALLED = "stalled"
    DIVERGED = "diverged"
    SEPARATED = "separated"
    STOPPED = "stopped"  # by the user's callback


def format_status_counts(statuses: Iterable[str]) -> str:
    """Count those other than `converged`, as in `3 separated, 1 stalled`."""
    counts = Counter(status for status in statuses if status != Status.CONVERGED)
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
