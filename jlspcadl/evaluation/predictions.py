"""Out-of-fold predictions and their error analysis."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jlspcadl.errors import InputError
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.store.runs import MAIN_VARIANT

CONFIDENCE_BINS = 10


class ConfusionCounts(NamedTuple):
    """The nonzero off-diagonal cells of a confusion matrix, by decreasing count."""

    y_true: np.ndarray
    y_pred: np.ndarray
    counts: np.ndarray


class CalibrationCurve(NamedTuple):
    """The mean confidence, accuracy and sample count of each non-empty confidence bin."""

    confidence: np.ndarray
    accuracy: np.ndarray
    counts: np.ndarray

    @property
    def expected_calibration_error(self) -> float:
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.counts))


@dataclass(frozen=True)
class Predictions:
    """Test predictions. Classes are indices into the run's `classes`, and `rows` index the stored rows."""

    n_classes: int
    rows: np.ndarray
    folds: np.ndarray
    y_true: np.ndarray
    y_pred: np.ndarray
    confidence: np.ndarray

    @cached_property
    def error_indices(self) -> np.ndarray:
        """The indices of the misclassified samples, by decreasing confidence."""
        indices = np.flatnonzero(self.y_true != self.y_pred)
        return indices[np.argsort(-self.confidence[indices], kind="stable")]

    @cached_property
    def confusions(self) -> ConfusionCounts:
        return self._count_errors(self.y_true, self.y_pred)

    @cached_property
    def confused_pairs(self) -> ConfusionCounts:
        """`confusions` summed over both directions of each pair, with the lower class index first."""
        return self._count_errors(*np.sort([self.y_true, self.y_pred], axis=0))

    def _count_errors(self, first: np.ndarray, second: np.ndarray) -> ConfusionCounts:
        flat_indices = first.astype(np.int64) * self.n_classes + second
        cells, counts = np.unique(flat_indices[first != second], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return ConfusionCounts(cells[order] // self.n_classes, cells[order] % self.n_classes, counts[order])

    def hardest_classes(self, max_classes: int) -> np.ndarray:
        """Return up to `max_classes` classes, most confused pairs first. If all fit, they are in order."""
        if self.n_classes <= max_classes:
            return np.arange(self.n_classes)
        paired = np.column_stack(self.confused_pairs[:2])[: max_classes**2].ravel()
        return np.array(list(dict.fromkeys([*paired, *range(max_classes)]))[:max_classes])

    def compute_confusion_matrix(self, classes: np.ndarray) -> np.ndarray:
        """Return the confusion matrix restricted to `classes`, with one row per true class."""
        matrix_indices = np.full(self.n_classes, len(classes))
        matrix_indices[classes] = np.arange(len(classes))
        counts = np.zeros((len(classes) + 1,) * 2, np.int64)
        np.add.at(counts, (matrix_indices[self.y_true], matrix_indices[self.y_pred]), 1)
        return counts[:-1, :-1]

    def compute_class_scores(self) -> dict[str, np.ndarray]:
        """Return per-class scores pooled over the folds. A ratio with a zero denominator is NaN."""
        support = np.bincount(self.y_true, minlength=self.n_classes)
        n_predicted = np.bincount(self.y_pred, minlength=self.n_classes)
        n_correct = np.bincount(self.y_true[self.y_true == self.y_pred], minlength=self.n_classes)
        with np.errstate(invalid="ignore"):
            return {
                "samples": support,
                "errors": support - n_correct,
                "recall": n_correct / support,
                "precision": n_correct / n_predicted,
                "f1": 2 * n_correct / (support + n_predicted),
            }

    def compute_calibration_curve(self) -> CalibrationCurve:
        bins = np.minimum((self.confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        accuracy = np.bincount(bins, self.y_true == self.y_pred) / counts
        return CalibrationCurve(np.bincount(bins, self.confidence) / counts, accuracy, counts)


def out_of_fold(run: StoredRun, variant: str = MAIN_VARIANT, repeat: int = 1) -> Predictions:
    """Return the out-of-fold predictions of a finished run, in the order of the source data.

    Parameters
    ----------
    run : StoredRun
        The run, from `open_run`.
    variant : str, default="model"
        The name of a method of `compare` or a parameter combination of `tune`.
    repeat : int, default=1
        The repeat of `cv --repeats`, from 1. Each repeat tests a sample once.

    Returns
    -------
    Predictions
        The true class, predicted class, confidence and fold of each tested sample.
    """
    if not (folds := [fold for fold in run.manifest.folds if run.manifest.get_repeat(fold) == repeat]):
        raise InputError(f"repeat is {repeat!r}, but the repeats are 1 to {run.manifest.repeats}.")
    outputs = [run.output(fold, "evaluate", variant) for fold in folds]
    rows = np.concatenate([output["rows"] for output in outputs])
    order = np.argsort(run.positions[rows])
    y_pred = np.concatenate([output["classes"][:, 0] for output in outputs])[order]
    confidence = np.concatenate([output["probabilities"][:, 0] for output in outputs])[order]
    test_fold = np.repeat(folds, [len(output["rows"]) for output in outputs])[order]
    rows = rows[order]
    return Predictions(len(run.classes), rows, test_fold, run.labels[rows], y_pred, confidence)
