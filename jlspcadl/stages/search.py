"""Greedy hyperparameter search, evaluated by `KernelRidgeProxy` on a sample of the training rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from jlspcadl._core.block_map import gather_rows
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl._core.parallel import map_in_order
from jlspcadl._core.sampling import make_rng
from jlspcadl.features.extraction import FEATURE_SETTINGS
from jlspcadl.features.images import rescale_intensity, to_unit_range
from jlspcadl.features.registry import EXTRACTORS, get_compatible_extractors
from jlspcadl.settings import AUTO, Settings
from jlspcadl.stages.heuristics import list_base_extractors, select_augmentation_factor
from jlspcadl.stages.proxy import KernelRidgeProxy, compute_standardized_distances

MIN_REFINED_IMAGE_SIZE = 16


@dataclass(frozen=True)
class _Tuning:
    gammas: tuple[float, ...] = (0.03125, 0.125, 0.5, 2.0, 8.0, 32.0)
    ridges: tuple[float, ...] = (0.003, 0.03, 0.1, 0.5, 3.0)
    min_gain: float = 3e-4
    """The minimum decrease of the mean Brier score for a change to be accepted."""
    max_rejection_z_score: float = 3
    hard_loss: float = 0.036
    min_class_coverage: float = 1 / 6
    """Patches and augmentation are evaluated above `hard_loss`, or if fewer classes are in the sample."""
    learning_curve_exponents: tuple[float, float] = (1 / 2, 1 / 8)
    """The loss is assumed to fall with this power of the class size: typically, and at worst."""


_TUNING = _Tuning()


class LossEstimate(NamedTuple):
    """The Brier score of a model of the full training set."""

    expected: float
    pessimistic: float


def _is_significantly_lower(
    losses: np.ndarray, baseline: np.ndarray, min_gain: float, z_score: float = 1
) -> np.ndarray:
    """Return which rows of `losses` improve on `baseline` by `min_gain` plus `z_score` standard errors."""
    gains = baseline - losses
    n_samples = len(baseline)
    standard_errors = (1 + 20 / n_samples) * gains.std(axis=1) / np.sqrt(n_samples)
    return gains.mean(axis=1) > min_gain + z_score * standard_errors


@dataclass
class GreedySearch:
    """Changes one setting of `best` at a time, and accepts only significant improvements."""

    sample: np.ndarray
    proxy: KernelRidgeProxy
    schema: InputSchema
    requested: Settings
    best: Settings
    _distances: dict[tuple[Any, ...], np.ndarray] = field(default_factory=dict)
    _losses: dict[tuple[Any, ...], np.ndarray] = field(default_factory=dict)

    def choose_image_preprocessing(self) -> None:
        if min(self.sample.shape[1:3]) >= 12 and self._has_impulse_noise() and self.choose("denoise", [True]):
            names = list_base_extractors(self.sample, self.schema)
            image_extractors = [name for name in names if EXTRACTORS[name].input_type == InputType.IMAGE]
            self.choose("features", image_extractors)
        # Robustness to scans and negatives is worth a small loss, so disabling it requires a large gain.
        if self.best.create_extraction().crop:
            self.choose("crop", [False], min_gain=0.02)
        if self.best.polarity == "uniform" and self.requested.crop is not True:
            self.choose("polarity", ["keep"], min_gain=0.02)

    def choose_kernel(self) -> None:
        for _ in range(3):
            gamma_changed = self._choose_neighbour("gamma", _TUNING.gammas)
            if not self._choose_neighbour("ridge", _TUNING.ridges) and not gamma_changed:
                break

    def _choose_neighbour(self, name: str, grid: tuple[float, ...]) -> bool:
        index = grid.index(value) if (value := getattr(self.best, name)) in grid else 0
        return self.choose(name, grid[max(0, index - 1) : index + 2])

    def is_hard(self, loss: LossEstimate, n_classes: int) -> bool:
        """Return whether the error rate may be high enough to justify patches or augmentation."""
        is_large = min(self.sample.shape[1:3]) >= MIN_REFINED_IMAGE_SIZE
        has_low_coverage = self.proxy.labels.max() + 1 < _TUNING.min_class_coverage * n_classes
        return is_large and (loss.expected > _TUNING.hard_loss or has_low_coverage)

    def extrapolate_loss(self, class_counts: np.ndarray) -> LossEstimate:
        """Estimate the Brier score of `best` on the full training set, from that on the sample."""
        sample_counts = np.bincount(self.proxy.labels)
        # The error rate grows roughly with the square root of the number of classes.
        loss = self._evaluate([self.best]).mean() * np.sqrt(len(class_counts) / len(sample_counts))
        size_ratio = min(1, sample_counts.mean() / class_counts.mean())
        return LossEstimate(*(float(loss * size_ratio**power) for power in _TUNING.learning_curve_exponents))

    def choose_refined_features(self, n_rows: int) -> None:
        # The smaller the sample's share of the rows, the less it shows of the gain from more features.
        z_score = min(_TUNING.max_rejection_z_score, np.sqrt(n_rows / len(self.sample)))
        for name, extractor in get_compatible_extractors(self.sample.shape[1:]).items():
            if extractor.refines and self.requested.features == AUTO:
                refined = replace(self.best, features=name)
                is_preferred = extractor.refines == self.best.features
                if self._should_accept(self._evaluate([refined])[0], is_preferred, z_score):
                    self.best = refined
                    self.choose_kernel()

    def choose_augmentation(self, class_counts: np.ndarray) -> None:
        """Evaluate one augmented sample per row, held out together with its source."""
        if self.requested.copies != AUTO or not (factor := select_augmentation_factor(class_counts)):
            return
        best = self.best
        extraction = best.create_extraction().fit(self.sample, best.random_state)
        augmented = extraction.transform_augmented(self.sample, make_rng(best.random_state, "trial copies"))
        features = np.vstack([extraction.stream(self.sample).collect(), gather_rows(augmented)])
        proxy = KernelRidgeProxy(np.tile(self.proxy.labels, 2), np.tile(self.proxy.groups, 2))
        distances = compute_standardized_distances(features, best.scaling, proxy.labels)
        originals = slice(len(self.sample))
        losses = proxy.compute_brier_scores(distances, float(best.gamma), float(best.ridge), scored=originals)
        if self._should_accept(losses, is_preferred=extraction.crop):
            self.best = replace(best, copies=factor)

    def _should_accept(self, losses: np.ndarray, is_preferred: bool, z_score: float = 1) -> bool:
        """Accept a preferred change unless it is significantly worse: a small sample often hides a gain."""
        current = self._evaluate([self.best])[0]
        if is_preferred:
            return not _is_significantly_lower(current[None], losses, _TUNING.min_gain, z_score)[0]
        return bool(_is_significantly_lower(losses[None], current, _TUNING.min_gain)[0])

    def choose(self, name: str, values: Iterable[Any], min_gain: float = _TUNING.min_gain) -> bool:
        """Evaluate `values` if the setting `name` was requested as "auto". Return whether `best` changed."""
        if getattr(self.requested, name) != AUTO:
            return False
        return self.choose_among([replace(self.best, **{name: value}) for value in values], min_gain)

    def choose_among(self, alternatives: list[Settings], min_gain: float = _TUNING.min_gain) -> bool:
        # No alternative can gain more than the current loss.
        if self._evaluate([self.best]).mean() <= min_gain:
            return False
        candidates = [self.best, *(settings for settings in alternatives if settings != self.best)]
        losses = self._evaluate(candidates)
        is_better = _is_significantly_lower(losses, losses[0], min_gain)
        is_better &= _is_significantly_lower(losses, self.proxy.baseline_brier_scores, 0)
        self.best = candidates[int(np.where(is_better, losses.mean(axis=1), np.inf).argmin())]
        return self.best is not candidates[0]

    def _evaluate(self, candidates: list[Settings]) -> np.ndarray:
        """Return Brier scores of shape (n_candidates, n_samples), caching distances and scores."""
        get_key = attrgetter(*FEATURE_SETTINGS, "scaling")
        missing = {get_key(item): item for item in candidates if get_key(item) not in self._distances}
        self._distances |= zip(missing, map_in_order(self._compute_distances, missing.values()), strict=True)
        keys = [(get_key(settings), settings.gamma, settings.ridge) for settings in candidates]
        missing_keys = [key for key in keys if key not in self._losses]
        self._losses |= zip(missing_keys, map_in_order(self._compute_losses, missing_keys), strict=True)
        return np.array([self._losses[key] for key in keys])

    def _compute_distances(self, settings: Settings) -> np.ndarray:
        extraction = settings.create_extraction().fit(self.sample, settings.random_state, self.schema.columns)
        features = extraction.stream(self.sample).collect()
        return compute_standardized_distances(features, settings.scaling, self.proxy.labels)

    def _compute_losses(self, key: tuple[Any, ...]) -> np.ndarray:
        distances_key, gamma, ridge = key
        return self.proxy.compute_brier_scores(self._distances[distances_key], gamma, ridge)

    def _has_impulse_noise(self) -> bool:
        """Return whether over 2% of the pixels are much brighter or darker than all four neighbours."""
        images = self.sample[:: 1 + len(self.sample) // 50]
        images = rescale_intensity(to_unit_range(images, float(self.best.pixel_range)))
        centre = images[:, 1:-1, 1:-1]
        neighbours = [images[:, :-2, 1:-1], images[:, 2:, 1:-1], images[:, 1:-1, :-2], images[:, 1:-1, 2:]]
        contrast = np.maximum(centre - np.max(neighbours, axis=0), np.min(neighbours, axis=0) - centre)
        return bool(np.mean(contrast > 0.1) > 0.02)
