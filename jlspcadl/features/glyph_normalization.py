"""Glyph normalization: render a glyph of any size in a model's frame, keeping aspect, size and position.

A `step` is a sampling interval: the number of source pixels per output pixel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import GlyphStatistics, InputSchema
from jlspcadl._core.pixel_scale import PixelStatistics, cast_pixels, get_dtype_white_level
from jlspcadl.features.foreground import MIN_GLYPH_SIDE, Foreground, are_glyphs, segment_foreground
from jlspcadl.features.images import (
    estimate_background_level,
    normalize_polarity,
    rescale_intensity,
    to_unit_range,
)

MAX_SAMPLED_GLYPHS = 300
MAX_SAMPLED_VALUES = 4_000_000
MAX_PIXELS = 16_000_000
# Odd, because an image of exactly the canvas size counts as already normalized, and crops are rarely odd.
MAX_CANVAS_SIDE = 63
_PADDING = ((3, 3), (3, 3), (0, 0))


@dataclass(frozen=True)
class _Tuning:
    min_legible_size: int = 24
    """Downsampling to the canvas leaves three quarters of the glyphs at least this many pixels."""
    outlier_size_ratio: float = 2.5
    """The canvas size ignores glyphs larger than this multiple of the median."""
    log_stds: tuple[float, float] = (0.08, 0.25)
    """Standard deviations of the log size and the log stroke width between similar glyphs."""
    fill_ratio_std: float = 0.05
    same_resolution_odds: float = 50.0
    """Prior odds that a new image has the training resolution, against any other."""
    same_crop_odds: float = 25.0
    same_polarity_odds: tuple[int, int] = (300, 3)
    """For a dark and a light training foreground. Scanners produce dark, so its prior is stronger."""
    min_background_side: int = 6
    """A thinner image may contain no background."""
    offset_tolerance: float = 0.08
    aspect_tolerance: float = 0.04


_TUNING = _Tuning()


class IntensityLevels(NamedTuple):
    """A source's background and foreground intensities, with white at 1."""

    background: float
    foreground: float


class Glyph(NamedTuple):
    """The foreground of one image, with the colours to render it in."""

    foreground: Foreground
    background_colour: np.ndarray
    foreground_colour: np.ndarray
    dtype: np.dtype
    downsample_factor: int
    """Source image pixels per pixel of `foreground`."""

    def render(self, shape: tuple[int, ...], step: float, offset: np.ndarray | None = None) -> np.ndarray:
        """Render on a uniform background, increasing `step` and clipping `offset` so that the glyph fits."""
        frame = np.array(shape[:2])
        extent = np.diff(self.foreground.boxes[0])[::2]
        step = max(step, *(extent / frame))
        max_offset = (frame - extent / step) / 2
        offset = self.foreground.offsets[0] / step if offset is None else offset
        corner = self.foreground.centres[0] - (frame / 2 + np.clip(offset, -max_offset, max_offset)) * step
        # At step 1, an integer corner copies pixels without interpolation blur.
        corner = np.rint(corner) if step == 1 else corner
        alpha = self.foreground.resample(shape[:2], corner[None], np.array([step]))[0, ..., None]
        image = self.background_colour + alpha * (self.foreground_colour - self.background_colour)
        return cast_pixels(image[..., 0] if image.shape[2] == 1 else image, self.dtype)


class Canvas(NamedTuple):
    """A common frame and scale for training glyphs of different sizes."""

    side: int
    step: float
    levels: IntensityLevels

    def render(self, image: np.ndarray) -> np.ndarray:
        glyph = find_glyph(image, self.levels)
        return glyph.render((self.side, self.side), self.step / glyph.downsample_factor)


def has_same_aspect_ratio(shape: Sequence[int], other_shape: Sequence[int]) -> bool:
    return abs(math.log(shape[0] * other_shape[1] / (shape[1] * other_shape[0]))) < _TUNING.aspect_tolerance


def _infer_white_level(images: np.ndarray) -> float:
    dtype = images.dtype
    return get_dtype_white_level(dtype) or PixelStatistics().update(images).infer_white_level(dtype)


def scale_by_inferred_white(images: np.ndarray) -> np.ndarray:
    return to_unit_range(images, _infer_white_level(images))


def _to_normalized_grey(images: np.ndarray) -> np.ndarray:
    return normalize_polarity(scale_by_inferred_white(images)).mean(axis=3)


def estimate_intensity_levels(images: Sequence[np.ndarray]) -> IntensityLevels:
    """Estimate the levels over all `images`, because a single tight crop may be mostly foreground."""
    greys = [scale_by_inferred_white(image[None]).mean(axis=3, keepdims=True) for image in images]
    background = np.mean([estimate_background_level(rescale_intensity(grey)) for grey in greys])
    darkest, lightest = np.median([(grey.min(), grey.max()) for grey in greys], axis=0).tolist()
    return IntensityLevels(lightest, darkest) if background > 0.5 else IntensityLevels(darkest, lightest)


