"""File kinds by magic number, so that no output replaces a file of another kind."""

import codecs
import os
from enum import StrEnum
from pathlib import Path

from lr_jax.errors import InputValueError
from lr_jax.io.atomic_write import resolve_output_path

MODEL_FORMAT = "lr_jax model"
MAX_MODEL_BYTES = 512 * 2**20
_CHUNK_BYTES = 2**20


class FileKind(StrEnum):
    MODEL = "a model"
    JSON = "JSON that is not a model"
    PARQUET = "a Parquet table"
    WORKBOOK = "a workbook or an archive"
    GZIP = "gzipped data"
    PNG = "a PNG image"
    TEXT = "text"
    BINARY = "binary data"


_MAGIC_NUMBERS = {
    b"PAR1": FileKind.PARQUET,
    b"PK\x03\x04": FileKind.WORKBOOK,
    b"\xd0\xcf\x11\xe0": FileKind.WORKBOOK,
    b"\x1f\x8b": FileKind.GZIP,
    b"\x89PNG": FileKind.PNG,
}


def detect_kind(head: bytes) -> FileKind:
    """Return the kind of a file that starts with `head`. A model counts as JSON."""
    for magic_number, kind in _MAGIC_NUMBERS.items():
        if head.startswith(magic_number):
            return kind
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return FileKind.JSON
    return FileKind.BINARY if b"\0" in head else FileKind.TEXT


def check_replaceable(path: str | os.PathLike[str], kind: FileKind) -> None:
    """Raise unless `path` can be written, and is new, empty or of this `kind` already."""
    target = resolve_output_path(path)
    if target.exists() and target.stat().st_size and (actual := _read_kind(target)) != kind:
        raise InputValueError(
            f"{os.fspath(path)!r} holds {actual}, so it is not replaced by {kind}",
            remedy="Choose another path, or delete that file",
        )


def _read_kind(path: Path) -> FileKind:
    with path.open("rb") as file:
        chunk = file.read(_CHUNK_BYTES)
        if (kind := detect_kind(chunk)) != FileKind.JSON:
            return kind
        # A tool that sorts keys may have moved the format key past the coefficients.
        marker = f'"{MODEL_FORMAT}"'.encode()
        while marker not in chunk:
            if file.tell() > MAX_MODEL_BYTES or not (following := file.read(_CHUNK_BYTES)):
                return kind
            chunk = chunk[-len(marker) :] + following
    return FileKind.MODEL
