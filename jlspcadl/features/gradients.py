"""Gradient direction histograms of two views of an image, for strokes and shapes.

The upright view is centred, scaled and deslanted by image moments, which removes much of the variation
between writers. The global view keeps the aspect ratio, size and position, which distinguish some glyphs.
For a cropped glyph, size and position are separate geometry features.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from jlspcadl._compiled.gradients import CANVAS_SIDE, invert_distributions, pool_directions, resample_views
from jlspcadl._compiled.simd import allocate_padded, copy_padded
from jlspcadl.features.foreground import segment_foreground, sharpen_edges
from jlspcadl.features.images import (
    EPSILON,
    build_pooling_weights,
    flatten_and_normalize,
    rescale_intensity,
    resize,
)

# Small enough that a batch's intermediate results stay in the CPU cache.
BATCH_SIZE = 32
_SMOOTHING = sum(min(3 - abs(k), 2) * np.eye(CANVAS_SIDE, k=k, dtype=np.float32) for k in range(-2, 3))
_UNIFORM_POSITIONS = ((np.arange(CANVAS_SIDE) + 0.5) / CANVAS_SIDE - 0.5).astype(np.float32)


@dataclass(frozen=True)
class _Tuning:
    max_side: int = 40
    upright_bins: tuple[int, int] = (12, 7)
    """The number of directions and the grid size of the upright view's histogram."""
    upright_stds: float = 4.4
    """The upright window's sides, in standard deviations of the foreground."""
    aspect_exponent: float = 0.6
    """The upright window has the foreground's aspect ratio raised to this power."""
    global_bins: tuple[int, int] = (8, 8)
    global_weight: float = 0.75
    global_margin: float = 1.12
    crop_margin: float = 1.2
    min_crop_fraction: float = 0.6
    """Limits the magnification of a small glyph such as a dot, which would amplify its blur."""
    box_margin: float = 1.15
    box_quantile: float = 0.002
    """The fraction of the foreground mass that is outside the box on each side."""
    geometry_weight: float = 0.15
    geometry_frequencies: tuple[float, ...] = (2.0, 6.0, 2.0)
    """Radians per unit of log size, of relative row and of relative column."""


_TUNING = _Tuning()


class Views(NamedTuple):
    """Images with two sampling windows each: (centre row, centre column, height, width, slant)."""

    padded_images: np.ndarray
    """(n, h + 2, w + 2), zero-padded."""
    upright_windows: np.ndarray
    global_windows: np.ndarray
    geometry: np.ndarray
    """(n, 6): the size and position of each glyph before cropping. (n, 0) without cropping."""


def compute_views(grey: np.ndarray, crop: bool) -> Views:
    """Compute the views of (n, h, w) images. With `crop`, they must be light-on-dark glyphs."""
    images, global_windows, geometry = _crop_glyphs(grey) if crop else _limit_size(grey)
    padded_images = np.zeros((len(images), images.shape[1] + 2, images.shape[2] + 2), np.float32)
    padded_images[:, 1:-1, 1:-1] = images
    return Views(padded_images, _compute_upright_windows(images), global_windows, geometry)


