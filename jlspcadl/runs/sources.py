"""Reads a run's data: its training sources, followed by an optional test source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from jlspcadl._core.blocks import JoinedRows, take_rows
from jlspcadl._core.dataset import Dataset, InputType
from jlspcadl._core.labels import match_labels
from jlspcadl._core.near_duplicates import find_duplicate_groups
from jlspcadl.errors import InputError
from jlspcadl.reading import ReadOptions, read_dataset, read_sources, require_trainable
from jlspcadl.reading.files import is_zarr
from jlspcadl.reading.joining import get_test_mask, pad_to_common_length
from jlspcadl.reading.source import format_names
from jlspcadl.runs.inputs import make_source_changed_error
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunRequest


def read_run_data(
    sources: Sequence[str], options: ReadOptions, test: str | None, progress: ProgressCallback
) -> Dataset:
    dataset = read_sources(sources, options, progress=progress.report_read_progress)
    require_trainable(dataset)
    if test:
        test_set = read_dataset(test, options, layout=dataset.layout, progress=progress.report_read_progress)
        dataset = _append_test_set(dataset, test_set)
    for note in dataset.notes:
        progress.log_message(note)
    return dataset


def check_validation_set(dataset: Dataset, request: RunRequest, search_near: bool) -> None:
    """Raise if the validation set is unusable, or has duplicates of the training rows of `dataset`."""
    name = request.validation or ""
    validation = read_dataset(name, request.reading, layout=dataset.layout)
    joined = _append_test_set(dataset, validation)
    is_training = np.ones(len(dataset.ids), bool) if dataset.is_test is None else ~dataset.is_test
    labels = np.unique(np.asarray(joined.labels), return_inverse=True)[1]
    rows = np.flatnonzero(np.concatenate([is_training, get_test_mask(validation)]))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    samples = take_rows(joined.samples, rows)
    groups = find_duplicate_groups(samples, labels[rows], joined.layout, search_near=search_near).near
    is_validation = rows >= len(dataset.ids)
    # Duplicates are not grouped in a table with few possible rows, but the same file still overlaps.
    is_same_data = name in request.sources and dataset.is_test is None
    is_shared = is_validation & (is_same_data | np.isin(groups, groups[~is_validation]))
    if is_shared.any():
        raise InputError(
            f"{name} overlaps the training data: {is_shared.sum():,} of its {is_validation.sum():,} samples "
            f"duplicate training samples ({format_names(joined.ids[rows[is_shared]], 3)}). Remove them."
        )


def _append_test_set(training: Dataset, test: Dataset) -> Dataset:
    if training.layout.input_type is InputType.SIGNAL:
        training, test = pad_to_common_length([training, test])
    if training.labels is None or test.labels is None:
        raise InputError(f"{test.source}: the test set has no labels. Specify them with --label.")
    if test.samples.shape[1:] != training.samples.shape[1:]:
        raise InputError(
            f"{test.source}: the test samples have shape {test.samples.shape[1:]}, but those of "
            f"{training.source} have shape {training.samples.shape[1:]}. The shapes must be equal."
        )
    labels = match_labels(test.labels, np.unique(training.labels))
    if not np.isin(labels, training.labels).any():
        raise InputError(f"{test.source}: none of its labels occurs in {training.source}. Labels must match.")
    if (groups := training.groups) is not None:
        test_groups = np.full(len(test.ids), "")
        if test.groups is not None:
            test_groups = match_labels(test.groups, np.unique(groups))
        groups = np.concatenate([groups, test_groups])
    return replace(
        training,
        samples=JoinedRows(training.samples, test.samples),
        labels=np.concatenate([training.labels, labels]),
        ids=np.concatenate([training.ids, test.ids]),
        groups=groups,
        is_test=np.repeat([False, True], [len(training.ids), len(test.ids)]),
        notes=training.notes + test.notes,
    )


def _read_file_signatures(source: Path) -> dict[Path, tuple[int, ...]]:
    """Return the stat fields that any write changes, for a file or for each file in a Zarr directory.

    Other directories need no check: each of their files is read once, together with its label.
    """
    signatures: dict[Path, tuple[int, ...]] = {}
    with suppress(OSError):  # The reader reports inaccessible files.
        for file in filter(Path.is_file, source.rglob("*") if is_zarr(source) else [source]):
            status = file.stat()
            signatures[file] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return signatures


@contextmanager
def require_unchanged(*sources: str | None) -> Iterator[None]:
    """Raise if a source changes within the block, which would pair new rows with old labels.

    This error replaces any other exception that the change caused.
    """
    before = {source: _read_file_signatures(Path(source)) for source in sources if source}
    try:
        yield
    finally:
        for source, signatures in before.items():
            if _read_file_signatures(Path(source)) != signatures:
                raise make_source_changed_error(source)
