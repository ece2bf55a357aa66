"""Replacement of a model file, which keeps earlier versions in a hidden directory beside it.

Each step is one rename or deletion, and the model is replaced after it has been copied. A process that is
killed between steps therefore leaves a whole model, and at most a version that duplicates it.
"""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from jlspcadl._core.atomic_file import atomic_write
from jlspcadl.errors import InputError
from jlspcadl.model.file import find_model

PREVIOUS = "previous"
REJECTED = "rejected"
ROLLED_BACK = "rolled-back"
MAX_VERSIONS = {PREVIOUS: 5, REJECTED: 3, ROLLED_BACK: 3}
LOCK_TIMEOUT_SECONDS = 120

Writer = Callable[[BinaryIO], None]


def copy_file(source: Path, file: BinaryIO) -> None:
    with source.open("rb") as source_file:
        shutil.copyfileobj(source_file, file)


class ModelVersions:
    """The versions of the model at `path`, which are named `SEQUENCE.STATUS.RUN.model`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        target = self.path.resolve()
        self.directory = target.with_name(f".{target.name}.versions")

    def list_files(self, status: str, run: str = "*") -> list[Path]:
        """Return the versions with this status, oldest first."""
        return sorted(self.directory.glob(f"{'[0-9]' * 6}.{status}.{run}.model"))

    def publish(self, write: Writer) -> None:
        """Replace the model by the output of `write`."""
        if not self._has_model():
            with atomic_write(self.path) as file:
                write(file)
            return
        with self._hold_lock():
            if not any(map(self._equals_model, self.list_files(PREVIOUS)[-1:])):
                self._add_version(PREVIOUS, partial(copy_file, self.path))
            self._replace_model(write)

    def keep_rejected(self, write: Writer, run: str) -> Path:
        with self._hold_lock():
            return next(iter(self.list_files(REJECTED, run)), None) or self._add_version(REJECTED, write, run)

    def roll_back(self) -> Path | None:
        """Restore the latest intact version that differs. Return the copy of the replaced model, if any."""
        self._find_previous()  # Raise before the lock creates the directory.
        with self._hold_lock():
            previous = self._find_previous()
            replaced = None
            if current := find_model(self.path):
                provenance = current.predictor.model.provenance
                # Undoing an addition does not withdraw the run that it was added to.
                run = None if provenance.additions else provenance.run
                replaced = self._add_version(ROLLED_BACK, partial(copy_file, self.path), run)
            self._replace_model(partial(copy_file, previous))
            for file in self.list_files(PREVIOUS):
                if file >= previous:
                    file.unlink()
            return replaced

    def _find_previous(self) -> Path:
        for file in reversed(self.list_files(PREVIOUS)):
            if not self._equals_model(file) and find_model(file):
                return file
        raise InputError(f"{self.path} has no earlier version. train and add keep one when they replace it.")

    def _has_model(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def _equals_model(self, file: Path) -> bool:
        # `filecmp` caches results by size and modification time, which may be equal after a replacement.
        filecmp.clear_cache()
        return self._has_model() and filecmp.cmp(file, self.path, shallow=False)

    @contextmanager
    def _hold_lock(self) -> Iterator[None]:
        self.directory.mkdir(exist_ok=True)
        with FileLock(self.directory / "lock", timeout=LOCK_TIMEOUT_SECONDS):
            yield
            expired = [file for status, n in MAX_VERSIONS.items() for file in self.list_files(status)[:-n]]
            for file in *expired, *self.directory.glob(".*.partial"):
                file.unlink()

    def _replace_model(self, write: Writer) -> None:
        with atomic_write(self.path, temporary_directory=self.directory) as file:
            write(file)

    def _add_version(self, status: str, write: Writer, run: str | None = None) -> Path:
        sequence = 1 + max((int(file.name[:6]) for file in self.list_files("*")), default=0)
        # The name of a run comes from a model file, so it must not be able to form a path.
        name = run if run and run.replace("-", "").isalnum() else "copy"
        path = self.directory / f"{sequence:06}.{status}.{name}.model"
        # A model contains training data, so its versions must not be more widely readable.
        with atomic_write(path, permissions_from=self.path) as file:
            write(file)
        return path
