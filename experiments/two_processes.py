"""Two processes on this machine fit one model, each from its own rows.

Run as `python -m experiments.two_processes`. All traffic stays on 127.0.0.1.
"""

import functools
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxlib import _jax

import lr_jax as lr

LOOPBACK = "127.0.0.1"
ROW_COUNTS = (30_000, 10_000)
TIMEOUT_SECONDS = 300


def initialize_process(process: int, port: int) -> None:
    """Initialize `jax.distributed`. Call this before any other use of JAX."""
    # Gloo listens on the host name's address, and JAX has no public setting for another.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname=LOOPBACK
    )
    jax.distributed.initialize(
        coordinator_address=f"{LOOPBACK}:{port}",
        coordinator_bind_address=f"{LOOPBACK}:{port}",
        num_processes=2,
        process_id=process,
        cluster_detection_method="deactivate",
        initialization_timeout=60,
        heartbeat_timeout_seconds=10,
        shutdown_timeout_seconds=10,
    )


@contextmanager
def launch_processes(
    module: str, *arguments: str, **options: Any
) -> Iterator[list[subprocess.Popen]]:
    """`python -m module process port *arguments`, twice. Neither process outlives the block."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    # A proxy would carry the coordinator's traffic off this machine.
    environment = {
        name: value for name, value in os.environ.items() if "_proxy" not in name.lower()
    }
    environment["JAX_PLATFORMS"] = "cpu"
    with ExitStack() as stack:
        children = []
        for process in range(2):
            command = [sys.executable, "-m", module, str(process), str(port), *arguments]
            child = subprocess.Popen(
                command, cwd=Path(__file__).parents[1], env=environment, **options
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        yield children


def fit_partition(process: int) -> None:
    rng = np.random.default_rng(process)
    X = rng.normal(size=(ROW_COUNTS[process], 3))
    y = rng.logistic(size=len(X)) < X @ [1.0, -2.0, 0.5]
    fit = lr.minimize(lr.Problem(X, y, distributed=True))
    print(f"process {process} holds {len(X):,} of {fit.n:,} rows: coef {fit.coef}")


def run_processes() -> int:
    with launch_processes("experiments.two_processes") as children:
        return int(any(child.wait(TIMEOUT_SECONDS) for child in children))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(run_processes())
    initialize_process(*map(int, sys.argv[1:]))
    fit_partition(jax.process_index())