def find_glyph(image: np.ndarray, levels: IntensityLevels, fill_ratios: Sequence[float] = ()) -> Glyph:
    """Segment an (h, w) or (h, w, channels) image. `levels` sets the polarity if its border does not.

    With the training glyphs' `fill_ratios`, inverted polarity is also detected in a tight crop.
    """
    white_level = _infer_white_level(image[None])
    factor = min(math.ceil(math.sqrt(math.prod(image.shape[:2]) / MAX_PIXELS)), *image.shape[:2])
    colours = to_unit_range(_downsample(image, factor)[None], white_level)[0]
    grey = colours.mean(axis=2)
    is_thin = min(grey.shape) < _TUNING.min_background_side
    sign = 0 if is_thin else _infer_polarity_from_border(grey)
    if not sign:
        sign = -1 if levels.background > levels.foreground else 1
        mask = rescale_intensity(sign * grey[None])[0] > 0.5
        minimum = (sign * grey).min()
        if _is_inverted(mask, fill_ratios, _TUNING.same_polarity_odds[sign > 0]):
            sign = -sign
        elif is_thin or minimum > sign * (levels.background + levels.foreground) / 2:
            # A tight crop of a dash or a dot may contain no background.
            colours = np.pad(colours, _PADDING, constant_values=sign * min(minimum, sign * levels.background))
        elif _compute_fill_ratio(mask) > 0.4:
            # There is too little background to estimate the illumination from.
            colours = np.pad(colours, _PADDING, constant_values=sign * minimum)
    foreground = segment_foreground(sign * colours.mean(axis=2)[None])
    background_colour = white_level * _compute_mean_colour(colours, foreground.images[0] < 0.1)
    foreground_colour = white_level * _compute_mean_colour(colours, foreground.images[0] > 0.9)
    return Glyph(foreground, background_colour, foreground_colour, image.dtype, factor)


