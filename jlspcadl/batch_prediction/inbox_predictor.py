"""The worker-side units of batch prediction: a batch of samples, or a group of small files."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from jlspcadl._core.dataset import Dataset
from jlspcadl._core.spreadsheet import write_csv_rows
from jlspcadl.batch_prediction import prediction_table
from jlspcadl.batch_prediction.inbox import FileSnapshot
from jlspcadl.errors import BackboneError, InputError
from jlspcadl.model.file import SavedModel
from jlspcadl.reading import ReadOptions, read_batches
from jlspcadl.reading.file_lists import describe_exception, escape_filename
from jlspcadl.reading.files import is_audio_name, is_image_name
from jlspcadl.reading.joining import prefix_sample_ids

DEFAULT_CONFIDENCE_THRESHOLD = 0.9
MAX_PREVIEW_ROWS = 100


@dataclass
class PredictionResult:
    """Formatted CSV rows and their metadata."""

    csv_text: str = ""
    review_counts: Counter[str] = field(default_factory=Counter)
    """The number of samples per value of the `review` column: "unknown", "doubtful" or ""."""
    notes: tuple[str, ...] = ()
    error: str = ""
    """The read error of the file, or those of the unreadable members of an archive."""
    preview_rows: list[tuple[str, ...]] = field(default_factory=list)

    @classmethod
    def from_rows(cls, rows: list[tuple[str, ...]]) -> PredictionResult:
        buffer = io.StringIO()
        write_csv_rows(buffer, rows)
        return cls(buffer.getvalue(), Counter(row[-1] for row in rows), preview_rows=rows[:MAX_PREVIEW_ROWS])

    @classmethod
    def concatenate(cls, results: Sequence[PredictionResult]) -> PredictionResult:
        return cls(
            "".join(result.csv_text for result in results),
            sum((result.review_counts for result in results), Counter()),
            tuple(note for result in results for note in result.notes),
            "; ".join(result.error for result in results if result.error),
            list(islice((row for result in results for row in result.preview_rows), MAX_PREVIEW_ROWS)),
        )


@dataclass(frozen=True)
class InboxPredictor:
    inbox: Path
    model: SavedModel
    options: ReadOptions
    top_k: int = 1
    false_rejection_rate: float | None = None
    confidence_threshold: float = DEFAULT_CONFIDENCE_THRESHOLD

    def __post_init__(self) -> None:
        # Reject an unsupported rate now, so that it is not recorded as a read error of every file.
        if self.false_rejection_rate is not None:
            self.model.predictor.model.compute_novelty_threshold(self.false_rejection_rate)

    @property
    def header(self) -> list[str]:
        top_k = min(self.top_k, len(self.model.predictor.classes))
        return ["id", *chain(*prediction_table.get_column_names(top_k)), "review"]

    def is_single_sample(self, file: FileSnapshot) -> bool:
        return (is_audio_name if self.model.schema.audio else is_image_name)(file.name)

    def iter_batches(self, name: str) -> Iterator[Dataset]:
        """Yield the samples of the file `name`, with that name as the prefix of their ids."""
        for batch in self._read_batches(self.inbox / name):
            yield replace(batch, ids=np.array(prefix_sample_ids(name, batch.ids.tolist()), str))

    def _read_batches(self, path: Path, files: Sequence[str] = ()) -> Iterator[Dataset]:
        options = replace(self.options, skip_unreadable=True)
        return read_batches(str(path), options, layout=self.model.schema, files=files)

    def predict_batch(self, batch: Dataset) -> PredictionResult:
        result = PredictionResult.from_rows(self._predict_rows(batch))
        return replace(result, notes=batch.notes, error="; ".join(batch.unreadable))

    def _predict_rows(self, batch: Dataset) -> list[tuple[str, ...]]:
        if not len(batch.ids):
            return []
        rate = self.false_rejection_rate or prediction_table.get_default_rejection_rate(self.model.predictor)
        table = prediction_table.predict_columns(self.model.predictor, batch.samples[:], self.top_k, rate)
        is_doubtful = table.confidences < self.confidence_threshold
        reviews = np.select([table.is_unknown, is_doubtful], ["unknown", "doubtful"], "")
        return list(zip(batch.ids.tolist(), *table.columns.values(), reviews.tolist(), strict=True))

    def predict_files(self, files: Sequence[FileSnapshot]) -> list[tuple[FileSnapshot, PredictionResult]]:
        if not self.inbox.is_dir():
            raise InputError(f"{self.inbox}: a worker cannot access the inbox. Mount it on every worker.")
        results: list[PredictionResult] = []
        for is_single_sample, group in groupby(files, self.is_single_sample):
            names = [file.name for file in group]
            results += self._predict_jointly(names) if is_single_sample else map(self._predict_file, names)
        return list(zip(files, results, strict=True))

    def _predict_file(self, name: str) -> PredictionResult:
        try:
            return PredictionResult.concatenate(list(map(self.predict_batch, self.iter_batches(name))))
        except BackboneError:
            raise
        except InputError as error:
            return self.make_error_result(name, error)

    def _predict_jointly(self, names: list[str]) -> list[PredictionResult]:
        """Predict image or audio files in shared batches. Bisect `names` to isolate a read error."""
        if len(names) == 1:
            return [self._predict_file(names[0])]
        try:
            batches = list(self._read_batches(self.inbox, names))
            rows = {row[0]: row for batch in batches for row in self._predict_rows(batch)}
        except InputError:
            middle = len(names) // 2
            return self._predict_jointly(names[:middle]) + self._predict_jointly(names[middle:])
        results = []
        for name in names:
            row = rows.get(escape_filename(name))
            results.append(PredictionResult.from_rows([row]) if row else self._predict_file(name))
        results[0].notes = tuple(note for batch in batches for note in batch.notes)
        return results

    def make_error_result(self, name: str, error: InputError) -> PredictionResult:
        message = describe_exception(error).removeprefix(f"{self.inbox / name}: ")
        return PredictionResult(error=escape_filename(message))
