"""The `validate` and `calibrate` stages: score held-out rows, then fit the term weights to them."""

from dataclasses import replace
from functools import partial

import numpy as np

from jlspcadl._core.block_map import map_blocks
from jlspcadl._core.blocks import take_rows
from jlspcadl._core.records import OutputsByStage, Record, stored_as
from jlspcadl._core.sampling import make_rng, sample_rows
from jlspcadl.decision import calibration
from jlspcadl.decision.calibration import estimate_ood_threshold, fit_small_class_weight, subsample_classes
from jlspcadl.decision.terms import TERMS, get_default_weights, get_term_index, has_readout
from jlspcadl.model.components import Calibration, OodThresholds
from jlspcadl.model.fitted import Model
from jlspcadl.projections.landmark import FEW_CLASSES_THRESHOLD
from jlspcadl.settings import AUTO, Settings
from jlspcadl.stages.augmentation import AUGMENTATION
from jlspcadl.stages.base import FoldRows, Stage
from jlspcadl.stages.extraction import FEATURES, get_training_features
from jlspcadl.stages.holdout import HOLDOUT, NOT_HELD_OUT, RESERVED_ROWS
from jlspcadl.stages.in_memory import run_in_memory
from jlspcadl.stages.learning import EXEMPLARS, LEARNING_STAGES, SDL

WITHIN_GROUP_CORRELATION = 0.02


class HeldOutScores(Record):
    """The `CalibrationSet` and the two out-of-distribution scores of the held-out rows."""

    terms: np.ndarray = stored_as("terms")
    log_counts: np.ndarray = stored_as("log_counts")
    novelty: np.ndarray = stored_as("novelty")
    classes: np.ndarray = stored_as("classes")
    min_centroid_distance: np.ndarray = stored_as("remoteness")


