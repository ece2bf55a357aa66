"""Incremental learning: add samples or classes to a fitted model while its projection stays frozen."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jlspcadl._core.block_map import gather_rows
from jlspcadl._core.blocks import MappedRows, Rows, take_rows
from jlspcadl._core.labels import match_labels
from jlspcadl._core.parallel import map_in_order
from jlspcadl._core.quantization import quantize_rows
from jlspcadl._core.sampling import make_rng, sample_rows
from jlspcadl.decision.terms import get_default_weights
from jlspcadl.errors import InputError
from jlspcadl.model.adaptation import MAX_ADDED_ROWS, AddedRows, fit_adaptation
from jlspcadl.model.components import Exemplars, Medoids, compute_exemplar_limit
from jlspcadl.model.corrections import MAX_CORRECTIONS, add_local_corrections
from jlspcadl.model.dictionaries import find_class_medoids, fit_class_atoms, fit_class_priors
from jlspcadl.model.dictionary_strategies import MAX_PROJECTED_ROWS_PER_CLASS
from jlspcadl.model.few_shot import fit_few_shot_offsets
from jlspcadl.model.fitted import Model
from jlspcadl.model.prediction import Predictor
from jlspcadl.sparse.by_class import ClassStack

UNKNOWN_ROW = -1


def update_predictor(predictor: Predictor, samples: Rows, labels: np.ndarray) -> Predictor:
    """Apply `update_model` to validated samples and their class names."""
    known = predictor.stage_classes
    if isinstance(known[0], str) != isinstance(labels[0], str):
        raise InputError(f"y has labels like {labels[0]!r}, but the model has {known[0]!r}; use one type.")
    labels = match_labels(labels, known)
    classes = np.concatenate([known, np.setdiff1d(labels, known)])
    order = np.argsort(classes)
    encoded_labels = order[np.searchsorted(classes[order], labels)]
    features = predictor.model.extract_features(samples)
    provenance = predictor.model.provenance.record_addition(len(labels), classes[len(known) :].tolist())
    model = update_model(predictor.model, features, encoded_labels)
    return Predictor(replace(model, provenance=provenance), classes)


def update_model(model: Model, features: Rows, labels: np.ndarray) -> Model:
    """Return a new model updated with these rows. Class indices beyond the model's denote new classes."""
    if model.dictionary_strategy.is_shared:
        raise InputError(f"dictionary={model.settings.dictionary!r} cannot be updated; refit on all samples.")
    row_shape = model.exemplars.rows.shape[1:]
    reduced = MappedRows(features, model.apply_linear_map, row_shape, model.scaler.factor.dtype)
    adapted = _adapt_model(model, reduced, labels)
    is_readapted = adapted.adaptation is not model.adaptation
    # The early-exit model is not updated, so its predictions would override the update.
    adapted = replace(adapted, settings=replace(model.settings, first_pass=False), early_exit=None)
    # Errors in a large batch are treated as label noise and get no local corrections.
    if len(labels) > MAX_CORRECTIONS:
        return _refit_classes(adapted, reduced, labels, is_readapted)
    indices = np.arange(len(labels))
    if is_readapted:
        # An established class refitted on shifted rows would capture other classes' shifted samples.
        is_established = _pad_rows(~_get_few_shot_mask(model), labels.max() + 1)
        indices = np.flatnonzero(~is_established[labels])
    refitted = _refit_classes(adapted, take_rows(reduced, indices), labels[indices], is_readapted)
    added = AddedRows(gather_rows(reduced), labels)
    if is_readapted and adapted.added_rows:  # A new adaptation invalidates the existing corrections.
        refitted = refitted.replace_calibration(corrections=None)
        added = adapted.added_rows.extend(added.rows, labels)
    return add_local_corrections(refitted, added, model.exemplars)


def _get_few_shot_mask(model: Model) -> np.ndarray:
    offsets = model.calibration.few_shot_offsets
    return np.zeros(len(model.class_counts), bool) if offsets is None else np.any(offsets, axis=0)


