"""The result of a gradient check."""

from dataclasses import dataclass
from typing import NamedTuple

from lr_jax._utils.formatting import format_table

ANALYTIC, FINITE_DIFFERENCES, USER = "hand formula", "finite differences", "your gradient"
MAX_SHOWN_COUNT = 20


class Mismatch(NamedTuple):
    """An entry on which a source and autodiff disagree, at the point of the largest error."""

    source: str
    term: str
    point: str
    value: float
    autodiff: float
    error: float  # relative to the entry, or to the terms summed into it if they cancel


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """It prints as a table, and is true if the check passed."""

    errors: dict[str, float]  # each source's largest relative error
    mismatches: tuple[Mismatch, ...]  # by decreasing error
    hints: tuple[str, ...]  # the likely causes
    points: tuple[str, ...]
    probe_count: int  # entries that finite differences test one by one at each point
    size: int  # entries in all

    @property
    def ok(self) -> bool:
        return not self.mismatches

    @property
    def wrong(self) -> tuple[str, ...]:
        """The names of the entries that failed, by decreasing error."""
        return tuple(dict.fromkeys(mismatch.term for mismatch in self.mismatches))

    def assert_ok(self) -> None:
        """Raise an AssertionError that holds the whole report, unless the check passed."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self.ok:
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        failed_sources = {mismatch.source for mismatch in self.mismatches}
        source_rows = [
            [source, f"{error:.1e}", "WRONG" if source in failed_sources else "agrees"]
            for source, error in self.errors.items()
        ]
        lines = [
            f"Gradient check {'passed' if self.ok else 'FAILED'}.",
            *self.hints,
            f"Points: {', '.join(self.points)}.",
            format_table(["against autodiff", "relative error", ""], source_rows),
        ]
        if self.probe_count < self.size:
            lines.append(
                f"Finite differences tested {self.probe_count} of {self.size:,} entries singly at "
                "each point, and the others along random directions."
            )
        if self.mismatches:
            header = ["entry", "in", "at", "is", "autodiff", "relative error"]
            mismatch_rows = [
                [m.term, m.source, m.point, f"{m.value:.8g}", f"{m.autodiff:.8g}", f"{m.error:.2e}"]
                for m in self.mismatches[:MAX_SHOWN_COUNT]
            ]
            lines += ["", format_table(header, mismatch_rows)]
        if len(self.mismatches) > MAX_SHOWN_COUNT:
            lines.append(f"... and {len(self.mismatches) - MAX_SHOWN_COUNT:,} more")
        return "\n".join(lines)