def _limit_size(grey: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the downsampled images, their global windows and an empty geometry."""
    shape = np.minimum(grey.shape[1:], _TUNING.max_side)
    windows = np.full((len(grey), 5), [*(shape - 1) / 2, *shape * _TUNING.global_margin, 0], np.float32)
    return rescale_intensity(resize(grey, *shape.tolist())), windows, windows[:, :0]


def _crop_glyphs(grey: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the cropped images, their global windows and their geometry."""
    foreground = segment_foreground(grey)
    sizes = foreground.sizes
    centres = foreground.centres
    side = min(_TUNING.max_side, max(grey.shape[1:]) + 2)
    # A glyph that fits the canvas is copied at step 1, because resampling blurs it.
    steps = np.maximum(sizes / (side - 2), 1)
    corners = np.floor(centres - side * steps[:, None] / 2)
    extents = _TUNING.crop_margin * np.maximum(sizes / steps, _TUNING.min_crop_fraction * (side - 2))
    windows = np.column_stack([(centres - corners) / steps[:, None] - 0.5, extents, extents, 0 * extents])
    # A sinusoidal encoding bounds the effect of a size or position outside the training range.
    angles = np.column_stack([np.log(sizes), centres / grey.shape[1:] - 0.5]) * _TUNING.geometry_frequencies
    geometry = _TUNING.geometry_weight * np.hstack([np.cos(angles), np.sin(angles)], dtype=np.float32)
    images = sharpen_edges(foreground.resample((side, side), corners, steps))
    return images, windows.astype(np.float32), geometry


def extract_gradient_features(grey: np.ndarray, crop: bool = False) -> np.ndarray:
    return extract_view_features(compute_views(grey, crop))


def extract_view_features(views: Views) -> np.ndarray:
    """Return 1100 histogram features per image, followed by the geometry."""
    upright_features = _compute_histograms(views.padded_images, views.upright_windows, _TUNING.upright_bins)
    global_features = _compute_histograms(views.padded_images, views.global_windows, _TUNING.global_bins)
    return np.hstack([upright_features, _TUNING.global_weight * global_features, views.geometry])


@cache
def _build_moment_basis(size: int) -> np.ndarray:
    return ((np.arange(size) - (size - 1) / 2) ** np.arange(3)[:, None]).astype(np.float32)


def _compute_upright_windows(images: np.ndarray) -> np.ndarray:
    height, width = images.shape[1:]
    moments = (_build_moment_basis(height) @ images @ _build_moment_basis(width).T).astype(np.float64)
    moments /= np.maximum(moments[:, :1, :1], EPSILON)
    row, column = moments[:, 1, 0], moments[:, 0, 1]
    # 1/12 is the variance of a unit-square pixel.
    row_variance = np.maximum(moments[:, 2, 0] - row**2, 0) + 1 / 12
    covariance = moments[:, 1, 1] - row * column
    slant = covariance / row_variance
    column_variance = np.maximum(moments[:, 0, 2] - column**2 - slant * covariance, 0) + 1 / 12
    sides = _TUNING.upright_stds * np.sqrt([row_variance, column_variance])
    sides = sides.max(axis=0) ** (1 - _TUNING.aspect_exponent) * sides**_TUNING.aspect_exponent
    return np.stack([row + (height - 1) / 2, column + (width - 1) / 2, *sides, slant], 1, dtype=np.float32)


def compute_box_windows(padded_images: np.ndarray) -> np.ndarray:
    """Return windows fitted to each glyph's bounding box, which discard its aspect ratio."""
    windows = np.zeros((len(padded_images), 5), np.float32)
    for axis, subscripts in enumerate(("nrc->nr", "nrc->nc")):
        cdf = np.cumsum(np.einsum(subscripts, padded_images)[:, 1:-1], axis=1)
        cdf /= cdf[:, -1:] + EPSILON
        first, last = (cdf < _TUNING.box_quantile).sum(axis=1), (cdf < 1 - _TUNING.box_quantile).sum(axis=1)
        windows[:, axis] = (first + last) / 2
        windows[:, 2 + axis] = _TUNING.box_margin * (last - first + 1) + 1
    return windows


@cache
def _build_sector_normals(n_directions: int) -> np.ndarray:
    """Return the normals of each direction's two neighbours, in the layout that `pool_directions` reads."""
    angles = 2 * np.pi * np.arange(-1, n_directions + 1) / n_directions
    normals = np.stack([np.sin(angles), -np.cos(angles)], dtype=np.float32)
    normals = np.vstack([-normals[:, :-2], normals[:, 2:]]).repeat(CANVAS_SIDE, axis=1)
    return copy_padded(np.vstack(np.hsplit(normals, n_directions // 2)))


def _sample_canvases(images: np.ndarray, windows: np.ndarray, equalization: float) -> np.ndarray:
    """Return the zero-padded square canvases of `windows`."""
    canvases = np.zeros((len(images), CANVAS_SIDE + 2, CANVAS_SIDE + 2), np.float32)
    positions = np.full((len(images), 2, CANVAS_SIDE), _UNIFORM_POSITIONS)
    work_arrays = np.empty(images.shape[2], np.float32), np.empty(CANVAS_SIDE, np.uint32)
    resample_views(images, windows, positions, *work_arrays, canvases)
    if equalization:
        dy = canvases[:, 2:, 1:-1] - canvases[:, :-2, 1:-1]
        dx = canvases[:, 1:-1, 2:] - canvases[:, 1:-1, :-2]
        profiles = np.einsum("nrc->nr", np.abs(dy, out=dy)), np.einsum("nrc->nc", np.abs(dx, out=dx))
        densities = np.stack(profiles, axis=1) @ _SMOOTHING + 1e-6
        densities *= equalization / densities.sum(axis=2, keepdims=True)
        densities += (1 - equalization) / CANVAS_SIDE
        invert_distributions(densities.reshape(-1, CANVAS_SIDE), positions.reshape(-1, CANVAS_SIDE))
        resample_views(images, windows, positions, *work_arrays, canvases)
    return canvases


def compute_direction_maps(
    images: np.ndarray, windows: np.ndarray, n_directions: int, grid_size: int, equalization: float = 0.0
) -> np.ndarray:
    """Return the (n, n_directions, grid_size, grid_size) pooled gradients of zero-padded `images`.

    `equalization`, from 0 to 1, warps the sampling grid towards a uniform edge density.
    """
    weights = build_pooling_weights(CANVAS_SIDE, grid_size)
    normals = _build_sector_normals(n_directions)
    starts = np.argmax(weights > 0, axis=1)
    bands = np.column_stack([starts, starts + np.count_nonzero(weights, axis=1)])
    column_weights = np.ascontiguousarray(weights.T)
    scratch = allocate_padded((3, CANVAS_SIDE, 2 * CANVAS_SIDE), np.float32)
    row_pooled = allocate_padded((BATCH_SIZE * grid_size, n_directions * CANVAS_SIDE), np.float32)
    pooled = np.empty((len(images), grid_size * n_directions, grid_size), np.float32)
    for start in range(0, len(images), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        canvases = _sample_canvases(images[batch], windows[batch], equalization)
        pool_directions(canvases, normals, weights, bands, *scratch, row_pooled)
        rows = row_pooled.reshape(BATCH_SIZE, -1, CANVAS_SIDE)[: len(canvases)]
        np.matmul(rows, column_weights, out=pooled[batch])
    return pooled.reshape(len(images), grid_size, n_directions, grid_size).swapaxes(1, 2)


def _compute_histograms(images: np.ndarray, windows: np.ndarray, bins: tuple[int, int]) -> np.ndarray:
    # Power normalization with exponent 3/8. Three square roots are much faster than `np.power`.
    roots = np.sqrt(compute_direction_maps(images, windows, *bins))
    return flatten_and_normalize(np.sqrt(roots * np.sqrt(roots)))