def _refit_classes(model: Model, reduced: Rows, labels: np.ndarray, is_readapted: bool) -> Model:
    n_old_classes = len(model.class_counts)
    n_classes = max(n_old_classes, int(labels.max(initial=0)) + 1)
    is_few_shot = _get_few_shot_mask(model)
    exemplars = model.exemplars.split_by_class() + [model.exemplars.rows[:0]] * (n_classes - n_old_classes)
    classes = np.unique(labels).tolist()
    new_rows = {label: take_rows(reduced, np.flatnonzero(labels == label)) for label in classes}
    jobs = [(label, rows, exemplars[label]) for label, rows in new_rows.items()]
    # A few-shot class may consist of shifted samples, so refit it from its adapted exemplars.
    for label in np.setdiff1d(np.flatnonzero(is_few_shot & is_readapted), classes).tolist():
        classes.append(label)
        jobs.append((label, exemplars[label].astype(reduced.dtype), exemplars[label][:0]))
    if not jobs:
        return model
    arrays = model.dictionary.atoms, model.priors.variances, model.priors.scatters, model.medoids.codes
    atoms, variances, scatters, medoids = (_pad_rows(array, n_classes) for array in arrays)
    medoid_rows = _pad_rows(model.medoids.row_indices, n_classes)
    medoid_rows[classes] = UNKNOWN_ROW
    for label, result in zip(classes, map_in_order(partial(_refit_class, model), jobs), strict=True):
        atoms[label], variances[label], scatters[label], medoids[label], exemplars[label] = result
    counts = _pad_rows(model.class_counts, n_classes) + np.bincount(labels, minlength=n_classes)
    # The read-out is frozen, so its weight decays as rows are added. Reranking compensates.
    weights = model.calibration.term_weights
    weights["readout"] *= 1 - len(labels) / counts.sum()
    if not model.settings.duels:
        weights["duel"] = get_default_weights(few_classes=False)["duel"]
    refitted = replace(
        model.replace_calibration(weights=np.array(list(weights.values()))),
        settings=replace(model.settings, duels=True),
        projection=replace(model.projection, class_counts=counts),
        dictionary=replace(model.dictionary, atoms=atoms),
        priors=replace(model.priors, variances=variances, scatters=scatters),
        medoids=Medoids(medoids, medoid_rows),
        exemplars=Exemplars(np.concatenate(exemplars), np.array(list(map(len, exemplars)))),
    )
    added_classes = [label for label in classes if label >= n_old_classes or is_few_shot[label]]
    return fit_few_shot_offsets(refitted, np.array(added_classes, np.intp))


def _adapt_model(model: Model, reduced: Rows, labels: np.ndarray) -> Model:
    """Refit the domain adaptation on the rows of known classes, including previously added ones."""
    if not len(known := np.flatnonzero(labels < len(model.class_counts))):
        return model
    known = known[sample_rows(len(known), MAX_ADDED_ROWS, make_rng(model.settings.random_state, "adapt"))]
    rows = gather_rows(reduced, known)
    added_rows = (model.added_rows or AddedRows(rows[:0], labels[:0])).extend(rows, labels[known])
    adaptation = fit_adaptation(added_rows, model.exemplars, model.n_linear_components)
    # Classes may have been refitted on adapted rows, so an adaptation is replaced but never removed.
    return replace(model, added_rows=added_rows, adaptation=adaptation or model.adaptation)


def _pad_rows(rows: np.ndarray, n_rows: int) -> np.ndarray:
    return np.concatenate([rows, np.zeros((max(0, n_rows - len(rows)), *rows.shape[1:]), rows.dtype)])


