"""The method's settings, shared by the estimator, the flows and config files."""

from dataclasses import FrozenInstanceError, dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from jlspcadl._core.estimator_spec import is_spec
from jlspcadl._core.records import StageOutput
from jlspcadl.errors import InputError
from jlspcadl.features.backbones import DEFAULT_BACKBONE, find_backbone, is_pinned
from jlspcadl.features.extraction import Extraction
from jlspcadl.features.registry import EXTRACTORS

AUTO = "auto"
_SUPERVISED_PCAS = ("paper", "mspca", "spca", "mkspca")
# The keys of `DICTIONARY_STRATEGIES` and `PROJECTION_METHODS`, whose modules import this one.
DICTIONARIES = ("class", "pooled", "shared")
PROJECTIONS = ("landmark", *_SUPERVISED_PCAS, "pca", "kpca", "lda", "fisher", "gaussian", "sparse")


@dataclass(repr=False, eq=False, kw_only=True)
class Parameters:
    """The unvalidated parameters of `JLSPCADLClassifier`, which documents them."""

    features: str = AUTO
    backbone: str = DEFAULT_BACKBONE
    polarity: str = AUTO
    denoise: bool | str = AUTO
    crop: bool | str = AUTO
    pixel_range: float | str = AUTO
    copies: int | str = AUTO
    scaling: str = AUTO
    epsilon: float | str = AUTO
    log_base: float = 10.0
    n_components: int | str = AUTO
    projection: Any = "landmark"
    whiten: bool | str = AUTO
    gamma: float | str = AUTO
    ridge: float | str = AUTO
    n_landmarks: int | str = AUTO
    normalize: bool = True
    dictionary: str = "class"
    atoms_per_class: int | str = AUTO
    n_nonzero_coefs: int | str = AUTO
    n_sweeps: int = 4
    dictionary_coder: str = "omp"
    prune_atoms: bool = False
    code_prior: str = "gaussian"
    noise_variance: float | str = AUTO
    duels: bool | str = AUTO
    shortlist: int | str = AUTO
    first_pass: bool | str = AUTO
    tau: float | str = AUTO
    readout_weight: float | str = AUTO
    class_prior: bool = True
    group_duplicates: bool = True
    random_state: Any = 0


