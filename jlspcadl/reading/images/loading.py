"""Load image files as samples of one shape and dtype."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl._core.pixel_scale import PixelRange, get_dtype_white_level, rescale_pixels
from jlspcadl.features import glyph_normalization as glyphs
from jlspcadl.features.images import rescale_intensity
from jlspcadl.reading.file_lists import DecodedSample, MediaFiles, decode_batches, drop_errors, subsample
from jlspcadl.reading.files import is_audio_name, is_image_name
from jlspcadl.reading.images.decoding import ImageDecoder
from jlspcadl.reading.resizing import can_reshape, describe_non_glyph, reshape_image
from jlspcadl.reading.shaping import make_pixel_scaler, note_pages
from jlspcadl.reading.source import Batch, RestartRead, Source, format_shape

MAX_DEFAULT_SIDE = 256
PROBE_IMAGE_COUNT = 64
# If this fraction of the files has one size, the other files are converted to that size.
DOMINANT_SIZE_FRACTION = 0.9
_SKIP_REMEDY = "Replace it, or pass --skip-unreadable."


@dataclass(frozen=True)
class _TargetFormat:
    shape: tuple[int, ...]
    dtype: str
    pixel_range: PixelRange | None
    """The black and white levels, or None if the training files do not determine them."""
    schema: InputSchema | None = None
    """Defines the normalization of glyphs whose size differs from `shape`."""
    canvas: glyphs.Canvas | None = None
    """Set if the training glyphs have no dominant size."""

    @property
    def normalizes_glyphs(self) -> bool:
        return bool(self.canvas or (self.schema and self.schema.image.normalizes_glyphs))


def read_media_files(source: Source, files: MediaFiles, remedy: str = _SKIP_REMEDY) -> Iterator[Batch]:
    """Read image files, or audio files as spectrograms. `remedy` ends the error for an unreadable file."""
    expects_audio = source.schema and source.schema.audio
    if expects_audio and is_image_name(name := files.names[0]):
        raise source.make_error(f"{name!r} is an image, but the model was trained on audio. Pass audio.")
    if expects_audio or files.is_audio or is_audio_name(files.names[0]):
        from jlspcadl.reading.signals.audio import read_audio_files

        yield from read_audio_files(source, files, remedy)
        return
    if source.is_training:
        source.declare_input_type(InputType.IMAGE)
    decoder = ImageDecoder(files, source.options.transpose)
    target = _resolve_target_format(source, decoder, files)
    if not can_reshape(target.shape[:2], target.shape):
        raise source.make_error(f"image files have 1 or 3 channels, not {target.shape[2]}. Use an array.")
    min_side = None if target.normalizes_glyphs else max(target.shape[:2])
    can_restart = source.is_training and not source.options.image_shape
    restart_names = set(files.training_names).difference(source.extra_probe_files) if can_restart else set()

    def decode(names: Sequence[str]) -> list[DecodedSample | str]:
        results = decoder.map(partial(_convert_image, source, target), names, min_side)
        for name, result in zip(names, results, strict=True):
            # The target format came from a subsample. Add any training file with more channels or bits.
            if isinstance(result, DecodedSample) and result.is_lossy and name in restart_names:
                source.extra_probe_files.append(name)
                source.unreadable.clear()
                raise RestartRead
        return results

    scaler = make_pixel_scaler(source)
    for images, metadata in decode_batches(source, files, decode, target.shape, "image", remedy):
        samples = np.empty((len(images), *images[0].shape), target.dtype)
        for dtype in dict.fromkeys(image.dtype for image in images):  # Files of one dtype share one scale.
            rows = [row for row, image in enumerate(images) if image.dtype == dtype]
            block = np.stack([images[row] for row in rows])
            samples[rows] = scaler.convert(block) if scaler else _convert_dtype(source, block, target)
        yield Batch(samples, metadata, origin="images")


def _resolve_target_format(source: Source, decoder: ImageDecoder, files: MediaFiles) -> _TargetFormat:
    """Return the model's image format, or infer one from an evenly spaced subsample of `files`."""
    schema = source.schema
    if schema and schema.image.pixel_type and schema.image.pixel_range:
        return _TargetFormat(schema.sample_shape, schema.image.pixel_type, schema.image.pixel_range, schema)
    names = [*subsample(files.names, PROBE_IMAGE_COUNT), *source.extra_probe_files]
    min_side = source.options.min_side or 0
    probes = drop_errors(decoder.map(_probe_image, names, max(min_side, MAX_DEFAULT_SIDE)))
    shapes, dtypes, has_white_level = zip(*probes or [_probe_image(np.zeros((1, 1), np.uint8))], strict=True)
    shape = source.options.sample_shape or _compute_median_shape(shapes, min_side)
    if schema and schema.input_type is InputType.IMAGE:
        shape = schema.sample_shape
    dtype = np.result_type(*set(dtypes))
    pixel_range = (0, get_dtype_white_level(dtype) or 1) if all(has_white_level) else None
    target = _TargetFormat(shape, dtype.name, pixel_range)
    if min_side or not source.is_training:
        return target
    names = names[:: 1 + len(names) // 8]
    if True in decoder.map(lambda image: bool(describe_non_glyph(image, shape)), names, max(shape[:2])):
        note_pages(source)
    elif not source.options.image_shape and len(set(sizes := [probed[:2] for probed in shapes])) > 1:
        has_dominant_size = sizes.count(shape[:2]) >= DOMINANT_SIZE_FRACTION * len(sizes)
        target = _adapt_to_glyphs(decoder, files.training_names, target, has_dominant_size)
    if target.canvas:
        source.schema_fields["canvas_step"] = target.canvas.step
    elif not target.normalizes_glyphs:
        same_aspect_fraction = np.mean([glyphs.has_same_aspect_ratio(probed, shape) for probed in shapes])
        source.schema_fields["is_stretched"] = bool(same_aspect_fraction < DOMINANT_SIZE_FRACTION)
    return target


def _adapt_to_glyphs(
    decoder: ImageDecoder, names: Sequence[str], target: _TargetFormat, has_dominant_size: bool
) -> _TargetFormat:
    """Return a format that preserves aspect ratios if the files are glyphs. Otherwise return `target`."""
    results = decoder.map(_make_thumbnail, subsample(names, PROBE_IMAGE_COUNT), MAX_DEFAULT_SIDE)
    if not (thumbnails := drop_errors(results)):
        return target
    levels = glyphs.estimate_intensity_levels(thumbnails)
    # Thumbnails suffice to rule out photographs, which avoids decoding those at full size.
    glyph_sizes = [glyphs.measure_glyph_size(image, levels) for image in thumbnails]
    canvas = glyphs.choose_common_canvas(glyph_sizes, levels)
    if not (canvas and glyphs.are_glyph_images(np.stack([canvas.render(image) for image in thumbnails]))):
        return target
    if has_dominant_size:
        images = [image for image in thumbnails if image.shape == target.shape[:2]]
        schema = glyphs.add_glyph_statistics(InputSchema(target.shape), np.stack(images)) if images else None
        return replace(target, schema=schema)
    names = subsample(names, glyphs.MAX_SAMPLED_GLYPHS)
    glyph_sizes = drop_errors(decoder.map(lambda image: glyphs.measure_glyph_size(image, levels), names))
    canvas = glyphs.choose_common_canvas(glyph_sizes, levels) or canvas
    return replace(target, shape=(canvas.side, canvas.side, *target.shape[2:]), canvas=canvas)


def _make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return a greyscale image of at most `MAX_DEFAULT_SIDE` pixels per side, with white at 1."""
    thumbnail = reshape_image(image, _compute_median_shape([image.shape[:2]]))
    return glyphs.scale_by_inferred_white(thumbnail[None])[0, ..., 0]


def _probe_image(image: np.ndarray) -> tuple[tuple[int, ...], np.dtype, bool]:
    """Return the shape, the dtype, and whether the white level is known."""
    has_white_level = bool(get_dtype_white_level(image.dtype) or 0 <= image.min() <= image.max() <= 1)
    return image.shape, image.dtype, has_white_level


def _compute_median_shape(shapes: Sequence[tuple[int, ...]], min_side: int = 0) -> tuple[int, ...]:
    """Return the median size, limited by `MAX_DEFAULT_SIDE` or `min_side`, with the most channels."""
    sides = [statistics.median_low(shape[axis] for shape in shapes) for axis in (0, 1)]
    if min_side and (min_side <= min(sides) or len({shape[:2] for shape in shapes}) > 1):
        # A backbone takes squares. Unlike a median, their size stays fixed as the data grows, which keeps
        # stored embeddings valid.
        sides = [min_side, min_side]
    scale = min(1, max(MAX_DEFAULT_SIDE / max(sides), min_side / min(sides)))
    return (*(max(1, round(side * scale)) for side in sides), *max(shape[2:] for shape in shapes))


def _convert_image(source: Source, target: _TargetFormat, image: np.ndarray) -> DecodedSample | str:
    """Convert `image` to `target.shape`, or return an error message if it is not a required glyph."""
    expects_glyphs = target.schema and target.schema.image.expects_glyphs
    if expects_glyphs and (error := describe_non_glyph(image, target.shape)):
        return error
    size = target.shape[:2]
    conversions = []
    if target.canvas or (target.normalizes_glyphs and image.shape[:2] != size):
        conversions.append(f"normalized as glyphs to {format_shape(size)}; --image-shape resizes instead")
    elif image.shape[:2] != size:
        conversions.append(f"resized to {format_shape(size)}; --image-shape sets another size")
    if loses_colour := image.ndim > len(target.shape):
        conversions.append(f"converted to greyscale; --image-shape {size[0]}x{size[1]}x3 keeps colour")
    if image.dtype != target.dtype:
        conversions.append(f"converted from {image.dtype} to {target.dtype}")
    is_lossy = loses_colour or (image.dtype == np.uint16 and target.dtype == "uint8")
    image = target.canvas.render(image) if target.canvas else image
    image = reshape_image(image, target.shape, target.schema)
    return DecodedSample(image, conversions if source.is_training or source.prior_row_count else [], is_lossy)


def _convert_dtype(source: Source, images: np.ndarray, target: _TargetFormat) -> np.ndarray:
    """Convert to `target.dtype`, for training or for a scale-invariant model."""
    if images.dtype == target.dtype:
        return images
    if target.pixel_range and source.schema and source.schema.image.is_scale_invariant:
        images = rescale_intensity(images.astype(np.float64))
        return rescale_pixels(images, (0, 1), target.pixel_range, target.dtype)
    if target.pixel_range and (white_level := get_dtype_white_level(images.dtype)):
        return rescale_pixels(images, (0, white_level), target.pixel_range, target.dtype)
    raise source.make_error(
        "8-bit or 16-bit images are mixed with signed or floating-point images, whose white level is "
        "ambiguous. Save them all in one type."
    )
