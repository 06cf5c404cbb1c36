"""Writing a file so that a failure leaves the old one as it was."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lr_jax.errors import InputValueError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write, which atomically replaces `path` if the block succeeds."""
    target = resolve_output_path(path)
    temporary_path = target.with_name(f".{os.urandom(16).hex()}{target.suffix}")
    try:
        temporary_path.touch(0o600 if target.exists() else 0o666)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if error.filename not in (temporary_path, str(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def resolve_output_path(path: str | os.PathLike[str]) -> Path:
    """Follow symbolic links, and raise if the result cannot or must not be replaced."""
    name, target = os.fspath(path), Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {name!r}: its directory does not exist")
    if (target.exists() and not target.is_file()) or _is_file_descriptor(Path(path).absolute()):
        raise InputValueError(f"cannot write {name!r}: it is not a regular file")
    # A rename would bypass the write protection of the file itself.
    if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    return target


def _is_file_descriptor(path: Path) -> bool:
    """Return True for /dev/stdout and the like, which resolve to a file that a shell opened."""
    if re.fullmatch("/(dev|proc/.+)/fd", str(path.parent.resolve())):
        return True
    return (
        path.exists() and path.is_symlink() and _is_file_descriptor(path.parent / path.readlink())
    )


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    # Separately, because an unprivileged process may change the group but not the owner.
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(destination, owner, group)
    destination.chmod(status.st_mode)
