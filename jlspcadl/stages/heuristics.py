"""Heuristics that resolve "auto" settings from the data's shape and values, before the search."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jlspcadl._core.dataset import InputSchema, InputType, is_signal_shaped
from jlspcadl._core.pixel_scale import PixelStatistics
from jlspcadl.errors import InputError
from jlspcadl.features import images
from jlspcadl.features.foreground import are_glyphs
from jlspcadl.features.registry import EXTRACTORS, get_compatible_extractors, resolve_input_type
from jlspcadl.features.signals import are_signal_like, have_autocorrelation
from jlspcadl.model.dictionary_strategies import DICTIONARY_STRATEGIES
from jlspcadl.projections.landmark import FEW_CLASSES_THRESHOLD
from jlspcadl.projections.registry import MAX_FITTED_CLASSES
from jlspcadl.settings import AUTO, Settings

_DEFAULT_FEATURES = {InputType.TABLE: "pixels", InputType.IMAGE: "gradients", InputType.SIGNAL: "waves"}
# Augmentation fills a class up to this size. Much larger sizes reduce accuracy.
AUGMENTED_CLASS_SIZE = 20
MAX_AUGMENTED_PER_ROW = 5
MAX_AUGMENTED_ROWS = 40_000


@dataclass(frozen=True)
class _Tuning:
    n_landmarks: int = 3000
    max_landmarks: int = 4000
    shortlist_size: int = 32
    max_scored_classes: int = 1000
    """With more classes, only a shortlist is scored."""
    reduced_atoms: int = 16
    min_reranked_class_size: int = 2
    """Smaller classes cannot be held out to calibrate the reranker, which then costs accuracy."""
    coarse_epsilon: float = 0.6
    epsilon: float = 0.4
    fine_epsilon: float = 0.3
    """More components separate many similar classes better, but fit only noise if the classes are small."""
    large_class_size: int = 60
    min_reduced_rows: int = 4000
    """Smaller training sets are cheap to fit, and always get the full capacity."""
    reduced_landmarks: tuple[int, int] = (1000, 2000)
    rows_per_landmark: int = 25
    easy_loss: float = 0.05
    """With few classes, fewer landmarks and components suffice below this Brier score."""
    max_reranked_loss: float = 0.2
    """With many large classes, reranking makes up for a smaller projection below this Brier score."""
    min_reranked_gamma: float = 0.5
    min_reranked_ridge: float = 0.15
    """The search's small sample underestimates both for such classes, which costs accuracy on new fonts."""


_TUNING = _Tuning()


def has_large_classes(counts: np.ndarray) -> bool:
    return bool(counts.mean() >= _TUNING.large_class_size)


