"""The commit protocol: write to a new attempt directory, publish the marker last, and verify on read."""

import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from jlspcadl._core.blocks import RowStream
from jlspcadl._core.checksums import decode_and_verify, encode_with_checksum, hash_bytes, hash_json
from jlspcadl.model.provenance import format_current_time
from jlspcadl.store.arrays import CorruptStageError, StoredArray, read_and_verify, write_array
from jlspcadl.store.files import Store, WaitContext, remove_files

MARKER_PATTERN = re.compile(r"commit-(\d+)\.json")
ATTEMPT_PATTERN = re.compile(r"attempt-([0-9a-f]+)-[0-9a-f]{8}")
FIT_PATTERN = re.compile(rf"fit-\d+-{ATTEMPT_PATTERN.pattern}")
STAGE_FILE_REGEX = rf"{MARKER_PATTERN.pattern}|{FIT_PATTERN.pattern}|freed-{ATTEMPT_PATTERN.pattern}|lock"
_STAGE_ID = re.compile(r"[0-9a-f]{16}/.+-[0-9a-f]{32}")
_ZARR_FILE = re.compile(r"([^/]+/)?(zarr\.json|c(\.\d+)+|(zarr|c(\.\d+)*)\.[0-9a-f]{32}\.partial)")


def compute_stage_id(data: str, stage: str, *dependencies: Any) -> str:
    """Return the cache key of an output, from its data checksum, stage name and JSON `dependencies`."""
    return f"{data}/{stage}-{hash_json(dependencies)}"


class Commit(Mapping[str, Any]):
    """A stage's committed outputs by name: JSON values, arrays, and a `StoredArray` for each stream."""

    def __init__(self, store: Store, marker: dict[str, Any]) -> None:
        self.store = store
        self.marker = marker
        self.id: str = marker["id"]
        self.attempt: str = marker["attempt"]
        self.seconds: float = marker["seconds"]
        self._outputs = marker["values"] | marker["arrays"]
        self.directory = f"stages/{self.id}/{self.attempt}"
        self._tombstone_path = f"stages/{self.id}/freed-{self.attempt}"

    def free_arrays(self) -> None:
        """Delete the arrays and write a tombstone. The marker remains, as downstream ids depend on it."""
        self.store.write(self._tombstone_path, b"")
        remove_attempt(self.store, self.directory)

    def is_freed(self) -> bool:
        return self.store.read(self._tombstone_path) is not None

    def compute_checksum(self, *names: str) -> str:
        """Return the content checksum of the outputs in `names`, or of all outputs if it is empty."""
        return hash_json({name: self._outputs[name] for name in names or self._outputs})

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __contains__(self, name: object) -> bool:
        return name in self._outputs

    def __getitem__(self, name: str) -> Any:
        if name in self.marker["values"]:
            return self.marker["values"][name]
        metadata = self.marker["arrays"][name]
        if metadata["streamed"]:
            return self._open_array(name)
        # BLAS rounds differently for C and Fortran order, so the original order is restored.
        return np.asarray(self._open_array(name)[:].reshape(metadata["shape"]), order=metadata["order"])

    def _open_array(self, name: str) -> StoredArray:
        metadata = self.marker["arrays"][name]
        shape = tuple(metadata["shape"]) or (1,)
        dtype = np.dtype(metadata["dtype"])
        path = f"{self.directory}/{name}"
        return StoredArray(self.store, path, shape, dtype, metadata["chunk_rows"], tuple(metadata["chunks"]))

    def verify(self) -> None:
        """Read every file of the attempt, and raise `CorruptStageError` unless all match the marker."""
        if self.is_freed():
            return
        files = {f"{self.directory}/{path}": checksum for path, checksum in self.marker["metadata"].items()}
        for array in map(self._open_array, self.marker["arrays"]):
            files |= {array.get_chunk_path(index): checksum for index, checksum in enumerate(array.checksums)}

        def verify_file(path: str) -> None:
            read_and_verify(self.store, path, files[path])

        with ThreadPoolExecutor(2 if self.store.is_local else 8) as pool:
            list(pool.map(verify_file, files))


def get_latest_generation(store: Store, stage: str) -> int:
    """Return the generation of the latest marker of `stage`, or 0 if it has none."""
    markers = map(MARKER_PATTERN.fullmatch, store.list_names(f"stages/{stage}"))
    return max((int(marker[1]) for marker in markers if marker), default=0)


def _read_marker(store: Store, stage: str, generation: int) -> Commit:
    path = f"stages/{stage}/commit-{generation}.json"
    marker = store.read_record(path)
    if marker is None or marker["id"] != stage:
        raise CorruptStageError(f"the marker {path} is damaged")
    return Commit(store, marker)


def find_commit(store: Store, stage: str) -> Commit | None:
    """Return the latest commit of `stage`. Arrays are verified lazily on read, or eagerly by `verify`."""
    generation = get_latest_generation(store, stage)
    return _read_marker(store, stage, generation) if generation else None


