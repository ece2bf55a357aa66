"""Selection of the samples, labels, groups and split among the named arrays of a file."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import InputType
from jlspcadl.reading.labels import format_labels, is_one_hot, parse_test_mask
from jlspcadl.reading.limits import MAX_MEMBER_BYTES, check_expansion
from jlspcadl.reading.rows import StreamRows, TransposedRows, count_bytes
from jlspcadl.reading.source import LABEL_NAMES, Batch, Metadata, Source, format_names, format_shape

type ArrayOpeners = Mapping[str, Callable[[], Any]]
"""A function that opens each array, by name. Unused arrays are never opened."""

_SAMPLE_NAMES = ("x", "fea", "images", "data", "features", "samples", "arr_0")
_LABEL_NAMES = ("y", "gnd", "labels", "targets", *LABEL_NAMES, "arr_1")
_GROUP_NAMES = ("font_family",)  # The `render` command writes this array.
_PADDING_CHECK_ROWS = 16
_SPLIT_TEMPLATES = ("{name}_{split}", "{split}_{name}", "{split}/{name}")
_SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "dev", "test", "testing")


def read_arrays(source: Source, arrays: ArrayOpeners) -> Iterator[Batch]:
    """Return one batch, or one per split if the file has arrays such as `x_train` and `x_test`."""
    file = _ArrayFile(source, arrays)
    if source.options.samples is None and not file.find_array(_SAMPLE_NAMES):
        for template in _SPLIT_TEMPLATES:
            templates = {split: template.replace("{split}", split) for split in _SPLIT_NAMES}
            splits = [split for split in templates if file.find_array(_SAMPLE_NAMES, templates[split])]
            if len(splits) > 1:
                return _join_splits(source, {split: file.read_batch(templates[split]) for split in splits})
    return iter([file.read_batch("{name}")])


def _join_splits(source: Source, batches: dict[str, Batch]) -> Iterator[Batch]:
    formats = [f"{format_shape(batch.samples.shape[1:])} {batch.samples.dtype}" for batch in batches.values()]
    if len(set(formats)) > 1:
        description = ", ".join(f"{split}: {text}" for split, text in zip(batches, formats, strict=True))
        raise source.make_error(f"the splits differ in shape or dtype ({description}). Make them equal.")
    unlabelled = [split for split, batch in batches.items() if batch.metadata.labels is None]
    if 0 < len(unlabelled) < len(batches):
        source.add_note(f"The samples of {format_names(unlabelled)} have no labels and are skipped.")
        batches = {split: batch for split, batch in batches.items() if split not in unlabelled}
    source.add_note(f"The file defines the splits {format_names(batches)}. Validation counts as training.")
    for split, batch in batches.items():
        yield batch.assign_split(is_test=split.startswith("test"))


@dataclass(frozen=True)
class _MaskedSignals:
    """A lazy view of padded signals with time as the last axis and NaN in place of the padding."""

    padded: Rows
    lengths: np.ndarray
    time_axis: int

    @property
    def shape(self) -> tuple[int, ...]:
        n_samples, *sample_shape = self.padded.shape
        return n_samples, *(reversed(sample_shape) if self.time_axis == 1 else sample_shape)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(np.float32, self.padded.dtype)

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        signals = np.moveaxis(self.padded[rows], self.time_axis, -1).astype(self.dtype)
        lengths = self.lengths[rows].reshape(-1, *[1] * (signals.ndim - 1))
        return np.where(np.arange(signals.shape[-1]) < lengths, signals, np.nan)


class _ArrayFile:
    def __init__(self, source: Source, arrays: ArrayOpeners) -> None:
        self.source = source
        self.arrays = arrays
        self._names_by_lowercase = {name.lower(): name for name in arrays}

    def find_array(self, names: tuple[str, ...], template: str = "{name}") -> str | None:
        """Return the name of the first array that matches one of `names`, ignoring case if necessary."""
        for name in (template.format(name=name) for name in names):
            if match := name if name in self.arrays else self._names_by_lowercase.get(name.lower()):
                return match
        return None

    def read_batch(self, template: str) -> Batch:
        """Read the arrays whose names match a template such as `{name}_train`."""
        source = self.source
        name = self._resolve_option("samples", _SAMPLE_NAMES, template)
        if name is None and len(self.arrays) != 1:
            raise source.make_error(f"select one of the arrays {format_names(self.arrays)} with --samples.")
        name = name or next(iter(self.arrays))
        array = self._open_array(name)
        if array.dtype.kind not in "biuf" or not 2 <= len(array.shape) <= 4:
            raise source.make_error(
                f"array {name!r} has dtype {array.dtype} and shape {array.shape}. Samples must be real "
                "numbers of shape (n, d), (n, h, w) or (n, h, w, channels). Select an array with --samples."
            )
        label_name = self._resolve_option("label", _LABEL_NAMES, template)
        model_size = math.prod(source.schema.sample_shape) if source.schema else None
        if source.samples_only and math.prod(array.shape[1:]) == model_size:
            label_name = None  # Prediction needs the labels only to infer the sample axis.
        label_array = None if label_name is None else self._open_array(label_name)
        sample_axis = self._infer_sample_axis(name, array.shape, label_array)
        samples: Rows = TransposedRows.from_array(array, sample_axis)
        if lengths_name := self.find_array(("length", "lengths"), template):
            samples = self._mask_padding(samples, lengths_name)
        metadata = Metadata()
        if not source.samples_only:
            metadata = self._read_metadata(template, samples.shape[0], label_name, label_array)
        return Batch(samples, metadata, origin="stream" if isinstance(array, StreamRows) else "array")

    def _read_metadata(self, template: str, n_samples: int, name: str | None, label_array: Any) -> Metadata:
        """Read the labels from the open array `name`, and the groups and split from their own arrays."""
        labels = groups = is_test = None
        if name is not None:
            labels = self._read_texts(name, label_array, n_samples, "class_names")
        elif len(self.arrays) > 1 and template == "{name}":
            self.source.add_note(f"No label array was recognized among {format_names(self.arrays)}.")
        if name := self._resolve_option("group", _GROUP_NAMES, template):
            groups = self._read_texts(name, self._open_array(name), n_samples, f"{name}_names")
        if name := self.find_array(("is_test", "split")):
            splits = self._read_texts(name, self._open_array(name), n_samples)
            is_test = parse_test_mask(self.source, splits, name)
        return Metadata(labels, groups, is_test)

    def _mask_padding(self, samples: Rows, name: str) -> Rows:
        """Replace the padding of signals by NaN, if array `name` is consistent with being their lengths."""
        source = self.source
        n_samples, *shape = samples.shape
        array = self._open_array(name)
        is_length_vector = math.prod(array.shape) == n_samples > 0 and array.dtype.kind in "iuf"
        if (source.schema and not source.is_signal) or len(shape) > 2 or not is_length_vector:
            return samples
        lengths = self._load_array(name, array).reshape(n_samples)
        axes = [axis for axis, size in enumerate(shape) if np.isin(lengths, range(1, size + 1)).all()]
        # Padding is constant. If the values after each length vary, the array has another meaning.
        rows = np.sort(np.argsort(lengths, kind="stable")[:_PADDING_CHECK_ROWS])
        shortest = list(zip(samples[rows], lengths[rows], strict=True))
        for axis in sorted(axes, key=lambda axis: (shape[axis], -axis)):
            paddings = [np.moveaxis(signal, axis, 0)[int(length) :] for signal, length in shortest]
            if all(np.array_equal(padding[1:], padding[:-1], equal_nan=True) for padding in paddings):
                source.add_note(f"Array {name!r} contains the signal lengths.")
                source.declare_input_type(InputType.SIGNAL)
                return _MaskedSignals(samples, lengths, axis + 1)
        source.add_note(f"Array {name!r} is ignored: the samples are not padded after these lengths.")
        return samples

    def _resolve_option(self, option: str, default_names: tuple[str, ...], template: str) -> str | None:
        """Return the array that a `ReadOptions` field names. Only training requires labels and groups."""
        if (requested := getattr(self.source.options, option)) is None:
            return self.find_array(default_names, template)
        name = self.find_array((requested,), template)
        if name is None and (option == "samples" or self.source.is_training):
            choices = format_names(self.arrays)
            raise self.source.make_error(f"no array is named {requested!r}. --{option} accepts {choices}.")
        return name

    def _open_array(self, name: str) -> Any:
        array = self.arrays[name]()
        check_expansion(self.source, count_bytes(array))
        return array

    def _infer_sample_axis(self, name: str, shape: tuple[int, ...], labels: Any) -> int:
        """Return the first or last axis, whichever matches the label count, or else the model's input."""
        source = self.source
        last_axis = len(shape) - 1
        if (axis := source.options.sample_axis) is not None:
            if not -len(shape) <= axis <= last_axis:
                raise source.make_error(
                    f"array {name!r} of shape {shape} has no axis {axis}. Use --sample-axis 0 or -1."
                )
            return axis % len(shape)
        candidates = []
        if labels is not None:
            counts = [size for size in labels.shape if size != 1] or [1]
            candidates = [axis for count in counts for axis in (0, last_axis) if shape[axis] == count]
        elif source.schema:
            sample_size = math.prod(source.schema.sample_shape)
            candidates = [axis for axis in (0, last_axis) if shape[axis] * sample_size == math.prod(shape)]
        axis = candidates[0] if candidates else 0
        if last_axis in candidates and (axis == last_axis or shape[0] == shape[last_axis]):
            source.add_note(
                f"Array {name!r} is {format_shape(shape)}: samples are read along its "
                f"{'last' if axis else 'first'} axis. --sample-axis {0 if axis else -1} selects the other."
            )
        return axis

    def _read_texts(
        self, name: str, array: Any, n_samples: int, lookup_name: str | None = None
    ) -> np.ndarray:
        """Return one string per sample. Numbers index the array `lookup_name`, if the file has it."""
        source = self.source
        shape = array.shape
        if n_samples not in shape or (math.prod(shape) != n_samples and len(shape) != 2):
            raise source.make_error(
                f"there are {n_samples:,} samples, but array {name!r} has shape {shape}. "
                "It must have one entry per sample."
            )
        values = self._load_array(name, array)
        if values.size == n_samples:
            values = values.reshape(n_samples)
        else:
            values = values if shape[0] == n_samples else values.T
            if not is_one_hot(values.T).all():
                raise source.make_error(f"array {name!r} of shape {shape} must be a vector or one-hot.")
            source.add_note(f"Array {name!r} is one-hot: its columns are classes 0 to {values.shape[1] - 1}.")
            values = values.argmax(axis=1)
        texts = format_labels(source, values, f"array {name!r}")
        lookup_name = lookup_name and self.find_array((lookup_name,))
        if values.dtype.kind not in "iuf" or not lookup_name:
            return texts
        lookup_values = self._load_array(lookup_name, self._open_array(lookup_name)).ravel()
        lookup_table = format_labels(source, lookup_values, f"array {lookup_name!r}")
        if not np.isin(values, np.arange(len(lookup_table))).all():
            raise source.make_error(
                f"array {name!r} ranges from {values.min():g} to {values.max():g}, but {lookup_name!r} has "
                f"{len(lookup_table)} names. Use zero-based indices, or remove the names."
            )
        return lookup_table[values.astype(np.intp)]

    def _load_array(self, name: str, array: Any) -> np.ndarray:
        if count_bytes(array) > MAX_MEMBER_BYTES:
            raise self.source.make_error(f"label array {name!r} is over the limit of 1 GiB. Select another.")
        return np.asarray(array[:])
