"""The stages that all folds share: samples, per-sample metadata and the split."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from jlspcadl._core.blocks import RowStream, split_row_blocks, take_rows, trim_padding
from jlspcadl._core.checksums import hash_arrays, hash_dataset, hash_json
from jlspcadl._core.dataset import Dataset, InputSchema
from jlspcadl._core.labels import encode_labels
from jlspcadl.errors import InputError
from jlspcadl.evaluation import splits
from jlspcadl.store.commits import Commit, compute_stage_id

INPUT_VERSIONS = {"load": 1, "labels": 1, "split": 3}
_SORT_WINDOW_BYTES = 512 << 20


def make_source_changed_error(source: str) -> InputError:
    return InputError(f"{source} changed while it was being read. Retry when it is completely written.")


class SortedDataset:
    """A dataset in storage order: stably sorted by class.

    Large sample arrays stay on disk. They are hashed here and verified when they are reread for storage.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.classes, self._labels = encode_labels(np.asarray(dataset.labels))
        self._order = np.argsort(self._labels, kind="stable")
        # Each window of sorted rows costs one pass over an on-disk source, so windows are large.
        row_bytes = math.prod(dataset.samples.shape[1:]) * dataset.samples.dtype.itemsize
        self._window_rows = max(1, _SORT_WINDOW_BYTES // row_bytes)
        self._window_hashes = [xxhash.xxh3_128() for _ in range(0, len(self._order), self._window_rows)]
        self.checksum = hash_dataset(self._labels, self._hash_blocks())

    def _hash_blocks(self) -> Iterator[np.ndarray]:
        """Yield the samples in source order, and add each row to the hash of its window."""
        samples = self.dataset.samples
        windows = np.empty_like(self._order)
        windows[self._order] = np.arange(len(windows)) // self._window_rows
        for block in split_row_blocks(samples.shape):
            rows = samples[block]
            for window in np.unique(windows[block]):
                self._window_hashes[window].update(np.ascontiguousarray(rows[windows[block] == window]).data)
            yield rows

    def compute_stage_ids(self) -> dict[str, str]:
        output = self.build_labels_output()
        arrays = {name: value for name, value in output.items() if isinstance(value, np.ndarray)}
        labels_hash = hash_json([output | dict.fromkeys(arrays), hash_arrays(arrays.values())])
        load_id = compute_stage_id(self.checksum, "load", INPUT_VERSIONS["load"], None)
        labels_id = compute_stage_id(self.checksum, "labels", INPUT_VERSIONS["labels"], labels_hash)
        return {"load": load_id, "labels": labels_id}

    def compute_input_ids(self, plan: splits.SplitPlan) -> dict[str, str]:
        ids = self.compute_stage_ids()
        return ids | {"split": compute_split_id(ids["labels"], plan)}

    def build_samples_output(self) -> dict[str, Any]:
        samples = self.dataset.samples
        return {"samples": RowStream(samples.shape, samples.dtype, self._iter_sorted_blocks())}

    def _iter_sorted_blocks(self) -> Iterator[np.ndarray]:
        source = self.dataset.source + ("" if self.dataset.is_test is None else " or its test set")
        for window, expected_hash in enumerate(self._window_hashes):
            start = window * self._window_rows
            indices, inverse = np.unique(self._order[start : start + self._window_rows], return_inverse=True)
            try:
                rows = trim_padding(take_rows(self.dataset.samples, indices)) or self.dataset.samples[indices]
            except (FileNotFoundError, ValueError, RuntimeError) as error:  # These rows were readable before.
                raise make_source_changed_error(source) from error
            actual_hash = xxhash.xxh3_128()
            for block in split_row_blocks(rows.shape):
                actual_hash.update(np.ascontiguousarray(rows[block]).data)
            if actual_hash.digest() != expected_hash.digest():
                raise make_source_changed_error(source)
            yield from (rows[inverse[block]] for block in split_row_blocks(rows.shape))

    def build_labels_output(self) -> dict[str, Any]:
        dataset = self.dataset
        output: dict[str, Any] = {
            "classes": self.classes.tolist(),
            "layout": dataset.layout.to_dict(),
            "labels": self._labels[self._order],
            "positions": self._order,
            "ids": np.frombuffer(json.dumps(dataset.ids[self._order].tolist()).encode(), np.uint8),
        }
        if dataset.groups is not None:
            names, groups = np.unique(dataset.groups, return_inverse=True)
            output |= {"group_names": names.tolist(), "groups": groups[self._order]}
        if dataset.is_test is not None:
            output["is_test"] = dataset.is_test[self._order].astype(bool)
        if dataset.is_correction is not None:
            output["is_correction"] = dataset.is_correction[self._order]
            # The model needs the corrections even after the stored samples are freed.
            rows, indices = np.unique(self._order[output["is_correction"]], return_inverse=True)
            output["corrections"] = dataset.samples[rows][indices]
        return output


@dataclass(frozen=True)
class StoredData:
    samples: Commit
    labels: Commit
    """Per-sample metadata: class, id, group and index in the source."""
    lease: str
    """The id of the lease that protects this data's stages from `clean` while they are written."""

    @property
    def checksum(self) -> str:
        return self.samples.id.partition("/")[0]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.labels["layout"]["sample_shape"])

    @property
    def schema(self) -> InputSchema:
        return InputSchema.from_dict(self.labels["layout"])


