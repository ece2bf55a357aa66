"""Checksums of bytes, arrays and JSON values, and JSON documents with an embedded checksum."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import xxhash


def hash_bytes(content: bytes | np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(content.data if isinstance(content, np.ndarray) else content)


def hash_json(value: Any) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True, default=np.generic.item).encode())


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    digests = [(array.shape, array.dtype.str, hash_bytes(np.ascontiguousarray(array))) for array in arrays]
    return hash_json(digests)


def hash_dataset(labels: np.ndarray, sample_blocks: Iterable[np.ndarray]) -> str:
    return hash_arrays(chain([labels], sample_blocks))[:16]


def encode_with_checksum(value: Any) -> bytes:
    content = json.loads(json.dumps(value, default=np.generic.item))
    return json.dumps({"content": content, "checksum": hash_json(content)}).encode()


def decode_and_verify(document: bytes) -> Any | None:
    """Return the value that `encode_with_checksum` encoded, or None if `document` is corrupt."""
    try:
        envelope = json.loads(document)
        return envelope["content"] if hash_json(envelope["content"]) == envelope["checksum"] else None
    except ValueError, KeyError, TypeError:
        return None
