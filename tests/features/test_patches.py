import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

from jlspcadl import ImageFeatures
from jlspcadl._compiled.warp import interpolate_bilinear
from jlspcadl.features.gradients import compute_direction_maps
from jlspcadl.features.patches import (
    PatchDictionary,
    compute_pooled_activations,
    extract_patch_features,
    render_atoms,
)
from jlspcadl.features.warps import warp_images


def compute_reference_activations(maps, coder):
    pooled = np.zeros((3, 3, len(coder.atoms)))
    weights = np.exp(-0.5 * ((np.arange(11) + 0.5 - (np.arange(3)[:, None] + 0.5) * 11 / 3) / 1.65) ** 2)
    weights[weights < 0.02] = 0
    for row, column in np.ndindex(11, 11):
        patch = maps[row : row + 4, column : column + 4].ravel().astype(float)
        if norm := np.linalg.norm(patch):
            whitened = (patch / norm - coder.mean) @ coder.whitener
            cosines = coder.atoms @ whitened / np.linalg.norm(whitened)
            activations = np.maximum(cosines, 0) ** 2 * norm
            pooled += np.outer(weights[:, row], weights[:, column])[..., None] * activations
    return np.sqrt(pooled.ravel() / pooled.sum())


@pytest.mark.parametrize(("channels", "n_whitened", "n_atoms"), [(4, 9, 21), (7, 70, 130), (8, 64, 128)])
def test_patch_features_random_maps_match_reference(channels, n_whitened, n_atoms):
    rng = np.random.default_rng(0)
    maps = rng.random((6, 14, 14, channels), np.float32)
    maps[:, :6, :5] = 0
    shapes = (16 * channels, n_whitened), (n_atoms, n_whitened), (n_atoms, n_whitened)
    whitener, atoms, basis = (rng.standard_normal(shape, np.float32) for shape in shapes)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    dictionary = PatchDictionary(rng.random(16 * channels, np.float32) / 8, whitener, atoms, basis, channels)
    expected = np.array([compute_reference_activations(image, dictionary) for image in maps])
    assert_allclose(compute_pooled_activations(maps, dictionary), expected, atol=1e-5)
    expected = 2 * (expected.reshape(-1, n_atoms) @ basis).reshape(len(maps), -1)
    assert_allclose(extract_patch_features(maps, dictionary), expected, atol=1e-4)


@pytest.mark.parametrize("crop", [True, False])
def test_render_atoms_diagonal_stripes_draws_diagonal_lines(crop):
    y, x = np.indices((32, 32))
    images = np.stack([np.sin((x - y) * 0.6 + phase) > 0 for phase in range(8)])
    fitted = ImageFeatures("patches", crop=crop).fit(images.astype(float))
    cells = render_atoms(PatchDictionary.from_dict(fitted.extraction_.learned_state)).reshape(-1, 4, 9, 4, 9)
    cell = cells.mean(axis=(0, 1, 3))
    assert np.trace(cell) > 1.5 * np.trace(cell[::-1])


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 40), (2, 20, 20, 3)])
def test_patch_features_blank_or_tiny_images_are_finite(shape):
    features = ImageFeatures("patches").fit(np.zeros(shape)).transform(np.random.default_rng(0).random(shape))
    assert np.isfinite(features).all()


def test_interpolate_bilinear_random_coordinates_matches_scipy():
    rng = np.random.default_rng(0)
    planes = rng.random((2, 5, 7), np.float32)
    coordinates = 12 * rng.random((2, 200), np.float32) - 3
    interpolate_bilinear(planes, *coordinates, result := np.empty((2, 200), np.float32))
    assert_allclose(
        result, [map_coordinates(plane, coordinates, order=1, mode="nearest") for plane in planes], atol=1e-6
    )


@pytest.mark.parametrize("is_glyph", [True, False])
def test_warp_images_fixed_seed_is_deterministic_and_near_original(is_glyph):
    images = np.zeros((6, 24, 30, 1), np.float32)
    images[:, 5:19, 10:20] = 1
    warped = warp_images(images, np.arange(6), is_glyph)
    assert_array_equal(warp_images(images[:2], np.array([4, 1]), is_glyph), warped[[4, 1]])
    changes = np.abs(warped - images).mean(axis=(1, 2, 3))
    assert changes.min() > 0.005 and changes.max() < 0.15


def test_direction_maps_equalization_expands_dense_region():
    image = np.zeros((1, 34, 34), np.float32)
    image[0, 5:29, [3, 6, 9, 12]] = 1
    window = np.array([[15.5, 15.5, 32, 32, 0]], np.float32)
    uniform, equalized = (
        compute_direction_maps(image, window, 8, 16, equalization).sum(axis=(0, 1, 2))
        for equalization in (0.0, 0.5)
    )
    # The stripes end at 13 / 32 of the width, and equalization=0.5 moves that halfway to the right edge.
    ends = [np.flatnonzero(sums > 0.1 * sums.max())[-1] + 1 for sums in (uniform, equalized)]
    assert ends == pytest.approx([16 * 13 / 32, 16 * (13 / 32 + 1) / 2], abs=1)


@pytest.mark.parametrize("crop", [True, False])
def test_patch_features_any_batch_index_are_identical(crop):
    """The flows and the estimator use different blocks, and must fit bit-identical models."""
    images = np.random.default_rng(0).integers(256, size=(43, 20, 20), dtype=np.uint8)
    images[::3, :12] = 0
    extract = ImageFeatures("patches", crop=crop).fit(images).transform
    assert_array_equal(np.vstack([extract(batch) for batch in np.split(images, [1, 2, 9])]), extract(images))
