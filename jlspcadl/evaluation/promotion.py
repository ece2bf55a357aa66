"""The promotion check: whether a candidate model is clearly worse than the current one."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jlspcadl._core.dataset import Dataset
from jlspcadl._core.labels import normalize_label
from jlspcadl._core.sampling import make_rng, sample_rows
from jlspcadl.evaluation.class_changes import ClassCounts, find_worse_classes
from jlspcadl.evaluation.scoring import score_model
from jlspcadl.model.prediction import Predictor
from jlspcadl.reading.labels import format_cell


@dataclass(frozen=True)
class _Tuning:
    tolerance: float = 0.01
    z_score: float = 3
    """A candidate is worse if its accuracy is lower by `tolerance` plus this many standard errors."""
    new_class_allowance: float = 0.5
    """Confusions with new classes are excused up to this multiple of those classes' share of all classes."""
    max_training_optimism: float = 0.35
    """The most by which a model's accuracy on its training samples is assumed to exceed that on new ones."""
    max_probe_rows: int = 2000


_TUNING = _Tuning()


class Outcomes(NamedTuple):
    """A model's predictions of labelled samples, as class names."""

    y_true: np.ndarray
    y_pred: np.ndarray
    design_effect: float = 1
    """The factor by which the correlation within groups inflates the variance of the accuracy."""

    @property
    def is_correct(self) -> np.ndarray:
        return self.y_true == self.y_pred

    @property
    def accuracy(self) -> float | None:
        return float(self.is_correct.mean()) if len(self.y_true) else None

    @property
    def variance(self) -> float:
        """The Agresti–Coull variance of the accuracy, which is positive even without errors."""
        count = len(self.y_true) / self.design_effect
        accuracy = ((self.accuracy or 0) * count + 2) / (count + 4)
        return accuracy * (1 - accuracy) / (count + 4)

    def count_errors(self) -> dict[str, ClassCounts]:
        errors = Counter(self.y_true[~self.is_correct].tolist())
        return {name: ClassCounts(errors[name], n) for name, n in Counter(self.y_true.tolist()).items()}

    def select_classes(self, classes: np.ndarray) -> Outcomes:
        mask = np.isin(self.y_true, classes)
        return self._replace(y_true=self.y_true[mask], y_pred=self.y_pred[mask])


class Verdict(NamedTuple):
    is_worse: bool
    current_accuracy: float | None
    candidate_accuracy: float | None
    basis: str
    """What the accuracies measure."""
    worse_classes: list[str]
    """The classes that the candidate lacks, then those whose recall fell."""


def _format_classes(labels: np.ndarray) -> np.ndarray:
    return np.array([normalize_label(format_cell(label)) for label in labels.tolist()], str)


def get_held_out_outcomes(predictor: Predictor) -> Outcomes:
    """Return the predictions that training recorded. There are none in formats 1 and 2."""
    calibration = predictor.model.calibration
    y_true, y_pred = _format_classes(predictor.stage_classes)[np.asarray(calibration.held_out, np.intp)]
    return Outcomes(y_true, y_pred, calibration.design_effect)


def predict_outcomes(predictor: Predictor, dataset: Dataset) -> tuple[Outcomes, float]:
    """Return the predictions of the test rows of `dataset`, and their mean confidence."""
    result = score_model(predictor, dataset)
    names = _format_classes(result.classes)
    predictions = result.predictions
    return Outcomes(names[predictions.y_true], names[predictions.y_pred]), predictions.confidence.mean()


