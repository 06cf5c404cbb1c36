"""A guard against running JAX in a forked child, where its threads are gone and it would hang."""

import os

_process_ids: list[int] = []


def require_jax_process() -> None:
    """Call this before running a compiled function. The first process that does so owns JAX."""
    if not _process_ids:
        _process_ids.append(os.getpid())
    elif _process_ids[0] != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a process that was forked after a fit. Start workers with "
            'multiprocessing.get_context("spawn") or "forkserver"'
        )
