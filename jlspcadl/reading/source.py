"""The reader interface: a reader takes a `Source` and yields `Batch` objects."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.errors import InputError
from jlspcadl.reading.options import ReadOptions

ReadProgressCallback = Callable[[int, int | None], None]
"""Receives the number of samples read, and the total count or None if it is unknown."""

LABEL_NAMES = ("label", "class", "target")
MAX_PROBLEMS = 1000


class RestartRead(Exception):
    """Later rows changed how the source must be parsed, so the batches yielded so far are invalid."""


@dataclass(frozen=True)
class Source:
    """The parameters and mutable state of one read of a file, directory or catalogue dataset."""

    name: str
    options: ReadOptions
    schema: InputSchema | None = None
    """The target schema, from a model or a training set. None when reading training data."""
    progress: ReadProgressCallback | None = None
    samples_only: bool = False
    """If True, labels and groups are neither read nor validated, as for prediction."""
    notes: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    schema_fields: dict[str, Any] = field(default_factory=dict)
    """Training schema values that cannot be inferred from the numeric array, by their stored key."""
    problems: list[str] | None = None
    """If not None, recoverable errors are appended here instead of raised."""
    prior_row_count: int = 0
    """The sample count of preceding training sources. If positive, the reader may extend `schema.columns`."""
    files: Sequence[str] = ()
    """If not empty, only these image or audio files of the directory are read."""
    extra_probe_files: list[str] = field(default_factory=list)
    """Images that a previous attempt found to have more channels or bits than the probed images."""
    content: bytes | None = None
    """The bytes of a text file that has no path, such as an archive member."""

    def __post_init__(self) -> None:
        if (requested := self.options.input_type) == "auto":
            return
        if self.schema is None:
            self.declare_input_type(InputType(requested))
        elif requested != (expected := self.schema.input_type):
            raise self.make_error(f"input_type is {requested}, but the model was trained on {expected}s.")

    @cached_property
    def path(self) -> Path:
        return Path(self.name)

    @cached_property
    def stored_bytes(self) -> int:
        if self.content is not None:
            return len(self.content)
        paths = self.path.rglob("*") if self.path.is_dir() else [self.path]
        return sum(path.stat().st_size for path in paths if path.is_file())

    @property
    def is_training(self) -> bool:
        return self.schema is None

    @property
    def model_feature_names(self) -> tuple[str, ...]:
        return (self.schema and self.schema.feature_names) or ()

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The output sample shape, or `()` if samples keep their shape."""
        return self.schema.sample_shape if self.schema else self.options.sample_shape

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The sample shape that a flat row is reshaped to, or `()` if it is unspecified."""
        return self.options.sample_shape or self.target_shape

    @property
    def is_signal(self) -> bool:
        """Whether samples are signals, which allow missing values and variable lengths."""
        input_type = self.schema.input_type if self.schema else self.schema_fields.get("stated_kind")
        return input_type == InputType.SIGNAL

    def reject_audio_model(self) -> None:
        """Raise if the model was trained on audio: arrays and tables carry no sample rate."""
        if self.schema and self.schema.audio:
            raise self.make_error("the model was trained on audio and needs a sample rate. Pass audio files.")

    def build_schema(
        self, shape: tuple[int, ...], feature_names: tuple[str, ...] | None, first_index: int | None = None
    ) -> InputSchema:
        schema = InputSchema.from_dict({"sample_shape": shape, **self.schema_fields})
        return replace(schema, feature_names=feature_names, first_index=first_index)

    def declare_input_type(self, detected: InputType) -> None:
        """Record the detected input type. Raise if it contradicts `options.input_type`."""
        if (requested := self.options.input_type) not in ("auto", detected):
            raise self.make_error(f"input_type is {requested}, but the data can only be read as {detected}s.")
        self.schema_fields["stated_kind"] = detected.value

    def can_infer_type(self, input_type: InputType) -> bool:
        """Return whether this is training data whose options allow `input_type`."""
        return self.is_training and self.options.input_type in ("auto", input_type)

    def make_error(self, message: str) -> InputError:
        """Return a single-line error that starts with the source path."""
        return InputError(" ".join(f"{self.path}: {message}".splitlines()))

    def report_error(self, message: str) -> None:
        """Append a recoverable error to `problems`, or raise it if `problems` is None."""
        if self.problems is None:
            raise self.make_error(message)
        if message not in self.problems and len(self.problems) < MAX_PROBLEMS:
            self.problems.append(message)

    @contextmanager
    def translate_errors(self, format_name: str) -> Iterator[None]:
        """Convert any exception to `InputError`: format libraries raise arbitrary types on corrupt files."""
        try:
            yield
        except InputError, RestartRead, ModuleNotFoundError:
            raise
        except UnicodeError:
            remedy = "Save it as UTF-8, or pass its encoding, as in --encoding cp1252 or --encoding utf-16."
            raise self.make_error(f"the text is not {self.options.encoding}. {remedy}") from None
        except MemoryError:
            raise self.make_error("out of memory. Use a streaming format: .npy, HDF5 or Zarr.") from None
        except PermissionError as error:
            path = error.filename or self.path
            raise self.make_error(f"no permission to read {path}. Change its permissions.") from None
        except Exception as error:
            raise self.make_error(
                f"cannot be read as {format_name} ({str(error)[:200] or type(error).__name__}). "
                "The file may be corrupt or truncated: copy or export it again."
            ) from error

    def add_note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def report_progress(self, sample_count: int, total: int | None = None) -> None:
        if self.progress is not None:
            self.progress(sample_count, total)


@dataclass(frozen=True)
class Metadata:
    """Per-sample metadata. Each array has shape (n_samples,)."""

    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    is_test: np.ndarray | None = None
    ids: np.ndarray | None = None
    row_numbers: np.ndarray | None = None
    """Table row numbers, as a spreadsheet displays them."""

    def __getitem__(self, rows: slice | list[int]) -> Metadata:
        return Metadata(*(None if array is None else array[rows] for array in vars(self).values()))

    @classmethod
    def concatenate(cls, batches: Sequence[Metadata]) -> Metadata:
        """Concatenate each field. A field that is None in any batch is None in the result."""
        fields = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(*(None if any(a is None for a in arrays) else np.concatenate(arrays) for arrays in fields))


@dataclass(frozen=True)
class Batch:
    """Consecutive samples of a source. A random-access format yields a single batch of lazy rows."""

    samples: Rows
    metadata: Metadata = field(default_factory=Metadata)
    feature_names: tuple[str, ...] | None = None
    first_index: int | None = None
    origin: Literal["array", "stream", "text", "images"] = "array"
    """Only "array" can be reread later. "text" has no declared dtype. "images" has the target shape."""
    allows_missing: bool = False
    """Whether NaN represents an empty table cell instead of an invalid value."""

    def assign_split(self, *, is_test: bool) -> Batch:
        """Return a copy whose samples all belong to the predefined training or test set."""
        metadata = replace(self.metadata, is_test=np.full(self.samples.shape[0], is_test))
        return replace(self, metadata=metadata, origin="stream")


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` names, quoted and comma-separated, for a message."""
    quoted = [repr(str(name)[:40]) for name in islice(names, max_count + 1)]
    return ", ".join(quoted[:max_count]) + (", …" if len(quoted) > max_count else "") if quoted else "none"


def split_words(name: str) -> list[str]:
    """Split an identifier such as `PassengerId` or `train_set2` into lowercase words."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def format_shape(shape: Iterable[int]) -> str:
    return " × ".join(map(str, shape))