def _fit_inner_fold_model(index: int, fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Model:
    """Return an uncalibrated model that excludes inner fold `index`, refitting unless it is reserved."""
    holdout = HOLDOUT.get_output(outputs)
    if not holdout.is_reserved:
        inputs = {name: outputs[name] for name in (FEATURES.name, AUGMENTATION.name) if name in outputs}
        fitted_rows = np.flatnonzero(holdout.inner_folds != index)
        inputs[HOLDOUT.name] = replace(holdout, fitted_rows=fitted_rows).to_dict()
        # With fewer rows, the rank may be below an `n_components` that the final model reaches.
        inputs[SDL.name] = replace(SDL.get_output(outputs), is_exact=False).to_dict()
        outputs = run_in_memory(LEARNING_STAGES, fold, settings, inputs)
    exemplars = EXEMPLARS.get_output(outputs)
    outputs = {**outputs, EXEMPLARS.name: exemplars.drop_rows(exemplars.is_reserved).to_dict()}
    outputs[CALIBRATE.name] = Calibration(np.zeros(len(TERMS)), np.zeros(0)).to_dict()
    model = Model.from_dict(settings, outputs)
    # The inner-fold model's own class counts would leak the labels of the held-out rows.
    class_counts = np.bincount(fold.labels[holdout.fitted_rows])
    return replace(model, projection=replace(model.projection, class_counts=class_counts))


def _score_held_out_rows(
    model: Model, counts: np.ndarray, block: np.ndarray, labels: np.ndarray
) -> HeldOutScores:
    """Score one block. `counts` are the class sizes without the inner fold."""
    components = model.evaluate_features(block, labels)
    # The medoid of a class with one row is that row, which makes the term unrepresentatively informative.
    components.terms[get_term_index("medoid"), counts[labels] == 1] = 0
    shortlists = components.classes
    columns = labels if shortlists is None else (shortlists == labels[:, None]).argmax(axis=1)
    terms, log_counts, classes = subsample_classes(components.terms, components.distances, columns)
    if shortlists is not None:
        classes = np.take_along_axis(shortlists, classes, axis=1)
    return HeldOutScores(terms, log_counts, components.novelty, classes, components.min_centroid_distance)


def _validate(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> HeldOutScores:
    inner_folds = HOLDOUT.get_output(outputs).inner_folds
    features = get_training_features(fold, outputs)
    blocks: list[HeldOutScores] = []
    for index in np.unique(inner_folds[inner_folds != NOT_HELD_OUT]):
        rows = np.flatnonzero(inner_folds == index)
        rows = rows[sample_rows(len(rows), 2 * RESERVED_ROWS, make_rng(settings.random_state, "validate"))]
        model = _fit_inner_fold_model(index, fold, settings, outputs)
        score = partial(_score_held_out_rows, model, np.bincount(fold.labels[inner_folds != index]))
        blocks += map_blocks(score, take_rows(features, rows), fold.labels[rows], max_rows=model.block_rows)
    if not blocks:
        terms = np.zeros((0, 1, len(TERMS)))
        return HeldOutScores(terms, np.zeros(1), np.zeros(0), np.zeros((0, 1), np.intp), np.zeros(0))
    return HeldOutScores(
        terms=np.concatenate([block.terms for block in blocks]),
        log_counts=blocks[0].log_counts,
        novelty=np.concatenate([block.novelty for block in blocks]),
        classes=np.concatenate([block.classes for block in blocks]),
        min_centroid_distance=np.concatenate([block.min_centroid_distance for block in blocks]),
    )


def _calibrate(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Calibration:
    scores = VALIDATE.get_output(outputs)
    counts = np.bincount(fold.labels)
    held_out = calibration.CalibrationSet(scores.terms, scores.log_counts, scores.classes)
    requested = {name: getattr(settings, term.setting) for name, term in TERMS.items() if term.setting}
    ratios = {name: ratio for name, ratio in requested.items() if ratio != AUTO}
    ratios |= {name: 0 for name, term in TERMS.items() if not term.is_enabled(settings)}
    # With few classes, the read-out is more informative than the residual.
    defaults = get_default_weights(few_classes=has_readout(settings) and len(counts) <= FEW_CLASSES_THRESHOLD)
    # Single-group classes are never held out, so they would appear only as negatives and bias the weights.
    masked = held_out.mask_classes(HOLDOUT.get_output(outputs).is_single_group)
    weights = calibration.fit_weights(masked, defaults, ratios, settings.class_prior)
    weights["scarcity"] = fit_small_class_weight(held_out, weights, counts) if settings.class_prior else 0
    thresholds = OodThresholds(*map(estimate_ood_threshold, (scores.min_centroid_distance, scores.novelty)))
    weight_vector = np.array([weights[name] for name in TERMS])
    columns = (scores.terms @ weight_vector).argmax(axis=1)
    predictions = np.stack([scores.classes[:, 0], scores.classes[np.arange(len(columns)), columns]])
    return Calibration(
        weight_vector,
        np.sort(scores.novelty),
        thresholds,
        held_out=predictions.astype(np.int32),
        design_effect=_estimate_design_effect(fold, outputs),
    )


def _estimate_design_effect(fold: FoldRows, outputs: OutputsByStage) -> float:
    """Return Kish's design effect of the held-out rows. Too few groups are held out to measure it."""
    is_held_out = HOLDOUT.get_output(outputs).inner_folds != NOT_HELD_OUT
    if fold.groups is None or not is_held_out.any():
        return 1.0
    sizes = np.bincount(fold.groups[is_held_out])
    return float(1 + WITHIN_GROUP_CORRELATION * (sizes @ sizes / sizes.sum() - 1))


_VALIDATION_INPUTS: tuple[Stage, ...] = (FEATURES, AUGMENTATION, HOLDOUT, *LEARNING_STAGES)
_LEARNING_SETTINGS = {name for stage in LEARNING_STAGES for name in stage.settings}
_VALIDATION_SETTINGS = tuple(sorted({"duels", "shortlist", "code_prior", *_LEARNING_SETTINGS}))
_TERM_SETTINGS = tuple(term.setting for term in TERMS.values() if term.setting)
_RULE_SETTINGS = (*_TERM_SETTINGS, "class_prior", "duels", "projection")

VALIDATE: Stage[HeldOutScores] = Stage(
    "validate", 4, HeldOutScores, _validate, _VALIDATION_INPUTS, _VALIDATION_SETTINGS
)
CALIBRATE: Stage[Calibration] = Stage(
    "calibrate", 4, Calibration, _calibrate, (HOLDOUT, VALIDATE), _RULE_SETTINGS
)