@dataclass(frozen=True)
class PromotionCheck:
    current: Predictor
    candidate: Predictor

    def compare_on_validation(self, before: Outcomes, after: Outcomes) -> Verdict:
        """Compare predictions of the same samples, as McNemar's test does."""
        changes = before.is_correct.astype(float) - after.is_correct
        standard_error = math.sqrt(np.square(changes).sum()) / len(changes)
        is_worse = self._is_significant(changes.mean() - self._compute_allowance(after), standard_error)
        return self._make_verdict(is_worse, before, after, "on the validation set")

    def compare_held_out(self) -> Verdict:
        """Compare each model's predictions of its own held-out samples, in the classes that both have."""
        before = get_held_out_outcomes(self.current).select_classes(self._shared_classes)
        after = get_held_out_outcomes(self.candidate).select_classes(self._shared_classes)
        decrease = 0.0
        if before.accuracy is not None and after.accuracy is not None:
            decrease = before.accuracy - after.accuracy - self._compute_allowance(after)
        is_worse = self._is_significant(decrease, math.sqrt(before.variance + after.variance), True)
        return self._make_verdict(is_worse, before, after, "on held-out samples of the shared classes")

    def compare_on_training_data(self, dataset: Dataset) -> Verdict:
        """Judge a current model that has no held-out predictions by its predictions of `dataset`.

        It may have been trained on these samples, so its accuracy is only an upper bound. But an accuracy far
        below its confidence shows that the labels or the samples have changed.
        """
        is_probe = np.zeros(len(dataset.ids), bool)
        is_probe[sample_rows(len(is_probe), _TUNING.max_probe_rows, make_rng(0, "promotion"))] = True
        probed, confidence = predict_outcomes(self.current, replace(dataset, is_test=is_probe))
        probed = probed.select_classes(self._shared_classes)
        after = get_held_out_outcomes(self.candidate).select_classes(self._shared_classes)
        if probed.accuracy is None or after.accuracy is None:
            return self.compare_held_out()
        accuracy = after.accuracy + self._compute_allowance(after)
        disagreement = confidence - max(probed.accuracy, accuracy)
        decrease = max(disagreement, probed.accuracy - _TUNING.max_training_optimism - accuracy)
        is_worse = self._is_significant(decrease, math.sqrt(probed.variance + after.variance), True)
        basis = "on held-out samples, estimated for the current model by its confidence"
        verdict = self._make_verdict(is_worse, probed._replace(y_pred=probed.y_true), after, basis)
        worse_classes = verdict.worse_classes if is_worse else self._missing_classes
        return verdict._replace(current_accuracy=float(confidence), worse_classes=worse_classes)

    @property
    def _shared_classes(self) -> np.ndarray:
        return np.intersect1d(_format_classes(self.current.classes), _format_classes(self.candidate.classes))

    @property
    def _missing_classes(self) -> list[str]:
        return np.setdiff1d(_format_classes(self.current.classes), self._shared_classes).tolist()

    def _compute_allowance(self, after: Outcomes) -> float:
        """Return the decrease in accuracy that the new classes excuse."""
        shared = self._shared_classes
        confusion_rate = np.mean(np.isin(after.y_true, shared) & ~np.isin(after.y_pred, shared))
        new_fraction = 1 - len(shared) / len(self.candidate.classes)
        return min(float(confusion_rate), _TUNING.new_class_allowance * new_fraction)

    def _is_significant(self, decrease: float, standard_error: float, count_missing: bool = False) -> bool:
        """With `count_missing`, the classes that the candidate lacks add errors, with no sampling error."""
        missing_fraction = count_missing * len(self._missing_classes) / len(self.current.classes)
        return bool(
            missing_fraction + max(decrease - _TUNING.z_score * standard_error, 0) > _TUNING.tolerance
        )

    def _make_verdict(self, is_worse: bool, before: Outcomes, after: Outcomes, basis: str) -> Verdict:
        old, new = (
            outcomes.select_classes(self._shared_classes).count_errors() for outcomes in (before, after)
        )
        names = find_worse_classes(old, new)
        if is_worse and not names:  # With few samples per class, no single class is significant.
            names = [name for name in new if name in old and new[name].recall < old[name].recall]
            names.sort(key=lambda name: new[name].errors, reverse=True)
        return Verdict(is_worse, before.accuracy, after.accuracy, basis, self._missing_classes + names)
