"""Advice on settings that "auto" never selects, because they need a download."""

from collections.abc import Iterable

import numpy as np

from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.features import images
from jlspcadl.settings import AUTO, Settings

MIN_PHOTOGRAPH_SIDE = 32


def recommend_features(samples: Rows, schema: InputSchema, candidates: Iterable[Settings]) -> str | None:
    """Return advice if all `candidates` have `features="auto"` and `samples` look like colour photographs."""
    shape = schema.sample_shape
    is_rgb = schema.input_type == InputType.IMAGE and shape[2:] == (3,)
    is_automatic = all(settings.features == AUTO for settings in candidates)
    if not is_automatic or not is_rgb or min(shape[:2]) < MIN_PHOTOGRAPH_SIDE:
        return None
    sample = samples[np.arange(0, samples.shape[0], 1 + samples.shape[0] // 32)]
    scaled = images.rescale_intensity(sample.astype(np.float32))
    pixels = scaled.reshape(len(scaled), -1, 3)
    spreads = np.linalg.svdvals(pixels - pixels.mean(axis=1, keepdims=True))
    # The colours of a greyscale image, or of a glyph and its background, lie on a line.
    is_colourful = np.mean(spreads[:, 1] > 0.1 * spreads[:, 0]) > 0.5
    # Unlike noise, a photograph varies much less between adjacent pixels than overall.
    is_smooth = np.abs(np.diff(scaled, axis=2)).mean() < 0.6 * scaled.std()
    if not (is_colourful and is_smooth):
        return None
    return "These images look like photographs, for which features='pretrained' is usually far more accurate."
