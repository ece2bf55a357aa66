import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from jlspcadl.features.foreground import Foreground, are_glyphs, segment_foreground
from jlspcadl.features.gradients import extract_gradient_features


def draw_letters(text="AbeG7k&", side=48, position=(24, 24)):
    """Return light-on-dark images."""
    images = [Image.new("L", (side, side)) for _ in text]
    for image, letter in zip(images, text, strict=True):
        ImageDraw.Draw(image).text(position, letter, 255, ImageFont.load_default(28), anchor="mm")
    return np.stack(images).astype(np.float32) / 255


def simulate_scan(images, seed):
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[: images.shape[1], : images.shape[2]] / images.shape[1]
    illumination = 1 - rng.uniform(0, 0.25) * rows - rng.uniform(0, 0.25) * columns**2
    blurred = ndimage.gaussian_filter(images, (0, 0.7, 0.7))
    return rng.normal(1 - illumination * (0.9 - 0.8 * blurred), 0.025).astype(np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_segment_foreground_distant_specks_are_excluded_from_box(seed):
    rng = np.random.default_rng(seed)
    components = ndimage.label(rng.random((20, 20)) > 0.55, np.ones((3, 3)))[0]
    largest = components == np.bincount(components[components > 0]).argmax()
    top, left = rng.integers(20, 30, 2)
    image = np.zeros((70, 70), np.float32)
    image[top : top + 20, left : left + 20] = largest
    image[1, ::7] = image[68, 3] = 1
    rows, columns = np.nonzero(largest)
    expected = [top + rows.min(), top + rows.max() + 1, left + columns.min(), left + columns.max() + 1]
    assert segment_foreground(image[None]).boxes[0].tolist() == expected


def test_segment_foreground_nearby_dot_is_included_in_box():
    images = draw_letters("ij!")
    tops, bottoms = segment_foreground(images).boxes[:, :2].T
    assert (bottoms - tops).tolist() == [np.ptp(np.nonzero(image > 0.35)[0]) + 1 for image in images]


@pytest.mark.parametrize("seed", range(5))
def test_segment_foreground_shading_and_noise_preserve_box_and_features(seed):
    clean = draw_letters()
    scan = simulate_scan(clean, seed)
    foreground = segment_foreground(scan)
    assert np.abs(foreground.boxes - segment_foreground(clean).boxes).max() <= 2
    assert foreground.images[:, :8].mean() < 0.01

    def compute_distance(crop):
        return np.linalg.norm(
            extract_gradient_features(scan, crop) - extract_gradient_features(clean, crop), axis=1
        ).mean()

    assert compute_distance(crop=True) < 0.5 * compute_distance(crop=False)


def test_segment_foreground_quadratic_shading_is_removed():
    clean = draw_letters()
    y, x = np.mgrid[-1:1:48j, -1:1:48j].astype(np.float32)
    shading = 0.2 + 0.08 * y - 0.05 * x + 0.04 * x * y + 0.06 * x * x - 0.03 * y * y
    images = segment_foreground(shading + clean * (1 - shading)).images
    # The ridge penalty leaves about a tenth of the shading.
    np.testing.assert_allclose(images, clean / clean.max(axis=(1, 2), keepdims=True), atol=0.05)


def test_segment_foreground_stroke_width_is_twice_area_over_perimeter():
    images = np.float32(np.random.default_rng(0).random((3, 9, 21)) > 0.4)
    dy, dx = np.diff(images, axis=1)[:, :, 1:], np.diff(images, axis=2)[:, 1:]
    expected = 2 * images[:, 1:, 1:].sum(axis=(1, 2)) / np.hypot(dy, dx).sum(axis=(1, 2))
    np.testing.assert_allclose(segment_foreground(images).stroke_widths, expected, rtol=1e-5)


def test_gradient_features_shifted_glyph_changes_only_geometry():
    centred, shifted = (
        extract_gradient_features(draw_letters(position=position), crop=True)
        for position in [(24, 24), (15, 31)]
    )
    np.testing.assert_allclose(centred[:, :1100], shifted[:, :1100], atol=1e-5)
    assert (np.abs(centred - shifted)[:, 1100:].max(axis=1) > 0.05).all()


@pytest.mark.parametrize("step", [0.4, 1, 1.7, 3])
def test_resample_any_step_matches_triangle_filter(step):
    rng = np.random.default_rng(0)
    image = rng.random((15, 12), np.float32)
    corner = rng.uniform(-3, 3, 2).round(0 if step == 1 else 2)
    masked = np.zeros_like(image)
    masked[2:12, 3:10] = image[2:12, 3:10]

    def build_triangle_weights(start, n_new, n_old):
        positions = start + (np.arange(n_new) + 0.5) * step - 0.5
        radius = max(step, 1)
        return (1 - np.abs(positions[:, None] - np.arange(n_old)) / radius).clip(0) / radius

    foreground = Foreground(image[None], np.array([[3, 11, 4, 9]], np.int32), np.ones(1))
    expected = build_triangle_weights(corner[0], 9, 15) @ masked @ build_triangle_weights(corner[1], 11, 12).T
    np.testing.assert_allclose(
        foreground.resample((9, 11), corner[None], np.array([step]))[0], expected, atol=1e-5
    )


def test_gradient_features_blank_image_are_finite():
    assert np.isfinite(extract_gradient_features(np.zeros((2, 20, 20), np.float32), crop=True)).all()


def test_are_glyphs_accepts_letters_and_rejects_shaded_objects():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).random((9, 30, 30), np.float32), (0, 4, 4))
    objects = np.pad(0.3 + 0.7 * (smooth - smooth.min()) / np.ptp(smooth), ((0, 0), (9, 9), (9, 9)))
    assert are_glyphs(draw_letters())
    assert are_glyphs(simulate_scan(draw_letters(), 0))
    assert not are_glyphs(objects)
