"""Convert an estimator's `X` to a numeric array, with the same code that converts files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from PIL import Image
from sklearn.utils.validation import check_is_fitted

from jlspcadl._core import input_checks
from jlspcadl._core.blocks import PaddedRows, Rows
from jlspcadl._core.dataset import ColumnSchema, InputSchema, InputType
from jlspcadl.errors import InputError
from jlspcadl.reading.file_lists import MediaFiles, read_file
from jlspcadl.reading.images.loading import read_media_files
from jlspcadl.reading.options import ReadOptions
from jlspcadl.reading.shaping import add_image_statistics, convert_block, make_pixel_scaler
from jlspcadl.reading.signals import lengths
from jlspcadl.reading.source import Batch, Source


def validate_samples(estimator: Any, X: Any) -> Rows:
    """Validate `X` and convert it to the sample shape of the fitted `estimator`."""
    check_is_fitted(estimator)
    return input_checks.check_predict_samples(estimator, InputConverter(X, estimator.layout_).samples)


class InputConverter:
    """Converts `X` to `samples`: lists of images or signals are stacked, and data frames are encoded."""

    def __init__(
        self, X: Any, schema: InputSchema | None = None, input_type: str = "auto", min_side: int | None = None
    ) -> None:
        if schema and schema.sample_shape[2:] == (1,):  # Readers return greyscale without a channel axis.
            schema = replace(schema, sample_shape=schema.sample_shape[:2])
        self._source = source = Source("X", ReadOptions(input_type=input_type, min_side=min_side), schema)
        X = _convert_to_pandas(X)
        if schema and schema.input_type is InputType.IMAGE:
            self.samples: Any = _convert_images(source, X)
        elif hasattr(X, "iloc") and X.ndim == 2:
            from jlspcadl.reading.tables.frames import encode_dataframe

            if input_type == InputType.IMAGE:
                raise InputError("input_type is image, but X is a data frame. Pass an (n, h, w) array.")
            self.samples = encode_dataframe(source, X)
        else:
            self.samples = _convert_array(source, X)

    @property
    def is_signal(self) -> bool:
        return self._source.is_signal

    def build_training_schema(self, estimator: Any, samples: Rows) -> InputSchema:
        """Return the schema of the validated training `samples`."""
        names = tuple(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None
        return add_image_statistics(self._source.build_schema(samples.shape[1:], names), samples)


def _stack_signals(source: Source, X: Any) -> Any:
    """Pad a list of signals to a common length. Return any other `X` unchanged."""
    if not ((source.is_training or source.is_signal) and _is_array_list(X)):
        return X
    arrays = [np.asarray(item) for item in X]
    signals = (
        [lengths.match_channel_axes(source, array[None])[0] for array in arrays]
        if source.schema
        else lengths.detect_ragged_signals(arrays, is_signal=source.is_signal)
    )
    return lengths.pad_signals(source, signals) if signals else X


def _convert_array(source: Source, X: Any) -> Any:
    """Apply `convert_block` if the input type is explicit or detected as signal. Otherwise only stack `X`."""
    if isinstance(X := _stack_signals(source, X), PaddedRows):
        return X
    if is_image_list := source.can_infer_type(InputType.IMAGE) and _is_image_list(X):
        X = _stack_images(source, list(X))
    if source.options.input_type != "auto":
        return convert_block(source, Batch(array := input_checks.check_numeric_array(X)), array)
    if is_image_list or not _is_numeric_array(X):
        return X
    if source.is_training:
        if source.is_signal or lengths.has_nan_padding(X) or lengths.has_channels_last(X):
            source.declare_input_type(InputType.SIGNAL)
        elif X.ndim == 2 and (missing_counts := np.isnan(X).sum(axis=0)).any():
            source.schema_fields["columns"] = tuple(
                ColumnSchema(missing_count=int(count)) for count in missing_counts
            )
    needs_flattening = source.schema and source.schema.declared_type and X.ndim > 2
    return convert_block(source, Batch(X), X) if source.is_signal or needs_flattening else X


def _convert_images(source: Source, X: Any) -> np.ndarray:
    """Convert `X` to the size and channel count of the training images."""
    if _is_image_list(X):
        X = _stack_images(source, list(X))
    else:
        source.reject_audio_model()
    X = input_checks.move_channels_last(np.asarray(X), source.schema)
    has_target_shape = (*X.shape[1:], 1)[:3] == (*source.target_shape, 1)[:3]
    if has_target_shape or not _is_numeric_array(X) or X.ndim not in (3, 4):
        return X
    return convert_block(source, Batch(X), input_checks.check_finite_pixels(X), make_pixel_scaler(source))


def _stack_images(source: Source, images: list[Any]) -> np.ndarray:
    """Stack a list of arrays, PIL images or paths."""
    if _is_stackable(images, source.target_shape):
        return np.stack(images)
    source.declare_input_type(InputType.IMAGE)
    names = [os.fspath(image) if _is_path(image) else f"X[{row}]" for row, image in enumerate(images)]
    loaded = {name: image for name, image in zip(names, images, strict=True) if not _is_path(image)}
    files = MediaFiles(names, lambda name: loaded[name] if name in loaded else read_file(Path(), name))
    batches = read_media_files(source, files, remedy="Replace it, or remove it from X.")
    return np.concatenate([batch.samples[:] for batch in batches])


def _convert_to_pandas(X: Any) -> Any:
    """Convert a data frame of any library to pandas, so that all share one code path."""
    if hasattr(X, "iloc") or isinstance(X, np.ndarray | list | tuple):
        return X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return frame.to_pandas() if isinstance(frame, nw.DataFrame) else X


def _is_numeric_array(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.ndim >= 2 and X.size > 0 and X.dtype.kind in "buif"


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_list(X: Any) -> bool:
    return (isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1) and len(X) > 0


def _is_array_list(X: Any) -> bool:
    return _is_list(X) and all(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in X)


def _is_image_list(X: Any) -> bool:
    if _is_path(X) or isinstance(X, Image.Image):
        raise InputError("X is a single image or path; give a list of images, as in [image].")
    first = next(iter(X)) if _is_list(X) else None
    return _is_path(first) or isinstance(first, Image.Image) or getattr(first, "ndim", 0) >= 2


def _is_stackable(images: list[Any], target_shape: tuple[int, ...]) -> bool:
    """Return whether `images` are arrays of one shape and dtype that need no alpha compositing."""
    if not all(isinstance(image, np.ndarray) for image in images):
        return False
    needs_compositing = target_shape and images[0].shape[2:] == (4,) and target_shape[2:] != (4,)
    return not needs_compositing and len({(image.shape, image.dtype) for image in images}) == 1
