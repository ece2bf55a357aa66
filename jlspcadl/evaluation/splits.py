"""Assign rows to test folds: stratified K-fold, a predefined test set, or K-fold with a holdout set."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jlspcadl._core.checksums import hash_arrays
from jlspcadl._core.records import StageOutput
from jlspcadl.errors import InputError

# Values of `test_fold` other than a fold number: always trained on, never used, and in the holdout set.
NEVER_TESTED = 0
EXCLUDED = -1
HOLDOUT = -2
# The default holdout set is 1 / HOLDOUT_DIVISOR of the rows.
HOLDOUT_DIVISOR = 5
MAX_ATTEMPTS_PER_REPEAT = 50


@dataclass(frozen=True)
class SplitPlan:
    """The parameters of a split. The field names are stored in manifests and hashed into stage IDs."""

    folds: int
    seed: int
    given: bool = False
    """Whether the dataset's predefined test set, if it has one, is the only fold."""
    set_aside: bool = False
    """Whether a holdout set is excluded from all folds, to score the selected settings."""
    group_duplicates: bool = True
    """Whether near-duplicates stay in one fold, as exact duplicates always do."""
    repeats: int = 1
    """The number of different K-fold splits. Their folds are numbered consecutively."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields. A single repeat is omitted, so that the IDs in existing stores stay valid."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("repeats", 1)}


def build_split_output(test_folds: list[np.ndarray], n_folds: int) -> dict[str, Any]:
    """Return one array per repeat. The first is that of an unrepeated split, so both share their stages."""
    first, *others = test_folds
    arrays = {f"test_fold_{index}": folds + index * n_folds for index, folds in enumerate(others, 1)}
    return {"test_fold": first} | arrays | ({"folds_per_repeat": n_folds} if others else {})


def get_split_key(split: StageOutput, fold: int) -> str:
    """Return the key of the array in `split` that assigns rows to `fold`."""
    index = (fold - 1) // split["folds_per_repeat"] if "folds_per_repeat" in split else 0
    return f"test_fold_{index}" if index else "test_fold"


def get_training_rows(test_fold: np.ndarray, fold: int) -> np.ndarray:
    return np.flatnonzero((test_fold != fold) & (test_fold >= NEVER_TESTED))


def assign_stratified_folds(
    labels: np.ndarray, groups: np.ndarray, n_folds: int, seed: int, attempt: int = 0
) -> np.ndarray:
    """Return each row's 1-based test fold. Rows with equal `groups` get the same fold.

    Groups of several rows are assigned greedily, largest first, to the fold with the fewest rows of
    their classes. Singletons then balance each class: without groups, its counts differ by at most 1.
    Each nonzero `attempt` draws another split for the same `seed`.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < n_folds:
        raise InputError(
            f"--folds is {n_folds}, but the data has {len(sizes)} distinct samples or groups. Lower --folds."
        )
    rng = np.random.default_rng([seed, attempt] if attempt else seed)
    class_sizes = np.bincount(labels)
    counts = np.zeros((len(class_sizes), n_folds), np.int64)
    fold_sizes = np.zeros(n_folds, np.int64)
    test_fold = np.empty(len(labels), np.int32)

    order = np.argsort(groups, kind="stable")
    group_ends = np.cumsum(sizes)
    large_groups = rng.permutation(np.flatnonzero(sizes > 1))
    # Groups of distinct sizes have only one largest-first order, so other attempts perturb the sizes.
    priorities = sizes[large_groups] * (rng.random(len(large_groups)) if attempt else 1)
    for group in large_groups[np.argsort(-priorities, kind="stable")]:
        rows = order[group_ends[group] - sizes[group] : group_ends[group]]
        classes, member_counts = np.unique(labels[rows], return_counts=True)
        fold = np.lexsort((fold_sizes, (member_counts / class_sizes[classes] ** 2) @ counts[classes]))[0]
        counts[classes, fold] += member_counts
        fold_sizes[fold] += len(rows)
        test_fold[rows] = fold + 1

    singletons = rng.permutation(np.flatnonzero(sizes[groups] == 1))
    singletons = singletons[np.argsort(labels[singletons], kind="stable")]
    class_ends = np.cumsum(np.bincount(labels[singletons], minlength=len(class_sizes)))
    for label, rows in enumerate(np.split(singletons, class_ends[:-1])):
        folds_by_size = np.argsort(fold_sizes, kind="stable")
        levels = counts[label, folds_by_size] + np.arange(len(rows))[:, None]
        folds = folds_by_size[np.argsort(levels, axis=None, kind="stable")[: len(rows)] % n_folds]
        fold_sizes += np.bincount(folds, minlength=n_folds)
        test_fold[rows] = folds + 1
    return test_fold


