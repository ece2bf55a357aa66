"""The steps of a fold: the classifier's stages, followed by evaluation on the test rows."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jlspcadl._core.block_map import gather_rows, map_blocks
from jlspcadl._core.blocks import Rows, split_row_blocks, take_rows
from jlspcadl._core.estimator_spec import convert_errors
from jlspcadl.evaluation.methods import get_method
from jlspcadl.evaluation.metrics import compute_metrics, select_top_classes
from jlspcadl.features.standardize import fit_scaler
from jlspcadl.model.fitted import Model
from jlspcadl.model.prediction import Predictor, compute_probabilities
from jlspcadl.runs.embeddings import embed_samples
from jlspcadl.runs.folds import Fold, Step
from jlspcadl.runs.inputs import INPUT_VERSIONS
from jlspcadl.stages import AUGMENTATION, EXTRACTOR, FEATURES, FIRST_PASS, MODEL_STAGES, STAGES, Stage
from jlspcadl.stages.extraction import get_feature_rows
from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.commits import commit_stage, find_commit
from jlspcadl.store.files import Store
from jlspcadl.store.runs import FoldRecord
from jlspcadl.store.transformers import pickle_transformers

EVALUATE_VERSION = 1
COMPARATOR_VERSION = 1


def get_stage_versions(is_evaluated: bool) -> dict[str, int]:
    """Return the version of each stage of a run, in execution order."""
    versions = INPUT_VERSIONS | {stage.name: stage.version for stage in STAGES}
    return versions | {"evaluate": EVALUATE_VERSION} if is_evaluated else versions


def _collect_checksums(fold: Fold, stages: Iterable[Stage]) -> dict[str, str]:
    """Return the content checksums of the samples and of the applicable `stages`."""
    names = [stage.name for stage in stages if stage.applies(fold.data.sample_shape, fold.settings)]
    checksums = {name: fold[name].compute_checksum() for name in names}
    return checksums | {"load": fold.data.samples.compute_checksum()}


def free_fold_features(store: Store, records: Iterable[FoldRecord]) -> None:
    """Delete the large arrays that only these finished folds use: augmented samples and learned features."""
    for record in records:
        for stage in (AUGMENTATION, FEATURES) if EXTRACTOR.name in record.stages else (AUGMENTATION,):
            with suppress(CorruptStageError):
                if stage.name in record.stages and (commit := find_commit(store, record.stages[stage.name])):
                    commit.free_arrays()


def _restore_freed_inputs(fold: Fold, inputs: Iterable[Stage]) -> Fold:
    """Recompute the stages in `inputs` whose arrays were freed, and return the updated fold."""
    for stage in inputs:
        if (commit := fold.commits.get(stage.name)) is not None and commit.is_freed():
            step = make_stage_step(stage)
            compute = partial(step.compute, fold)
            lease = fold.data.lease
            # The caller holds its own stage's lock, so waiting for another lock could deadlock.
            restored = commit_stage(commit.store, commit.id, compute, lease, restore=True, wait_context=None)
            fold = fold.with_commit(step, restored)
    return fold


def make_stage_step(stage: Stage) -> Step:
    def get_dependencies(fold: Fold) -> tuple[Any, ...] | None:
        settings = fold.settings
        if not stage.applies(fold.data.sample_shape, settings):
            return None
        values = {name: getattr(settings, name) for name in stage.settings}
        if stage.runs_extractors:
            schema = fold.data.schema
            roles = [column.role for column in schema.columns or ()]
            values["stated"] = schema.input_type, schema.may_be_signals, roles, bool(schema.audio)
        fold_checksum = None if stage.is_shared else fold.checksum
        return stage.version, fold_checksum, _collect_checksums(fold, stage.inputs), values

    def compute_output(fold: Fold) -> dict[str, Any]:
        if stage is FEATURES and fold.settings.uses_backbone:
            return embed_samples(fold)
        outputs = _restore_freed_inputs(fold, stage.inputs).load_outputs()
        return pickle_transformers(stage.run(fold.load_training_data(), fold.settings, outputs))

    return Step(stage.name, get_dependencies, compute_output, stage.is_shared)


def _score_test_rows(fold: Fold, predict_proba: Callable[[Rows, Rows], np.ndarray]) -> dict[str, Any]:
    """Score the test rows. `predict_proba(samples, features)` returns one column per training class."""
    test_indices = fold.get_test_indices()
    samples = fold.data.samples["samples"]
    features = get_feature_rows(samples, _restore_freed_inputs(fold, [FEATURES]).commits)
    classes = fold.get_class_indices()
    start_time = time.perf_counter()

    def rank_classes(block: np.ndarray) -> tuple[np.ndarray, ...]:
        probabilities = predict_proba(take_rows(samples, block), take_rows(features, block))
        return select_top_classes(probabilities, classes)

    max_rows = split_row_blocks((len(test_indices), max(len(classes), *features.shape[1:])))[0].stop
    blocks = map_blocks(rank_classes, test_indices, max_rows=max_rows)
    top_classes, top_probabilities = map(np.concatenate, zip(*blocks, strict=True))
    return {
        "predict_seconds": time.perf_counter() - start_time,
        "scores": compute_metrics(fold.data.labels["labels"][test_indices], top_classes),
        "rows": test_indices,
        "classes": top_classes,
        "probabilities": top_probabilities,
    }


def _evaluate_model(fold: Fold) -> dict[str, Any]:
    # Using the class indices as labels preserves the order of the probability columns.
    predictor = Predictor(Model.from_dict(fold.settings, fold.load_outputs()), fold.get_class_indices())

    def predict_proba(samples: Rows, features: Rows) -> np.ndarray:
        return compute_probabilities(predictor.compute_scores(samples, None, features))

    return _score_test_rows(fold, predict_proba)


def _fit_and_evaluate_comparator(fold: Fold) -> dict[str, Any]:
    fold = _restore_freed_inputs(fold, [FEATURES])
    rows = fold.load_training_data()
    make_classifier = get_method(fold.variant).make_classifier
    assert make_classifier is not None
    X_train = take_rows(get_feature_rows(rows.samples, fold.commits), rows.train_indices)
    classifier = make_classifier(fold.settings.random_state, len(rows.labels))
    start_time = time.perf_counter()
    scaler = fit_scaler(X_train, fold.settings.scaling, rows.labels)
    with convert_errors("The classifier cannot be fitted", ValueError):
        classifier.fit(gather_rows(scaler.apply_lazily(X_train)), rows.labels)
    fit_seconds = time.perf_counter() - start_time

    def predict_one_hot(samples: Rows, features: Rows) -> np.ndarray:
        with convert_errors("The classifier cannot predict", ValueError):
            predictions = classifier.predict(scaler.apply(features[:]))
        return (np.reshape(predictions, (-1, 1)) == np.unique(rows.labels)).astype(np.float32)

    output = _score_test_rows(fold, predict_one_hot)
    # Hard predictions have no top-k ranking and no probabilities.
    output["scores"].pop("top5_accuracy", None)
    output["classes"] = output["classes"][:, :1]
    output["probabilities"] = np.full((len(output["rows"]), 1), np.nan, np.float32)
    return output | {"fit_seconds": fit_seconds}


def _get_model_dependencies(fold: Fold) -> tuple[Any, ...]:
    # A custom flow may omit the early-exit stage, which affects only the prediction speed.
    stages = [stage for stage in MODEL_STAGES if stage is not FIRST_PASS or stage.name in fold.commits]
    return EVALUATE_VERSION, fold.checksum, _collect_checksums(fold, (FEATURES, *stages)), vars(fold.settings)


def _get_comparator_dependencies(fold: Fold) -> tuple[Any, ...]:
    values = fold.variant, fold.settings.scaling, fold.settings.random_state
    return COMPARATOR_VERSION, EVALUATE_VERSION, fold.checksum, _collect_checksums(fold, [FEATURES]), values


EVALUATE = Step("evaluate", _get_model_dependencies, _evaluate_model)
# Comparator models are not serialized, so a single step fits and evaluates them.
EVALUATE_COMPARATOR = Step("evaluate", _get_comparator_dependencies, _fit_and_evaluate_comparator)
