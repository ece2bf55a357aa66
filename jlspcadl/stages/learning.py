"""The stages that fit the model's components, from standardization to exemplar selection."""

from collections.abc import Callable

import numpy as np

from jlspcadl._core.block_map import gather_rows, stream_rows
from jlspcadl._core.blocks import MappedRows, Rows, take_rows
from jlspcadl._core.quantization import quantize_rows
from jlspcadl._core.records import OutputsByStage, stored_as
from jlspcadl._core.sampling import make_rng, sample_per_class
from jlspcadl.features.extraction import FEATURE_SETTINGS
from jlspcadl.features.standardize import Scaler, fit_scaler
from jlspcadl.model import components
from jlspcadl.model.components import Dictionary, Medoids, Priors, TargetDimension
from jlspcadl.model.dictionary_strategies import DICTIONARY_STRATEGIES
from jlspcadl.projections.fitted import Projection
from jlspcadl.projections.registry import fit_projection
from jlspcadl.projections.sdl import suitable_description_length
from jlspcadl.settings import AUTO, Settings
from jlspcadl.sparse.by_class import ProjectedRows
from jlspcadl.stages.augmentation import AUGMENTATION, build_training_set
from jlspcadl.stages.base import FoldRows, Stage
from jlspcadl.stages.extraction import FEATURES, get_training_features
from jlspcadl.stages.heuristics import has_large_classes
from jlspcadl.stages.holdout import HOLDOUT

# Large classes show how much the size of a glyph varies, so whitening can discount it where it is noise.
GLYPH_SIZE_WEIGHT = 2


class ProjectionWithRows(components.CountedProjection, ProjectedRows, kw_only=True):
    """The projection, which the model keeps, and the projected rows, which the next three stages read."""

    is_augmented: np.ndarray | None = stored_as("projected_copies", default=None)
    """Which rows are augmented, or None if none is. `projected_indices` refers to their source rows."""


class MarkedExemplars(components.Exemplars):
    is_reserved: np.ndarray = stored_as("reserved")
    """Which exemplars are held out for calibration, so that `validate` must exclude them."""


