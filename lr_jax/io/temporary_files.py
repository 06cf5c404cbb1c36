"""Local copies of inputs that cannot be scanned in place: pipes and workbooks."""

import os
import tempfile
import weakref
from pathlib import Path


class TemporaryCopy(Path):
    """The path of a private temporary file, which is deleted with this object."""

    original: Path  # the path that messages show
    is_workbook = False  # whether the file is a worksheet converted to CSV


def create_temporary_copy(original: Path) -> TemporaryCopy:
    """Create an empty temporary file that stands for `original`."""
    descriptor, name = tempfile.mkstemp(prefix="lr_jax-")
    os.close(descriptor)
    copy = TemporaryCopy(name)
    copy.original = get_original_path(original)
    weakref.finalize(copy, _delete_file, Path(name), os.getpid())
    return copy


def get_original_path(path: Path) -> Path:
    return getattr(path, "original", path)


def _delete_file(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child inherits the finalizer
        path.unlink(missing_ok=True)
