"""Operations on batches of float32 images. Each image's result is independent of the rest of the batch."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jlspcadl._core.pixel_scale import get_dtype_white_level
from jlspcadl._core.rowwise import normalize_rows

EPSILON = np.float32(1e-12)
# Sums of squares of larger pixel values would overflow float32.
_MAX_INTENSITY = 1e12
# In units of the cell size.
_POOLING_SIGMA = 0.45
_MEDIAN_SIDE = 5


def to_unit_range(samples: np.ndarray, pixel_range: float) -> np.ndarray:
    """Return (n, h, w, channels) float32 with white at 1. The dtype's white overrides `pixel_range`."""
    images = samples.reshape(*samples.shape[:3], -1)
    if white_level := get_dtype_white_level(samples.dtype):
        return np.divide(images, white_level, dtype=np.float32, order="C")
    with np.errstate(over="ignore"):
        scaled = np.divide(images, np.clip(pixel_range, 1e-37, 1e38), dtype=np.float32, order="C")
    return np.clip(scaled, -_MAX_INTENSITY, _MAX_INTENSITY, out=scaled)


def rescale_intensity(images: np.ndarray) -> np.ndarray:
    """Min-max scale each image to 0..1."""
    axes = tuple(range(1, images.ndim))
    rescaled = images - images.min(axis=axes, keepdims=True)
    rescaled /= np.maximum(rescaled.max(axis=axes, keepdims=True), EPSILON)
    return rescaled


def estimate_background_level(images: np.ndarray) -> np.ndarray:
    """Return each image's border intensity. The corners, which are rarely foreground, get half the weight."""
    border = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
    corners = images[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    return (border.mean(axis=(1, 2)) + corners.mean(axis=(1, 2))) / 2


def normalize_polarity(images: np.ndarray) -> np.ndarray:
    """Rescale to 0..1 with a dark background, so that an image and its negative give the same result."""
    rescaled = rescale_intensity(images)
    is_light = estimate_background_level(rescaled) > 0.5
    rescaled[is_light] = 1 - rescaled[is_light]
    return rescaled


def remove_speckle(images: np.ndarray) -> np.ndarray:
    """Apply a median filter. NumPy's SIMD sort is several times as fast as `scipy.ndimage.median_filter`."""
    radius = _MEDIAN_SIDE // 2
    padded = np.pad(images, [(0, 0), (radius, radius), (radius, radius), (0, 0)], "symmetric")
    filtered = np.empty_like(images)
    for row in range(images.shape[1]):
        # With each window's rows innermost, a window is one contiguous copy.
        strip = np.ascontiguousarray(padded[:, row : row + _MEDIAN_SIDE].transpose(0, 3, 2, 1))
        windows = sliding_window_view(strip.reshape(*strip.shape[:2], -1), _MEDIAN_SIDE**2, axis=2)
        filtered[:, row] = np.sort(windows[:, :, ::_MEDIAN_SIDE])[..., _MEDIAN_SIDE**2 // 2].mT
    return filtered


def _compute_gaussian_weights(n_in: int, n_out: int, sigma: float) -> np.ndarray:
    """Return (n_out, n_in) Gaussian windows centred on `n_out` equal cells, truncated at 6 `sigma`."""
    offsets = np.arange(n_in) + 0.5 - (np.arange(n_out)[:, None] + 0.5) * n_in / n_out
    return np.where(np.abs(offsets) < 6 * sigma, np.exp(-0.5 * (offsets / sigma) ** 2), 0).astype(np.float32)


@cache
def build_pooling_weights(n_in: int, n_out: int) -> np.ndarray:
    return _compute_gaussian_weights(n_in, n_out, _POOLING_SIGMA * n_in / n_out)


@cache
def _build_averaging_weights(n_in: int, n_out: int, sigma: float) -> np.ndarray:
    weights = _compute_gaussian_weights(n_in, n_out, sigma)
    return weights / weights.sum(axis=1, keepdims=True)


def blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    vertical, horizontal = (_build_averaging_weights(side, side, sigma) for side in planes.shape[-2:])
    return vertical @ planes @ np.ascontiguousarray(horizontal.T)


def resize(planes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize the last two axes with a Gaussian anti-aliasing filter."""
    old_height, old_width = planes.shape[-2:]
    if height != old_height:
        planes = _build_averaging_weights(old_height, height, 0.4 * max(1, old_height / height)) @ planes
    if width != old_width:
        planes = planes @ _build_averaging_weights(old_width, width, 0.4 * max(1, old_width / width)).T
    return planes


def flatten_and_normalize(planes: np.ndarray) -> np.ndarray:
    """Flatten each image to a unit-norm row. An all-zero image stays zero."""
    return normalize_rows(planes.reshape(len(planes), -1), float(EPSILON))[0]