def _refit_class(model: Model, job: tuple[int, Rows, np.ndarray]) -> tuple[Any, ...]:
    """Return one class's updated atoms, variances, scatter matrix, medoid and exemplars."""
    label, reduced, exemplars = job
    # After pruning, the atoms array may be smaller than `atoms_per_class`.
    settings = replace(model.settings, atoms_per_class=model.dictionary.atoms.shape[1])
    n_new = reduced.shape[0]
    n_old = int(model.class_counts[label]) if len(exemplars) else 0
    # The string is part of the seed: changing it changes the results.
    rng = make_rng(settings.random_state, f"enrol after {n_old}", label)
    new = model.project_reduced(gather_rows(reduced, sample_rows(n_new, MAX_PROJECTED_ROWS_PER_CLASS, rng)))
    rows = scatter_rows = new.rows
    if n_old:
        old_rows = model.projection.apply_kernel_map(exemplars.astype(new.rows.dtype)).rows
        rows = np.vstack([old_rows, new.rows])
        old_root = _compute_scatter_root(model, label, old_rows) * (n_old / (n_old + n_new)) ** 0.5
        root = np.vstack([old_root, new.rows * (n_new / len(new.rows) / (n_old + n_new)) ** 0.5])
        scatter_rows = root * len(root) ** 0.5
    stack = ClassStack.from_class(rows, label)
    noise_variance = model.priors.noise_variance
    atoms = fit_class_atoms(stack, settings)[0]
    variances, scatters = fit_class_priors(ClassStack.from_class(scatter_rows, label), atoms, noise_variance)
    medoids = find_class_medoids(stack, variances, atoms, noise_variance, settings.random_state)[1]

    # Reservoir sampling: the exemplars remain a uniform sample of the old and new rows.
    capacity = max(compute_exemplar_limit(len(model.class_counts)), len(exemplars))
    n_selected = n_new
    if is_full := n_old + n_new > capacity:
        n_selected = max(rng.hypergeometric(n_new, n_old, capacity), capacity - len(exemplars))
    selected = sample_rows(len(new.reduced), n_selected, rng)
    if n_old and is_full:
        # Retain misclassified rows, which sampling would usually drop from a large class.
        predicted = model.compute_scores(model.compute_score_components(new)).argmax(axis=1)
        selected = np.union1d(selected, np.flatnonzero(predicted != label)[: capacity // 4])[-capacity:]
    retained = exemplars[sample_rows(len(exemplars), capacity - len(selected), rng)]
    exemplars = np.concatenate([retained, quantize_rows(new.reduced[selected])], dtype=exemplars.dtype)
    return atoms[0], variances[0], scatters[0], medoids[0], exemplars


def _compute_scatter_root(model: Model, label: int, exemplars: np.ndarray) -> np.ndarray:
    """Return R such that RᵀR is the class's scatter matrix.

    The stored scatter gives the component in the span of the atoms, and `exemplars` estimate the rest.
    """
    scaled = exemplars / len(exemplars) ** 0.5
    if len(exemplars) == model.class_counts[label]:
        return scaled
    atoms = model.dictionary.atoms[label]
    inverse = np.linalg.pinv(atoms, rcond=1e-2)
    eigenvalues, eigenvectors = np.linalg.eigh(model.priors.scatters[label])
    in_span = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T @ inverse.T
    return np.vstack([in_span, scaled - scaled @ inverse @ atoms])


class UpdateReport(NamedTuple):
    """A summary of one incremental update."""

    new_classes: list[Any]
    known_count: int
    """The number of added samples that belong to known classes."""
    refitted_class_count: int
    errors_before: int
    """The number of those samples that were misclassified before the update."""
    errors_after: int
    is_adapted: bool
    """Whether the update fitted a new domain adaptation."""


def summarize_update(before: Predictor, after: Predictor, samples: Rows, labels: np.ndarray) -> UpdateReport:
    labels = match_labels(labels, after.stage_classes)
    known = np.flatnonzero(np.isin(labels, before.stage_classes))

    def count_errors(predictor: Predictor) -> int:
        return int((predictor.rank_classes(take_rows(samples, known), 1).labels[:, 0] != labels[known]).sum())

    errors_before, errors_after = map(count_errors, (before, after)) if len(known) else (0, 0)
    new_classes = after.stage_classes[len(before.classes) :].tolist()
    n_refitted = int((after.model.class_counts[: len(before.classes)] > before.model.class_counts).sum())
    is_adapted = after.model.adaptation is not before.model.adaptation
    return UpdateReport(new_classes, len(known), n_refitted, errors_before, errors_after, is_adapted)
