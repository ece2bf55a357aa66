"""Pass extreme values to the entry point of each compiled kernel. Run with NUMBA_BOUNDSCHECK=1.

An entry point may reject its input. An out-of-bounds access raises IndexError.
"""

import sys
from contextlib import suppress

import numpy as np

from jlspcadl import KSVD, ImageFeatures, InputError, sparse_encode
from jlspcadl._compiled.foreground import fit_backgrounds
from jlspcadl._compiled.gradients import pool_directions
from jlspcadl._compiled.ksvd import refit_atoms
from jlspcadl._compiled.omp import run_batch_omp
from jlspcadl._compiled.patches import pool_activations
from jlspcadl._compiled.products import accumulate_products
from jlspcadl._compiled.rearrange import mirror_lower_triangle, pack_csr
from jlspcadl._compiled.sbl import run_batch_sbl
from jlspcadl._compiled.shortlist import compute_candidate_distances
from jlspcadl._compiled.simd import allocate_padded
from jlspcadl._compiled.warp import interpolate_bilinear
from jlspcadl._compiled.waves import pool_windows
from jlspcadl._core.rowwise import argpartition_top_k
from jlspcadl.features.gradients import compute_views, extract_gradient_features
from jlspcadl.features.patches import PatchDictionary, compute_feature_maps, extract_patch_features
from jlspcadl.features.signals import fit_signal_scaler
from jlspcadl.features.waves import WaveDictionary, choose_banks, extract_wave_features

DTYPES = [np.dtype(code) for code in "?bBhHiIqQefdg"]


def get_extreme_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    limits = np.finfo(dtype)
    magnitudes = [
        limits.max,
        limits.max**0.5 / 16,
        limits.tiny,
        limits.tiny**0.5,
        limits.smallest_subnormal,
        0,
        1,
    ]
    return np.array([*magnitudes, *np.negative(magnitudes), np.inf, np.nan], dtype)


def make_extreme_array(rng, shape, dtype):
    """Return a constant, all-extreme, extremely scaled or single-outlier array."""
    ordinary = (5 * rng.random(shape)).astype(dtype)
    values = get_extreme_values(dtype)
    mask = np.arange(ordinary.size).reshape(shape) == rng.integers(ordinary.size)
    value = rng.choice(values)
    return [
        np.full(shape, value),
        rng.choice(values[np.isfinite(values)], shape),
        ordinary * value,
        np.where(mask, value, ordinary),
    ][rng.integers(4)]


def run_coders(rng, dtype):
    n_atoms, width = rng.choice([1, 2, 33, 65, 530]), rng.choice([1, 3, 70])
    signals = make_extreme_array(rng, (3, width), dtype)
    atoms = (
        make_extreme_array(rng, (n_atoms, width), dtype)
        if rng.random() < 0.5
        else rng.normal(size=(n_atoms, width))
    )
    method, noise = [("omp", None), ("sbl", None), ("sbl", 1e-300), ("sbl", 1e300)][rng.integers(4)]
    limit = min(n_atoms, rng.choice([1, 5, 40]))
    sparse_encode(signals, atoms, method, n_nonzero_coefs=limit, noise_variance=noise).check_format()


def run_ksvd(rng, dtype):
    signals = make_extreme_array(rng, (rng.choice([1, 12]), rng.choice([1, 9])), dtype)
    with suppress(ValueError):  # scikit-learn rejects NaN.
        KSVD(5, n_nonzero_coefs=3, coder=rng.choice(["omp", "sbl"]), max_iter=3).fit_transform(signals)


def run_image_features(rng, dtype):
    images = make_extreme_array(rng, (2, *rng.choice([1, 2, 7, 50], 2)), dtype)
    # These functions normally run after input validation, but must be memory-safe without it.
    extract_gradient_features(images.astype(np.float32), crop=bool(rng.integers(2)))
    views = compute_views(images.astype(np.float32), crop=True)
    compute_feature_maps(images[..., None], views, is_glyph=True)
    with suppress(ValueError):
        ImageFeatures(denoise=bool(rng.integers(2))).fit_transform(images)


def run_patch_features(rng, dtype):
    maps = make_extreme_array(rng, (2, 14, 14, rng.choice([1, 7])), dtype).astype(np.float32)
    width, n_atoms = 16 * maps.shape[3], rng.choice([1, 33])
    arrays = (
        make_extreme_array(rng, shape, dtype).astype(np.float32)
        for shape in [(width,), (width, 3), (n_atoms, 3), (n_atoms, 2)]
    )
    extract_patch_features(maps, PatchDictionary(*arrays, n_directions=1))
    coordinates = make_extreme_array(rng, (2, 9), dtype).astype(np.float32)
    interpolate_bilinear(
        np.ones((2, *rng.choice([2, 7], 2)), np.float32), *coordinates, np.empty((2, 9), np.float32)
    )


def run_wave_features(rng, dtype):
    shape = 3, rng.choice([1, 3]), rng.choice([1, 2, 9, 40])
    scale = fit_signal_scaler(samples := make_extreme_array(rng, shape, dtype))
    banks = np.array(choose_banks(shape[1], rng.choice([1, 20, 200]), rng))
    filters = make_extreme_array(rng, (9 * banks[:, 3].sum(), 64), dtype).astype(np.float32)
    extract_wave_features(scale.apply(samples), WaveDictionary(banks, filters))


def run_candidate_distances(rng, dtype):
    shapes = (3, 4), (5, 2, 4), (5, 2, 2), (5, 2)
    rows, coders, forms, medoids = (
        make_extreme_array(rng, shape, dtype).astype(np.float32) for shape in shapes
    )
    classes = argpartition_top_k(make_extreme_array(rng, (3, 5), dtype), 2).copy()
    order = np.argsort(classes, axis=None)
    compute_candidate_distances(rows, classes, order, coders, forms, medoids, np.empty((2, 3, 2), np.float32))


def verify_bounds_check():
    """Verify the custom bounds check of `simd.load`."""
    unpadded = np.ones((1, 1), np.float32)
    padded = allocate_padded((1, 1), np.float32)
    codes = (np.zeros((1, 1), np.int32), np.zeros((1, 1), np.float32))
    with suppress(IndexError):
        run_batch_omp(padded, unpadded, padded, *codes, np.zeros(1, np.intp))
        sys.exit("A load past the end of a row raised no IndexError.")


if __name__ == "__main__":
    verify_bounds_check()
    with np.errstate(all="ignore"):
        for seed in range(150 * len(DTYPES)):
            for run in (
                run_coders,
                run_ksvd,
                run_patch_features,
                run_wave_features,
                run_candidate_distances,
                run_image_features,
            ):
                with suppress(InputError):
                    run(np.random.default_rng(seed), DTYPES[seed % len(DTYPES)])
    kernels = (
        pack_csr,
        run_batch_sbl,
        fit_backgrounds,
        mirror_lower_triangle,
        pool_directions,
        run_batch_omp,
        refit_atoms,
        compute_candidate_distances,
        accumulate_products,
        interpolate_bilinear,
        pool_activations,
        pool_windows,
    )
    sys.exit(any(not kernel.signatures for kernel in kernels) and "A kernel was never called.")
