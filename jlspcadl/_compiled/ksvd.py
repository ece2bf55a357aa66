"""The dictionary update of a K-SVD sweep. Signals, dictionaries and residuals are padded matrices."""

import numpy as np

from jlspcadl._compiled import simd
from jlspcadl._compiled.simd import compile_inline, compile_kernel, compute_dot, load, store


@compile_inline
def _compute_residuals(
    signals: np.ndarray,
    dictionary: np.ndarray,
    atoms: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    residuals: np.ndarray,
) -> None:
    for signal in range(len(signals)):
        for column in range(0, signals.shape[1], simd.get_lane_count(signals)):
            residual = load(signals, signal, column)
            for i in range(sizes[signal]):
                residual = residual - weights[signal, i] * load(dictionary, atoms[signal, i], column)
            store(residuals, signal, column, residual)


@compile_inline
def _group_by_atom(
    atoms: np.ndarray, weights: np.ndarray, sizes: np.ndarray, n_atoms: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Convert codes to CSC order. Return each atom's end offset, and each entry's signal and weight."""
    offsets = np.zeros(n_atoms + 1, np.intp)
    for signal in range(len(sizes)):
        for i in range(sizes[signal]):
            offsets[atoms[signal, i] + 1] += 1
    for atom in range(n_atoms):
        offsets[atom + 1] += offsets[atom]
    indices = np.empty(offsets[-1], np.intp)
    values = np.empty(offsets[-1], weights.dtype)
    for signal in range(len(sizes)):
        for i in range(sizes[signal]):
            atom = atoms[signal, i]
            indices[offsets[atom]], values[offsets[atom]] = signal, weights[signal, i]
            offsets[atom] += 1
    return offsets, indices, values


@compile_kernel
def refit_atoms(
    residuals: np.ndarray,
    signals: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    atoms: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    energies: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Update each atom and its weights by one power iteration over the signals that use it.

    residuals : scratch matrix with the shape of `signals`.
    old, new : the dictionary, and a copy of it that is updated in place.
    atoms, weights, sizes : the codes, as `run_batch_omp` writes them.
    energies : output, each atom's sum of squared weights before the update.
    errors : output, each signal's squared residual norm after the update.
    """
    _compute_residuals(signals, old, atoms, weights, sizes, residuals)
    stops, indices, values = _group_by_atom(atoms, weights, sizes, len(old))
    columns = range(0, old.shape[1], simd.get_lane_count(old))
    for atom in range(len(old)):
        nonzeros = range(stops[atom - 1] if atom else 0, stops[atom])
        energy = 0.0
        for k in nonzeros:
            energy += np.float64(values[k]) ** 2
        energies[atom] = energy
        if energy == 0:
            continue
        for column in columns:
            total = load(new, atom, column)
            for k in nonzeros:
                total = total + values[k] / energy * load(residuals, indices[k], column)
            store(new, atom, column, total)
        scale = 1 / np.sqrt(compute_dot(new, atom, new, atom))
        for column in columns:
            store(new, atom, column, scale * load(new, atom, column))
        cosine = compute_dot(old, atom, new, atom)
        for k in nonzeros:
            signal, old_weight = indices[k], values[k]
            new_weight = compute_dot(residuals, signal, new, atom) + old_weight * cosine
            for column in columns:
                change = old_weight * load(old, atom, column) - new_weight * load(new, atom, column)
                store(residuals, signal, column, load(residuals, signal, column) + change)
    for signal in range(len(signals)):
        errors[signal] = compute_dot(residuals, signal, residuals, signal)
