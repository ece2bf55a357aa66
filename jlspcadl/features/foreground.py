"""Foreground segmentation of scanned glyphs: removal of background, noise, margins and blur."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jlspcadl.features.images import EPSILON, blur, rescale_intensity

MIN_GLYPH_SIDE = 12
# Edges less sharp than an anti-aliased edge get an unsharp mask in proportion to the difference.
ANTIALIASED_SHARPNESS = 0.65
SHARPENING_GAIN = 12
MAX_SHARPENING = 4
# The background is a quadratic surface, fitted on a grid of at most GRID_SIDE points per side.
GRID_SIDE = 32
# The exponents of y and x in its terms.
_EXPONENTS = np.array([[0, 1, 0, 2, 1, 0], [0, 0, 1, 0, 1, 2]])
# An image is smoothed if its noise exceeds this fraction of the contrast.
SMOOTHING_THRESHOLD = 0.035
SMOOTHING_WEIGHT = 0.15
# This many standard deviations of the noise are subtracted with the background.
NOISE_DEVIATIONS = 1.5


class Foreground(NamedTuple):
    images: np.ndarray
    """(n, h, w): 0 on the background and 1 at the foreground's peak."""
    boxes: np.ndarray
    """(n, 4): top, bottom, left and right, excluding specks. A blank image's box is the whole image."""
    stroke_widths: np.ndarray
    """(n,): estimates in pixels."""

    @property
    def centres(self) -> np.ndarray:
        return (self.boxes[:, ::2] + self.boxes[:, 1::2]) / 2

    @property
    def offsets(self) -> np.ndarray:
        """The box centres relative to the image centre."""
        return self.centres - np.array(self.images.shape[1:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        """The longer side of each box."""
        return (self.boxes[:, 1::2] - self.boxes[:, ::2]).max(axis=1)

    def resample(self, shape: tuple[int, ...], corners: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Resample each box onto a canvas with its top left at `corners` and a pixel size of `steps`.

        Pixels more than one pixel outside the box are ignored.
        """
        from jlspcadl._compiled.foreground import resample_rows

        n_images, height, width = self.images.shape
        boxes = np.minimum(np.maximum(np.add(self.boxes, (-1, 1, -1, 1)), 0), (height, height, width, width))
        origins, steps = corners.T.astype(float, order="C"), steps.astype(float)
        transposed = np.zeros((n_images, width, shape[0]), np.float32)
        resample_rows(self.images, boxes, origins[0], steps, transposed)
        boxes[:, :2], boxes[:, 2:] = boxes[:, 2:], (0, shape[0])
        canvases = np.zeros((n_images, *shape), np.float32)
        resample_rows(transposed, boxes, origins[1], steps, canvases)
        return canvases


def segment_foreground(grey: np.ndarray) -> Foreground:
    """Segment (n, h, w) float32 light-on-dark images."""
    # Lazy import: loading numba takes longer than predicting from a table.
    from jlspcadl._compiled.foreground import find_bounding_boxes

    images = np.ascontiguousarray(rescale_intensity(grey))
    n_images, height, width = images.shape
    zero_counts, dark_counts = _count_pixels(images == 0), _count_pixels(images < 0.15)
    # The background of a rendered or thresholded image is exactly 0.
    if (mask := (3 * zero_counts <= 2 * dark_counts) | (8 * zero_counts <= height * width)).any():
        images[mask] = _subtract_background(images[mask])
    areas, perimeters, _ = _measure_outlines(images)
    stroke_widths = np.maximum(2.0 * areas / perimeters, 0.5, dtype=float)
    boxes = np.full((n_images, 4), (0, height, 0, width), np.int32)
    find_bounding_boxes(images, stroke_widths, np.empty((height * (width + 1) // 2, 6), np.int32), boxes)
    return Foreground(images, boxes, stroke_widths)


def _count_pixels(masks: np.ndarray) -> np.ndarray:
    """Return `masks.sum(axis=(1, 2))`, several times faster."""
    return np.bitwise_count(np.packbits(masks.reshape(len(masks), -1), axis=1)).sum(axis=1)


def _find_peaks(images: np.ndarray) -> np.ndarray:
    return images.max(axis=(1, 2), keepdims=True, initial=EPSILON)


@lru_cache(1024)
def _build_terms(size: int, axis: int) -> np.ndarray:
    """Return the (6, size) factors of the background's terms along `axis`, which spans -1 to 1."""
    return (((2 * np.arange(size) + 1) / size - 1) ** _EXPONENTS[axis, :, None]).astype(np.float32)


def _subtract_background(images: np.ndarray) -> np.ndarray:
    """Overwrite and return `images`, with the background at 0 and the peak at 1."""
    from jlspcadl._compiled.foreground import N_TERMS, fit_backgrounds

    n_images, height, width = images.shape
    y_terms, x_terms = _build_terms(height, 0), _build_terms(width, 1)
    rows, columns = (slice(None, None, -(-side // GRID_SIDE)) for side in (height, width))
    values = np.ascontiguousarray(images[:, rows, columns].reshape(n_images, -1))
    design = np.empty((N_TERMS + 1, values.shape[1]), np.float32)
    design[:-1] = (y_terms[:, rows, None] * x_terms[:, None, columns]).reshape(N_TERMS, -1)
    coefficients, noises = np.empty((n_images, N_TERMS), np.float32), np.empty(n_images, np.float32)
    residuals = values - values.mean(axis=1, keepdims=True)
    fit_backgrounds(design, values, residuals, np.empty((N_TERMS, N_TERMS + 1)), coefficients, noises)
    if (is_noisy := noises > SMOOTHING_THRESHOLD).any():
        images[is_noisy] = _smooth_columns(_smooth_columns(images[is_noisy].mT).mT)
        noises[is_noisy] *= (1 - 2 * SMOOTHING_WEIGHT) ** 2 + 2 * SMOOTHING_WEIGHT**2
    coefficients[:, 0] += NOISE_DEVIATIONS * noises
    levels = (coefficients[:, None] * y_terms.T) @ x_terms
    # Shading reduces contrast as well as brightness.
    contrasts = np.maximum(_find_peaks(images) - levels, 0.3)
    images -= levels
    np.maximum(images, 0, out=images)
    images /= contrasts
    images /= _find_peaks(images)
    return images


def _smooth_columns(images: np.ndarray) -> np.ndarray:
    """Apply one step of diffusion between adjacent rows, in place."""
    flux = SMOOTHING_WEIGHT * (images[:, 1:] - images[:, :-1])
    images[:, :-1] += flux
    images[:, 1:] -= flux
    return images


def _measure_outlines(images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each image's area, its positive perimeter, and its sum of squared gradients."""
    from jlspcadl._compiled.foreground import sum_outlines

    n_images, height, width = images.shape
    is_interior = np.ones((height - 1) * width, bool)
    is_interior[::width] = False
    sums = np.empty((3, n_images), np.float32)
    sum_outlines(images.reshape(n_images, -1), width, is_interior, sums)
    return sums[0], np.maximum(sums[1], 1e-6), sums[2]


def sharpen_edges(canvases: np.ndarray) -> np.ndarray:
    """Scale the canvases to a peak of 1 and apply an unsharp mask to the blurred ones, in place."""
    canvases /= _find_peaks(canvases)
    _, perimeters, sum_squares = _measure_outlines(canvases)
    # The mean edge gradient is about 1 for sharp edges.
    sharpness = sum_squares / perimeters
    amounts = np.minimum(SHARPENING_GAIN * (ANTIALIASED_SHARPNESS - sharpness), MAX_SHARPENING)
    blurred = canvases[mask := amounts > 0]
    canvases[mask] = (blurred + amounts[mask, None, None] * (blurred - blur(blurred, 1.0))).clip(0, 1)
    return canvases


def are_glyphs(grey: np.ndarray) -> bool:
    """Return whether the light-on-dark images are mostly glyphs, as opposed to faces or photographs.

    A glyph has a large uniform background, and midtones only along its edges.
    """
    if min(grey.shape[1:]) < MIN_GLYPH_SIDE:
        return False
    foreground = segment_foreground(grey)
    midtone_counts = ((foreground.images > 0.2) & (foreground.images < 0.6)).sum(axis=(1, 2))
    midtone_fraction = np.median(midtone_counts / np.maximum((foreground.images > 0.2).sum(axis=(1, 2)), 1))
    # A texture is almost all midtones. A face on a uniform background is one thick blob with many of them.
    if midtone_fraction > (0.4 if np.median(foreground.stroke_widths / foreground.sizes) > 0.25 else 0.72):
        return False
    steps = np.maximum(foreground.sizes / 32, 1)
    side = min(34, max(grey.shape[1:]) + 2)
    corners = np.floor(foreground.centres - side * steps[:, None] / 2)
    thumbnails = rescale_intensity(foreground.resample((side, side), corners, steps))
    mask = thumbnails > 0.15
    shaded_mask = mask & (thumbnails < 0.7) & (np.hypot(*np.gradient(thumbnails, axis=(1, 2))) < 0.06)
    is_shaded = shaded_mask.sum(axis=(1, 2)) > 0.12 * mask.sum(axis=(1, 2))
    return bool(np.mean(((foreground.images < 0.1).mean(axis=(1, 2)) > 0.3) & ~is_shaded) > 0.8)
