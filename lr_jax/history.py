"""The records of a run, in bounded memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.typing import Array, FloatArray, IntArray, PyTree

MAX_RECORD_COUNT = 2**16
MAX_ELEMENT_COUNT = 2**22  # over all records, when parameters are kept too
MAX_PENDING_COUNT = 1024  # of single records, which are converted to an array together


@dataclass(frozen=True, repr=False)
class History:
    """The start, every `history_interval`-th update and the last. A run that is too long to keep
    whole is thinned evenly.

    `params` is None unless `minimize` was given `keep_params=True`. Then each of its arrays has a
    leading axis of records, and a neuron's are also in `coef` and `intercept`.
    """

    iteration: IntArray
    objective: FloatArray
    grad_norm: FloatArray
    passes: FloatArray
    seconds: FloatArray
    coef: FloatArray | None = None
    intercept: FloatArray | None = None
    params: PyTree = None
    validation_loss: FloatArray | None = None  # the mean loss on `validation_problem`

    @staticmethod
    def empty() -> History:
        return History(np.empty(0, np.int64), *np.empty((4, 0)))

    def __len__(self) -> int:
        return len(self.iteration)

    def __repr__(self) -> str:
        return f"History({len(self):,} records)"


class IterationInfo(NamedTuple):
    """What the `callback` of `minimize` is given."""

    iteration: int
    params: PyTree
    objective: float
    grad_norm: float
    validation_loss: float | None


class HistoryRecorder:
    """Accumulates the records of one fit, which may take several runs of the solver loop."""

    def __init__(
        self,
        keep_params: bool = False,
        callback: Callable[[int, float, Callable[[], Array]], None] | None = None,
        interval: int | None = None,
        validate: Callable[[Array], float] | None = None,
        should_stop: Callable[[IterationInfo], Any] | None = None,
    ) -> None:
        # `callback` takes the update count, the objective and a getter of the parameters.
        self.keep_params, self.callback, self.interval = keep_params, callback, interval
        self.validate, self.should_stop, self.is_stopped = validate, should_stop, False
        self.expand_params: Callable[[Array], Array] = np.asarray  # scatters from a working set
        self.update_count, self.passes = 0, 0.0  # of the runs that have ended
        self._chunks: list[FloatArray] = []
        self._pending: list[tuple[float, ...]] = []  # newer than `_chunks`
        self._skipped: tuple[FloatArray, Any] | None = None  # the latest record, if not stored
        self._record_count, self._stored_count, self._stride = 0, 0, 1
        self._start_time, self._seconds = time.perf_counter(), 0.0
        self._params_shape: tuple[int, ...] = ()

    @property
    def is_observed(self) -> bool:
        """Whether the user's code sees the parameters during the run."""
        return bool(self.validate or self.should_stop)

    def add_record(self, update_count: int, record: tuple[Any, ...], params: Array | None) -> None:
        """Like `add_records` for one step, and much cheaper if it has no `params`."""
        if params is not None or self.interval:
            stacked = None if params is None else params[None]
            self.add_records(np.array([update_count]), np.array([record]), stacked)
        elif update_count or not (self._record_count or self._pending):
            value, gradient_norm, passes = record
            self._seconds = time.perf_counter() - self._start_time
            update_count, passes = self.update_count + update_count, self.passes + passes
            row = 0, update_count, value, gradient_norm, passes, self._seconds, np.nan
            self._pending.append(row)
            if len(self._pending) == MAX_PENDING_COUNT:
                self._store_pending()

    def add_records(
        self, update_counts: Array, records: Array, params: Array | None = None
    ) -> None:
        """Store rows of (objective, gradient norm, passes), counted from this run's start."""
        self._store_pending()
        count = len(records)
        if self._record_count and update_counts[0] == 0:  # a run starts where the last one ended
            return
        previous_seconds, self._seconds = self._seconds, time.perf_counter() - self._start_time
        rows = np.empty((7, count))  # index, iteration, the three, seconds, validation loss
        rows[1], rows[2:5], rows[6] = update_counts, records.T, np.nan
        step_seconds = (self._seconds - previous_seconds) / count
        rows[5] = previous_seconds + np.arange(1, count + 1) * step_seconds
        if self.update_count or self.passes:
            rows[[1, 4]] += np.array([[self.update_count], [self.passes]])
        params = None if params is None else self.expand_params(params)
        if self.interval:
            is_due = rows[1] % self.interval == 0
            last = rows[:, -1:], None if params is None else params[-1:]
            self._skipped = None if is_due[-1] else last
            rows, params = rows[:, is_due], None if params is None else params[is_due]
        if rows.size:
            self._store_rows(rows, params)
            self._call_user(rows[:, -1], params)

    def to_history(
        self, describe_params: Callable[[Array], dict[str, Any]] | None = None
    ) -> History:
        """`describe_params` maps the stacked parameters to fields of the History."""
        self._store_pending()
        if self._skipped:
            self._store_rows(*self._skipped)
            self._skipped = None
        if not self._chunks:
            return History.empty()
        self._thin_records()
        (rows,) = self._chunks
        fields = {"validation_loss": rows[6]} if self.validate else {}
        if self.keep_params and describe_params:
            fields |= describe_params(rows[7:].T.reshape(rows.shape[1], *self._params_shape))
        return History(rows[1].astype(np.int64), rows[2], rows[3], rows[4], rows[5], **fields)

    def _call_user(self, row: FloatArray, params: Any) -> None:
        if self.should_stop and row[1]:
            loss = float(row[6]) if self.validate else None
            info = IterationInfo(int(row[1]), params[-1].copy(), float(row[2]), float(row[3]), loss)
            self.is_stopped = bool(self.should_stop(info))

    def _store_pending(self) -> None:
        if self._pending:
            self._store_rows(np.array(self._pending, np.float64).T, None)
            self._pending = []

    def _store_rows(self, rows: FloatArray, params: Any) -> None:
        count = rows.shape[1]
        rows[0] = self._record_count + np.arange(count)
        if self.validate:
            rows[6] = list(map(self.validate, params))
        if self.keep_params:
            rows = np.vstack([rows, params.reshape(count, -1).T])
            self._params_shape = params.shape[1:]
        self._chunks.append(rows)
        self._record_count += count
        self._stored_count += count
        if self._stored_count > 2 * self._get_capacity():
            self._thin_records()

    def _get_capacity(self) -> int:
        return max(16, min(MAX_RECORD_COUNT, MAX_ELEMENT_COUNT // len(self._chunks[0])))

    def _thin_records(self) -> None:
        """Keep the last record, and evenly spaced ones up to the capacity."""
        while self._record_count > self._stride * self._get_capacity():
            self._stride *= 2
        rows = np.concatenate(self._chunks, axis=1)
        if self._stride > 1:
            rows = rows[:, (rows[0] % self._stride == 0) | (rows[0] == self._record_count - 1)]
        self._chunks, self._stored_count = [rows], rows.shape[1]
