"""Image embeddings from a frozen timm backbone. torch is imported on first use."""

import threading
from functools import lru_cache, partial
from typing import Any

import numpy as np

from jlspcadl._core.dataset import InputType
from jlspcadl._core.forking import hold_during_fork
from jlspcadl.errors import BackboneError
from jlspcadl.features.backbones import Backbone, find_backbone, format_cause
from jlspcadl.features.extraction import Extraction, Extractor

_PIXELS_PER_BATCH = 16 * 154**2
_loading_lock = threading.Lock()
hold_during_fork(_loading_lock)


@lru_cache(maxsize=2)
def _load_network(name: str, image_side: int) -> tuple[Any, Backbone]:
    backbone = find_backbone(name)
    import timm
    from safetensors.torch import load_file

    try:
        # Unlike `timm.create_model`, an entry point accepts no remote name and no path of a pickle file.
        create_network = timm.models.model_entrypoint(backbone.architecture)
        overlay = {"input_size": backbone.input_size}
        network = create_network(pretrained=False, pretrained_cfg_overlay=overlay, **backbone.model_args)
        network.load_state_dict(load_file(backbone.weights_path))
    except Exception as error:  # timm, torch and safetensors each raise several types.
        raise BackboneError(
            f"timm cannot load backbone {backbone.source!r} ({format_cause(error)}). Restore the files in "
            f"{backbone.weights_path.parent}, or choose another backbone."
        ) from error
    if backbone.is_dinov2:
        network.set_input_size(img_size=(backbone.choose_side(image_side),) * 2)
        network.blocks[-1].forward = partial(_update_class_token, network.blocks[-1])
    return network.eval(), backbone


def _update_class_token(block: Any, tokens: Any) -> Any:
    """Apply a transformer block to the class token alone. The other tokens classify as well without it."""
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    heads = block.attn.qkv(block.norm1(tokens)).unflatten(-1, (3, block.attn.num_heads, -1))
    queries, keys, values = heads.permute(2, 0, 3, 1, 4)
    attended = scaled_dot_product_attention(queries[:, :, :1], keys, values).flatten(1)
    token = tokens[:, 0] + block.ls1(block.attn.proj(attended))
    token = token + block.ls2(block.mlp(block.norm2(token)))
    return torch.cat([token[:, None], tokens[:, 1:]], dim=1)


def _embed_batch(network: Any, backbone: Backbone, images: np.ndarray) -> np.ndarray:
    import torch
    from torch.nn.functional import interpolate, normalize

    batch = torch.tensor(images).permute(0, 3, 1, 2)
    side = backbone.choose_side(max(images.shape[1:3]))
    if images.shape[1:3] != (side, side):
        batch = interpolate(batch, (side, side), mode=backbone.interpolation, antialias=True)
    # Broadcasting converts greyscale to RGB.
    mean, std = (torch.tensor(values)[:, None, None] for values in (backbone.mean, backbone.std))
    features = network.forward_features((batch.clamp(0, 1) - mean) / std)
    if features.ndim == 3 and (prefix_count := getattr(network, "num_prefix_tokens", 0)):
        pooled = torch.cat([features[:, 0], features[:, prefix_count:].mean(dim=1)], dim=1)
    else:
        pooled = network.forward_head(features, pre_logits=True)
    return normalize(pooled).numpy()


def _embed_images(images: np.ndarray, extraction: Extraction) -> np.ndarray:
    image_side = max(images.shape[1:3])
    with _loading_lock:
        network, backbone = _load_network(extraction.backbone, image_side)
    import torch

    batch_size = max(1, _PIXELS_PER_BATCH // backbone.choose_side(image_side) ** 2)
    batches = np.split(images, range(batch_size, len(images), batch_size))
    # Blocks run in parallel already. With one thread, results do not depend on the core count either.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            return np.concatenate([_embed_batch(network, backbone, batch) for batch in batches])
    finally:
        torch.set_num_threads(thread_count)


PRETRAINED = Extractor(
    InputType.IMAGE, 1, _embed_images, feature_count=1024, default_settings={"ridge": 0.5}, uses_backbone=True
)
