import os
from pathlib import Path

import pytest

from lr_jax.io.atomic_write import write_atomically


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    return path


def test_interrupted_write_leaves_only_the_old_file(path):
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"


def test_mode_and_ownership_are_kept(path):
    path.chmod(0o640)
    if os.getuid() == 0:
        os.chown(path, 1234, 4321)
    expected = path.stat()
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    actual = path.stat()
    assert path.read_text() == "new" and actual.st_mode == expected.st_mode
    assert (actual.st_uid, actual.st_gid) == (expected.st_uid, expected.st_gid)


def test_permission_error_names_the_requested_path(path, monkeypatch):
    def deny(self, *arguments):
        raise PermissionError(13, "Permission denied", str(self))

    monkeypatch.setattr(Path, "touch", deny)  # the superuser ignores a directory's mode
    with pytest.raises(PermissionError, match="out.txt"), write_atomically(path):
        pass


def test_path_of_open_descriptor_is_rejected(path):
    with path.open("a") as file:
        (link := path.with_name("link")).symlink_to(f"/dev/fd/{file.fileno()}")
        with pytest.raises(ValueError, match="not a regular file"), write_atomically(link):
            pass
    assert path.read_text() == "old"
