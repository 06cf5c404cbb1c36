"""The units in which every source is read, and the errors that name a file."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lr_jax._utils.formatting import escape_control_characters
from lr_jax._utils.messages import Option
from lr_jax.errors import InputError, InputValueError
from lr_jax.io.temporary_files import get_original_path

PARTITION_BYTES = 2**24


class FileSlice(NamedTuple):
    """A file, or a range of a Parquet file's rows, and its size on disk."""

    path: Path
    nbytes: int
    row_range: range | None = None


class Partition(NamedTuple):
    """Rows that any thread may read. Reading in the consuming thread keeps them in its cache."""

    row_count: int
    nbytes: int  # approximate size in memory
    read: Callable[[], Any]  # returns arrays from a source, and a table from a Scan

    @staticmethod
    def from_arrays(arrays: list[pa.Array]) -> Partition:
        """Wrap rows that could only be read sequentially, and so are in memory already."""
        return Partition(len(arrays[0]), sum(array.nbytes for array in arrays), lambda: arrays)


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Convert any failure to read `path` into an InputValueError that names it."""
    name = escape_control_characters(get_original_path(path))
    try:
        yield
    except InputError as error:
        raise InputValueError(
            t"{name}: {error.cause}",
            argument=error.argument,
            column=error.column,
            row=error.row,
            remedy=error.remedy,
        ) from None
    except UnicodeError:
        options = Option("encoding", "cp1252"), Option("encoding", "utf-16-le")
        raise InputValueError(
            f"{name}: it is in another encoding",
            argument="encoding",
            remedy=t"Pass {options[0]}, {options[1]} or similar",
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputValueError(f"{name}: it is truncated or damaged ({error})") from None
    except (ValueError, LookupError, OSError, pa.ArrowException) as error:
        cause = escape_control_characters(getattr(error, "strerror", None) or error)
        raise InputValueError(f"{name}: {cause}") from None
