"""Foreground segmentation of glyphs: background fitting, bounding boxes and resampling."""

import numpy as np

from jlspcadl._compiled.simd import compile_inline, compile_kernel

FIT_ITERATIONS = 4
N_TERMS = 6
TOP, BOTTOM, LEFT, RIGHT, AREA, PARENT = range(6)
# Pixels above this fraction of the peak form the connected components.
FOREGROUND_THRESHOLD = np.float32(0.35)
_ZERO = np.float32(0)


@compile_kernel
def fit_backgrounds(
    design: np.ndarray,
    values: np.ndarray,
    residuals: np.ndarray,
    system: np.ndarray,
    coefficients: np.ndarray,
    noises: np.ndarray,
) -> None:
    """Fit a quadratic surface to the darker pixels of each image, by iterated least squares.

    design : (N_TERMS + 1, m) terms 1, y, x, y², xy and x² of m pixels, and a work row.
    values, residuals : (n, m) pixel values, and their differences from the initial surface.
    system : (N_TERMS, N_TERMS + 1) work matrix.
    coefficients, noises : (n, N_TERMS) and (n,) outputs. Noise is the standard deviation of the residuals.
    """
    n_images, n_pixels = values.shape
    n_terms = system.shape[0]  # LLVM would unroll loops over N_TERMS, which is slow to compile.
    for image in range(n_images):
        for k in range(n_pixels):
            design[N_TERMS, k] = values[image, k]
        noise = _ZERO
        for iteration in range(FIT_ITERATIONS):
            for i in range(n_terms):
                for j in range(n_terms + 1):  # The matrix is symmetric, so sum only its upper triangle.
                    total = _ZERO
                    for k in range(n_pixels * (j >= i)):
                        is_background = residuals[image, k] <= noise + noise
                        total += design[i, k] * design[j, k] * np.float32(is_background)
                    system[i, j] = total if j >= i else system[j, i]
            for i in range(n_terms):
                # The quadratic terms are regularized most, so that the surface does not fit the foreground.
                ridge = 0.0 if i == 0 else 0.003 if i < 3 else 0.02 if iteration else 1.0
                system[i, i] += 1e-6 + ridge * system[0, 0]
            for i in range(n_terms):  # Gauss–Jordan elimination.
                for j in range(n_terms):
                    factor = (j != i) * system[j, i] / system[i, i]
                    for k in range(N_TERMS + 1):
                        system[j, k] -= factor * system[i, k]
            for i in range(n_terms):
                coefficients[image, i] = system[i, N_TERMS] / system[i, i]
            sum_squares = count = _ZERO
            for k in range(n_pixels):
                residual = design[N_TERMS, k]
                for i in range(N_TERMS):
                    residual -= coefficients[image, i] * design[i, k]
                residuals[image, k] = residual
                # Use only negative residuals, because those of the foreground are positive.
                sum_squares += np.minimum(residual, _ZERO) * residual
                count += np.float32(residual < _ZERO)
            noise = np.sqrt(sum_squares / (count + np.float32(1e-6)))
        noises[image] = noise


@compile_kernel
def sum_outlines(pixels: np.ndarray, width: int, is_interior: np.ndarray, sums: np.ndarray) -> None:
    """Write the (3, n) sums of the intensity (area), the gradient magnitude (perimeter) and its square.

    pixels : (n, h * width) flattened images, because short rows do not vectorize.
    is_interior : ((h - 1) * width,) mask of the pixels below the first row that have a left neighbour.
    """
    for i in range(pixels.shape[0]):
        area = perimeter = sum_squares = _ZERO
        for k in range(len(is_interior)):
            # Unsigned indices avoid the negative-index check, which would prevent vectorization.
            value = pixels[i, np.uint64(k + width)]
            dy, dx = value - pixels[i, k], value - pixels[i, np.uint64(k + width - 1)]
            weight = np.float32(is_interior[k])
            square = weight * (dy * dy + dx * dx)
            area += weight * value
            perimeter += np.sqrt(square)
            sum_squares += square
        sums[0, i], sums[1, i], sums[2, i] = area, perimeter, sum_squares


@compile_inline
def _find_root(runs: np.ndarray, run: int) -> int:
    while runs[run, PARENT] != run:
        runs[run, PARENT] = runs[runs[run, PARENT], PARENT]
        run = runs[run, PARENT]
    return run


