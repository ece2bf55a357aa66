"""Prediction on validated samples. Not importing scikit-learn halves the startup of `jlspcadl predict`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from jlspcadl._core.block_map import map_blocks
from jlspcadl._core.blocks import Rows, take_rows
from jlspcadl._core.parallel import use_threads
from jlspcadl._core.rowwise import argsort_top_k
from jlspcadl.errors import InputError
from jlspcadl.model.early_exit import compute_early_exit_mask
from jlspcadl.model.fitted import Model
from jlspcadl.settings import Settings

Arrays = list[np.ndarray]
RowwiseFunction = Callable[[np.ndarray], Arrays]


class Ranking(NamedTuple):
    labels: np.ndarray
    """Shape (n_samples, k), in descending order of probability."""
    probabilities: np.ndarray
    novelty: Any
    """Shape (n_samples,), or None unless `with_novelty` is set."""


class Predictor:
    """A model with its class names. Score columns follow the sorted `classes`, not `stage_classes`."""

    def __init__(self, model: Model, stage_classes: np.ndarray) -> None:
        self.model = model
        self.stage_classes = stage_classes
        self.class_order = np.argsort(stage_classes)
        self.classes = stage_classes[self.class_order]

    def compute_scores(
        self, samples: Rows, n_jobs: int | None = None, features: Rows | None = None
    ) -> np.ndarray:
        """Return the class scores. Pass precomputed `features` to skip feature extraction."""
        features = self.model.extract_features(samples) if features is None else features
        with use_threads(n_jobs):
            return self._run_cascade(lambda scores: [scores], samples, features, with_novelty=False)[0]

    def rank_classes(
        self, samples: Rows, k: int, n_jobs: int | None = None, *, with_novelty: bool = False
    ) -> Ranking:
        """Return the top `k` classes. `with_novelty` runs the full model on every sample, which is slower."""
        features = self.model.extract_features(samples)
        select = partial(_select_top_k, k=k)
        with use_threads(n_jobs):
            columns, probabilities, novelty = self._run_cascade(select, samples, features, with_novelty)
        return Ranking(self.classes[columns], probabilities, novelty if with_novelty else None)

    def compute_novelty(self, samples: Rows, n_jobs: int | None = None) -> np.ndarray:
        features = self.model.extract_features(samples)
        with use_threads(n_jobs):
            outputs = self._score_rows(self.model, partial(_select_top_k, k=1), features)
        return _check_finite(outputs, features)[-1]

    def project(self, samples: Rows, n_jobs: int | None = None) -> np.ndarray:
        return self._transform(lambda block: self.model.project(block).rows, samples, n_jobs)

    def encode(self, samples: Rows, n_jobs: int | None = None) -> np.ndarray:
        return self._transform(self.model.encode, samples, n_jobs)

    def _transform(
        self, function: Callable[..., np.ndarray], samples: Rows, n_jobs: int | None
    ) -> np.ndarray:
        features = self.model.extract_features(samples)
        with use_threads(n_jobs):
            outputs = self._map_blocks(lambda block: [function(block)], features)
        return _check_finite(outputs, features)[0]

    @cached_property
    def _early_exit_model(self) -> Model | None:
        if (early_exit := self.model.early_exit) is None:
            return None
        small_model = Model.from_dict(Settings(**early_exit.settings), early_exit.stage_outputs)
        small_model.reranker.cache_duals(early_exit.pairs, early_exit.duals)
        self.model.reranker.cache_duals(early_exit.pairs, early_exit.full_duals)
        return small_model

    def _run_cascade(
        self, summarize: RowwiseFunction, samples: Rows, features: Rows, with_novelty: bool
    ) -> Arrays:
        """Return the arrays of `summarize(scores)`, then the novelty, which is 0 where it was skipped."""
        run_full_model = partial(self._score_rows, self.model, summarize)
        if (small_model := self._early_exit_model) is None:
            return _check_finite(run_full_model(features), features)
        *outputs, exit_mask = self._score_rows(small_model, summarize, small_model.extract_features(samples))
        novelty = np.zeros(len(exit_mask))
        if len(indices := np.flatnonzero(~exit_mask | with_novelty)):
            *full_outputs, novelty[indices] = run_full_model(take_rows(features, indices))
            for output, full_output in zip(outputs, full_outputs, strict=True):
                output[~exit_mask] = full_output[~exit_mask[indices]]
        return _check_finite([*outputs, novelty], features)

    def _score_rows(self, model: Model, summarize: RowwiseFunction, features: Rows) -> Arrays:
        """Return the arrays of `summarize(scores)`, then the novelty or the small model's early-exit mask."""

        def score_block(block: np.ndarray) -> Arrays:
            components = model.evaluate_features(block)
            scores = model.compute_scores(components).take(self.class_order, axis=1)
            if model is self.model or self.model.early_exit is None:
                return [*summarize(scores), components.novelty]
            margin = self.model.early_exit.margin
            mask = compute_early_exit_mask(scores, components.novelty, model.calibration.novelty, margin)
            return [*summarize(scores), mask]

        return self._map_blocks(score_block, features)

    def _map_blocks(self, function: RowwiseFunction, features: Rows) -> Arrays:
        results = map_blocks(np.errstate(all="ignore")(function), features, max_rows=self.model.block_rows)
        return [np.concatenate(blocks) for blocks in zip(*results, strict=True)]


def _select_top_k(scores: np.ndarray, k: int) -> Arrays:
    columns = argsort_top_k(scores, k)
    return [columns, np.take_along_axis(compute_probabilities(scores), columns, axis=1)]


def _check_finite(outputs: Arrays, features: Rows) -> Arrays:
    for values in outputs:
        if not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(values))[0, 0]
            magnitude = np.abs(features[index : index + 1]).max()
            raise InputError(f"Feature value {magnitude:g} is too large to score; fix or drop its sample.")
    return outputs


def compute_probabilities(scores: np.ndarray) -> np.ndarray:
    probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
