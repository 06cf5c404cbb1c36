"""Exchanging partial results among the processes of `jax.distributed`."""

import io
import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import jax
lazy from jax.experimental.multihost_utils import process_allgather

from lr_jax._utils.arrays import round_up_size
from lr_jax.errors import InputValueError, PeerError


def all_gather_pytree[T](compute: Callable[[], T]) -> list[T]:
    """Return every process's pytree in process order, so that all combine them identically."""
    structures: list[Any] = []

    def encode_result() -> bytes:
        leaves, structure = jax.tree.flatten(compute())
        structures.append(structure)
        np.savez(buffer := io.BytesIO(), *leaves)
        return buffer.getvalue()

    archives = [np.load(io.BytesIO(message)) for message in _exchange_messages(encode_result)]
    return [structures[0].unflatten([leaf[()] for leaf in file.values()]) for file in archives]


def all_gather_json(compute: Callable[[], Any]) -> list[Any]:
    return list(map(json.loads, _exchange_messages(lambda: json.dumps(compute()).encode())))


def check_settings_match(**settings: Any) -> None:
    """Processes whose settings differ would add up gradients from different points."""
    digests = {
        name: zlib.crc32(str(np.asarray(value).tolist()).encode())
        for name, value in settings.items()
    }
    gathered = all_gather_json(lambda: digests)
    if differing := [name for name in digests if len({each[name] for each in gathered}) > 1]:
        cause = f"every process must pass the same {' and '.join(differing)}"
        raise InputValueError(cause, argument=differing[0])


def _exchange_messages(encode: Callable[[], bytes]) -> list[bytes]:
    """A process that fails still sends a message, or the others would wait indefinitely."""
    try:
        message = b"+" + encode()
    except Exception as error:
        _all_gather_bytes(f"-{type(error).__name__}: {error}".encode())
        raise
    messages = _all_gather_bytes(message)
    for process_index, received in enumerate(messages):
        if received.startswith(b"-"):
            raise PeerError(f"process {process_index} failed with {received[1:].decode()}")
    return [received[1:] for received in messages]


def _all_gather_bytes(message: bytes) -> list[bytes]:
    try:
        sizes = process_allgather(np.array([len(message)], np.int32)).ravel()
        padded = message.ljust(round_up_size(int(sizes.max())), b"\0")
        gathered = process_allgather(np.frombuffer(padded, np.uint8)).reshape(len(sizes), -1)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise PeerError(
            "lost contact with another process, so the fit cannot continue. Restart all "
            f"processes, with init= from a checkpoint if there is one. JAX reported: {error}"
        ) from error
    return [row[:size].tobytes() for row, size in zip(gathered, sizes, strict=True)]
