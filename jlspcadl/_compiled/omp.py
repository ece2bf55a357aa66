"""Orthogonal matching pursuit in the Gram domain (Rubinstein, Zibulevsky and Elad, 2008).

Gram–Schmidt orthogonalization of the selected atoms factorizes their Gram matrix as `L diag(pivots) Lᵀ`. A
step then needs no triangular solve, and reads only one row of the dictionary's Gram matrix.
"""

import numpy as np

from jlspcadl._compiled import simd
from jlspcadl._compiled.simd import compile_inline, compile_kernel, compute_abs, load, store

# Relative correlations and squared pivots below this multiple of the machine epsilon are treated as zero.
ZERO_TOLERANCE_EPS = 16


@compile_inline
def _back_substitute(factor: np.ndarray, size: int, values: np.ndarray) -> float:
    """Solve `Lᵀ x = values[:size]` in place and return `x @ x`. L is `factor` with a unit diagonal."""
    squared_norm = 0.0
    for row in range(size - 1, -1, -1):
        value = values[np.uintp(row)]
        squared_norm += value * value
        for i in range(row):
            values[i] -= value * factor[np.uintp(row), i]
    return squared_norm


@compile_kernel
def run_batch_omp(
    basis: np.ndarray,
    scores: np.ndarray,
    gram: np.ndarray,
    atoms: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Encode each signal over unit-norm atoms, stopping early when its residual is only rounding error.

    basis : padded scratch matrix, for each orthogonalized atom's correlations with all atoms.
    scores : padded correlations of the signals with the atoms. They are overwritten.
    gram : the padded Gram matrix.
    atoms, weights, sizes : output. A code is the first `sizes[signal]` elements of a row of `atoms` and of
        `weights`. `sizes` must be zero on entry.
    """
    max_size = atoms.shape[1]
    tolerance = ZERO_TOLERANCE_EPS * np.finfo(gram.dtype).eps
    columns = range(0, gram.shape[1], simd.get_lane_count(gram))
    factor = np.empty((max_size, max_size), gram.dtype)
    inverse_pivots = np.empty(max_size, gram.dtype)
    overlap = np.empty(max_size, gram.dtype)
    for signal in range(len(scores)):
        threshold = 0.0
        determinant = 1.0
        maximum = simd.NO_MAXIMUM
        for column in columns:
            maximum = simd.update_maximum(maximum, compute_abs(load(scores, signal, column)), column)
        for size in range(max_size):
            magnitudes = compute_abs(load(scores, signal, maximum[1]))
            atom = np.uintp(simd.find_argmax(maximum, magnitudes, len(gram)))
            score = scores[signal, atom]
            if abs(score) <= threshold:
                break
            pivot = gram[atom, atom]  # The atom's squared distance from the selected atoms' span.
            for i in range(size):
                factor[size, i] = basis[i, atom] * inverse_pivots[i]
                pivot -= factor[size, i] * basis[i, atom]
            determinant *= pivot
            # Reject an atom whose pivot is within its amplified rounding error. The amplification is at most
            # `e * pivot / determinant`, so a larger determinant makes the solve unnecessary.
            if determinant <= np.e * tolerance:
                for i in range(size):
                    overlap[i] = factor[size, i]
                if pivot <= tolerance * (1 + _back_substitute(factor, size, overlap)):
                    break

            inverse_pivots[size] = gram.dtype.type(1) / pivot
            weights[signal, size] = coordinate = score / pivot
            atoms[signal, size] = atom
            sizes[signal] = size + 1
            if size + 1 == max_size:
                break
            threshold = max(threshold, tolerance * abs(score))
            maximum = simd.NO_MAXIMUM
            for column in columns:
                simd.prefetch(gram, atom, column + simd.PREFETCH_DISTANCE)
                direction = load(gram, atom, column)
                for i in range(size):
                    direction = direction - factor[size, i] * load(basis, i, column)
                store(basis, size, column, direction)
                updated = load(scores, signal, column) - coordinate * direction
                store(scores, signal, column, updated)
                maximum = simd.update_maximum(maximum, compute_abs(updated), column)
        _back_substitute(factor, sizes[signal], weights[signal])
