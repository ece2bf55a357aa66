"""Patch features: spatially pooled activations of a dictionary learned on gradient direction maps."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jlspcadl._compiled.patches import PATCH_SIDE, pool_activations
from jlspcadl._compiled.products import LANES, accumulate_products, pack_panels
from jlspcadl._compiled.simd import allocate_padded, copy_padded
from jlspcadl._core.records import Record, stored_as
from jlspcadl._core.sampling import sample_rows
from jlspcadl.features.atoms import compute_principal_components, learn_atoms
from jlspcadl.features.gradients import Views, compute_box_windows, compute_direction_maps
from jlspcadl.features.images import (
    EPSILON,
    build_pooling_weights,
    flatten_and_normalize,
    rescale_intensity,
    resize,
)

N_DIRECTIONS = 8
MAP_SIDE = 14
N_POSITIONS = MAP_SIDE - PATCH_SIDE + 1
GRID_SIZE = 3
RENDERED_CELL_SIDE = 9


@dataclass(frozen=True)
class _Tuning:
    equalization: float = 0.25
    n_atoms: int = 320
    n_whitened: int = 64
    max_training_patches: int = 24_000
    min_relative_norm: float = 0.3
    """Patches below this fraction of the mean norm are background, and are excluded from training."""
    components_per_cell: int = 128
    min_pooling_weight: float = 0.02
    chroma_weight: float = 4.0
    feature_weight: float = 2.0


_TUNING = _Tuning()


class PatchCoder(Record):
    mean: np.ndarray = stored_as("mean")
    """The mean unit-norm patch, flattened in (row, column, channel) order."""
    whitener: np.ndarray = stored_as("whitener")
    """(patch size, n_whitened)."""
    atoms: np.ndarray = stored_as("atoms")
    """(n_atoms, n_whitened), in descending order of usage."""


class PatchDictionary(PatchCoder):
    cell_basis: np.ndarray = stored_as("cell_basis")
    """(n_atoms, components_per_cell): the principal components of a grid cell's activations."""
    n_directions: int = stored_as("n_directions")
    """The number of gradient direction channels. The other channels are chroma."""


def compute_feature_maps(images: np.ndarray, views: Views, is_glyph: bool) -> np.ndarray:
    """Return (n, MAP_SIDE, MAP_SIDE, channels) direction maps, with chroma channels unless `is_glyph`."""
    # The gradient features do not use the box windows, so the two feature sets make different errors.
    windows = compute_box_windows(views.padded_images) if is_glyph else views.global_windows
    equalization = _TUNING.equalization if is_glyph else 0.0
    maps = compute_direction_maps(views.padded_images, windows, N_DIRECTIONS, MAP_SIDE, equalization)
    # Edge polarity is uninformative in photographs, so opposite directions are summed.
    maps = np.sqrt(maps if is_glyph else np.add(*np.hsplit(maps, 2)))
    if images.shape[3] > 1 and not is_glyph:
        colours = resize(np.moveaxis(images, 3, 1), MAP_SIDE, MAP_SIDE)
        maps = np.hstack([maps, _TUNING.chroma_weight * (colours - colours.mean(axis=1, keepdims=True))])
    return np.ascontiguousarray(np.moveaxis(maps, 1, 3))


def learn_patches(maps: np.ndarray, is_glyph: bool, rng: np.random.Generator) -> PatchDictionary:
    norms = _compute_patch_norms(maps)
    candidates = np.argwhere(norms >= _TUNING.min_relative_norm * norms.mean())
    indices = tuple(candidates[sample_rows(len(candidates), _TUNING.max_training_patches, rng)].T)
    windows = sliding_window_view(maps, (PATCH_SIDE, PATCH_SIDE, maps.shape[3]), axis=(1, 2, 3))
    patches = windows[indices].reshape(len(indices[0]), -1) / np.maximum(norms[indices], EPSILON)[:, None]
    mean = patches.mean(axis=0)
    patches -= mean
    whitener, atoms = learn_atoms(patches, _TUNING.n_atoms, _TUNING.n_whitened, ridge=1, n_sweeps=5, rng=rng)
    activations = compute_pooled_activations(maps, PatchCoder(mean, whitener, atoms))
    cells = (activations - activations.mean(axis=0)).reshape(-1, _TUNING.n_atoms)
    _, basis = compute_principal_components(cells, _TUNING.components_per_cell)
    return PatchDictionary(mean, whitener, atoms, basis, N_DIRECTIONS if is_glyph else N_DIRECTIONS // 2)


def extract_patch_features(maps: np.ndarray, dictionary: PatchDictionary) -> np.ndarray:
    n_atoms, n_components = dictionary.cell_basis.shape
    cells = compute_pooled_activations(maps, dictionary).reshape(-1, n_atoms)
    components = allocate_padded((len(cells), n_components), np.float32)
    components.fill(0)
    accumulate_products(cells, pack_panels(dictionary.cell_basis), components)
    return _TUNING.feature_weight * components[:, :n_components].reshape(len(maps), -1)


def compute_pooled_activations(maps: np.ndarray, coder: PatchCoder) -> np.ndarray:
    """Return unit-norm (n, GRID_SIZE² * n_atoms) rows: each atom's activation pooled over each grid cell."""
    weights = build_pooling_weights(N_POSITIONS, GRID_SIZE)
    weights = np.where(weights > _TUNING.min_pooling_weight, weights, 0)
    n_atoms, n_whitened = coder.atoms.shape
    pooled = allocate_padded((len(maps) * GRID_SIZE**2, n_atoms), np.float32)
    pool_activations(
        maps.reshape(len(maps) * MAP_SIDE, -1),
        _compute_patch_norms(maps).reshape(len(maps), -1),
        pack_panels(coder.whitener),
        copy_padded(-coder.mean[None] @ coder.whitener),
        pack_panels(coder.atoms.T),
        weights,
        allocate_padded((N_POSITIONS**2, n_whitened), np.float32),
        allocate_padded(((1 + GRID_SIZE) * N_POSITIONS, LANES), np.float32),
        pooled,
    )
    return flatten_and_normalize(np.sqrt(pooled, out=pooled)[:, :n_atoms].reshape(len(maps), -1))


def render_atoms(dictionary: PatchDictionary) -> np.ndarray:
    """Return (n_atoms, side, side) images in 0..1, with a line per cell for each positively weighted edge."""
    patches = dictionary.atoms @ np.linalg.pinv(dictionary.whitener)
    patches = patches.reshape(len(patches), PATCH_SIDE, PATCH_SIDE, -1)[..., : dictionary.n_directions]
    angles = 2 * np.pi / N_DIRECTIONS * np.arange(dictionary.n_directions)[:, None, None]
    y, x = np.indices((RENDERED_CELL_SIDE,) * 2) - RENDERED_CELL_SIDE // 2
    lines = np.exp(-np.square(x * np.cos(angles) + y * np.sin(angles)))
    images = np.einsum("arcd,dyx->arycx", patches.clip(0) ** 2, lines)
    return rescale_intensity(images.reshape(len(patches), PATCH_SIDE * RENDERED_CELL_SIDE, -1))


def _compute_patch_norms(maps: np.ndarray) -> np.ndarray:
    """Return the (n, N_POSITIONS, N_POSITIONS) norms of the patches."""
    windows = np.sum([np.eye(N_POSITIONS, MAP_SIDE, k, np.float32) for k in range(PATCH_SIDE)], axis=0)
    squares = np.square(maps).reshape(len(maps), MAP_SIDE, -1)
    return np.sqrt(windows @ (squares @ windows.T.repeat(maps.shape[3], axis=0)))
