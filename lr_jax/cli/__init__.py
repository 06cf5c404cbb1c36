"""The `lr-jax` command. Exit status: 0 success, 1 no trustworthy optimum, 2 bad input."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from lr_jax.cli.arguments import build_parser
from lr_jax.cli.messages import print_diagnostic


class _ImportBlocker:
    """PyArrow imports pandas, and SciPy pytest, if installed. Both are slow, and not needed."""

    def find_spec(self, name: str, *search_arguments: object) -> None:
        if name in ("pandas", "pytest"):
            raise ModuleNotFoundError(f"lr-jax does not load {name}", name=name)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is None:
        _configure_process()
    try:
        args = build_parser().parse_args(argv)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_diagnostic(message)
            # Imported after parsing, so that --help does not load JAX.
            status: int = import_module(f"lr_jax.cli.{args.command}").run_command(args)
        print(end="", flush=True)  # does nothing if standard output is closed
    except BrokenPipeError:  # the consumer, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print_diagnostic("error: ", error if str(error) else "out of memory")
        return 2
    return status


def _configure_process() -> None:
    """Apply the settings that are safe only if the command owns the process."""
    sys.meta_path.insert(0, _ImportBlocker())  # type: ignore[arg-type]
    # Importing and unloading JAX triggers garbage collections that free nothing.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # The threads that parse a file need the GIL briefly, while another holds it to import JAX.
    sys.setswitchinterval(1e-4)
    # Idle OpenBLAS threads sleep after 2¹⁶ cycles. By default they spin for 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if sys.stdout is not None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    install_signal_handlers()


def install_signal_handlers() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, _exit_on_signal)


def _exit_on_signal(number: int, frame: object) -> NoReturn:
    """Unwind the stack, which deletes partial outputs and temporary files."""
    raise SystemExit(128 + number)
