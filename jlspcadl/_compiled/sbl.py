"""Sparse Bayesian learning by sequential marginal likelihood maximization (Tipping and Faul, 2003).

All quantities are scaled by the noise variance, so that the Gram matrix is used unchanged: `ridge` is σ²α,
`covariance` is Σ / σ², and the sparsity and quality factors are σ²S and σ²Q. A gain is twice the increase in
log evidence. A slot is an index into the active set.
"""

from typing import Any

import numpy as np

from jlspcadl._compiled import simd
from jlspcadl._compiled.simd import allocate_workspace, compile_inline, compile_kernel, load, store

MIN_GAIN = 2e-3
STEPS_PER_ATOM = 50
MAX_NOISE_ITERATIONS = 20
NOISE_TOLERANCE = 0.05
# A sparsity factor below this multiple of the machine epsilon is rounding error.
MIN_SPARSITY_EPS = 256
# Keeps the posterior well conditioned for rank-one updates when atoms are nearly dependent.
MIN_RIDGE = 1e-5
# The sparsity factor of an active atom, so large that the atom is not added again.
ACTIVE_SENTINEL = 1e15
SPARSITY, QUALITY, RATIO = range(3)

type Posterior = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The mean, covariance and ridge of the active atoms."""


@compile_inline
def _find_best_update(posterior: Posterior, size: int, noise: float, min_gain: float) -> tuple[int, float]:
    """Return the slot with the best re-estimation or deletion, or -1, and its new ridge (0 to delete)."""
    mean, covariance, ridge = posterior
    best_slot, best_ridge = -1, 0.0
    for slot in range(size):
        precision = 1 / covariance[slot, slot]
        sparsity = max(precision - ridge[slot], 1e-12 * precision)
        ratio = (mean[0, slot] * precision) ** 2 / (noise * sparsity)
        shrinkage = ridge[slot] * covariance[slot, slot]
        fit = ratio * shrinkage
        if ratio <= 1:
            new_ridge = 0.0
            gain = MIN_GAIN - np.log(shrinkage) - ratio + fit
        elif (fit - 1) ** 2 > 2 * min(fit, 1.0) * min_gain:  # This bound avoids most logarithms.
            new_ridge = max(sparsity / (ratio - 1), MIN_RIDGE)
            new_shrinkage = new_ridge / (new_ridge + sparsity)
            change = (ridge[slot] - new_ridge) * sparsity / (precision * (new_ridge + sparsity))
            gain = np.log(new_shrinkage / shrinkage) + ratio * change
        else:
            continue
        if gain > min_gain:
            best_slot, best_ridge = slot, new_ridge
            min_gain = gain
    return best_slot, best_ridge


@compile_inline
def _update_factors(
    factors: np.ndarray, gram: np.ndarray, active: np.ndarray, direction: np.ndarray, kappa: float, mu: float
) -> int:
    """Apply a rank-one update to all atoms' factors, and return the best atom to add next."""
    min_sparsity = MIN_SPARSITY_EPS * np.finfo(gram.dtype).eps
    newest = active[-1] if len(active) else 0
    maximum = simd.NO_MAXIMUM
    for column in range(0, gram.shape[1], simd.get_lane_count(gram)):
        simd.prefetch(gram, newest, column + simd.PREFETCH_DISTANCE)
        effect = 0 * simd.get_lane_indices(gram)
        for i in range(len(active)):
            effect = effect + direction[0, i] * load(gram, active[i], column)
        sparsity = load(factors, SPARSITY, column) + kappa * effect * effect
        quality = load(factors, QUALITY, column) + kappa * mu * effect
        store(factors, SPARSITY, column, sparsity)
        store(factors, QUALITY, column, quality)
        # The factors of an atom in the span of the active atoms are only rounding error.
        ratio = simd.select_greater(sparsity, min_sparsity, quality * quality / sparsity, 0)
        store(factors, RATIO, column, ratio)
        maximum = simd.update_maximum(maximum, ratio, column)
    return simd.find_argmax(maximum, load(factors, RATIO, maximum[1]), len(gram))


