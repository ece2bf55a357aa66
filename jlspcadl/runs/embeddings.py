"""The `features` stage of a pretrained backbone, which reuses the embeddings of earlier runs by image."""

from contextlib import suppress
from typing import Any

import numpy as np

from jlspcadl._core.block_map import map_blocks
from jlspcadl._core.blocks import RowStream, take_rows
from jlspcadl._core.checksums import hash_bytes, hash_json
from jlspcadl._core.progress import progress_listener
from jlspcadl.features.extraction import FEATURE_SETTINGS
from jlspcadl.runs.folds import Fold
from jlspcadl.stages import FEATURES
from jlspcadl.stages.extraction import Features
from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.commits import find_commit, list_stage_ids
from jlspcadl.store.files import Store

# A few seconds of work, so that the workers share a small dataset and the progress bar moves.
IMAGES_PER_BLOCK = 64


def embed_samples(fold: Fold) -> dict[str, Any]:
    """Return the output of the `features` stage, with the keys by which a later run finds its rows."""
    samples = fold.data.samples["samples"]
    extraction = fold.settings.create_extraction()
    values = [getattr(fold.settings, name) for name in FEATURE_SETTINGS]
    key = hash_json([extraction.extractor.version, values, samples.shape[1:], samples.dtype.str])
    hashes = np.concatenate(list(map_blocks(_hash_images, samples))).view("S16")
    computed = extraction.transform(samples)
    embeddings = np.empty(computed.shape, np.float32)
    missing = _copy_stored_embeddings(fold.split.store, key, hashes, embeddings)
    done = 0
    for block in map_blocks(np.asarray, take_rows(computed, missing), max_rows=IMAGES_PER_BLOCK):
        embeddings[missing[done : done + len(block)]] = block
        done += len(block)
        progress_listener.get()(done, len(missing))
    features = Features(RowStream(embeddings.shape, embeddings.dtype, [embeddings]))
    return features.to_dict() | {"embedding_key": key, "image_hashes": hashes.view(np.uint8)}


def _hash_images(images: np.ndarray) -> np.ndarray:
    digests = (bytes.fromhex(hash_bytes(np.ascontiguousarray(image))) for image in images)
    return np.frombuffer(b"".join(digests), np.uint8)


def _copy_stored_embeddings(store: Store, key: str, hashes: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Fill the rows of `embeddings` that a commit with this `key` has, and return the other rows' indices."""
    missing = np.arange(len(hashes))
    for stage_id in list_stage_ids(store):
        if f"/{FEATURES.name}-" not in stage_id or not len(missing):
            continue
        with suppress(CorruptStageError):  # Its images are embedded again.
            if (commit := find_commit(store, stage_id)) and commit.get("embedding_key") == key:
                stored_rows = {value: row for row, value in enumerate(commit["image_hashes"].view("S16"))}
                rows = np.array([stored_rows.get(value, -1) for value in hashes[missing]])
                embeddings[missing[rows >= 0]] = commit["samples"][rows[rows >= 0]]
                missing = missing[rows < 0]
    return missing
