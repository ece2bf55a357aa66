"""Sparse coding of signals over a fixed dictionary."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, vstack

from jlspcadl._compiled.rearrange import pack_csr
from jlspcadl._core.arguments import check_feature_counts, check_matrix, check_noise_variance, check_sparsity
from jlspcadl._core.blocks import split_signal_blocks
from jlspcadl._core.parallel import map_in_order, use_threads
from jlspcadl._core.rowwise import normalize_rows
from jlspcadl.errors import InputError
from jlspcadl.sparse.msbl import msbl
from jlspcadl.sparse.stack import StackCoder

METHODS = ("omp", "sbl", "msbl")
MSBL_ITERATIONS = 50


class PreparedCoder:
    """Sparse coder that precomputes a dictionary's Gram matrix, to encode many batches.

    The Gram matrix is limited to 512 MiB: 11,585 atoms in float32, or 8,192 in float64. With more atoms, OMP
    uses a slower algorithm that needs no Gram matrix, and SBL raises `InputError`.

    Parameters
    ----------
    dictionary : array-like of shape (n_atoms, n_features)
        Atoms of any norm. Computation and codes are float32 if the dictionary is, and otherwise float64.
    method : {"omp", "sbl", "msbl"}, default="omp"
        The coding algorithm; see `sparse_encode`.
    n_nonzero_coefs : int, default=None
        Maximum number of atoms per code. None means `n_features // 10` (from 1 to `n_atoms`) for OMP, and no
        limit for SBL. It must be None for M-SBL.
    noise_variance : float, default=None
        Noise variance σ² per signal element. M-SBL requires it, SBL estimates it per signal if it is None,
        and it must be None for OMP.
    n_jobs : int, default=None
        Number of threads that compute the Gram matrix. None uses all cores.

    Examples
    --------
    >>> coder = PreparedCoder(np.eye(3), "omp", n_nonzero_coefs=1)
    >>> coder.encode([[1.0, 5.0, 0.0]]).toarray()
    array([[0., 5., 0.]])
    """

    def __init__(
        self,
        dictionary: ArrayLike,
        method: str = "omp",
        *,
        n_nonzero_coefs: int | None = None,
        noise_variance: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.noise_variance = noise_variance
        self.atoms, self.atom_norms = normalize_rows(check_matrix(dictionary, "dictionary"))
        n_atoms, n_features = self.atoms.shape
        if method not in METHODS:
            raise InputError(f"method is {method!r}; choose one of {', '.join(METHODS)}.")
        if method == "omp" and noise_variance is not None:
            raise InputError(f"OMP takes no noise_variance ({noise_variance}); omit it or use method='sbl'.")
        if method == "msbl" and n_nonzero_coefs is not None:
            raise InputError("M-SBL takes no n_nonzero_coefs; increase noise_variance for fewer atoms.")
        if method == "msbl" or noise_variance is not None:
            check_noise_variance(noise_variance)
        if n_nonzero_coefs is None:
            n_nonzero_coefs = max(1, min(n_atoms, n_features // 10 if method == "omp" else n_features))
        sparsity = check_sparsity(n_nonzero_coefs, n_atoms)
        if method != "msbl":
            with use_threads(n_jobs):
                self._stack_coder = StackCoder(self.atoms[None], method, sparsity, noise_variance)

    def encode(self, X: ArrayLike, n_jobs: int | None = None) -> csr_matrix:
        """Compute the sparse code of each row of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Signals to encode.
        n_jobs : int, default=None
            Number of threads. None uses all cores. The result does not depend on it.

        Returns
        -------
        codes : csr_matrix of shape (n_samples, n_atoms)
            Codes such that `codes @ dictionary` approximates `X`.
        """
        signals = check_matrix(X, "X", self.atoms.dtype)
        check_feature_counts(signals, self.atoms, "X")
        with use_threads(n_jobs):
            return self._encode_validated(signals)

    def _encode_validated(self, signals: np.ndarray) -> csr_matrix:
        shape = (len(signals), len(self.atoms))
        if len(signals) == 0:
            return csr_matrix(shape, dtype=signals.dtype)
        if self.method == "msbl":
            noise = check_noise_variance(self.noise_variance)
            prior = msbl(self.atoms, None, noise, rows=signals, n_iter=MSBL_ITERATIONS, update="mackay")
            coder = prior.coder.T / self.atom_norms
            blocks = split_signal_blocks(len(signals))
            return vstack([csr_matrix(signals[block] @ coder) for block in blocks], "csr")
        data, indices, indptr = self.encode_unchecked(signals)
        return csr_matrix((data / self.atom_norms.take(indices), indices, indptr), shape)

    def encode_unchecked(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute OMP or SBL codes over the normalized atoms, without validating the input.

        Parameters
        ----------
        signals : ndarray of shape (n_samples, n_features)
            At least one finite signal, in the dictionary's dtype.

        Returns
        -------
        data, indices, indptr : ndarray
            The arrays of a CSR matrix of shape (n_samples, n_atoms).
        """
        blocks = [signals[block] for block in split_signal_blocks(len(signals))]
        data, indices, sizes = zip(*map_in_order(self._encode_block, blocks), strict=True)
        return np.concatenate(data), np.concatenate(indices), np.concatenate([[0], *sizes]).cumsum()

    def _encode_block(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        atoms, weights, sizes = (array[0] for array in self._stack_coder(signals[None]))
        data, indices = np.empty(sizes.sum(), weights.dtype), np.empty(sizes.sum(), atoms.dtype)
        pack_csr(atoms, weights, sizes, indices, data)
        return data, indices, sizes


def sparse_encode(
    X: ArrayLike,
    dictionary: ArrayLike,
    method: str = "omp",
    *,
    n_nonzero_coefs: int | None = None,
    noise_variance: float | None = None,
    n_jobs: int | None = None,
) -> csr_matrix:
    """Approximate each row of `X` by a linear combination of a few atoms.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Signals to encode. float32 input is processed in float32, and other types in float64.
    dictionary : array-like of shape (n_atoms, n_features)
        Atoms of any norm.
    method : {"omp", "sbl", "msbl"}, default="omp"
        The coding algorithm.

        - "omp": orthogonal matching pursuit, like scikit-learn's `orthogonal_mp` on normalized atoms. It
          stops early when the residual is only rounding error.
        - "sbl": sparse Bayesian learning per signal (Tipping and Faul, 2003). It stops when no step increases
          the log evidence by 0.001, or after 50 steps per allowed atom. Prior variances are limited to
          10⁵ σ², which shrinks a noiseless code by about one part in 10⁵.
        - "msbl": M-SBL, with one prior variance per atom shared by all signals (50 MacKay updates). Each code
          depends on the whole batch, so do not pass test samples grouped by class.
    n_nonzero_coefs : int, default=None
        Maximum number of atoms per code. None means `n_features // 10` (from 1 to `n_atoms`) for OMP, and no
        limit for SBL, which is slow with many active atoms. It must be None for M-SBL.
    noise_variance : float, default=None
        Noise variance σ² per signal element. M-SBL requires it, and it must be None for OMP. If it is None,
        SBL estimates it per signal, and adds only atoms that explain `2 ln(n_atoms)` times more than noise.
    n_jobs : int, default=None
        Number of threads. None uses all cores. The result does not depend on it.

    Returns
    -------
    codes : csr_matrix of shape (n_samples, n_atoms)
        Codes such that `codes @ dictionary` approximates `X`.

    Raises
    ------
    InputError
        If an input is not a finite matrix, the feature counts differ, `n_nonzero_coefs` exceeds `n_atoms`, or
        a parameter does not apply to `method`.

    Examples
    --------
    >>> sparse_encode([[2.0, 0.0, 3.0]], np.diag([1, 10, 0.1]), n_nonzero_coefs=2).toarray()
    array([[ 2.,  0., 30.]])
    """
    signals = check_matrix(X, "X")
    atoms = check_matrix(dictionary, "dictionary", signals.dtype)
    check_feature_counts(signals, atoms, "X")
    with use_threads(n_jobs):
        coder = PreparedCoder(atoms, method, n_nonzero_coefs=n_nonzero_coefs, noise_variance=noise_variance)
        return coder._encode_validated(signals)
