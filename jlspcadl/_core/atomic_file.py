"""Atomic file replacement: readers see the old content or the new, never a partial write."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4


@contextmanager
def atomic_write(
    path: str | os.PathLike[str],
    *,
    temporary_directory: Path | None = None,
    permissions_from: Path | None = None,
) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an error.

    It gets the mode and group of `permissions_from`, by default the existing file. A link is followed.
    """
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device has no content to protect, and must not be replaced by a regular file.
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    temporary_path = (temporary_directory or target.parent) / f".{uuid4().hex}.partial"
    permissions_from = permissions_from or target
    try:
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # The user or file system may forbid it.
                shutil.copymode(permissions_from, temporary_path)
                if hasattr(os, "chown"):  # Windows has no file groups.
                    shutil.chown(temporary_path, group=permissions_from.stat().st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
