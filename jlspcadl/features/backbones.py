"""Locate, download and verify the files of a timm backbone. A full name needs no import of torch."""

import hashlib
import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jlspcadl.errors import BackboneError

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
MAX_TIMEOUT_SECONDS = 300
_CHECKSUM_SEPARATOR = "@sha256:"
_FILE_NAMES = ("config.json", "model.safetensors")
_REQUIRED_MODULES = ("torch", "timm", "safetensors", "huggingface_hub")
# DINOv2 accepts any multiple of its patch size. Small images gain from upscaling, and its nominal 518
# pixels would take many times as long.
_DINOV2_SIDES = range(154, 225, 14)


@dataclass(frozen=True)
class Backbone:
    source: str
    """A name on the Hugging Face hub, or an absolute directory."""
    weights_path: Path
    architecture: str
    model_args: dict[str, Any]
    input_size: tuple[int, ...]
    """The nominal (channels, height, width)."""
    interpolation: str
    mean: list[float]
    std: list[float]

    @property
    def pinned_name(self) -> str:
        """`source`, followed by a checksum of everything that determines the embeddings."""
        with self.weights_path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        config = self.architecture, self.model_args, self.input_size, self.interpolation, self.mean, self.std
        digest.update(json.dumps([config, list(self.supported_sides)], sort_keys=True).encode())
        return f"{self.source}{_CHECKSUM_SEPARATOR}{digest.hexdigest()[:32]}"

    @property
    def is_dinov2(self) -> bool:
        return "dinov2" in self.architecture

    @property
    def supported_sides(self) -> range:
        nominal_side = max(self.input_size[1:])
        return _DINOV2_SIDES if self.is_dinov2 else range(nominal_side, nominal_side + 1)

    def choose_side(self, image_side: int) -> int:
        """Return the smallest supported side that is at least `image_side`, or else the largest."""
        return next((side for side in self.supported_sides if side >= image_side), self.supported_sides[-1])


def find_backbone(name: str) -> Backbone:
    """Return the backbone `name`, downloading it if necessary. Verify the checksum that `name` may end in."""
    if missing := [module for module in _REQUIRED_MODULES if find_spec(module) is None]:
        raise BackboneError(
            f"features='pretrained' needs {', '.join(missing)}. In the jlspcadl repository, run "
            "`pip install -c constraints.txt '.[pretrained]'`."
        )
    source, _, checksum = name.partition(_CHECKSUM_SEPARATOR)
    directory = Path(source).expanduser()
    if directory.is_dir() or source.startswith(("/", ".", "~")):
        source = str(directory.absolute())
        paths = [Path(source, file_name) for file_name in _FILE_NAMES]
    else:
        source = _add_default_tag(source)
        paths = [_download_file(source, file_name) for file_name in _FILE_NAMES]
    for path in paths:
        if not path.is_file():
            raise BackboneError(
                f"The backbone file {path} is missing. Restore it, or choose another backbone."
            )
    backbone = _read_backbone(source, *paths)
    if checksum and not backbone.pinned_name.endswith(_CHECKSUM_SEPARATOR + checksum):
        raise BackboneError(
            f"The weights or config of backbone {source!r} differ from those used in training (checksum "
            f"{checksum}). Restore the files in {backbone.weights_path.parent}, or train again."
        )
    return backbone


def is_pinned(name: str) -> bool:
    return _CHECKSUM_SEPARATOR in name


def _add_default_tag(name: str) -> str:
    """Complete a bare architecture as timm does, since the hub has only names such as resnet18.a1_in1k."""
    if "." in name or "/" in name:
        return name
    import timm

    config = timm.get_pretrained_cfg(name)
    return f"{name}.{config.tag}" if config and config.tag else name


def _download_file(name: str, file_name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # The environment may set a timeout of years, which could hang a run and overflows in the hub's client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    repository = name if "/" in name else f"timm/{name}"
    try:
        # A cached file needs no request, and does not change when the repository does.
        cached = try_to_load_from_cache(repository, file_name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file_name))
    except Exception as error:  # The hub's client raises its own, its HTTP library's and built-in types.
        raise BackboneError(
            f"The {file_name} of backbone {name!r} is not cached, and cannot be downloaded from the Hugging "
            f"Face hub ({format_cause(error)}). Check the name and the connection."
        ) from error


def _read_backbone(source: str, config_path: Path, weights_path: Path) -> Backbone:
    try:
        config = json.loads(config_path.read_bytes())
        inputs = config["pretrained_cfg"]
        model_args = {"num_classes": config["num_classes"], **config.get("model_args", {})}
        preprocessing = tuple(inputs["input_size"]), inputs["interpolation"], inputs["mean"], inputs["std"]
        return Backbone(source, weights_path, config["architecture"], model_args, *preprocessing)
    except (ValueError, KeyError, TypeError) as error:
        raise BackboneError(
            f"{config_path} is not a timm config ({format_cause(error)}). Choose a timm model as backbone."
        ) from error


def format_cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
