"""The patch coder: whitening, rectified products with the atoms, and pooling, fused per image."""

import numpy as np

from jlspcadl._compiled.products import LANES, combine_rows
from jlspcadl._compiled.simd import compile_kernel, load, reduce_sum, select_greater, store

PATCH_SIDE = 4
_MIN_NORM = np.float32(1e-12)


@compile_kernel
def pool_activations(
    maps: np.ndarray,
    norms: np.ndarray,
    whitener: np.ndarray,
    bias: np.ndarray,
    atoms: np.ndarray,
    weights: np.ndarray,
    whitened: np.ndarray,
    scratch: np.ndarray,
    pooled: np.ndarray,
) -> None:
    """Write each grid cell's weighted sum of `max(cosine, 0)² * norm` over the m × m patches of each image.

    maps : (n * side, side * n_channels), channels last, where side = m + PATCH_SIDE - 1.
    norms : (n, m * m) patch norms, which are overwritten.
    whitener, atoms : the panels of the (patch size, n_whitened) and (n_whitened, n_atoms) matrices.
    bias : padded (1, n_whitened) vector that is added to each whitened unit-norm patch.
    weights : (grid, m) pooling weights, for both rows and columns.
    whitened, scratch : padded work matrices of shape (m * m, n_whitened) and ((1 + grid) * m, LANES).
    pooled : padded (n * grid * grid, n_atoms) output.
    """
    grid, m = weights.shape
    zero = np.intp(0)  # A literal argument would compile `combine_rows` again.
    side = m + PATCH_SIDE - 1
    n_channels = maps.shape[1] // side
    length = PATCH_SIDE * n_channels
    n_whitened = atoms.shape[0] * LANES // pooled.shape[1]
    for i in range(norms.shape[0]):
        for column in range(0, whitened.shape[1], LANES):
            # One row of the patches at a time, so that its part of the whitener stays in the L1 cache.
            for dy in range(PATCH_SIDE):
                offset = (column // LANES * PATCH_SIDE + dy) * length
                for r in range(m):
                    row = i * side + r + dy
                    for c in range(m):
                        patch, left = r * m + c, c * n_channels
                        total = combine_rows(maps, row, left, left + length, whitener, offset - left)
                        total = total * (np.float32(1) / np.maximum(norms[i, patch], _MIN_NORM))
                        previous = load(whitened, patch, column) if dy else load(bias, 0, column)
                        store(whitened, patch, column, previous + total)
        for patch in range(m * m):
            squared_norm = _MIN_NORM * _MIN_NORM
            for column in range(0, whitened.shape[1], LANES):
                total = load(whitened, patch, column)
                squared_norm += reduce_sum(total * total)
            norms[i, patch] /= squared_norm
        for column in range(0, pooled.shape[1], LANES):
            offset = column // LANES * n_whitened
            for r in range(m):
                for c in range(m):
                    total = combine_rows(whitened, r * m + c, zero, n_whitened, atoms, offset)
                    total = select_greater(total, 0, total, 0)
                    store(scratch, c, 0, total * total * norms[i, r * m + c])
                for cell in range(grid):
                    store(scratch, (1 + cell) * m + r, 0, combine_rows(weights, cell, zero, m, scratch, zero))
            for cell in range(grid * grid):
                total = combine_rows(weights, cell // grid, zero, m, scratch, (1 + cell % grid) * m)
                store(pooled, i * grid * grid + cell, column, total)