def compute_split_id(labels_id: str, plan: splits.SplitPlan) -> str:
    data_checksum = labels_id.partition("/")[0]
    return compute_stage_id(data_checksum, "split", INPUT_VERSIONS["split"], labels_id, plan.to_dict())


def compute_split(data: StoredData, plan: splits.SplitPlan) -> dict[str, Any]:
    from jlspcadl._core.duplicates import merge_groups
    from jlspcadl._core.near_duplicates import find_duplicate_groups

    labels = data.labels["labels"]
    groups, is_test, is_correction = map(data.labels.get, ("groups", "is_test", "is_correction"))
    notes = []
    exact_duplicates, duplicates = find_duplicate_groups(
        data.samples["samples"], labels, data.schema, search_near=plan.group_duplicates
    )
    if duplicates.max() < exact_duplicates.max():
        sizes = np.bincount(duplicates)
        notes.append(
            f"{sizes[sizes > 1].sum():,} samples are near-duplicates, in {(sizes > 1).sum():,} groups. Each "
            "group stays in one fold and one calibration split. Disable with --set group_duplicates=false."
        )
    units = merge_groups(duplicates, groups)
    if plan.set_aside:
        # With groups, the predefined test split is not used, since it may share groups with training.
        is_holdout = is_test if groups is None else None
        test_fold = splits.assign_folds_with_holdout(labels, units, is_holdout, plan.folds, plan.seed)
    elif not plan.given:
        test_fold = splits.assign_stratified_folds(labels, units, plan.folds, plan.seed)
    elif is_test is None:
        test_fold = np.full(len(labels), splits.NEVER_TESTED, np.int32)
    else:
        # The split is predefined, so only exact duplicates remove training rows from it.
        test_fold = splits.assign_predefined_fold(is_test, exact_duplicates)
        training_duplicates = duplicates[test_fold == splits.NEVER_TESTED]
        if count := np.count_nonzero(np.isin(duplicates[is_test], training_duplicates)):
            notes.append(f"{count:,} test samples have near-duplicates in training, which inflates scores.")
        if count := np.count_nonzero(test_fold == splits.EXCLUDED):
            notes.append(f"{count} training samples are duplicates of test samples and are excluded.")
        if groups is not None and (n_shared := len(np.intersect1d(groups[is_test], groups[~is_test]))):
            notes.append(f"{n_shared} groups have samples in both the training set and the test set.")
    if is_correction is not None:
        test_fold[is_correction] = splits.EXCLUDED
    test_folds = splits.repeat_split(test_fold, labels, units, plan)
    for repeat, assignment in enumerate(test_folds):
        splits.require_two_classes(labels, assignment, plan.folds, fold_offset=repeat * plan.folds)
        notes += splits.describe_rare_classes(labels, assignment, data.labels["classes"], plan.folds)
    return splits.build_split_output(test_folds, plan.folds) | {"notes": list(dict.fromkeys(notes))}