def _get_border(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _infer_polarity_from_border(grey: np.ndarray) -> int:
    """Return 1 for a light foreground, -1 for a dark one, or 0 if the border is not planar background."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in grey.shape)
    intercept, y_slope, x_slope = (_build_plane_solver(grey.shape) @ _get_border(grey)).astype(np.float32)
    residuals = grey - (intercept + y_slope * rows[:, None]) - x_slope * columns
    magnitudes = np.abs(residuals)
    peak = magnitudes.max()
    is_border_occupied = _compute_fraction(_get_border(magnitudes) > 0.3 * peak) > 0.08
    if peak < 1e-5 or is_border_occupied or _compute_fraction(magnitudes > peak / 2) > 0.5:
        return 0
    return 1 if np.vdot(residuals * residuals, residuals) > 0 else -1


@lru_cache(1024)
def _build_plane_solver(shape: tuple[int, ...]) -> np.ndarray:
    """Return the matrix that maps border pixels to the intercept and slopes of their least-squares plane."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    design = np.array([_get_border(term) for term in np.broadcast_arrays(1.0, rows, columns)])
    return np.linalg.solve(design @ design.T, design)


def _compute_fraction(mask: np.ndarray) -> float:
    return int(np.count_nonzero(mask)) / mask.size


def _compute_fill_ratio(mask: np.ndarray) -> float:
    """Return the mean of the foreground fractions of a tight crop and of its border."""
    return (_compute_fraction(mask) + _compute_fraction(_get_border(mask))) / 2


def _is_inverted(mask: np.ndarray, fill_ratios: Sequence[float], prior_odds: float) -> bool:
    # A dash or a dot may be entirely foreground.
    if not fill_ratios or min(mask.shape) < MIN_GLYPH_SIDE or (ratio := _compute_fill_ratio(mask)) < 0.5:
        return False
    z_scores = np.subtract.outer([ratio, 1 - ratio], fill_ratios) / _TUNING.fill_ratio_std
    same_likelihood, inverted_likelihood = _compute_likelihoods(z_scores)
    return bool(inverted_likelihood > prior_odds * same_likelihood)


def _downsample(image: np.ndarray, factor: int) -> np.ndarray:
    if factor == 1:
        return image
    height, width = (side // factor for side in image.shape[:2])
    cells = image[: height * factor, : width * factor].reshape(height, factor, width, factor, -1)
    return cells.mean(axis=(1, 3), dtype=np.float32)


def _compute_mean_colour(colours: np.ndarray, mask: np.ndarray) -> np.ndarray:
    pixels = colours.reshape(mask.size, -1).compress(mask.ravel(), axis=0)
    return pixels.sum(axis=0, dtype=np.float64) / max(len(pixels), 1)


def measure_glyph_size(image: np.ndarray, levels: IntensityLevels) -> float:
    glyph = find_glyph(image, levels)
    return float(glyph.foreground.sizes[0]) * glyph.downsample_factor


def choose_common_canvas(sizes: Sequence[float], levels: IntensityLevels) -> Canvas | None:
    """Return a canvas for glyphs of these `sizes`, or None if they are too small to classify as glyphs."""
    small, median, large = np.quantile(sizes, [0.25, 0.5, 0.98]).tolist()
    if large < MIN_GLYPH_SIDE:
        return None
    padded_size = 1.25 * min(large, _TUNING.outlier_size_ratio * median)
    step = max(1, min(padded_size / MAX_CANVAS_SIDE, small / _TUNING.min_legible_size))
    return Canvas(min(MAX_CANVAS_SIDE, math.ceil(padded_size / step) | 1), round(step, 3), levels)


def are_glyph_images(images: np.ndarray) -> bool:
    grey = _to_normalized_grey(images)
    return bool(grey.any(axis=(1, 2)).mean() > 0.5) and are_glyphs(grey)


def add_glyph_statistics(schema: InputSchema, samples: Rows) -> InputSchema:
    """Return `schema` with the sizes and positions of the glyphs in the training `samples`."""
    n_samples, *shape = samples.shape
    if min(shape[:2]) < MIN_GLYPH_SIDE or schema.image.is_stretched:
        return schema
    max_images = np.clip(MAX_SAMPLED_VALUES // math.prod(shape), 8, MAX_SAMPLED_GLYPHS)
    images = samples[np.unique(np.linspace(0, n_samples - 1, max_images).astype(int))]
    subset = images[:: 1 + len(images) // 100]
    foreground = segment_foreground(_to_normalized_grey(images))
    masks = zip(foreground.images > 0.5, foreground.boxes, strict=True)
    ratios = [_compute_fill_ratio(mask[top:bottom, left:right]) for mask, (top, bottom, left, right) in masks]
    offsets = np.quantile(foreground.offsets, [0, 0.5, 1], axis=0).T
    fields = estimate_intensity_levels(list(subset)), foreground.sizes, foreground.stroke_widths, ratios
    statistics = GlyphStatistics(*(tuple(np.array(field).round(2).tolist()) for field in (*fields, *offsets)))
    is_glyph = bool(schema.image.canvas_step) or (not schema.image.has_pages and are_glyph_images(subset))
    return schema.replace_image_fields(glyph_statistics=statistics, normalizes_glyphs=is_glyph)


def normalize_glyph(image: np.ndarray, schema: InputSchema) -> np.ndarray:
    """Render the glyph of `image` in the training shape, at the training glyphs' scale and position."""
    statistics = schema.image.glyph_statistics
    assert statistics
    fill_ratios = () if schema.image.canvas_step else statistics.fill_ratios
    glyph = find_glyph(image, IntensityLevels(*statistics.intensity_levels), fill_ratios)
    # Two hypotheses: the margin changed, or the same crop was scanned at another resolution.
    native_step = (schema.image.canvas_step or 1) / glyph.downsample_factor
    prior_odds = {native_step: _TUNING.same_resolution_odds}
    if not schema.image.canvas_step and has_same_aspect_ratio(image.shape, schema.sample_shape):
        # The larger the image, the more likely that both changed.
        zoom = image.shape[0] / schema.sample_shape[0]
        prior_odds[native_step] /= zoom
        prior_odds[zoom / glyph.downsample_factor] = _TUNING.same_crop_odds / zoom
    step = _estimate_step(glyph.foreground, statistics, prior_odds)
    minimum, median, maximum = np.array([statistics.row_offsets, statistics.column_offsets]).T
    offset = glyph.foreground.offsets[0] / step
    clipped = np.clip(offset, minimum, maximum)
    is_typical = (np.abs(offset - clipped) <= _TUNING.offset_tolerance * max(schema.sample_shape[:2])).all()
    return glyph.render(schema.sample_shape, step, clipped if is_typical else median)


def _estimate_step(glyph: Foreground, statistics: GlyphStatistics, prior_odds: dict[float, float]) -> float:
    """Return the MAP step, given the glyph's size and stroke width.

    The candidates are the keys of `prior_odds`, and each step that matches a training size, with odds of 1.
    """
    training_logs, unique_log_sizes = _compute_log_statistics(statistics)
    glyph_logs = np.log([glyph.sizes[0], glyph.stroke_widths[0]])
    log_steps = np.concatenate([np.log(list(prior_odds)), glyph_logs[0] - unique_log_sizes])
    errors = (glyph_logs[:, None] - training_logs)[:, None] - log_steps[:, None]
    odds = _compute_likelihoods(*(error / std for error, std in zip(errors, _TUNING.log_stds, strict=True)))
    odds[: len(prior_odds)] *= list(prior_odds.values())
    best_index = int(odds.argmax())
    return list(prior_odds)[best_index] if best_index < len(prior_odds) else math.exp(log_steps[best_index])


@lru_cache(4)
def _compute_log_statistics(statistics: GlyphStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, n) log sizes and log stroke widths, and the unique log sizes."""
    logs = np.log([statistics.sizes, statistics.stroke_widths])
    return logs, np.unique(logs[0])


def _compute_likelihoods(*z_scores: np.ndarray) -> np.ndarray:
    """Return a kernel density per candidate, from each variable's (candidates, training glyphs) z-scores.

    The kernel is heavy-tailed, because the training sample omits rare glyphs.
    """
    denominators = 1 + sum(map(np.square, z_scores)) / 4
    return np.mean(1 / (denominators * denominators * denominators), axis=1)
