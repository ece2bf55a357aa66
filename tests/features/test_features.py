import numpy as np
import pytest
from scipy import ndimage

from jlspcadl import ImageFeatures
from jlspcadl._compiled.gradients import CANVAS_SIDE
from jlspcadl.features.gradients import compute_direction_maps
from jlspcadl.features.images import build_pooling_weights, remove_speckle


@pytest.mark.parametrize(("n_directions", "grid_size"), [(8, CANVAS_SIDE), (12, 7)])
def test_direction_maps_random_image_matches_arctan_binning(n_directions, grid_size):
    image = np.random.default_rng(0).random((20, 27), np.float32)
    row, column, height, width, slant = window = np.array([9.2, 14.0, 26.0, 24.0, 0.3], np.float32)
    y, x = (np.mgrid[:CANVAS_SIDE, :CANVAS_SIDE] + 0.5) / CANVAS_SIDE - 0.5
    coordinates = [row + y * height, column + x * width + slant * y * height]
    canvas = ndimage.map_coordinates(image, coordinates, order=1, mode="grid-constant")
    gy, gx = (ndimage.sobel(canvas, axis, mode="constant").ravel() for axis in (0, 1))
    step = 2 * np.pi / n_directions
    sector, angle_in_sector = np.divmod(np.arctan2(gy, gx) % (2 * np.pi), step)
    expected = np.zeros((n_directions, CANVAS_SIDE**2))
    pixels = np.arange(CANVAS_SIDE**2)
    expected[sector.astype(int) % n_directions, pixels] = np.hypot(gx, gy) * np.sin(step - angle_in_sector)
    expected[(sector.astype(int) + 1) % n_directions, pixels] = np.hypot(gx, gy) * np.sin(angle_in_sector)

    weights = build_pooling_weights(CANVAS_SIDE, grid_size)
    expected = weights @ expected.reshape(-1, CANVAS_SIDE, CANVAS_SIDE) @ weights.T
    maps = compute_direction_maps(np.pad(image, 1)[None], window[None], n_directions, grid_size)
    np.testing.assert_allclose(maps[0], expected, rtol=1e-3, atol=0.01)
    assert expected.max() > 1


@pytest.mark.parametrize("shape", [(3, 13, 18, 1), (2, 6, 7, 3)])
def test_remove_speckle_random_images_matches_scipy_median_filter(shape):
    images = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(remove_speckle(images), ndimage.median_filter(images, (1, 5, 5, 1)))


def test_upright_view_shifted_scaled_slanted_glyph_is_invariant():
    def draw_letter(scale, slant, shift, bar_row):
        y, x = (np.mgrid[:40, :40] - 19.5 - shift) / scale
        x = x - slant * y
        stem = np.exp(-((x + 3) ** 2)) * (np.abs(y) < 7)
        crossbar = np.exp(-((y - bar_row) ** 2)) * (np.abs(x) < 4)
        return (stem + crossbar).clip(0, 1)

    images = [draw_letter(2, 0, 0, 6), draw_letter(1.4, 0.4, 3, 6), draw_letter(2, 0, 0, -6)]
    upright = ImageFeatures().fit_transform(images)[:, :588]
    assert upright[0] @ upright[1] > 0.97 > 0.8 > upright[0] @ upright[2]


def test_illumination_features_smooth_shading_is_invariant():
    faces = ndimage.gaussian_filter(np.random.default_rng(0).random((2, 60, 50)), (0, 1, 1))
    shaded = faces[0] * np.linspace(0.3, 1, 50)
    rows = ImageFeatures("illumination", polarity="keep").fit_transform([faces[0], shaded, faces[1]])
    assert rows[0] @ rows[1] > 0.95 and abs(rows[0] @ rows[2]) < 0.2


@pytest.mark.parametrize("features", ["gradients", "illumination", "pixels"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (9, 14), (90, 50, 3)])
def test_image_features_any_batch_size_are_finite_and_identical(features, shape):
    images = np.random.default_rng(0).integers(256, size=(11, *shape), dtype=np.uint8)
    images[0] = 0
    images[1] = 255
    extractor = ImageFeatures(features).fit(images)
    batch_features = extractor.transform(images)
    assert np.isfinite(batch_features).all()
    np.testing.assert_array_equal(
        np.vstack([extractor.transform(image[None]) for image in images]), batch_features
    )