@compile_inline
def _extend_box(runs: np.ndarray, box: int, run: int) -> None:
    for side in range(0, AREA, 2):
        runs[box, side] = np.minimum(runs[box, side], runs[run, side])
        runs[box, side + 1] = np.maximum(runs[box, side + 1], runs[run, side + 1])


@compile_kernel
def find_bounding_boxes(
    images: np.ndarray, stroke_widths: np.ndarray, runs: np.ndarray, boxes: np.ndarray
) -> None:
    """Write the top, bottom, left and right of the foreground, excluding speckle noise, unless it is empty.

    runs : work matrix of 6 columns, with a row per horizontal run of foreground.
    """
    n_images, height, width = images.shape
    for i in range(n_images):
        # Merge adjacent runs by union-find. The root of a component is its first run.
        n_runs = row_start = np.intp(0)
        for r in range(height):
            above, row_start = row_start, n_runs
            c = np.intp(0)
            while c < width:
                start = c
                while c < width and images[i, r, np.uint64(c)] > FOREGROUND_THRESHOLD:
                    c += 1
                if c > start:
                    runs[n_runs, TOP], runs[n_runs, BOTTOM], runs[n_runs, PARENT] = r, r + 1, n_runs
                    runs[n_runs, LEFT], runs[n_runs, RIGHT], runs[n_runs, AREA] = start, c, c - start
                    while above < row_start and runs[above, RIGHT] < start:
                        above += 1
                    for other in range(above, row_start):
                        if runs[other, LEFT] > c:
                            break
                        root_a, root_b = _find_root(runs, other), _find_root(runs, n_runs)
                        runs[np.maximum(root_a, root_b), PARENT] = np.minimum(root_a, root_b)
                    n_runs += 1
                c += 1
        box = np.intp(0)
        for run in range(n_runs):
            root = _find_root(runs, run)
            _extend_box(runs, root, run)
            area, runs[run, AREA] = runs[run, AREA], 0
            runs[root, AREA] += area
            # Start from the largest component. The first one wins a tie.
            if runs[root, AREA] + (root < box) > runs[box, AREA]:
                box = root
        if n_runs == 0:
            continue
        max_area = runs[box, AREA]
        min_area = np.minimum(0.25 * stroke_widths[i] * stroke_widths[i], 0.02 * max_area)
        # Dots and accents are small but close. The second pass adds those close to the first pass's box.
        for _ in range(2):
            for run in range(n_runs):
                if runs[run, AREA] <= min_area:
                    continue
                dy = np.maximum(runs[box, TOP] - runs[run, BOTTOM], runs[run, TOP] - runs[box, BOTTOM])
                dx = np.maximum(runs[box, LEFT] - runs[run, RIGHT], runs[run, LEFT] - runs[box, RIGHT])
                size = np.maximum(runs[box, BOTTOM] - runs[box, TOP], runs[box, RIGHT] - runs[box, LEFT])
                if runs[run, AREA] > 0.15 * max_area or np.maximum(dy, dx) < 0.4 * size:
                    _extend_box(runs, box, run)
        for side in range(AREA):
            boxes[i, side] = runs[box, side]


@compile_kernel
def resample_rows(
    images: np.ndarray, boxes: np.ndarray, origins: np.ndarray, steps: np.ndarray, transposed: np.ndarray
) -> None:
    """Resample the rows inside each box with a triangle filter, and add them to the columns of `transposed`.

    The output for image i starts at its row `origins[i]`, and one output row spans `steps[i]` rows.
    """
    for i in range(images.shape[0]):
        radius = np.maximum(steps[i], 1.0)
        for r in range(transposed.shape[2]):
            centre = origins[i] + (r + 0.5) * steps[i] - 0.5
            start = np.maximum(np.intp(np.floor(centre - radius)) + 1, boxes[i, TOP])
            for row in range(start, np.minimum(np.intp(np.ceil(centre + radius)), boxes[i, BOTTOM])):
                weight = np.float32((1 - abs(row - centre) / radius) / radius)
                for c in range(np.uint64(boxes[i, LEFT]), np.uint64(boxes[i, RIGHT])):
                    transposed[i, c, r] += weight * images[i, row, c]
