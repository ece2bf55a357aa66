"""Splitting of an inbox's new files into batches that each produce one CSV file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

from jlspcadl._core.spreadsheet import write_csv_rows
from jlspcadl.batch_prediction.inbox import FileSnapshot
from jlspcadl.batch_prediction.inbox_predictor import MAX_PREVIEW_ROWS, InboxPredictor, PredictionResult
from jlspcadl.batch_prediction.prediction_table import open_atomic_csv
from jlspcadl.errors import BackboneError, InputError

# The input of one worker task. The flow process reads a larger file itself and distributes its batches.
MAX_TASK_FILES = 512
MAX_TASK_BYTES = 16 << 20
# The input of one CSV file. This bounds the work lost in a crash, unless a single file is larger.
MAX_BATCH_FILES = 32 * MAX_TASK_FILES
MAX_BATCH_BYTES = 1 << 30
_MAX_NOTES = 20

MapFunction = Callable[[Callable[[InboxPredictor, Any], Any], Iterable[Any]], Iterator[Any]]
"""Applies an `InboxPredictor` method to each item, locally or on workers, and yields the results in order."""


@dataclass
class OutputBatch:
    staged_path: Path
    checksums: dict[FileSnapshot, str | None] = field(default_factory=dict)
    """The checksum of each file that has predictions."""
    errors: dict[FileSnapshot, str] = field(default_factory=dict)
    modified_count: int = 0
    """The number of files that changed while being read, which are deferred to the next run."""
    review_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    preview_rows: list[dict[str, str]] = field(default_factory=list)
    """The first rows of the CSV file, by column name."""


def should_use_cluster(files: Sequence[FileSnapshot]) -> bool:
    """Return whether the workload justifies the startup cost of a cluster."""
    return len(files) > 4 * MAX_TASK_FILES or sum(file.size for file in files) > 2 * MAX_TASK_BYTES


def split_into_batches(
    files: Iterable[FileSnapshot], max_files: int = MAX_BATCH_FILES, max_bytes: int = MAX_BATCH_BYTES
) -> Iterator[list[FileSnapshot]]:
    batch: list[FileSnapshot] = []
    size = 0
    for file in files:
        if batch and (len(batch) == max_files or size + file.size > max_bytes):
            yield batch
            batch = []
            size = 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch


def write_output_batch(
    staged_path: Path, files: Sequence[FileSnapshot], predictor: InboxPredictor, map_function: MapFunction
) -> OutputBatch:
    """Write the predictions for `files` to `staged_path`. Each file contributes all its rows or none."""
    batch = OutputBatch(staged_path)
    with open_atomic_csv(staged_path) as table:
        write_csv_rows(table, [predictor.header])
        for file, results in _iter_file_results(files, predictor, map_function):
            start = table.tell()
            try:
                result = PredictionResult.concatenate([_flush_rows(table, result) for result in results])
            except BackboneError:
                raise
            except InputError as error:
                result = predictor.make_error_result(file.name, error)
            checksum = file.compute_checksum(predictor.inbox) if result.review_counts else None
            is_unchanged = FileSnapshot.from_path(predictor.inbox, file.name) == file
            if is_unchanged and result.error:
                batch.errors[file] = result.error
            if is_unchanged and result.review_counts:
                batch.checksums[file] = checksum
                batch.review_counts += result.review_counts
                for row in result.preview_rows[: MAX_PREVIEW_ROWS - len(batch.preview_rows)]:
                    batch.preview_rows.append(dict(zip(predictor.header, row, strict=True)))
            else:
                table.seek(start)
                table.truncate()
            batch.modified_count += not is_unchanged
            batch.notes = list(dict.fromkeys([*batch.notes, *result.notes]))[:_MAX_NOTES]
    return batch


def _iter_file_results(
    files: Sequence[FileSnapshot], predictor: InboxPredictor, map_function: MapFunction
) -> Iterator[tuple[FileSnapshot, Iterable[PredictionResult]]]:
    groups = groupby(files, lambda file: file.size <= MAX_TASK_BYTES or predictor.is_single_sample(file))
    for is_small, group in groups:
        if is_small:
            task_inputs = split_into_batches(group, MAX_TASK_FILES, MAX_TASK_BYTES)
            for results in map_function(InboxPredictor.predict_files, task_inputs):
                yield from ((file, [result]) for file, result in results)
        else:
            for file in group:
                yield file, map_function(InboxPredictor.predict_batch, predictor.iter_batches(file.name))


def _flush_rows(table: TextIO, result: PredictionResult) -> PredictionResult:
    """Write the rows of `result` and return it without them, so that they do not accumulate in memory."""
    table.write(result.csv_text)
    return replace(result, csv_text="")
