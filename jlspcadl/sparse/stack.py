"""OMP and SBL over a stack of dictionaries, each with its own signals.

Stacking amortizes the Python overhead of many small problems. A single dictionary is a stack of length 1.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jlspcadl._compiled.omp import ZERO_TOLERANCE_EPS, run_batch_omp
from jlspcadl._compiled.rearrange import mirror_lower_triangle
from jlspcadl._compiled.sbl import run_batch_sbl
from jlspcadl._compiled.simd import allocate_padded
from jlspcadl._core.blocks import MAX_GRAM_BYTES, split_signal_blocks
from jlspcadl._core.parallel import run_on_threads
from jlspcadl._core.rowwise import compute_squared_norms, normalize_rows
from jlspcadl.errors import InputError

TILE_ATOMS = 4096
# The initial noise estimate, as a fraction of a signal's energy.
INITIAL_NOISE_FRACTION = 0.1


class Codes(NamedTuple):
    """A code is the first `sizes[group, signal]` elements of `atoms[group, signal]` and of its `weights`."""

    atoms: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray


class StackCoder:
    """Encodes (n_groups, n, p) signals over (n_groups, K, p) unit-norm atoms, without validating them."""

    def __init__(
        self, atoms: np.ndarray, method: str, sparsity: int, noise_variance: float | None = None
    ) -> None:
        self.atoms = atoms
        self.method = method
        self.noise_variance = noise_variance
        self.sparsity = min(sparsity, *atoms.shape[1:])
        n_groups, n_atoms, _ = atoms.shape
        self.grams = None
        if n_atoms <= (limit := int((MAX_GRAM_BYTES / atoms.itemsize) ** 0.5)):
            self.grams = allocate_padded((n_groups, n_atoms, n_atoms), atoms.dtype)
            run_on_threads(partial(_fill_gram_strip, self.grams, atoms), split_signal_blocks(n_atoms))
        elif method == "sbl":
            raise InputError(f"SBL supports at most {limit:,} {atoms.dtype} atoms, got {n_atoms:,}; use OMP.")

    def __call__(self, signals: np.ndarray) -> Codes:
        shape = (*signals.shape[:2], self.sparsity)
        codes = Codes(np.empty(shape, np.int32), np.zeros(shape, signals.dtype), np.zeros(shape[:2], np.intp))
        if self.grams is None:
            for group in zip(signals, self.atoms, *codes, strict=True):
                _run_omp_without_gram(*group)
        elif self.method == "omp":
            # The extra vector keeps a power-of-two row stride from mapping all rows to the same cache sets.
            basis = allocate_padded((self.sparsity, self.grams.shape[2] + 1), signals.dtype)
            for group in zip(self._compute_correlations(signals), self.grams, *codes, strict=True):
                run_batch_omp(basis, *group)
        else:
            signals, norms = normalize_rows(signals)
            if self.noise_variance is None:
                variances = np.full(norms.shape, INITIAL_NOISE_FRACTION / signals.shape[2])
            else:
                variances = self.noise_variance / norms.astype(np.float64) ** 2
            factors = allocate_padded((3, self.grams.shape[1]), signals.dtype)
            for group in zip(self._compute_correlations(signals), self.grams, variances, *codes, strict=True):
                run_batch_sbl(factors, signals.shape[2] if self.noise_variance is None else 0, *group)
            codes.weights[:] *= norms[..., None]
        return codes

    def _compute_correlations(self, signals: np.ndarray) -> np.ndarray:
        n_atoms = self.atoms.shape[1]
        correlations = allocate_padded((*signals.shape[:2], n_atoms), signals.dtype)
        np.matmul(signals, self.atoms.mT, out=correlations[..., :n_atoms])
        return correlations


def _fill_gram_strip(grams: np.ndarray, atoms: np.ndarray, rows: slice) -> None:
    """Compute `rows` of the Gram matrices up to the diagonal, and mirror them."""
    np.matmul(atoms[:, rows], atoms[:, rows].mT, out=grams[:, rows, rows])
    if rows.start:
        np.matmul(atoms[:, rows], atoms[:, : rows.start].mT, out=grams[:, rows, : rows.start])
        for gram in grams:
            mirror_lower_triangle(gram, rows.start, rows.stop)


def _run_omp_without_gram(
    signals: np.ndarray, dictionary: np.ndarray, atoms: np.ndarray, weights: np.ndarray, sizes: np.ndarray
) -> None:
    """Encode like `run_batch_omp`, but multiply the residuals by the whole dictionary at each step."""
    n_signals, sparsity = atoms.shape
    tolerance = ZERO_TOLERANCE_EPS * np.finfo(signals.dtype).eps
    thresholds = tolerance * np.sqrt(compute_squared_norms(signals))
    residuals = signals.copy()
    # An incremental Gram–Schmidt QR factorization of each signal's selected atoms.
    basis = np.zeros((n_signals, sparsity, signals.shape[1]), signals.dtype)
    triangle = np.tile(np.eye(sparsity), (n_signals, 1, 1))
    coordinates = np.zeros((n_signals, sparsity, 1))
    active = np.arange(n_signals)
    for size in range(sparsity):
        selected = _find_best_atoms(residuals[active], dictionary)
        directions = dictionary[selected]
        active_basis = basis[active, :size]
        overlaps = np.vecdot(active_basis, directions[:, None])
        directions -= (overlaps[:, None] @ active_basis)[:, 0]
        pivots = compute_squared_norms(directions)
        correlations = np.vecdot(residuals[active], directions)
        mask = (pivots > tolerance) & (np.abs(correlations) > thresholds[active])
        active = active[mask]
        norms = np.sqrt(pivots[mask])
        atoms[active, size] = selected[mask]
        basis[active, size] = directions[mask] / norms[:, None]
        triangle[active, : size + 1, size] = np.column_stack([overlaps[mask], norms])
        sizes[active] += 1
        coordinates[active, size, 0] = correlations[mask] / norms
        residuals[active] -= coordinates[active, size] * basis[active, size]
    weights[:] = np.linalg.solve(triangle, coordinates)[..., 0]


def _find_best_atoms(residuals: np.ndarray, dictionary: np.ndarray) -> np.ndarray:
    """Return the index of the atom with the maximum absolute correlation with each residual."""
    indices = np.zeros(len(residuals), np.intp)
    maxima = np.zeros(len(residuals), residuals.dtype)
    for start in range(0, len(dictionary), TILE_ATOMS):
        scores = residuals @ dictionary[start : start + TILE_ATOMS].T
        columns = np.abs(scores, out=scores).argmax(axis=1)
        tile_maxima = scores[np.arange(len(scores)), columns]
        is_better = tile_maxima > maxima
        indices[is_better], maxima[is_better] = start + columns[is_better], tile_maxima[is_better]
    return indices
