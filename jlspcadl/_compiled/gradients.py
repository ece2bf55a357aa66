"""Directional gradient features of one view of each image."""

import numpy as np

from jlspcadl._compiled.products import combine_rows
from jlspcadl._compiled.simd import compile_kernel, load, select_greater, store

CANVAS_SIDE = _SIDE = 32
_ZERO, _ONE = np.float32(0), np.float32(1)


@compile_kernel
def resample_views(
    padded: np.ndarray,
    views: np.ndarray,
    positions: np.ndarray,
    line: np.ndarray,
    lefts: np.ndarray,
    canvases: np.ndarray,
) -> None:
    """Fill the interior of each canvas by bilinear interpolation.

    padded : (n, h + 2, w + 2) images with a border of zeros.
    views : (n, 5) centre row, centre column, height, width and slant of the window to sample.
    positions : (n, 2, CANVAS_SIDE) coordinates of the canvas's rows and columns in the view, in [-0.5, 0.5].
    line, lefts : work arrays of w + 2 float32 and of CANVAS_SIDE uint32.
    canvases : (n, CANVAS_SIDE + 2, CANVAS_SIDE + 2) output.
    """
    n_images, height, width = padded.shape
    max_y, max_x = np.float32(height - 1.001), np.float32(width - 1.001)
    # The integer indices are clamped too, because NaN passes a floating-point clamp.
    max_top, max_left = np.uint32(height - 2), np.uint32(width - 2)
    for i in range(n_images):
        for r in range(_SIDE):
            row_offset = positions[i, 0, r] * views[i, 2]
            y = np.minimum(np.maximum(views[i, 0] + row_offset + _ONE, _ZERO), max_y)
            top = np.minimum(np.uint32(y), max_top)
            y -= np.float32(top)
            for c in range(width):
                line[c] = padded[i, top, c] + y * (padded[i, top + np.uint32(1), c] - padded[i, top, c])
            start, view_width = views[i, 1] + views[i, 4] * row_offset + _ONE, views[i, 3]
            # The arithmetic vectorizes only in a loop that is separate from the indexed loads.
            for c in range(len(lefts)):
                x = np.minimum(np.maximum(start + positions[i, 1, c] * view_width, _ZERO), max_x)
                lefts[c] = np.minimum(np.uint32(np.int32(x)), max_left)
                canvases[i, r + 1, c + 1] = x - np.float32(np.int32(x))
            for c in range(len(lefts)):
                left, right = line[lefts[c]], line[lefts[c] + np.uint32(1)]
                canvases[i, r + 1, c + 1] = left + canvases[i, r + 1, c + 1] * (right - left)


@compile_kernel
def invert_distributions(densities: np.ndarray, positions: np.ndarray) -> None:
    """Write evenly spaced quantiles of each row's piecewise constant density on [-0.5, 0.5]."""
    n_rows, n_cells = densities.shape
    for i in range(n_rows):
        cell = 0
        cumulative = 0.0
        for k in range(n_cells):
            quantile = (k + 0.5) / _SIDE
            while cell < _SIDE - 1 and cumulative + densities[i, cell] < quantile:
                cumulative += densities[i, cell]
                cell += 1
            positions[i, k] = (cell + (quantile - cumulative) / densities[i, cell]) / _SIDE - 0.5


@compile_kernel
def pool_directions(
    canvases: np.ndarray,
    normals: np.ndarray,
    weights: np.ndarray,
    bands: np.ndarray,
    dx: np.ndarray,
    dy: np.ndarray,
    components: np.ndarray,
    pooled: np.ndarray,
) -> None:
    """Decompose each Sobel gradient into its two nearest directions, and pool each direction over the rows.

    Directions are processed in pairs, because a SIMD vector holds two rows of the canvas.

    normals : (4 * n_pairs, 2 * CANVAS_SIDE) inward normals, x then y, of the previous and next direction.
    weights : (grid, CANVAS_SIDE) pooling weights of the rows.
    bands : (grid, 2) start and stop of the nonzero weights.
    dx, dy, components : padded work matrices of shape (CANVAS_SIDE, 2 * CANVAS_SIDE).
    pooled : padded (n * grid, n_pairs * 2 * CANVAS_SIDE) output.
    """
    two = np.float32(2)
    grid, side = weights.shape
    for i in range(canvases.shape[0]):
        for r in range(side):
            for c in range(side):
                falling = canvases[i, r + 2, c + 2] - canvases[i, r, c]
                rising = canvases[i, r, c + 2] - canvases[i, r + 2, c]
                across = canvases[i, r + 1, c + 2] - canvases[i, r + 1, c]
                down = canvases[i, r + 2, c + 1] - canvases[i, r, c + 1]
                dx[r, c] = dx[r, _SIDE + c] = falling + rising + two * across
                dy[r, c] = dy[r, _SIDE + c] = falling - rising + two * down
        for pair in range(normals.shape[0] // 4):
            for r in range(side):
                # A direction's component is the gradient's depth inside the sector between its neighbours.
                x, y = load(dx, r, 0), load(dy, r, 0)
                to_previous = x * load(normals, 4 * pair, 0) + y * load(normals, 4 * pair + 1, 0)
                to_next = x * load(normals, 4 * pair + 2, 0) + y * load(normals, 4 * pair + 3, 0)
                component = select_greater(to_previous, to_next, to_next, to_previous)
                store(components, r, 0, select_greater(component, 0, component, 0))
            for cell in range(grid):
                total = combine_rows(weights, cell, bands[cell, 0], bands[cell, 1], components, np.intp(0))
                store(pooled, i * grid + cell, pair * 2 * _SIDE, total)
