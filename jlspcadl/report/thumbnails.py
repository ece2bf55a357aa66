"""Thumbnails of samples: downscaled images and line plots of signals."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from jlspcadl._core.block_map import map_blocks
from jlspcadl._core.blocks import Rows, take_rows
from jlspcadl._core.dataset import InputType
from jlspcadl._core.pixel_scale import get_dtype_white_level
from jlspcadl.features.images import rescale_intensity, resize

THUMBNAIL_SIZE = 64
MAX_CHANNELS = 4
_BLUE, _BACKGROUND = np.array([[0.14, 0.39, 0.66], [0.96, 0.96, 0.95]])


def make_thumbnails(images: np.ndarray, max_size: int = THUMBNAIL_SIZE) -> np.ndarray:
    """Return images of shape (n, height, width, 1 or 3) in [0, 1], with both sides at most `max_size`.

    A dtype without a fixed white level is rescaled to the full intensity range.
    """
    planes = np.moveaxis(images.reshape(*images.shape[:3], -1), 3, 1).astype(np.float32)
    if planes.shape[1] not in (1, 3):
        planes = planes.mean(axis=1, keepdims=True)
    white_level = get_dtype_white_level(images.dtype)
    planes = planes / white_level if white_level else rescale_intensity(planes)
    factor = min(1, max_size / max(planes.shape[2:]))
    return np.moveaxis(resize(planes, *(max(1, round(factor * size)) for size in planes.shape[2:])), 1, 3)


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_png_uri(image: np.ndarray) -> str:
    levels = np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)
    content = io.BytesIO()
    Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels).save(content, "PNG")
    return encode_data_uri("image/png", content.getvalue())


def rasterize_signal(signal: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a (height, width) mask that plots the first channels in stacked, separately scaled bands."""
    channels = np.atleast_2d(signal)[: min(MAX_CHANNELS, max(height // 4, 1))]
    mask = np.zeros((height, width), bool)
    band_height = height // len(channels)
    for index, channel in enumerate(channels):
        if not len(valid := np.flatnonzero(~np.isnan(channel))):
            continue
        # Each pixel column spans the range of its values and the first value of the next column.
        n_columns = max(width * (valid[-1] + 1) // len(channel), 1)
        per_column = 1 + len(channel) // width
        values = np.interp(np.linspace(0, valid[-1], n_columns * per_column + 1), valid, channel[valid])
        depths = (values.max() - values) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)
        rows = np.rint(index * band_height + depths * max(band_height - 2, 1))
        spans = np.column_stack([rows[:-1].reshape(n_columns, -1), rows[per_column::per_column]])
        levels = np.arange(height)[:, None]
        mask[:, :n_columns] |= (spans.min(axis=1) <= levels) & (levels <= spans.max(axis=1))
    return mask


def draw_signal(signal: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.array([_BACKGROUND, _BLUE])[rasterize_signal(signal, height, width).astype(int)]


def render_sample_thumbnails(
    samples: Rows, input_type: InputType, rows: Iterable[int], size: int = THUMBNAIL_SIZE
) -> dict[int, str]:
    """Return a PNG data URI per row of signals or images."""
    indices = np.unique(np.fromiter(rows, np.intp))
    if input_type == InputType.SIGNAL:
        blocks = map_blocks(np.asarray, take_rows(samples, indices))
        images = [draw_signal(signal, size, 2 * size) for block in blocks for signal in block]
    else:
        blocks = map_blocks(lambda block: make_thumbnails(block, size), take_rows(samples, indices))
        images = [image for block in blocks for image in block]
    return dict(zip(indices.tolist(), map(encode_png_uri, images), strict=True))