@compile_kernel
def _maximize_evidence(
    factors: np.ndarray,
    gram: np.ndarray,
    noise: float,
    min_ratio: float,
    active: np.ndarray,
    posterior: Posterior,
    direction: np.ndarray,
) -> int:
    """Starting from an empty active set, take greedy steps until none has a gain. Return the set's size."""
    mean, covariance, ridge = posterior
    min_sparsity = MIN_SPARSITY_EPS * np.finfo(gram.dtype).eps
    size: Any = np.intp(0)  # Numba would compile the helpers a second time for the literal 0.
    atom = _update_factors(factors, gram, active[:size], direction, 0.0, 0.0)
    for _ in range(STEPS_PER_ATOM * len(active)):
        sparsity, quality = np.float64(factors[SPARSITY, atom]), np.float64(factors[QUALITY, atom])
        ratio = quality * quality / (noise * sparsity) if min_sparsity < sparsity < 2 else 0.0
        addition_gain = initial_ridge = 0.0
        if ratio > min_ratio and size < len(active):
            initial_ridge = max(sparsity / (ratio - 1), MIN_RIDGE)
            shrinkage = initial_ridge / (initial_ridge + sparsity)
            addition_gain = np.log(shrinkage) + ratio * (1 - shrinkage)
        slot, new_ridge = _find_best_update(posterior, size, noise, max(addition_gain, MIN_GAIN))
        if slot >= 0:
            for column in range(0, size, simd.get_lane_count(direction)):
                store(direction, 0, column, load(covariance, slot, column))
            variance, mu = direction[0, slot], mean[0, slot]
            change = new_ridge - ridge[slot]
            kappa = change / (1 + change * variance) if new_ridge else 1 / variance
            if not new_ridge:
                # The update below converts these to the factors of an inactive atom.
                factors[SPARSITY, active[slot]] = ridge[slot] * (1 - ridge[slot] * variance)
                factors[QUALITY, active[slot]] = ridge[slot] * mu
        elif addition_gain > MIN_GAIN:
            slot, new_ridge = size, initial_ridge
            for i in range(size):
                direction[1, i] = gram[active[i], atom]
            simd.multiply_vector_matrix(direction[1:], covariance, size, direction)
            size += 1
            for i in range(size):
                covariance[slot, i] = covariance[i, slot] = 0.0
            active[slot] = atom
            direction[0, slot] = -1.0
            mean[0, slot] = 0.0
            kappa, mu = -1 / (new_ridge + sparsity), -quality
            factors[SPARSITY, atom] = ACTIVE_SENTINEL
        else:
            break

        # Addition, re-estimation and deletion are the same rank-one update, with the paper's κ and μ.
        ridge[slot] = new_ridge
        for column in range(0, size, simd.get_lane_count(direction)):
            scaled = kappa * load(direction, 0, column)
            store(mean, 0, column, load(mean, 0, column) - mu * scaled)
            for i in range(size):
                store(covariance, i, column, load(covariance, i, column) - direction[0, i] * scaled)
        atom = _update_factors(factors, gram, active[:size], direction, kappa, mu)

        if not new_ridge:
            size -= 1
            active[slot], mean[0, slot], ridge[slot] = active[size], mean[0, size], ridge[size]
            for i in range(size + 1):
                covariance[slot, i] = covariance[size, i]
            for i in range(size):
                covariance[i, slot] = covariance[i, size]
    return size


@compile_kernel
def run_batch_sbl(
    factors: np.ndarray,
    noise_dimensions: int,
    correlations: np.ndarray,
    gram: np.ndarray,
    noise_variances: np.ndarray,
    atoms: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Encode unit-norm signals from their correlations with unit-norm atoms, like `run_batch_omp`.

    factors : padded scratch matrix with three rows.
    noise_dimensions : 0 to keep `noise_variances` fixed, or the signals' length to use them as initial
        estimates. A new atom must then explain more than the best of K atoms would explain of pure noise;
        otherwise an overcomplete dictionary fits the noise and the estimate converges to 0.
    """
    max_size = atoms.shape[1]
    min_ratio = max(1.0, 2 * np.log(len(gram))) if noise_dimensions else 1.0
    # With less noise, atoms would be added to fit rounding error or the shrinkage from MIN_RIDGE.
    min_noise = max(np.finfo(gram.dtype).eps, 10 * MIN_RIDGE**2)
    mean = allocate_workspace(1, max_size)
    covariance = allocate_workspace(max_size, max_size)
    ridge = allocate_workspace(1, max_size)[0]
    posterior = (mean, covariance, ridge)
    direction = allocate_workspace(2, max_size)
    for signal in range(len(correlations)):
        active = atoms[signal]
        noise = max(noise_variances[signal], min_noise)
        for _ in range(MAX_NOISE_ITERATIONS):
            for column in range(0, gram.shape[1], simd.get_lane_count(gram)):
                store(factors, SPARSITY, column, 1)
                store(factors, QUALITY, column, load(correlations, signal, column))
            size = _maximize_evidence(factors, gram, noise, min_ratio, active, posterior, direction)
            if not noise_dimensions:
                break
            residual = 1.0
            degrees_of_freedom = float(noise_dimensions)
            for i in range(size):
                residual -= mean[0, i] * (correlations[signal, active[i]] + ridge[i] * mean[0, i])
                degrees_of_freedom -= 1 - ridge[i] * covariance[i, i]
            previous, noise = noise, max(residual / max(degrees_of_freedom, 1.0), min_noise)
            if abs(noise - previous) < NOISE_TOLERANCE * previous:
                break
        sizes[signal] = size
        for i in range(size):
            weights[signal, i] = mean[0, i]
