"""Feature extractors for images.

`gradients` and `patches` are imported lazily: loading numba takes longer than predicting from a table.
"""

import math
from functools import partial

import numpy as np

from jlspcadl._core.block_map import map_blocks
from jlspcadl._core.blocks import Rows, take_rows
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl._core.records import StageOutput
from jlspcadl._core.sampling import sample_rows
from jlspcadl.features.extraction import SAMPLES_PER_BLOCK, Extraction, Extractor
from jlspcadl.features.foreground import segment_foreground
from jlspcadl.features.illumination import MAX_PIXELS, extract_illumination_features
from jlspcadl.features.images import EPSILON, flatten_and_normalize, resize

CHROMA_SIDE = 4
MAX_SAMPLED_IMAGES = 600


def _to_grey(images: np.ndarray) -> np.ndarray:
    return images[..., 0] if images.shape[3] == 1 else images.mean(axis=3)


def _append_chroma(features: np.ndarray, images: np.ndarray, grey: np.ndarray, crop: bool) -> np.ndarray:
    """Append each channel's difference from `grey`, pooled over the foreground if `crop`, else on a grid."""
    if images.shape[3] == 1:
        return features
    chroma = np.moveaxis(images, 3, 1) - grey[:, None]
    if crop:
        weights = np.square(segment_foreground(grey).images)
        pooled = np.einsum("nchw,nhw->nc", chroma, weights) / weights.sum(axis=(1, 2)).clip(EPSILON)[:, None]
    else:
        pooled = resize(chroma, CHROMA_SIDE, CHROMA_SIDE).reshape(len(images), -1) / CHROMA_SIDE
    return np.hstack([features, pooled])


def _extract_gradients(images: np.ndarray, extraction: Extraction) -> np.ndarray:
    from jlspcadl.features.gradients import extract_gradient_features

    grey = _to_grey(images)
    return _append_chroma(extract_gradient_features(grey, extraction.crop), images, grey, extraction.crop)


def _compute_patch_maps(images: np.ndarray, crop: bool) -> np.ndarray:
    from jlspcadl.features import gradients, patches

    return patches.compute_feature_maps(images, gradients.compute_views(images.mean(axis=3), crop), crop)


def _learn_patches(images: Rows, extraction: Extraction, rng: np.random.Generator) -> StageOutput:
    from jlspcadl.features.patches import learn_patches

    sample = take_rows(images, sample_rows(images.shape[0], MAX_SAMPLED_IMAGES, rng))
    maps = map_blocks(partial(_compute_patch_maps, crop=extraction.crop), sample, max_rows=SAMPLES_PER_BLOCK)
    return learn_patches(np.concatenate(list(maps)), extraction.crop, rng).to_dict()


def _extract_patches(images: np.ndarray, extraction: Extraction) -> np.ndarray:
    from jlspcadl.features import gradients, patches

    grey = _to_grey(images)
    views = gradients.compute_views(grey, extraction.crop)
    maps = patches.compute_feature_maps(images, views, extraction.crop)
    codes = patches.extract_patch_features(maps, patches.PatchDictionary.from_dict(extraction.learned_state))
    features = np.hstack([gradients.extract_view_features(views), codes])
    return _append_chroma(features, images, grey, extraction.crop)


def _extract_illumination(images: np.ndarray, extraction: Extraction) -> np.ndarray:
    grey = _to_grey(images)
    return _append_chroma(extract_illumination_features(grey), images, grey, crop=False)


def _extract_pixels(images: np.ndarray, extraction: Extraction) -> np.ndarray:
    # A glyph's total intensity carries little class information.
    return flatten_and_normalize(images) if extraction.uniform_polarity else images.reshape(len(images), -1)


def _count_capped_pixels(schema: InputSchema) -> int:
    return min(math.prod(schema.sample_shape[:2]), MAX_PIXELS)


_make_gradient_extractor = partial(
    Extractor,
    InputType.IMAGE,
    is_scale_invariant=True,
    is_offset_invariant=True,
    supports_crop=True,
    size_columns=(1100, 1103),
)
GRADIENTS = _make_gradient_extractor(5, _extract_gradients, feature_count=1106)
PATCHES = _make_gradient_extractor(6, _extract_patches, _learn_patches, 2300, refines="gradients")
ILLUMINATION = Extractor(
    InputType.IMAGE, 3, _extract_illumination, feature_count=_count_capped_pixels, is_scale_invariant=True
)
PIXELS = Extractor(InputType.IMAGE, 3, _extract_pixels)
