"""Memory and storage estimates for one fit, used to reject an infeasible run before it starts."""

import math
from typing import NamedTuple

import numpy as np

from jlspcadl._core.block_map import gather_trimmed_rows
from jlspcadl._core.blocks import BLOCK_ELEMENTS, Rows
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.features.registry import EXTRACTORS, estimate_feature_count
from jlspcadl.model.components import compute_exemplar_limit
from jlspcadl.model.dictionary_strategies import DICTIONARY_STRATEGIES
from jlspcadl.projections.landmark import FEW_CLASSES_THRESHOLD, count_linear_components
from jlspcadl.projections.registry import MAX_FITTED_CLASSES, get_projection_method
from jlspcadl.projections.sdl import suitable_description_length
from jlspcadl.settings import AUTO, Settings
from jlspcadl.stages import early_exit, heuristics
from jlspcadl.stages.augmentation import AUGMENTATION
from jlspcadl.stages.heuristics import get_min_epsilon, resolve_auto_params
from jlspcadl.stages.search import MIN_REFINED_IMAGE_SIZE
from jlspcadl.stages.selection import MAX_PROXY_ELEMENTS, MAX_PROXY_ROWS

INTERPRETER_BYTES = 290 << 20
# torch, timm and a backbone of the default's size.
BACKBONE_BYTES = 900 << 20
# Four bytes of float32, plus overhead for allocator fragmentation.
BYTES_PER_ELEMENT = 5


class FitProblem(NamedTuple):
    """The dimensions and requested settings of one fit."""

    n_samples: int
    sample_shape: tuple[int, ...]
    n_classes: int
    settings: Settings
    features: str
    """This field and `n_features` are the result of `predict_extractor`."""
    n_features: int


def predict_extractor(
    samples: Rows, schema: InputSchema, n_classes: int, settings: Settings
) -> tuple[str, int]:
    """Return the likely `features` choice of `select` and its feature count, erring on the high side."""
    name = heuristics.validate_features_setting(settings, schema).features
    if name == AUTO:
        n_samples, *shape = samples.shape
        sample = gather_trimmed_rows(samples, np.arange(0, n_samples, 1 + n_samples // 200))
        name = heuristics.get_default_features(heuristics.infer_input_type(sample, schema), schema)
        is_table = EXTRACTORS[name].input_type == InputType.TABLE
        may_be_hard = n_classes > FEW_CLASSES_THRESHOLD or shape[2:] > [1]
        if is_table and "waves" in heuristics.list_base_extractors(sample, schema):
            name = "waves"
        elif min(shape[:2]) >= MIN_REFINED_IMAGE_SIZE and may_be_hard:
            name = next((other for other, extractor in EXTRACTORS.items() if extractor.refines == name), name)
    return name, estimate_feature_count(name, schema)


class _ElementCounts(NamedTuple):
    fitting: int
    projected: int
    model: int


def _estimate_augmented_count(problem: FitProblem) -> int:
    is_image = EXTRACTORS[problem.features].input_type == InputType.IMAGE
    if not (is_image and AUGMENTATION.applies(problem.sample_shape, problem.settings)):
        return 0
    limit = heuristics.AUGMENTED_CLASS_SIZE * problem.n_classes
    if problem.settings.copies != AUTO:
        return min(limit, int(problem.settings.copies) * problem.n_samples)
    return min(limit, heuristics.MAX_AUGMENTED_ROWS, heuristics.MAX_AUGMENTED_PER_ROW * problem.n_samples)


def _estimate_element_counts(problem: FitProblem) -> _ElementCounts:
    n_samples, shape, n_classes, requested, features, n_features = problem
    settings = resolve_auto_params((n_samples, *shape), n_classes, requested, {"features": features})
    projection = get_projection_method(settings)
    strategy = DICTIONARY_STRATEGIES[settings.dictionary]
    is_refined = EXTRACTORS[features].refines
    n_rows = n_samples + _estimate_augmented_count(problem)
    n_landmarks = min(n_rows, int(settings.n_landmarks))
    epsilon = get_min_epsilon(n_samples, n_classes, requested) if is_refined else settings.epsilon
    sdl = suitable_description_length(n_samples, float(epsilon), settings.log_base)
    n_dims = sdl if settings.n_components == AUTO else int(settings.n_components)
    n_linear = n_features
    if projection.has_linear_step:
        n_linear = min(
            count_linear_components(n_dims, n_features, int(settings.n_landmarks), bool(settings.whiten)),
            n_features,
        )
        n_dims = min(n_dims, n_linear + min(n_classes, MAX_FITTED_CLASSES))
    atoms, coding = strategy.estimate_element_count(n_classes, int(settings.atoms_per_class), n_dims, n_rows)
    n_exemplars = min(n_rows, compute_exemplar_limit(n_classes) * n_classes)
    model = n_features * n_linear + n_landmarks * (n_dims + n_linear) + atoms + n_exemplars * n_linear // 2
    projecting = projection.estimate_element_count(n_rows, n_features, n_linear, n_landmarks)
    cascade = min(n_samples, early_exit.MAX_EARLY_EXIT_ROWS) * n_features if settings.first_pass else 0
    projected = n_dims * int(min(n_rows, strategy.max_rows_per_class * n_classes))
    return _ElementCounts(max(projecting, 2 * model + coding, model + cascade), projected, model)


def estimate_peak_bytes(problem: FitProblem, cache_bytes: int, fit_element_count: int | None = None) -> int:
    """Estimate one worker's peak memory when it reads rows from a store with a cache of `cache_bytes`.

    `fit_element_count` overrides the number of array elements used in fitting, for another classifier.
    """
    if fit_element_count is None:
        fit_element_count = _estimate_element_counts(problem).fitting
    n_samples = problem.n_samples
    sample_size = math.prod(problem.sample_shape)
    row_size = max(sample_size, problem.n_features)
    proxy_element_count = 4 * min(min(n_samples, MAX_PROXY_ROWS) * row_size, MAX_PROXY_ELEMENTS)
    element_count = min(n_samples * row_size, BLOCK_ELEMENTS) + max(proxy_element_count, fit_element_count)
    cached_bytes = min(cache_bytes, n_samples * (sample_size + 4 * problem.n_features))
    fixed_bytes = INTERPRETER_BYTES
    if problem.settings.uses_backbone:
        fixed_bytes += BACKBONE_BYTES
        element_count += n_samples * problem.n_features
    return fixed_bytes + cached_bytes + 64 * n_samples + BYTES_PER_ELEMENT * element_count


def estimate_storage_bytes(problem: FitProblem) -> int:
    """Estimate the size of one fit's stage outputs, excluding the samples and their features."""
    counts = _estimate_element_counts(problem)
    return 4 * counts.model + 2 * counts.projected + 24 * problem.n_samples + (4 << 20)


def estimate_feature_bytes(problem: FitProblem) -> tuple[int, int]:
    """Estimate the sizes of the features shared by all folds and of one fold's temporary features."""
    extractor = EXTRACTORS[problem.features]
    row_bytes = 4 * problem.n_features
    original = problem.n_samples * row_bytes if extractor.accepts_shape(problem.sample_shape) else 0
    augmented = _estimate_augmented_count(problem) * row_bytes
    return (0, original + augmented) if extractor.learn else (original, augmented)
