"""The `select` stage, which resolves "auto" settings by heuristics and a search on the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from jlspcadl._core.block_map import gather_trimmed_rows
from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import InputType
from jlspcadl._core.records import OutputsByStage, Record, stored_as
from jlspcadl._core.sampling import make_rng, sample_sqrt_stratified
from jlspcadl.features.extraction import FEATURE_SETTINGS
from jlspcadl.features.registry import resolve_input_type
from jlspcadl.projections.landmark import FEW_CLASSES_THRESHOLD
from jlspcadl.settings import AUTO, Settings
from jlspcadl.stages import heuristics
from jlspcadl.stages.base import FoldRows, Stage
from jlspcadl.stages.proxy import KernelRidgeProxy
from jlspcadl.stages.search import GreedySearch

SELECTED_SETTINGS = (
    *FEATURE_SETTINGS,
    *("copies", "epsilon", "shortlist", "first_pass"),
    *("scaling", "gamma", "ridge", "whiten", "n_landmarks", "atoms_per_class", "n_nonzero_coefs", "duels"),
)
MAX_PROXY_ROWS = 1000
MAX_PROXY_ELEMENTS = 40_000_000
PROXY_CLASSES = 64


class Selection(Record):
    params: dict[str, Any] = stored_as("chosen")
    """The value of each of `SELECTED_SETTINGS`."""


def _select(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Selection:
    settings = heuristics.validate_features_setting(settings, fold.schema)
    samples = fold.train_samples
    n_rows = len(fold.labels)
    n_classes = int(fold.labels.max()) + 1
    indices = _sample_proxy_rows(samples, fold.labels, make_rng(settings.random_state, "select"))
    sample = gather_trimmed_rows(samples, indices)
    labels = np.unique(fold.labels[indices], return_inverse=True)[1]
    groups = None if fold.groups is None else fold.groups[indices]
    subset = FoldRows(sample, np.arange(len(indices)), labels, groups, fold.schema)
    proxy = KernelRidgeProxy(labels, subset.find_holdout_groups(sample, settings))
    params = heuristics.infer_initial_params(sample, fold.schema)

    def resolve_settings(name: str) -> Settings:
        return heuristics.resolve_auto_params(samples.shape, n_classes, settings, params | {"features": name})

    search = GreedySearch(sample, proxy, fold.schema, settings, resolve_settings(params["features"]))
    if settings.features == AUTO:
        search.choose_among(list(map(resolve_settings, heuristics.list_base_extractors(sample, fold.schema))))
    input_type = resolve_input_type(search.best.features, sample.shape[1:])
    if input_type == InputType.IMAGE:
        search.choose_image_preprocessing()
    elif input_type == InputType.TABLE:
        search.choose("scaling", ["global"])
    search.choose_kernel()
    class_counts = np.bincount(fold.labels)
    loss = search.extrapolate_loss(class_counts)
    if is_hard := input_type == InputType.IMAGE and search.is_hard(loss, n_classes):
        search.choose_refined_features(n_rows)
        search.choose_augmentation(class_counts)
    capacity = heuristics.select_capacity(search.best, class_counts, loss.pessimistic, is_hard)
    capacity = {name: value for name, value in capacity.items() if getattr(settings, name) == AUTO}
    best = replace(search.best, **capacity)
    best = replace(best, crop=best.create_extraction().crop)
    if settings.gamma == AUTO and n_rows > 4 * len(indices) and n_classes <= FEW_CLASSES_THRESHOLD:
        # The full training set is much denser than the sample, so it supports a narrower kernel.
        best = replace(best, gamma=2 * float(best.gamma))
    return Selection({name: getattr(best, name) for name in SELECTED_SETTINGS})


_READ_SETTINGS = (
    *SELECTED_SETTINGS,
    "projection",
    "dictionary",
    "code_prior",
    "group_duplicates",
    "random_state",
)
SELECT = Stage("select", 14, Selection, _select, inputs=(), settings=_READ_SETTINGS, runs_extractors=True)


def get_resolved_settings(requested: Settings, outputs: OutputsByStage) -> Settings:
    """Return `requested`, updated with the output of `select` if that stage has run."""
    return replace(requested, **SELECT.get_output(outputs).params) if SELECT.name in outputs else requested


def _sample_proxy_rows(samples: Rows, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample row indices from a subset of the classes, so that each class has several rows."""
    counts = np.bincount(labels)
    n_classes = max(PROXY_CLASSES, int(500 / counts.mean()))
    classes = np.lexsort((rng.random(len(counts)), counts < 3))[:n_classes]
    indices = np.flatnonzero(np.isin(labels, classes))
    n_rows = int(np.clip(MAX_PROXY_ELEMENTS // np.prod(samples.shape[1:]), 200, MAX_PROXY_ROWS))
    return indices[sample_sqrt_stratified(labels[indices], n_rows, rng)]
