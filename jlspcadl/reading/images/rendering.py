"""Render fonts as a training set of randomly varied, dark-on-white glyph images."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from jlspcadl._core.sampling import make_rng
from jlspcadl.reading.images.fonts import find_faces, measure_faces
from jlspcadl.reading.limits import GIB, MAX_SAMPLES
from jlspcadl.reading.source import Source, format_names

MAX_RENDERED_BYTES = 4 * GIB
MIN_LEGIBLE_PIXELS = 10
SUPERSAMPLING = 3
# Output pixels on each side that are reserved for added weight, interpolation and blur.
MARGIN = 4
MIN_SCALE = 0.85
MAX_SLANT = 0.12
MAX_BLUR = 0.8
# The opacity of the one-pixel outline that is removed from or added to the supersampled glyph.
WEIGHT_RANGE = (-0.8, 1.0)


def render_dataset(
    source: Source, texts: Sequence[str], sample_count: int, size: int, seed: int
) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz dataset: `sample_count` images of `size` pixels per font and text.

    Skipped fonts and texts are recorded in `source.notes` and `source.unreadable`.
    """
    faces = find_faces(source, texts)
    row_count = sample_count * sum(len(face.texts) for face in faces)
    if row_count > (max_row_count := min(MAX_SAMPLES, MAX_RENDERED_BYTES // size**2)):
        raise source.make_error(
            f"{row_count:,} images are over the limit of {max_row_count:,} at --size {size}. "
            "Lower --samples or --size, or use fewer fonts or characters."
        )
    font_size = 2 * size
    faces = measure_faces(source, faces, font_size)
    class_names, labels = np.unique([text for face in faces for text in face.texts], return_inverse=True)
    if missing := sorted(set(texts).difference(class_names)):
        source.add_note(f"No font draws {len(missing):,} of {len(texts):,}: {format_names(missing)}.")
    if len(class_names) < 2:
        raise source.make_error("the fonts draw fewer than 2 of the characters. Add fonts for this script.")
    face_indices = np.arange(len(faces)).repeat([len(face.texts) for face in faces])
    extents, offsets = _lay_out_glyphs(
        np.concatenate([face.boxes for face in faces]), labels, face_indices, size
    )
    if (median := np.median(extents.max(axis=1))) < MIN_LEGIBLE_PIXELS:
        largest = str(class_names[labels[extents.max(axis=1).argmax()]])
        source.add_note(f"The median glyph has {median:.0f} pixels. Raise --size, or remove {largest!r}.")

    images = np.empty((len(labels), sample_count, size, size), np.uint8)
    masks = (mask for face in faces for mask, _ in face.draw_texts(face.texts, font_size))
    for index, mask in enumerate(masks):
        rng = make_rng(seed, "render", index)
        variants = _draw_variants(mask, extents[index], offsets[index], size, rng)
        for sample_index in range(sample_count):
            images[index, sample_index] = np.asarray(next(variants))
        source.report_progress((index + 1) * sample_count, len(labels) * sample_count)

    arrays: dict[str, np.ndarray] = {
        "X": images.reshape(-1, size, size),
        "y": labels.repeat(sample_count),
        "class_names": class_names,
        "font": face_indices.repeat(sample_count),
        "font_names": np.array([face.name for face in faces]),
    }
    families, family_indices = np.unique([face.family for face in faces], return_inverse=True)
    if len(families) == 1:  # A single group could not be split into folds.
        return arrays
    return arrays | {"font_family": family_indices[arrays["font"]], "font_family_names": families}


def _lay_out_glyphs(
    boxes: np.ndarray, labels: np.ndarray, face_indices: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each glyph's (width, height) and its centre's offset below the image's, in output pixels.

    Fonts of one nominal size differ in actual size and baseline, so each font gets one scale and one shift
    that align it with the others. One common scale then fits the largest glyph into the image.
    """

    def compute_face_bias(values: np.ndarray) -> np.ndarray:
        # Comparing within each class keeps a font's bias independent of which characters it covers.
        residuals = values - (np.bincount(labels, values) / np.bincount(labels))[labels]
        per_face = np.split(residuals, np.flatnonzero(np.diff(face_indices)) + 1)
        return np.array([np.median(face_residuals) for face_residuals in per_face])[face_indices]

    extents = boxes[:, 2:] - boxes[:, :2]
    scales = np.exp(-compute_face_bias(np.log(extents).mean(axis=1)))
    extents = extents * scales[:, None]
    centres = (boxes[:, 1] + boxes[:, 3]) / 2 * scales
    centres -= compute_face_bias(centres)
    widths, heights = extents.T
    top, bottom = (centres - heights / 2).min(), (centres + heights / 2).max()
    scale = (size - 2 * MARGIN) / max(bottom - top, (widths + MAX_SLANT * heights).max())
    return scale * extents, scale * (centres - (top + bottom) / 2)


def _draw_variants(
    mask: Image.Image, extent: np.ndarray, offset: float, size: int, rng: np.random.Generator
) -> Iterator[Image.Image]:
    """Yield the unmodified glyph, then endless variants of random size, weight, slant and blur."""
    width, height = (max(1, round(SUPERSAMPLING * length)) for length in extent)
    regular = ImageOps.expand(mask.resize((width, height), Image.Resampling.BILINEAR), 2)
    thin, bold = regular.filter(ImageFilter.MinFilter(3)), regular.filter(ImageFilter.MaxFilter(3))
    side = SUPERSAMPLING * size
    x_scale, y_scale, weight, slant, blur = 1.0, 1.0, 0.0, 0.0, 0.0
    while True:
        glyph = Image.blend(regular, bold if weight > 0 else thin, abs(weight))
        centre_y = side / 2 + SUPERSAMPLING * offset * y_scale
        # The affine map goes from output to input coordinates.
        x_row = (1 / x_scale, slant / x_scale, glyph.width / 2 - (side / 2 + slant * centre_y) / x_scale)
        y_row = (0, 1 / y_scale, glyph.height / 2 - centre_y / y_scale)
        image = glyph.transform(
            (side, side), Image.Transform.AFFINE, x_row + y_row, Image.Resampling.BILINEAR
        )
        yield ImageOps.invert(image.reduce(SUPERSAMPLING).filter(ImageFilter.GaussianBlur(blur)))
        x_scale, y_scale = rng.uniform(MIN_SCALE, 1, 2)
        weight = rng.uniform(*WEIGHT_RANGE)
        slant = rng.uniform(-MAX_SLANT, MAX_SLANT)
        blur = rng.uniform(0, MAX_BLUR)
