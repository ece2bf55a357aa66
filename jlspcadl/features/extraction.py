"""The feature extractor interface, and an extractor bound to a model's settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jlspcadl._core.block_map import stream_rows
from jlspcadl._core.blocks import MappedRows, Rows, RowStream, measure_signal_lengths
from jlspcadl._core.dataset import ColumnSchema, ImageSchema, InputSchema, InputType
from jlspcadl._core.pixel_scale import get_dtype_white_level
from jlspcadl._core.records import StageOutput
from jlspcadl._core.sampling import make_rng
from jlspcadl.features.backbones import DEFAULT_BACKBONE
from jlspcadl.features.images import normalize_polarity, remove_speckle, to_unit_range
from jlspcadl.features.warps import warp_images

FEATURE_SETTINGS = ("features", "backbone", "polarity", "denoise", "crop", "pixel_range")
SAMPLES_PER_BLOCK = 256
_SAMPLE_NDIMS = {InputType.TABLE: (1,), InputType.SIGNAL: (1, 2), InputType.IMAGE: (2, 3)}


def _accept_all(samples: Rows) -> bool:
    return True


@dataclass(frozen=True)
class Extractor:
    """A feature extractor. Fitted estimators reference it, so its functions must be picklable."""

    input_type: InputType
    version: int
    """Increment it whenever the output changes, to invalidate stored features."""
    extract: Callable[[np.ndarray, Extraction], np.ndarray]
    """Maps n preprocessed samples to (n, d) float32 rows. Each row depends only on its own sample."""
    learn: Callable[[Rows, Extraction, np.random.Generator], StageOutput] | None = None
    """Computes `Extraction.learned_state` (arrays and JSON values) from the preprocessed training samples.

    It receives no labels, because its input includes the validation and calibration rows.
    """
    feature_count: int | Callable[[InputSchema], int] | None = None
    """The approximate number of features, for memory estimates. None means one per input value."""
    default_settings: Mapping[str, Any] = field(default_factory=dict)
    """Initial values for the hyperparameter search."""
    is_scale_invariant: bool = False
    """Whether multiplying a greyscale image by a constant leaves its features unchanged."""
    is_offset_invariant: bool = False
    supports_crop: bool = False
    size_columns: tuple[int, ...] = ()
    """The features that encode a glyph's size before cropping."""
    refines: str | None = None
    """The cheaper extractor that this one extends. `select` evaluates this one only if that one is weak."""
    is_applicable: Callable[[Rows], bool] = _accept_all
    uses_backbone: bool = False
    """Whether it runs the `backbone` network. That is too slow for `select` to evaluate."""

    def accepts_shape(self, sample_shape: Sequence[int]) -> bool:
        return len(sample_shape) in _SAMPLE_NDIMS[self.input_type]


@dataclass(frozen=True)
class Extraction:
    """An extractor with its settings and learned state. Samples of an incompatible shape pass through."""

    extractor: Extractor
    uniform_polarity: bool
    denoise: bool
    crop: bool
    white_level: float
    learned_state: StageOutput = field(default_factory=dict)
    columns: tuple[ColumnSchema, ...] | None = None
    """The table's column schemas. Set only during `Extractor.learn`."""
    backbone: str = DEFAULT_BACKBONE

    def preprocess(self, samples: np.ndarray) -> np.ndarray:
        """Convert images to (n, h, w, channels) float32 with white at 1. Return other samples unchanged."""
        if self.extractor.input_type != InputType.IMAGE:
            return samples
        images = to_unit_range(samples, self.white_level)
        images = remove_speckle(images) if self.denoise else images
        return normalize_polarity(images) if self.uniform_polarity else images

    def fit(self, samples: Rows, seed: int, columns: tuple[ColumnSchema, ...] | None = None) -> Extraction:
        """Return a copy with `learned_state` set, or `self` if the extractor is stateless."""
        if self.extractor.learn is None or not self.extractor.accepts_shape(samples.shape[1:]):
            return self
        example = self.preprocess(samples[:1])
        samples = MappedRows(samples, self.preprocess, example.shape[1:], example.dtype)
        state = self.extractor.learn(samples, replace(self, columns=columns), make_rng(seed, "extractor"))
        return replace(self, learned_state=state)

    def transform(self, samples: Rows, n_features: int | None = None) -> Rows:
        """Return lazily computed features. Passing `n_features` avoids extracting a sample to infer it."""
        if not self.extractor.accepts_shape(samples.shape[1:]):
            return samples
        n_features = n_features or self._transform_block(samples[:1]).shape[1]
        return MappedRows(samples, self._transform_block, (n_features,), np.dtype(np.float32))

    def stream(self, samples: Rows, n_features: int | None = None) -> RowStream:
        return stream_rows(self.transform(samples, n_features), SAMPLES_PER_BLOCK)

    def transform_augmented(self, images: Rows, rng: np.random.Generator) -> Rows:
        """Return lazily computed features of one random warp per image."""
        warped = _WarpedImages(images, rng.integers(2**63, size=images.shape[0]), self)
        return MappedRows(warped, self._extract, self._extract(warped[:1]).shape[1:], np.dtype(np.float32))

    def update_schema(self, schema: InputSchema) -> InputSchema:
        """Return the training `schema` with this extraction's requirements on new samples."""
        if self.extractor.input_type == InputType.SIGNAL:
            return replace(schema, declared_type="signal", columns=None, image=ImageSchema())
        if schema.input_type != InputType.IMAGE:
            return schema
        image = schema.image
        pixel_type = image.pixel_type or "float32"
        pixel_range = image.pixel_range or (0, self.white_level)
        dtype_white = get_dtype_white_level(pixel_type)
        if pixel_range[0] == 0 and image.pixel_peak is not None and not dtype_white:
            pixel_range = (0, self.white_level)
        is_grey_invariant = schema.sample_shape[2:] in ((), (1,)) and self.extractor.is_scale_invariant
        is_offset_safe = self.extractor.is_offset_invariant or pixel_range[0] == 0
        return schema.replace_image_fields(
            pixel_type=pixel_type,
            pixel_range=pixel_range,
            declared_white_level=None if dtype_white in (None, self.white_level) else self.white_level,
            is_scale_invariant=self.uniform_polarity or (is_grey_invariant and is_offset_safe),
            expects_glyphs=self.uniform_polarity and not image.has_pages,
            normalizes_glyphs=bool(image.glyph_statistics and (self.crop or image.canvas_step)),
        )

    def _extract(self, preprocessed: np.ndarray) -> np.ndarray:
        return self.extractor.extract(preprocessed, self)

    def _transform_block(self, samples: np.ndarray) -> np.ndarray:
        if self.extractor.input_type != InputType.SIGNAL:
            return self._extract(self.preprocess(samples))
        # Bucket signals whose lengths are within a factor of 4, to bound the cost of padding.
        lengths = measure_signal_lengths(samples)
        keys = np.log2(lengths.max() / lengths) // 2
        buckets = [np.flatnonzero(keys == key) for key in np.unique(keys)]
        features = [self._extract(samples[indices, ..., : lengths[indices].max()]) for indices in buckets]
        return np.concatenate(features)[np.argsort(np.concatenate(buckets))]


@dataclass(frozen=True)
class _WarpedImages:
    """Images that are preprocessed and warped when indexed."""

    images: Rows
    seeds: np.ndarray
    extraction: Extraction
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __getitem__(self, indices: slice | np.ndarray, /) -> np.ndarray:
        images = self.extraction.preprocess(self.images[indices])
        return warp_images(images, self.seeds[indices], self.extraction.crop)
