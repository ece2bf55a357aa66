"""The reconstruction error `‖z − D x‖²` and the medoid distance `‖x − m_c‖²` of each row and class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from jlspcadl._core.blocks import split_row_blocks
from jlspcadl.sparse.horseshoe import compute_horseshoe_codes
from jlspcadl.sparse.msbl import compute_posterior_coders

# A block of codes with this many elements fits in the CPU cache.
_BLOCK_ELEMENTS = 1 << 19
_BLOCK_CLASSES = 32
_HORSESHOE_CANDIDATES = 4

Distances = tuple[np.ndarray, np.ndarray]
"""Reconstruction errors and medoid distances, each with one row per sample and one column per class."""


@dataclass(frozen=True)
class ClassRule:
    """Encodes a row over each class's atoms as the posterior mean under that class's M-SBL prior."""

    atoms: np.ndarray
    """Shape (n_classes, n_atoms, n_components)."""
    variances: np.ndarray
    medoids: np.ndarray
    noise_variance: float
    has_class_residuals: ClassVar[bool] = True

    @cached_property
    def coders(self) -> np.ndarray:
        coders = np.empty_like(self.atoms)
        compute_coders = partial(compute_posterior_coders, noise_variance=self.noise_variance)
        for block in split_row_blocks(coders.shape, _BLOCK_CLASSES):
            coders[block] = compute_coders(self.atoms[block], self.variances[block])
        return coders

    @cached_property
    def _quadratic_forms(self) -> np.ndarray:
        """Q such that `‖z − D x‖² = ‖z‖² − xᵀQx`.

        It follows from `D z = (G + σ²Γ⁻¹) x` and avoids computing `D x`.
        """
        forms = self.atoms @ self.atoms.mT
        penalty = 2 * self.noise_variance / np.where(self.variances > 0, self.variances, np.inf)
        np.einsum("cii->ci", forms)[:] += penalty
        return forms

    def compute_distances(self, rows: np.ndarray) -> Distances:
        n_classes, n_atoms, n_components = self.coders.shape
        residuals, medoid_distances = np.empty((2, n_classes, len(rows)), rows.dtype)
        step = max(1, _BLOCK_ELEMENTS // (n_atoms * len(rows)))
        for block in (slice(start, start + step) for start in range(0, n_classes, step)):
            codes = (self.coders[block].reshape(-1, n_components) @ rows.T).reshape(-1, n_atoms, len(rows))
            residuals[block] = -np.einsum("can,can->cn", codes, self._quadratic_forms[block] @ codes)
            codes -= self.medoids[block, :, None]
            medoid_distances[block] = np.einsum("can,can->cn", codes, codes)
        return np.maximum(residuals + np.vecdot(rows, rows), 0).T, medoid_distances.T

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Return the codes that `compute_distances` uses, of shape (n_rows, n_classes, n_atoms)."""
        return np.tensordot(rows, self.coders, (1, 2))

    def compute_shortlist_distances(self, rows: np.ndarray, classes: np.ndarray) -> Distances:
        """Return `compute_distances` for each row's own `classes`, of shape (n_rows, shortlist_size)."""
        # Deferred, because importing numba takes longer than a prediction with few classes.
        from jlspcadl._compiled.shortlist import compute_candidate_distances

        rows = np.ascontiguousarray(rows)
        order = np.argsort(classes, axis=None)
        explained, medoid_distances = out = np.empty((2, *classes.shape), rows.dtype)
        compute_candidate_distances(
            rows, classes, order, self.coders, self._quadratic_forms, self.medoids, out
        )
        return np.maximum(np.vecdot(rows, rows)[:, None] - explained, 0), medoid_distances


class HorseshoeRule(ClassRule):
    """Re-encodes a row for its nearest classes under the horseshoe prior, which is too slow for all."""

    @cached_property
    def _grams(self) -> np.ndarray:
        return self.atoms @ self.atoms.mT

    def _encode_candidates(self, rows: np.ndarray, residuals: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each row's class of one rank in `residuals`, and its horseshoe code under that class."""
        for classes in np.argsort(residuals, axis=1, kind="stable")[:, :_HORSESHOE_CANDIDATES].T:
            correlations = np.vecdot(self.atoms[classes], rows[:, None])
            variances = self.variances[classes]
            yield (
                classes,
                compute_horseshoe_codes(self._grams[classes], correlations, variances, self.noise_variance),
            )

    def compute_distances(self, rows: np.ndarray) -> Distances:
        residuals, medoid_distances = super().compute_distances(rows)
        row_indices = np.arange(len(rows))
        for classes, codes in self._encode_candidates(rows, residuals):
            errors = rows - (codes[:, None] @ self.atoms[classes])[:, 0]
            residuals[row_indices, classes] = np.square(errors).sum(axis=1)
            medoid_distances[row_indices, classes] = np.square(codes - self.medoids[classes]).sum(axis=1)
        return residuals, medoid_distances

    def encode(self, rows: np.ndarray) -> np.ndarray:
        all_codes = super().encode(rows)
        for classes, codes in self._encode_candidates(rows, super().compute_distances(rows)[0]):
            all_codes[np.arange(len(rows)), classes] = codes
        return all_codes


CODE_PRIORS = {"gaussian": ClassRule, "horseshoe": HorseshoeRule}


@dataclass(frozen=True)
class SharedRule:
    """The literal rule of the paper: one SBL code per row, so all classes have the same residual."""

    atoms: np.ndarray
    """Shape (n_atoms, n_components)."""
    medoids: np.ndarray
    noise_variance: float
    n_nonzero_coefs: int
    has_class_residuals: ClassVar[bool] = False

    @cached_property
    def _coder(self) -> Any:
        from jlspcadl.sparse.encode import PreparedCoder

        return PreparedCoder(
            self.atoms, "sbl", noise_variance=self.noise_variance, n_nonzero_coefs=self.n_nonzero_coefs
        )

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self._coder.encode(rows, n_jobs=1).toarray()

    def compute_distances(self, rows: np.ndarray) -> Distances:
        codes = self._coder.encode(rows, n_jobs=1)
        errors = rows - codes @ self.atoms
        norms = np.asarray(codes.multiply(codes).sum(axis=1))
        distances = norms - 2 * (codes @ self.medoids.T) + np.vecdot(self.medoids, self.medoids)
        return np.broadcast_to(np.vecdot(errors, errors)[:, None], distances.shape), distances


Rule = ClassRule | SharedRule