def _fit_scaler(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Scaler:
    indices = HOLDOUT.get_output(outputs).fitted_rows
    features = take_rows(get_training_features(fold, outputs), indices)
    scaler = fit_scaler(features, settings.scaling, fold.labels[indices])
    extraction = settings.create_extraction()
    if extraction.crop and settings.whiten and has_large_classes(np.bincount(fold.labels)):
        scaler.factor[list(extraction.extractor.size_columns)] *= GLYPH_SIZE_WEIGHT
    return scaler


def _compute_sdl(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> TargetDimension:
    n_rows = len(HOLDOUT.get_output(outputs).fitted_rows)
    sdl = suitable_description_length(n_rows, float(settings.epsilon), settings.log_base)
    is_exact = settings.n_components != AUTO
    return TargetDimension(sdl, int(settings.n_components) if is_exact else sdl, is_exact)


def _fit_projection(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> ProjectionWithRows:
    fitted_rows = HOLDOUT.get_output(outputs).fitted_rows
    target = SDL.get_output(outputs)
    features, labels, source_indices, is_augmented = build_training_set(fold, outputs, fitted_rows)
    standardized = STANDARDIZE.get_output(outputs).apply_lazily(features)
    projection = fit_projection(standardized, labels, target.n_components, settings, strict=target.is_exact)
    max_rows = DICTIONARY_STRATEGIES[settings.dictionary].max_rows_per_class
    indices = sample_per_class(labels, max_rows, make_rng(settings.random_state, "projected rows"))
    return ProjectionWithRows.from_dict(
        projection.to_dict(),
        class_counts=np.bincount(fold.labels[fitted_rows]),
        projected=stream_rows(_map_rows(_map_rows(take_rows(standardized, indices), projection), _downcast)),
        projected_counts=np.bincount(labels[indices]),
        projected_indices=source_indices[indices],
        is_augmented=is_augmented[indices] if is_augmented.any() else None,
    )


def _fit_atoms(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Dictionary:
    return DICTIONARY_STRATEGIES[settings.dictionary].learn_atoms(_get_projected_rows(outputs), settings)


def _fit_priors(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Priors:
    strategy = DICTIONARY_STRATEGIES[settings.dictionary]
    dictionary = DICTIONARY.get_output(outputs)
    if (noise_variance := settings.noise_variance) == AUTO:
        noise_variance = strategy.estimate_noise_energy(dictionary) / dictionary.atoms.shape[-1]
    return strategy.learn_priors(_get_projected_rows(outputs), dictionary.atoms, float(noise_variance))


def _find_medoids(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Medoids:
    rows = _get_projected_rows(outputs)
    if (is_augmented := outputs[PROJECTION.name].get("projected_copies")) is not None:
        indices = rows.projected_indices[~is_augmented]
        originals = take_rows(rows.projected, np.flatnonzero(~is_augmented))
        counts = np.bincount(fold.labels[indices])
        rows = ProjectedRows(projected=originals, projected_counts=counts, projected_indices=indices)
    strategy = DICTIONARY_STRATEGIES[settings.dictionary]
    atoms = DICTIONARY.get_output(outputs).atoms
    offsets, codes = strategy.find_medoids(rows, atoms, CODES.get_output(outputs), settings.random_state)
    class_starts = np.cumsum(rows.projected_counts) - rows.projected_counts
    return Medoids(codes, rows.projected_indices[class_starts + offsets])


def _select_exemplars(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> MarkedExemplars:
    features, labels, source_indices, _ = build_training_set(fold, outputs, np.arange(len(fold.labels)))
    max_rows = components.compute_exemplar_limit(int(fold.labels[-1]) + 1)
    indices = sample_per_class(labels, max_rows, make_rng(settings.random_state, "exemplars"))
    standardized = STANDARDIZE.get_output(outputs).apply_lazily(take_rows(features, indices))
    projection = Projection.from_dict(outputs[PROJECTION.name])
    reduced = gather_rows(_map_rows(_map_rows(standardized, projection.apply_linear_map), quantize_rows))
    is_reserved = ~np.isin(source_indices[indices], HOLDOUT.get_output(outputs).fitted_rows)
    return MarkedExemplars(reduced, np.bincount(labels[indices]), is_reserved)


def _get_projected_rows(outputs: OutputsByStage) -> ProjectedRows:
    return ProjectedRows.from_dict(outputs[PROJECTION.name])


def _map_rows(rows: Rows, function: Callable[[np.ndarray], np.ndarray]) -> MappedRows:
    example = function(rows[:1])
    return MappedRows(rows, function, example.shape[1:], example.dtype)


def _downcast(rows: np.ndarray) -> np.ndarray:
    """Convert float32 to float16. The rounding error is far below the data's noise."""
    return rows.astype(np.float16) if rows.dtype == np.float32 else rows


_SEED = ("random_state",)
_SCALER_SETTINGS = ("scaling", "whiten", *FEATURE_SETTINGS)
_PROJECTION_SETTINGS = ("projection", "whiten", "gamma", "ridge", "n_landmarks", "normalize", "dictionary")
_KSVD_SETTINGS = ("dictionary", "atoms_per_class", "n_nonzero_coefs", "n_sweeps", "dictionary_coder", *_SEED)

STANDARDIZE = Stage("standardize", 4, Scaler, _fit_scaler, (FEATURES, HOLDOUT), _SCALER_SETTINGS)
_SCALED_ROWS = (FEATURES, AUGMENTATION, HOLDOUT, STANDARDIZE)
SDL = Stage("sdl", 1, TargetDimension, _compute_sdl, (HOLDOUT,), ("epsilon", "log_base", "n_components"))
PROJECTION = Stage(
    "projection", 5, ProjectionWithRows, _fit_projection, (*_SCALED_ROWS, SDL), _PROJECTION_SETTINGS + _SEED
)
DICTIONARY = Stage("dictionary", 3, Dictionary, _fit_atoms, (PROJECTION,), (*_KSVD_SETTINGS, "prune_atoms"))
CODES = Stage("codes", 2, Priors, _fit_priors, (PROJECTION, DICTIONARY), ("dictionary", "noise_variance"))
MEDOIDS = Stage("medoids", 2, Medoids, _find_medoids, (*CODES.inputs, CODES), ("dictionary", *_SEED))
EXEMPLARS = Stage("exemplars", 2, MarkedExemplars, _select_exemplars, (*_SCALED_ROWS, PROJECTION), _SEED)
LEARNING_STAGES: tuple[Stage, ...] = (STANDARDIZE, SDL, PROJECTION, DICTIONARY, CODES, MEDOIDS, EXEMPLARS)
