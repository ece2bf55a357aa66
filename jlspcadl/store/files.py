"""File access for a store on a local disk or at an fsspec URL. Paths are relative to the store's root."""

import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

import fsspec
from filelock import FileLock, Timeout

from jlspcadl._core.checksums import decode_and_verify, encode_with_checksum
from jlspcadl.errors import InputError
from jlspcadl.store.retry import RETRY_TIMEOUT_SECONDS, get_http_status, retry_until_timeout

FORMAT_VERSION = 1
FORMAT_FILE = "jlspcadl-store.json"
_RESERVED_NAMES = (FORMAT_FILE, "runs", "stages", "leases")
_reachable_addresses: set[str] = set()
LOCK_TIMEOUT_SECONDS = 600

WaitContext = Callable[[], AbstractContextManager[object]]


@cache
def _get_filesystem(address: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if "://" not in address:  # fsspec would parse "::" in a path as a chain of URLs.
        return fsspec.filesystem("file"), address
    # Other processes write to the store, so a cached listing would be stale.
    return fsspec.core.url_to_fs(address, use_listings_cache=False)


@dataclass(frozen=True)
class Store:
    address: str
    """An absolute path or a URL, so that it is valid in every process."""
    retry_timeout_seconds: float = field(default=RETRY_TIMEOUT_SECONDS, compare=False, repr=False)
    """How long to retry transient object-store errors."""

    @classmethod
    def from_address(cls, address: str | os.PathLike[str]) -> Store:
        """Return the store at `address`, which may not exist yet. Nothing is written."""
        text = os.fspath(address).removeprefix("file://")
        store = cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))
        # Do not retry an address that has never responded: it is probably mistyped.
        probe = store if store.address in _reachable_addresses else replace(store, retry_timeout_seconds=0)
        try:
            document = probe.read(FORMAT_FILE)
            version = FORMAT_VERSION if document is None else json.loads(document)["format"]
        except Exception as error:  # Each fsspec backend raises its own exception types.
            raise InputError(f"The store {store.address} cannot be read: {error}. Check --store.") from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"The store {store.address} has format {version}, but this version reads format "
                f"{FORMAT_VERSION}. Upgrade jlspcadl or choose another --store."
            )
        _reachable_addresses.add(store.address)
        return store

    @classmethod
    def open_existing(cls, address: str | os.PathLike[str]) -> Store:
        store = cls.from_address(address)
        if store.read(FORMAT_FILE) is None:
            raise InputError(f"There is no store at {store.address}. Specify one with --store.")
        return store

    def initialize(self) -> None:
        if self.read(FORMAT_FILE) is None:
            if self.is_local:
                # Private, because it contains the data. An existing directory keeps its permissions.
                Path(self.address).mkdir(mode=0o700, parents=True, exist_ok=True)
            self.create(FORMAT_FILE, json.dumps({"format": FORMAT_VERSION}).encode())

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    def is_reserved_path(self, path: Path) -> bool:
        """Return whether the store uses, or will use, the resolved `path`."""
        root = Path(self.address)
        reserved_paths = ((root / name).resolve() for name in _RESERVED_NAMES)
        return self.is_local and (path == root or any(map(path.is_relative_to, reserved_paths)))

    def get_url(self, path: str) -> str:
        return f"{self.address}/{path}"

    def get_zarr_location(self, path: str) -> str | Path:
        """Return a `Path` if local: Zarr parses a `str` as a URL, where "#", "?" and "::" are special."""
        return Path(self.get_url(path)) if self.is_local else self.get_url(path)

    def _resolve_path(self, path: str) -> tuple[fsspec.AbstractFileSystem, str]:
        filesystem, root = _get_filesystem(self.address)
        return filesystem, f"{root}/{path}"

    def call_with_retry[T](self, request: Callable[[], T]) -> T:
        """Call the idempotent `request`; retry transient object-store errors for `retry_timeout_seconds`."""
        if self.is_local:
            return request()
        return retry_until_timeout(self.address, self.retry_timeout_seconds, request)

    def read(self, path: str) -> bytes | None:
        filesystem, location = self._resolve_path(path)
        try:
            return self.call_with_retry(lambda: filesystem.cat_file(location))
        except FileNotFoundError:
            return None

    def write(self, path: str, content: bytes) -> None:
        """Write a file atomically, replacing any existing one."""
        filesystem, location = self._resolve_path(path)
        if self.is_local:
            _write_atomically(Path(location), content, os.replace)
        else:
            self.call_with_retry(lambda: filesystem.pipe_file(location, content))

    def create(self, path: str, content: bytes) -> bool:
        """Write a file unless it exists. Among concurrent callers, exactly one receives True."""
        return self.call_with_retry(lambda: self._create(path, content))

    def _create(self, path: str, content: bytes) -> bool:
        filesystem, location = self._resolve_path(path)
        try:
            if self.is_local:
                _write_atomically(Path(location), content, os.link)
            else:
                filesystem.pipe_file(location, content, mode="create")
        except FileExistsError:
            return False
        except OSError as error:
            # A conflict only indicates a concurrent PUT, which may itself have failed.
            is_conflict = get_http_status(error) in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT)
            if is_conflict and self.read(path) is not None:
                return False
            raise
        return True

    def read_record(self, path: str) -> Any | None:
        """Return the JSON value that `write_record` wrote, or None if it is missing or corrupt."""
        return decode_and_verify(self.read(path) or b"")

    def write_record(self, path: str, value: Any) -> None:
        self.write(path, encode_with_checksum(value))

    def list_names(self, directory: str) -> list[str]:
        filesystem, location = self._resolve_path(directory)
        try:
            paths = self.call_with_retry(lambda: filesystem.ls(location, detail=False))
        except FileNotFoundError, NotADirectoryError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths if path != location)

    def get_file_sizes(self, directory: str) -> dict[str, int]:
        """Return the size in bytes of each file under `directory`, by relative path. Symlinks are skipped."""
        filesystem, location = self._resolve_path(directory)
        if self.is_local and Path(location).resolve() != Path(location):
            return {}
        return {
            path.removeprefix(f"{location}/"): details["size"]
            for path, details in self.call_with_retry(lambda: filesystem.find(location, detail=True)).items()
            if path != location and not details.get("islink")
        }

    def remove(self, path: str) -> None:
        filesystem, location = self._resolve_path(path)
        with suppress(FileNotFoundError):
            self.call_with_retry(lambda: filesystem.rm_file(location))

    def remove_if_empty(self, directory: str) -> None:
        if self.is_local:
            with suppress(OSError):
                Path(self.get_url(directory)).rmdir()

    @contextmanager
    def lock(self, path: str, wait_context: WaitContext | None = nullcontext) -> Iterator[None]:
        """Hold a reentrant interprocess lock. Object stores are not locked.

        The lock only avoids duplicate work, because `create` resolves every race. The block therefore runs
        without it after `LOCK_TIMEOUT_SECONDS`, or immediately if `wait_context` is None.
        """
        with ExitStack() as stack:
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            while self.is_local and wait_context and (remaining := deadline - time.monotonic()) > 0:
                lock = FileLock(self.get_url(path), is_singleton=True)
                with suppress(Timeout):
                    stack.enter_context(lock.acquire(timeout=0))
                    break
                # Release the lock before exiting `wait_context`, because the exit may block.
                with wait_context(), suppress(Timeout), lock.acquire(timeout=remaining):
                    pass
            yield

    @contextmanager
    def open_local_path(self, path: str) -> Iterator[Path]:
        """Yield a local path to append to. For an object store, the content is uploaded on exit."""
        if self.is_local:
            yield Path(self.get_url(path))
            return
        with tempfile.TemporaryDirectory() as directory:
            local_path = Path(directory, "file")
            try:
                yield local_path
            finally:
                with suppress(OSError):
                    content = local_path.read_bytes()
                    store = replace(self, retry_timeout_seconds=0)
                    store.write(path, (store.read(path) or b"") + content)

    def get_free_bytes(self) -> int | None:
        """Return the free disk space, or None for an object store."""
        if not self.is_local:
            return None
        root = Path(self.address)
        return shutil.disk_usage(next(filter(Path.exists, (root, *root.parents)))).free


def remove_files(store: Store, directory: str, pattern: re.Pattern[str]) -> int:
    """Delete the files that match `pattern`, then `directory` if it is empty. Return the bytes freed."""
    sizes = {path: size for path, size in store.get_file_sizes(directory).items() if pattern.fullmatch(path)}
    for path in sizes:
        store.remove(f"{directory}/{path}")
    store.remove_if_empty(directory)
    return sum(sizes.values())


def format_size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:.2f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.1f} MB"


def _write_atomically(path: Path, content: bytes, publish: Callable[[Path, Path], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        temporary_path.write_bytes(content)
        publish(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
