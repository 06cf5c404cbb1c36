"""Thread parallelism over blocks. BLAS, SciPy and XLA release the GIL while they work."""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain, islice

from threadpoolctl import ThreadpoolController

from lr_jax._utils.arrays import enable_float64

WORKER_COUNT = min(os.process_cpu_count() or 1, 16)  # then memory bandwidth and the GIL limit speed

_THREAD_NAME = "lr_jax worker"
_blas_lock = threading.Lock()


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], max_in_flight: int = 2 * WORKER_COUNT + 1
) -> Iterator[R]:
    """Like `map`, in order. A call from a worker thread runs serially, which avoids deadlock."""
    items = iter(items)
    head = deque(islice(items, 2))
    if len(head) < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(function, chain(head, items))
        return
    pending: deque[Future[R]] = deque()
    with limit_blas_threads():
        for item in chain((head.popleft() for _ in range(2)), items):  # popleft frees the items
            pending.append(_get_pool(os.getpid()).submit(enable_float64()(function), item))
            if len(pending) >= max_in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_in_background(function: Callable[[], object]) -> None:
    """Start work whose result is not needed, such as a compilation that a later call will use."""
    _get_pool(os.getpid()).submit(enable_float64()(function))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, because idle BLAS threads spin and compete with the workers.

    The limit is process-wide and only the thread that set it can lift it. A block that starts
    while a limit is in force therefore changes nothing, and so cannot restore a stale value.
    """
    with ExitStack() as stack:
        if _blas_lock.acquire(blocking=False):
            stack.callback(_blas_lock.release)
            controller = _get_blas_controller("scipy.linalg" in sys.modules)
            if any(library["num_threads"] > 1 for library in controller.info()):
                stack.enter_context(controller.limit(limits=1))
        yield


@functools.cache
def _get_blas_controller(has_scipy: bool) -> ThreadpoolController:
    """Discovery is slow, and SciPy loads a BLAS library of its own when it is imported."""
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """A forked child inherits the pool object without its threads, so it needs a new one."""
    return ThreadPoolExecutor(WORKER_COUNT, _THREAD_NAME)
