"""The `holdout` stage, which selects the training rows that are held out for calibration."""

import numpy as np

from jlspcadl._core.records import OutputsByStage, Record, stored_as
from jlspcadl._core.sampling import make_rng
from jlspcadl.settings import Settings
from jlspcadl.stages.base import FoldRows, Stage
from jlspcadl.stages.extraction import FEATURES, get_training_features

N_INNER_FOLDS = 5
NOT_HELD_OUT = -1
# A large training set reserves a validation set, which the final model is not fitted on.
RESERVED_ROWS = 2000
MIN_RESERVED_ROWS = 800
MAX_RESERVED_FRACTION = 0.05
# A smaller one is cross-validated, with only as many inner folds as it takes to reach this many rows.
MIN_VALIDATION_ROWS = 600
# Reserving those rows instead saves a second fit. It costs little accuracy if there are many rows per class
# and per landmark, which is the case for easy data.
MIN_ROWS_PER_LANDMARK = 6
LARGE_CLASS_SIZE = 500
MAX_LARGE_CLASS_FRACTION = 0.1


class Holdout(Record):
    inner_folds: np.ndarray = stored_as("parts")
    """The inner fold in which each row is held out, or `NOT_HELD_OUT`."""
    is_reserved: bool = stored_as("reserved")
    """Whether inner fold 0 is the only one and is excluded from the final model."""
    fitted_rows: np.ndarray = stored_as("fitted_rows")
    """The indices of the training rows on which the model is fitted."""
    is_single_group: np.ndarray = stored_as("lone_classes")
    """Which classes consist of a single group and are therefore never held out."""


def _split_holdout(fold: FoldRows, settings: Settings, outputs: OutputsByStage) -> Holdout:
    groups = fold.find_holdout_groups(get_training_features(fold, outputs), settings)
    has_spare_rows = bool(
        np.median(np.bincount(fold.labels)) >= LARGE_CLASS_SIZE
        and len(groups) >= MIN_ROWS_PER_LANDMARK * int(settings.n_landmarks)
    )
    rng = make_rng(settings.random_state, "holdout")
    folds, is_reserved = assign_inner_folds(fold.labels, groups, rng, has_spare_rows)
    fitted_rows = np.flatnonzero(folds == NOT_HELD_OUT) if is_reserved else np.arange(len(folds))
    first_groups = groups[np.searchsorted(fold.labels, fold.labels)]
    return Holdout(folds, is_reserved, fitted_rows, np.bincount(fold.labels, groups != first_groups) == 0)


_SETTINGS = ("random_state", "group_duplicates", "n_landmarks")
HOLDOUT = Stage("holdout", 6, Holdout, _split_holdout, (FEATURES,), _SETTINGS)


def assign_inner_folds(
    labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator, has_spare_rows: bool = False
) -> tuple[np.ndarray, bool]:
    """Return the `inner_folds` and `is_reserved` of a stratified split that keeps groups intact.

    `groups` must be numbered from 0.
    """
    positions = _compute_group_positions(labels, groups, rng)
    limits = [(RESERVED_ROWS, MIN_RESERVED_ROWS, MAX_RESERVED_FRACTION)]
    if has_spare_rows:
        limits.append((MIN_VALIDATION_ROWS, 9 * MIN_VALIDATION_ROWS // 10, MAX_LARGE_CLASS_FRACTION))
    for target_count, min_count, max_fraction in limits:
        fraction = min(target_count / len(labels), 0.9 * max_fraction)
        folds = _protect_small_classes(np.where(positions < fraction, 0, NOT_HELD_OUT), labels)
        if min_count <= (folds == 0).sum() <= max_fraction * len(labels):
            return folds, True
    folds = _protect_small_classes((positions * N_INNER_FOLDS).astype(int), labels)
    sizes = np.bincount(folds[folds != NOT_HELD_OUT], minlength=N_INNER_FOLDS)
    folds[folds > np.searchsorted(np.cumsum(sizes), MIN_VALIDATION_ROWS)] = NOT_HELD_OUT
    return folds, False


def _compute_group_positions(labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a position in [0, 1) per row, equal within a group and evenly distributed within a class."""
    first_rows = np.unique(groups, return_index=True)[1]
    order = np.lexsort((rng.random(len(first_rows)), labels[first_rows]))
    positions = np.empty(len(first_rows))
    # The golden-ratio sequence has low discrepancy over any range of consecutive indices.
    positions[order] = np.arange(len(order)) * ((5**0.5 - 1) / 2) % 1
    return positions[groups]


def _protect_small_classes(folds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Do not hold out a class in an inner fold that contains more than half of its rows."""
    counts = np.zeros((labels.max() + 1, N_INNER_FOLDS + 1), np.intp)
    np.add.at(counts, (labels, folds), 1)
    is_majority = 2 * counts[labels, folds] > np.bincount(labels)[labels]
    return np.where(is_majority, NOT_HELD_OUT, folds).astype(np.int8)