def select_capacity(settings: Settings, counts: np.ndarray, loss: float, is_hard: bool) -> dict[str, Any]:
    """Return the cheapest projection and dictionary that suffice for the estimated Brier score `loss`.

    `counts` are the class sizes. `is_hard` tells whether the samples are images that are hard to classify.
    """
    is_reducible = settings.projection == "landmark" and counts.sum() >= _TUNING.min_reduced_rows
    min_landmarks, max_landmarks = _TUNING.reduced_landmarks
    if len(counts) <= FEW_CLASSES_THRESHOLD:
        if not is_reducible or loss >= _TUNING.easy_loss:
            return {}
        n_landmarks = int(np.clip(counts.sum() // _TUNING.rows_per_landmark, min_landmarks, max_landmarks))
        return {"n_landmarks": n_landmarks, "epsilon": _TUNING.coarse_epsilon}
    if not has_large_classes(counts):
        return {}
    if not (is_reducible and settings.duels and loss <= _TUNING.max_reranked_loss):
        return {"epsilon": _TUNING.fine_epsilon} if is_hard else {}
    n_atoms = min(int(settings.atoms_per_class), _TUNING.reduced_atoms)
    return {
        "n_landmarks": int(np.clip(2 * len(counts), min_landmarks, _TUNING.n_landmarks)),
        "atoms_per_class": max(n_atoms, int(settings.n_nonzero_coefs)),
        "gamma": max(float(settings.gamma), _TUNING.min_reranked_gamma),
        "ridge": max(float(settings.ridge), _TUNING.min_reranked_ridge),
    }


def get_min_epsilon(n_rows: int, n_classes: int, requested: Settings) -> float:
    """Return the smallest `epsilon` that `select` may choose for images."""
    is_fine = FEW_CLASSES_THRESHOLD < n_classes <= n_rows / _TUNING.large_class_size
    default = _TUNING.fine_epsilon if is_fine else _TUNING.epsilon
    return default if requested.epsilon == AUTO else float(requested.epsilon)


def count_augmented_per_class(counts: np.ndarray, max_per_row: int) -> np.ndarray:
    return np.clip(AUGMENTED_CLASS_SIZE - counts, 0, min(max_per_row, AUGMENTED_CLASS_SIZE) * counts)


def select_augmentation_factor(counts: np.ndarray) -> int:
    """Return the largest `copies` within `MAX_AUGMENTED_ROWS`, or 0 if it would add at most 5% more rows."""
    for factor in range(MAX_AUGMENTED_PER_ROW, 0, -1):
        if counts.sum() / 20 < count_augmented_per_class(counts, factor).sum() <= MAX_AUGMENTED_ROWS:
            return factor
    return 0


def validate_features_setting(settings: Settings, schema: InputSchema) -> Settings:
    """Map `features` to its equivalent for the input type, or raise if there is none.

    "pixels" means the raw values of any input type.
    """
    name = settings.features
    if schema.input_type == InputType.SIGNAL:
        name = {"pixels": "aligned", "gradients": "trace"}.get(name, name)
    elif schema.columns and name == "pixels":
        name = "columns"
    if name in (AUTO, "pixels"):
        return settings
    expected = EXTRACTORS[name].input_type
    is_inferred = not schema.declared_type and all(column.role == "number" for column in schema.columns or ())
    if settings.uses_backbone and schema.input_type == InputType.IMAGE:
        _check_backbone_input(schema)
    if expected == schema.input_type or (is_inferred and EXTRACTORS[name].accepts_shape(schema.sample_shape)):
        return replace(settings, features=name)
    is_table = schema.input_type == InputType.TABLE
    actual = f"flat rows of {schema.sample_shape[0]} values" if is_table else f"{schema.input_type}s"
    can_reshape = is_table and expected == InputType.IMAGE
    remedy = "reshape them to (n, height, width)" if can_reshape else "choose other features"
    raise InputError(f"features={name!r} needs {expected}s, but the samples are {actual}; {remedy}.")


def _check_backbone_input(schema: InputSchema) -> None:
    if schema.sample_shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"features='pretrained' needs 1 or 3 channels, got {schema.sample_shape[2]}.")
    if (schema.image.pixel_range or (0,))[0] < 0:
        raise InputError("features='pretrained' needs pixel values of at least 0. Do not standardize them.")


def list_base_extractors(sample: np.ndarray, schema: InputSchema) -> list[str]:
    """Return the unrefined extractors to evaluate, for every input type that the samples may have."""
    names: dict[InputType, list[str]] = {input_type: [] for input_type in InputType}
    for name, extractor in get_compatible_extractors(sample.shape[1:]).items():
        if not (extractor.refines or extractor.uses_backbone) and extractor.is_applicable(sample):
            names[extractor.input_type].append(name)
    names[InputType.TABLE] = ["columns" if schema.columns else "pixels"]
    is_inferred_signal = is_signal_shaped(schema.sample_shape) and not schema.declared_type
    if schema.input_type == InputType.SIGNAL or is_inferred_signal:
        return names[InputType.SIGNAL]
    # "aligned" would duplicate "pixels", so "waves" is the only signal extractor to add.
    include_waves = schema.may_be_signals and (sample.ndim > 2 or have_autocorrelation(sample))
    return names[schema.input_type] + ["waves"] * include_waves


def resolve_auto_params(
    shape: tuple[int, ...], n_classes: int, settings: Settings, initial_params: dict[str, Any] | None = None
) -> Settings:
    """Replace each "auto" that `select` resolves by its heuristic value or the search's initial value."""
    has_many_classes = n_classes > FEW_CLASSES_THRESHOLD
    n_atoms = int(np.clip(8000 // n_classes, 12, 24 if has_many_classes else 64))
    if n_classes > MAX_FITTED_CLASSES:
        # Every class allocates `n_atoms` atoms, but can use at most one per row.
        n_atoms = min(n_atoms, max(math.ceil(shape[0] / n_classes), 2))
    n_nonzero = 0 if settings.n_nonzero_coefs == AUTO else int(settings.n_nonzero_coefs)
    n_atoms = max(n_atoms, n_nonzero) if settings.atoms_per_class == AUTO else int(settings.atoms_per_class)
    n_available = n_atoms * (n_classes if DICTIONARY_STRATEGIES[settings.dictionary].is_shared else 1)
    if n_nonzero > n_available:
        raise InputError(
            f"n_nonzero_coefs is {n_nonzero}, but a sample is encoded over {n_available} atoms; "
            "decrease n_nonzero_coefs or increase atoms_per_class."
        )
    features = (initial_params or {}).get("features") or _DEFAULT_FEATURES[InputType.from_shape(shape[1:])]
    features = features if settings.features == AUTO else settings.features
    is_table = resolve_input_type(features, shape[1:]) == InputType.TABLE
    use_max_landmarks = not has_many_classes and shape[0] >= 5 * _TUNING.max_landmarks
    use_shortlist = n_classes > _TUNING.max_scored_classes and settings.can_shortlist
    params: dict[str, Any] = {
        "features": features,
        "polarity": "keep",
        "denoise": False,
        "crop": False,
        "copies": 0,
        "first_pass": False,
        "epsilon": _TUNING.epsilon,
        "pixel_range": 1.0,
        "scaling": "feature" if is_table else "global",
        "gamma": 0.5,
        "ridge": 0.1 if is_table else 0.03,
        "whiten": has_many_classes and shape[0] - n_classes >= 1000,
        "n_landmarks": _TUNING.max_landmarks if use_max_landmarks else _TUNING.n_landmarks,
        "atoms_per_class": n_atoms,
        "n_nonzero_coefs": min(5, n_atoms),
        "duels": has_many_classes and shape[0] >= _TUNING.min_reranked_class_size * n_classes,
        "shortlist": _TUNING.shortlist_size if use_shortlist else 0,
        **EXTRACTORS[features].default_settings,
    } | (initial_params or {})
    if settings.uses_backbone:  # A backbone expects natural images, even if their background is plain.
        params |= {"polarity": "keep", "crop": False}
    params |= {"polarity": "uniform"} if settings.crop is True else {}
    return replace(settings, **{name: params[name] for name in params if getattr(settings, name) == AUTO})


def infer_input_type(sample: np.ndarray, schema: InputSchema) -> InputType:
    """Infer the input type from unlabelled sample values."""
    are_rows_signals = sample.ndim == 2 and schema.may_be_signals and are_signal_like(sample)
    return InputType.SIGNAL if schema.looks_like_signals or are_rows_signals else schema.input_type


def get_default_features(input_type: InputType, schema: InputSchema) -> str:
    return "columns" if input_type == InputType.TABLE and schema.columns else _DEFAULT_FEATURES[input_type]


def infer_initial_params(
    sample: np.ndarray, schema: InputSchema, *, inspect_values: bool = True
) -> dict[str, Any]:
    """Return the search's initial settings. `inspect_values=False` takes the input type from `schema`."""
    input_type = infer_input_type(sample, schema) if inspect_values else schema.input_type
    image_params = _infer_image_params(sample, schema) if schema.input_type == InputType.IMAGE else {}
    return {"features": get_default_features(input_type, schema), **image_params}


def _infer_image_params(sample: np.ndarray, schema: InputSchema) -> dict[str, Any]:
    pixel_range = PixelStatistics().update(sample).infer_white_level(sample.dtype)
    if schema.audio:
        return {"pixel_range": pixel_range}
    scaled = images.to_unit_range(sample[:: 1 + len(sample) // 200], pixel_range)
    background_levels = images.estimate_background_level(images.rescale_intensity(scaled))
    crop = are_glyphs(images.normalize_polarity(scaled).mean(axis=3))
    # The background of a glyph is near the minimum or the maximum intensity of its image.
    is_uniform = crop or np.mean(np.abs(background_levels - 0.5) > 0.2) > 0.9
    return {"pixel_range": pixel_range, "polarity": "uniform" if is_uniform else "keep", "crop": crop}