def get_verified_commit(
    store: Store, stage: str, title: str = "", log: Callable[[str], None] | None = None
) -> Commit | None:
    """Return the commit of `stage` if all its files verify. Corruption is reported to `log` under `title`."""
    try:
        if (commit := find_commit(store, stage)) is not None:
            commit.verify()
    except CorruptStageError as error:
        if log:
            log(f"The stage '{title}' is damaged and will be recomputed: {error}.")
        return None
    return commit


def commit_stage(
    store: Store,
    stage: str,
    compute: Callable[[], Mapping[str, Any]],
    owner: str,
    *,
    restore: bool = False,
    wait_context: WaitContext | None = nullcontext,
) -> Commit:
    """Return the verified commit of `stage`. Compute it if there is none, or to `restore` a freed one.

    `owner` is the id of the lease that protects the attempt from `clean_store` while it is written.
    `wait_context` is passed to `Store.lock`.
    """
    with store.lock(f"stages/{stage}/lock", wait_context):
        generation = get_latest_generation(store, stage)
        existing = get_verified_commit(store, stage) if generation else None
        if existing and not (restore and existing.is_freed()):
            return existing
        attempt = f"attempt-{owner}-{uuid.uuid4().hex[:8]}"
        store.write(f"stages/{stage}/fit-{time.time_ns()}-{attempt}", b"")
        try:
            document = encode_with_checksum(_write_attempt(store, stage, attempt, compute))
        except Exception:
            with suppress(OSError):
                remove_attempt(store, f"stages/{stage}/{attempt}")
            raise
        if store.create(f"stages/{stage}/commit-{generation + 1}.json", document):
            return Commit(store, decode_and_verify(document) or {})
        winner = _read_marker(store, stage, generation + 1)
        # A PUT that is retried after a lost response conflicts with its own first request.
        if winner.attempt != attempt:
            remove_attempt(store, f"stages/{stage}/{attempt}")
        return winner


def _write_attempt(
    store: Store, stage: str, attempt: str, compute: Callable[[], Mapping[str, Any]]
) -> dict[str, Any]:
    import zarr

    directory = f"stages/{stage}/{attempt}"
    start_time = time.perf_counter()
    values = {}
    arrays = {}
    for name, value in compute().items():
        if isinstance(value, np.ndarray | RowStream):
            arrays[name] = _write_output(store, f"{directory}/{name}", value)
        else:
            values[name] = value
    metadata_paths = [f"{name}/zarr.json" for name in arrays]
    if arrays:
        location = store.get_zarr_location(directory)
        store.call_with_retry(lambda: zarr.open_group(location, mode="a", zarr_format=3))
        metadata_paths.append("zarr.json")
    return {
        "id": stage,
        "attempt": attempt,
        "seconds": time.perf_counter() - start_time,
        "created": format_current_time(),
        "values": values,
        "arrays": arrays,
        "metadata": {path: hash_bytes(store.read(f"{directory}/{path}") or b"") for path in metadata_paths},
    }


def _write_output(store: Store, path: str, value: np.ndarray | RowStream) -> dict[str, Any]:
    if isinstance(value, RowStream):
        stored = write_array(store, path, value)
    else:
        rows = np.atleast_1d(value)
        stored = write_array(store, path, RowStream(rows.shape, rows.dtype, [rows]))
    return {
        "shape": value.shape,
        "dtype": stored.dtype.str,
        "order": "F" if isinstance(value, np.ndarray) and np.isfortran(value) else "C",
        "streamed": isinstance(value, RowStream),
        "chunk_rows": stored.chunk_rows,
        "chunks": stored.checksums,
    }


def remove_attempt(store: Store, directory: str) -> int:
    """Delete only the Zarr files of an attempt, and return the number of bytes freed."""
    freed_bytes = remove_files(store, directory, _ZARR_FILE)
    for array in store.list_names(directory):
        store.remove_if_empty(f"{directory}/{array}")
    store.remove_if_empty(directory)
    return freed_bytes


def list_fit_attempts(store: Store) -> dict[str, list[str]]:
    """Return all attempts that were ever started, oldest first, by stage id."""
    attempts = {}
    for stage in list_stage_ids(store):
        names = filter(FIT_PATTERN.fullmatch, store.list_names(f"stages/{stage}"))
        attempts[stage] = [name.split("-", 2)[2] for name in names]
    return attempts


def find_refitted_stages(store: Store) -> list[str]:
    """Return the ids of the stages that were started again after they had been committed."""
    return [
        stage
        for stage, attempts in list_fit_attempts(store).items()
        if (commit := find_commit(store, stage))
        and (get_latest_generation(store, stage) > 1 or attempts[-1] != commit.attempt)
    ]


def list_stage_ids(store: Store) -> list[str]:
    checksums = store.list_names("stages")
    paths = (f"{data}/{name}" for data in checksums for name in store.list_names(f"stages/{data}"))
    return list(filter(_STAGE_ID.fullmatch, paths))
