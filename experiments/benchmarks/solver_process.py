"""Start a worker process for a solver, and send it requests."""

import os
import pickle
import select
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

# The OpenBLAS settings select slower kernels for the peers; a cache would skip compilation.
UNSET_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
KILL_DELAY_SECONDS = 10  # after a timeout, which a worker cannot raise inside native code


class UnavailableError(Exception):
    """A library or a data file is not installed."""


class SolverError(Exception):
    """The solver raised an exception, or its process died."""


@dataclass(frozen=True)
class Solver:
    """A call to time: `function(data, **options)` in the module `adapters.<library>`."""

    name: str
    library: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    tolerance: float | None = None  # the initial value of `tol` in the search; None if it has none
    setup: str | None = None  # an adapter function that is called with `data` before timing
    imports: tuple[str, ...] = ()  # "module" or "module:lazy_name", imported before timing
    compiles: bool = False  # if True, a slow first call does not imply a slow warm call


class Timing(NamedTuple):
    answer: Any
    seconds: float
    memory: dict[str, float]


class SolverProcess:
    """A new interpreter for one solver, with empty on-disk caches.

    The variable `LR_JAX_<LIBRARY>_PYTHON` selects another interpreter for any library.
    """

    def __init__(self, solver: Solver, input_directory: Path):
        self.solver, self._input_directory = solver, input_directory
        self.version: str | None = None
        self._is_prepared = False
        variable = f"LR_JAX_{solver.library.upper()}_PYTHON"
        self._remedy = f"install it, or set {variable} to an interpreter that has it"
        environment = {
            key: value for key, value in os.environ.items() if key not in UNSET_VARIABLES
        }
        cache_directory = tempfile.mkdtemp(dir=input_directory)
        self._process = subprocess.Popen(
            [os.environ.get(variable, sys.executable), "-m", "experiments.benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=environment | dict.fromkeys(("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), cache_directory),
        )
        self._send_request("import_adapter", solver.library, solver.imports)

    def wait_until_imported(self) -> None:
        if self.version is None:
            self.version = self._receive_response()

    def time_call(
        self, tolerance: float | None, timeout_seconds: float, min_seconds: float = 0
    ) -> Timing:
        """Time one call, or return the median of as many calls as fill `min_seconds`."""
        if not self._is_prepared:
            self.wait_until_imported()
            solver, directory = self.solver, str(self._input_directory)
            self._send_request(
                "prepare_call", directory, solver.function, solver.options, solver.setup
            )
            self._receive_response()
            self._is_prepared = True
        self._send_request("time_call", tolerance, timeout_seconds, min_seconds)
        max_seconds = min_seconds + timeout_seconds + KILL_DELAY_SECONDS
        if not select.select([self._process.stdout], [], [], max_seconds)[0]:
            self._process.kill()
            raise TimeoutError("timed out")
        return Timing(*self._receive_response())

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _send_request(self, method: str, *arguments: Any) -> None:
        with suppress(BrokenPipeError):  # reading the response reports that the process died
            self._process.stdin.write(pickle.dumps((method, arguments)))
            self._process.stdin.flush()

    def _receive_response(self) -> Any:
        try:
            status, value = pickle.load(self._process.stdout)
        except EOFError:
            raise SolverError(f"the process exited with status {self._process.wait()}") from None
        if status == "missing":
            raise UnavailableError(f"{value}: {self._remedy}")
        if status != "ok":
            raise (TimeoutError if status == "timeout" else SolverError)(value)
        return value
