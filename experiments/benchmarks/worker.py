"""The process in which one solver is timed: `python -m experiments.benchmarks.worker`.

It reads pickled `(method, arguments)` requests from stdin and writes `(status, value)` responses to
stdout. Some peers need an older interpreter, so this module must run on Python 3.12.
"""

import os
import pickle
import re
import signal
import sys
import time
import traceback
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np

MAX_REPEAT_COUNT = 200
CLEAR_REFS_PATH = Path("/proc/self/clear_refs")


class DeadlineExceeded(BaseException):
    """Derives from BaseException so that no library's `except Exception` catches it."""


def save_inputs(inputs, directory):
    """Write arrays as .npy files, which can be memory-mapped, and other values as pickles."""
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            np.save(directory / f"{name}.npy", value)
        else:
            (directory / f"{name}.pickle").write_bytes(pickle.dumps(value))


def load_inputs(directory, mmap_mode=None):
    directory = Path(directory)
    return SimpleNamespace(
        **{path.stem: np.asarray(np.load(path, mmap_mode)) for path in directory.glob("*.npy")},
        **{path.stem: pickle.loads(path.read_bytes()) for path in directory.glob("*.pickle")},
    )


def read_memory_mb(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


class Session:
    """The requests that a worker serves, in the order in which they arrive."""

    def import_adapter(self, library, imports):
        self.adapter = import_module(f"experiments.benchmarks.adapters.{library}")
        for name in imports:
            module, _, attribute = name.partition(":")
            getattr(import_module(module), attribute or "__name__")
        # After the imports, since statsmodels installs filters. The accuracy check replaces the
        # convergence warnings that loose tolerances cause.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        return self.adapter.VERSION

    def prepare_call(self, directory, function, options, setup):
        data = load_inputs(directory)
        if setup:
            getattr(self.adapter, setup)(data)
        self.call = partial(getattr(self.adapter, function), data, **options)

    def time_call(self, tolerance, timeout_seconds, min_seconds):
        """Repeat the call until `min_seconds` have passed. Return (answer, median time, memory)."""
        call = self.call if tolerance is None else partial(self.call, tol=tolerance)
        if has_memory_counters := CLEAR_REFS_PATH.exists():
            CLEAR_REFS_PATH.write_text("5")  # resets the peak resident set size
            initial_mb = read_memory_mb("VmRSS")
        times = []
        while not times or (sum(times) < min_seconds and len(times) < MAX_REPEAT_COUNT):
            signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
            try:
                start = time.perf_counter()
                answer = call()
                times.append(time.perf_counter() - start)
            except Exception as error:
                # Native code may replace the timer's exception, as in Numba and adelie.
                if not signal.getitimer(signal.ITIMER_REAL)[0]:
                    raise DeadlineExceeded from error
                raise
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        memory = {}
        if has_memory_counters:
            peak_mb = read_memory_mb("VmHWM")
            memory = {"extra_mb": peak_mb - initial_mb, "peak_mb": peak_mb}
        return answer() if callable(answer) else answer, median(times), memory


def raise_deadline_exceeded(*_):
    raise DeadlineExceeded


def main():
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's prints must not corrupt the responses
    signal.signal(signal.SIGALRM, raise_deadline_exceeded)
    session = Session()
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            response = "ok", getattr(session, method)(*arguments)
        except DeadlineExceeded:
            response = "timeout", "timed out"
        except ModuleNotFoundError as error:
            response = "missing", f"{error.name} is not installed"
        except Exception as error:
            response = "error", traceback.format_exception_only(error)[0].strip()
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    main()
