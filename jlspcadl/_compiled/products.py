"""Float32 matrix products that round each row alike. BLAS rounding depends on a row's index in the matrix."""

from typing import Any

import numpy as np

from jlspcadl._compiled.simd import (
    VECTOR_BYTES,
    compile_inline,
    compile_kernel,
    copy_padded,
    get_lane_indices,
    load,
    store,
)

LANES = VECTOR_BYTES // 4
# This many rows of a panel stay in the L1 cache.
TILE_ROWS = 64


def pack_panels(matrix: np.ndarray) -> np.ndarray:
    """Split `matrix` into zero-padded panels of `LANES` columns, and stack them vertically."""
    padded = copy_padded(matrix.astype(np.float32, copy=False))
    return copy_padded(padded.reshape(len(matrix), -1, LANES).swapaxes(0, 1)).reshape(-1, LANES)


@compile_inline
def combine_rows(weights: np.ndarray, row: int, start: int, stop: int, panel: np.ndarray, offset: int) -> Any:
    """Return the vector `weights[row, start:stop] @ panel[start + offset : stop + offset]`."""
    total = np.float32(0) * get_lane_indices(panel)
    for k in range(start, stop):
        total = total + weights[row, np.uint64(k)] * load(panel, k + offset, 0)
    return total


@compile_kernel
def accumulate_products(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Add `rows @ matrix` to the padded matrix `out`, where `panels = pack_panels(matrix)`."""
    n_rows, length = rows.shape
    for column in range(0, out.shape[1], LANES):
        for start in range(0, length, TILE_ROWS):
            stop = np.minimum(start + TILE_ROWS, length)
            for i in range(n_rows):
                total = combine_rows(rows, i, start, stop, panels, column // LANES * length)
                store(out, i, column, load(out, i, column) + total)