def repeat_split(
    first: np.ndarray, labels: np.ndarray, groups: np.ndarray, plan: SplitPlan
) -> list[np.ndarray]:
    """Return `plan.repeats` different splits, starting with `first`. Equal ones would narrow the interval."""
    test_folds = {_hash_partition(first): first}
    for attempt in range(1, MAX_ATTEMPTS_PER_REPEAT * plan.repeats):
        if len(test_folds) == plan.repeats:
            return list(test_folds.values())
        test_fold = assign_stratified_folds(labels, groups, plan.folds, plan.seed, attempt)
        test_folds.setdefault(_hash_partition(test_fold), test_fold)
    raise InputError(
        f"--repeats is {plan.repeats}, but only {len(test_folds)} different split(s) of the data's "
        f"{len(np.unique(groups))} distinct samples or groups were found. Lower --repeats or --folds."
    )


def _hash_partition(test_fold: np.ndarray) -> str:
    """Return a hash that does not depend on how the folds are numbered."""
    _, first_rows, inverse = np.unique(test_fold, return_index=True, return_inverse=True)
    return hash_arrays([first_rows[inverse]])


def assign_predefined_fold(is_test: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a single fold that tests the `is_test` rows and excludes the other rows of their `groups`."""
    test_fold = np.where(np.isin(groups, groups[is_test]), EXCLUDED, NEVER_TESTED).astype(np.int32)
    test_fold[is_test] = 1
    return test_fold


def assign_folds_with_holdout(
    labels: np.ndarray, groups: np.ndarray, is_test: np.ndarray | None, n_folds: int, seed: int
) -> np.ndarray:
    """Hold out the `is_test` rows, by default a stratified fifth, and split the remainder into folds."""
    if is_test is None or is_test.all() or not is_test.any():
        if len(np.unique(groups)) < HOLDOUT_DIVISOR:
            raise InputError(f"A holdout set needs at least {HOLDOUT_DIVISOR} distinct samples or groups.")
        is_test = assign_stratified_folds(labels, groups, HOLDOUT_DIVISOR, seed) == 1
    test_fold = assign_predefined_fold(is_test, groups)
    in_folds = test_fold == NEVER_TESTED
    test_fold[is_test] = HOLDOUT
    test_fold[in_folds] = assign_stratified_folds(labels[in_folds], groups[in_folds], n_folds, seed)
    return test_fold


def require_two_classes(
    labels: np.ndarray, test_fold: np.ndarray, n_folds: int, fold_offset: int = 0
) -> None:
    for fold in range(1, n_folds + 1):
        if len(np.unique(labels[get_training_rows(test_fold, fold)])) < 2:
            raise InputError(
                f"Fold {fold_offset + fold} would train on fewer than two classes after its test rows, their "
                "duplicates and their groups are held out. Add samples or groups to each class."
            )


def describe_rare_classes(
    labels: np.ndarray, test_fold: np.ndarray, classes: list[str], n_folds: int
) -> list[str]:
    """Return warnings about classes that are absent from the test set or the training set of a fold."""
    is_used = test_fold >= NEVER_TESTED
    counts = np.zeros((len(classes), n_folds + 1), np.int64)
    np.add.at(counts, (labels[is_used], test_fold[is_used]), 1)
    sizes = counts.sum(axis=1)
    is_untrained = counts[:, 1:].max(axis=1) == sizes
    masks = {
        f"Classes with fewer samples than the {n_folds} folds, which some folds do not test": sizes < n_folds,
        "Classes that a fold tests with no training sample, which count as errors": is_untrained,
    }
    notes = []
    for warning, mask in masks.items():
        if names := [f"{classes[label]!r} ({sizes[label]})" for label in np.flatnonzero(mask & (sizes > 0))]:
            suffix = f" and {len(names) - 10} more" if len(names) > 10 else ""
            notes.append(f"{warning}: {', '.join(names[:10])}{suffix}.")
    return notes
