"""Progress bars on standard error, for work that lasts longer than `DELAY_SECONDS`."""

import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

lazy from tqdm import tqdm

DELAY_SECONDS = 0.5

_show_progress: ContextVar[bool | None] = ContextVar("show_progress", default=None)
_innermost_bar: ContextVar[ProgressBar | None]


@contextmanager
def configure_progress(show_progress: bool | None) -> Iterator[None]:
    """Force bars on or off within the block. None shows them in terminals and notebooks."""
    with _show_progress.set(_show_progress.get() if show_progress is None else show_progress):
        yield


def refresh_progress() -> None:
    """Show the innermost bar if it is due, during work that has nothing to count yet."""
    if (bar := _innermost_bar.get()) is not None:
        bar.update(bar.count)


class ProgressBar:
    """A tqdm bar that is created only when it is due, since that costs more than a small fit."""

    def __init__(self, label: str, total: int | None) -> None:
        self.count, self._label, self._total = 0, label, total
        self._is_shown, self._due_time = _show_progress.get(), time.monotonic() + DELAY_SECONDS
        self._is_closed, self._lock = False, threading.RLock()
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._outer_bar = _innermost_bar.get()
        _innermost_bar.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if _innermost_bar.get() is self:  # false if an abandoned generator is closed late
            _innermost_bar.set(self._outer_bar)
        with self._lock:
            self._is_closed = True
            if self._bar is not None:
                self._bar.close()

    def advance(self) -> None:
        """Count one item from any thread. Once the bar is closed, this cancels that thread."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            self.update(self.count + 1)

    def update(self, count: int, note: str = "") -> None:
        self.count = count
        if self._bar is None and time.monotonic() >= self._due_time and self._should_show():
            self._bar = tqdm(desc=self._label, total=self._total, initial=count, leave=False)
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count - self._bar.n)

    def _should_show(self) -> bool:
        if sys.stderr is None or self._is_closed or self._is_shown is False:
            return False
        return self._is_shown or "ipykernel" in sys.modules or sys.stderr.isatty()


_innermost_bar = ContextVar("innermost_bar", default=None)
