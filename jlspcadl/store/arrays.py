"""Zarr arrays chunked by rows, with a checksum per chunk that is verified on every read.

Zarr reads a missing chunk as zeros, so chunks are read directly as files instead. They are stored
uncompressed: one checksum then covers both the file and its content, and no decoding is needed.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from typing import Any

import numpy as np

from jlspcadl._core.blocks import PaddedRows, RowStream, trim_padding
from jlspcadl._core.checksums import hash_bytes
from jlspcadl.store.files import Store

CHUNK_BYTES = 2 << 20
CACHE_BYTES = 256 << 20


class CorruptStageError(Exception):
    """A committed file is missing or does not match its checksum."""


type _Chunk = np.ndarray | PaddedRows
type _ChunkKey = tuple[str, np.dtype, tuple[int, ...]]


class _ChunkCache:
    """An LRU cache of chunks. The key is (checksum, dtype, shape), so an entry is never stale."""

    def __init__(self) -> None:
        self._chunks: OrderedDict[_ChunkKey, _Chunk] = OrderedDict()
        self._total_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: _ChunkKey) -> _Chunk | None:
        with self._lock:
            if key in self._chunks:
                self._chunks.move_to_end(key)
            return self._chunks.get(key)

    def put(self, key: _ChunkKey, chunk: _Chunk) -> None:
        with self._lock:
            if key not in self._chunks:
                self._chunks[key] = chunk
                self._total_bytes += chunk.nbytes
            while self._total_bytes > CACHE_BYTES:
                self._total_bytes -= self._chunks.popitem(last=False)[1].nbytes


_cache = _ChunkCache()


def read_and_verify(store: Store, path: str, checksum: str) -> bytes:
    if (content := store.read(path)) is None:
        raise CorruptStageError(f"{path} is missing")
    if hash_bytes(content) != checksum:
        raise CorruptStageError(f"{path} does not match its checksum")
    return content


@dataclass(frozen=True)
class StoredArray:
    """`Rows` in a store. It holds no open file, so it can be pickled and sent to workers."""

    store: Store
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    checksums: tuple[str, ...]

    def get_chunk_path(self, index: int) -> str:
        return f"{self.path}/c.{index}" + ".0" * (len(self.shape) - 1)

    def _read_chunk(self, index: int) -> _Chunk:
        shape = (self.chunk_rows, *self.shape[1:])
        key = (self.checksums[index], self.dtype, shape)
        if (chunk := _cache.get(key)) is None:
            content = read_and_verify(self.store, self.get_chunk_path(index), self.checksums[index])
            array = np.frombuffer(content, self.dtype).reshape(shape)
            _cache.put(key, chunk := trim_padding(array) or array)
        return chunk

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        indices = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if indices.dtype == bool:
            indices = np.flatnonzero(indices)
        return self._gather_rows(indices.ravel()).reshape((*indices.shape, *self.shape[1:]))

    def _gather_rows(self, indices: np.ndarray) -> np.ndarray:
        gathered = np.empty((len(indices), *self.shape[1:]), self.dtype)
        if gathered.size == 0:
            return gathered
        if indices.min() < 0 or indices.max() >= len(self):
            raise IndexError(f"Row indices must be between 0 and {len(self) - 1}.")
        if (indices[1:] < indices[:-1]).any():
            order = np.argsort(indices)
            gathered[order] = self._gather_rows(indices[order])
            return gathered
        chunks, offsets = np.divmod(indices, self.chunk_rows)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(chunks)) + 1), len(indices)]):
            if isinstance(chunk := self._read_chunk(chunks[start]), PaddedRows):
                gathered[start:stop] = chunk[offsets[start:stop]]
            else:
                # The offsets are in range, and "clip" lets NumPy write into the output without a buffer.
                chunk.take(offsets[start:stop], 0, gathered[start:stop], "clip")
        return gathered


def write_array(store: Store, path: str, stream: RowStream) -> StoredArray:
    import zarr

    shape = tuple(map(int, stream.shape))
    dtype = np.dtype(stream.dtype).newbyteorder("<")
    max_rows = max(1, CHUNK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))
    # Zarr pads the last chunk to full size, so the rows are distributed evenly.
    chunk_rows = max(1, math.ceil(shape[0] / max(1, math.ceil(shape[0] / max_rows))))
    create = partial(
        zarr.create_array,
        store.get_zarr_location(path),
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *(max(1, size) for size in shape[1:])),
        compressors=None,
        fill_value=0,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
        config={"write_empty_chunks": True},
    )
    # An attempt whose response was lost may have written the metadata, so retries overwrite it.
    attempt_counter = count()
    array = store.call_with_retry(lambda: create(overwrite=next(attempt_counter) > 0))
    checksums = []
    if math.prod(shape):
        for index, chunk in enumerate(_iter_chunks(stream, chunk_rows, dtype)):
            start = index * chunk_rows
            rows = slice(start, start + chunk_rows)
            store.call_with_retry(partial(array.__setitem__, rows, chunk[: shape[0] - start]))
            checksums.append(hash_bytes(chunk))
    return StoredArray(store, path, shape, dtype, chunk_rows, tuple(checksums))


def _iter_chunks(stream: RowStream, chunk_rows: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Rechunk the blocks to `chunk_rows` rows, zero-padding the last chunk. The yielded buffer is reused."""
    chunk = np.empty((chunk_rows, *stream.shape[1:]), dtype)
    filled = total = 0
    for block in stream.blocks:
        total += len(block)
        while len(block):
            n_rows = min(len(block), chunk_rows - filled)
            chunk[filled : filled + n_rows] = block[:n_rows]
            block = block[n_rows:]
            filled += n_rows
            if filled == chunk_rows:
                yield chunk
                filled = 0
    if total != stream.shape[0]:
        raise ValueError(f"The stream declares {stream.shape[0]} rows, but yielded {total}.")
    if filled:
        chunk[filled:] = 0
        yield chunk