@dataclass(unsafe_hash=True)
class Settings(Parameters):
    """Validated, immutable parameters. The `select` stage resolves "auto" values."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name not in _TYPES:
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        # Convert NumPy scalars, as in a parameter grid, so that the settings are JSON-serializable.
        value = value.item() if hasattr(value, "item") and getattr(value, "ndim", 1) == 0 else value
        super().__setattr__(name, _validate_setting(name, value))

    def __post_init__(self) -> None:
        if self.dictionary == "shared" and (self.prune_atoms or self.code_prior != "gaussian"):
            raise InputError("prune_atoms and code_prior apply per class; dictionary must not be 'shared'.")
        if self.shortlist not in (AUTO, 0) and not self.can_shortlist:
            raise InputError(f"shortlist={self.shortlist} requires per-class Gaussian priors; use 'auto'.")
        if self.features == AUTO and self.backbone != DEFAULT_BACKBONE:
            raise InputError(f"backbone={self.backbone!r} requires features='pretrained'.")

    @property
    def uses_backbone(self) -> bool:
        return self.features != AUTO and EXTRACTORS[self.features].uses_backbone

    def pin_backbone(self) -> Settings:
        """Return a copy whose `backbone` ends in its checksum. This downloads a backbone that is in use."""
        if not self.uses_backbone:
            return self
        return replace(self, backbone=find_backbone(self.backbone).pinned_name)

    def find_min_side(self) -> int | None:
        """Return the `ReadOptions.min_side` that the backbone needs, or None if none is in use."""
        return find_backbone(self.backbone).supported_sides[-1] if self.uses_backbone else None

    @property
    def can_shortlist(self) -> bool:
        return self.dictionary != "shared" and self.code_prior == "gaussian"

    @property
    def has_custom_projection(self) -> bool:
        return self.projection not in PROJECTIONS

    def create_extraction(self, learned: StageOutput | None = None) -> Extraction:
        """Return the feature extraction for these settings, in which "auto" must be resolved."""
        extractor = EXTRACTORS[self.features]
        uniform = self.polarity == "uniform"
        crop = self.crop is True and uniform and extractor.supports_crop
        preprocessing = uniform, bool(self.denoise), crop, float(self.pixel_range)
        return Extraction(extractor, *preprocessing, learned or {}, backbone=self.backbone)


def omit_unused_backbone(values: dict[str, Any]) -> dict[str, Any]:
    """Return the stored settings `values`, without `backbone` unless `pin_backbone` found it in use."""
    return {name: value for name, value in values.items() if name != "backbone" or is_pinned(value)}


_TYPES: dict[str, Any] = {
    "features": str,
    "backbone": Annotated[str, Field(min_length=1)],
    "polarity": Literal["uniform", "keep"],
    "scaling": Literal["global", "feature", "relevance"],
    "projection": Literal[PROJECTIONS],
    "dictionary": Literal[DICTIONARIES],
    "dictionary_coder": Literal["omp", "sbl"],
    "code_prior": Literal["gaussian", "horseshoe"],
    "epsilon": Annotated[float, Field(gt=0, lt=1)],
    "log_base": Annotated[float, Field(gt=1)],
    **dict.fromkeys(["copies", "shortlist", "random_state"], NonNegativeInt),
    **dict.fromkeys(["n_components", "n_landmarks", "atoms_per_class"], PositiveInt),
    **dict.fromkeys(["n_nonzero_coefs", "n_sweeps"], PositiveInt),
    **dict.fromkeys(["pixel_range", "gamma", "ridge", "noise_variance"], PositiveFloat),
    **dict.fromkeys(["tau", "readout_weight"], Annotated[float, Field(ge=0)]),
    **dict.fromkeys(["denoise", "crop", "whiten", "normalize", "prune_atoms"], bool),
    **dict.fromkeys(["duels", "first_pass", "class_prior", "group_duplicates"], bool),
}


@cache
def _create_validator(value_type: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(value_type, config=pydantic.ConfigDict(strict=True, allow_inf_nan=False))


def _validate_setting(name: str, value: Any) -> Any:
    accepts_auto = getattr(Settings, name) == AUTO
    if accepts_auto and isinstance(value, str) and value == AUTO:
        return value
    if name == "projection" and (is_spec(value) or (hasattr(value, "fit") and hasattr(value, "transform"))):
        return value
    # Users register extractors after this module is imported.
    value_type: Any = Literal[tuple(EXTRACTORS)] if name == "features" else _TYPES[name]
    try:
        return _create_validator(value_type).validate_python(value)
    except pydantic.ValidationError as error:
        requirement = error.errors()[0]["msg"] + (", or 'auto'" if accepts_auto else "")
        requirement += ", or a transformer as module:Class(name=value)" if name == "projection" else ""
        raise InputError(f"{name} is {value!r}. {requirement}.") from None


_PAPER: dict[str, Any] = {
    "features": "pixels",
    "polarity": "keep",
    "denoise": False,
    "crop": False,
    "copies": 0,
    "epsilon": 0.4,
    "projection": "paper",
    # The mean squared distance between standardized rows is 2.
    "gamma": 0.5,
    "normalize": False,
    "dictionary": "pooled",
    "atoms_per_class": 25,
    "n_sweeps": 5,
    "duels": False,
    "readout_weight": 0.0,
    "class_prior": False,
}
_LITERAL = {"dictionary": "shared", "scaling": "feature", "atoms_per_class": 20, "n_nonzero_coefs": 15}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": _PAPER,
    "paper-literal": _PAPER | _LITERAL | {"n_sweeps": 10, "tau": 0.3},
}
