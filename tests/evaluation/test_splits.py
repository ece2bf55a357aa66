import numpy as np
import pytest

from jlspcadl.errors import InputError
from jlspcadl.evaluation import splits


def count_per_fold(labels, test_fold, n_folds):
    return np.array(
        [np.bincount(labels[test_fold == fold + 1], minlength=labels.max() + 1) for fold in range(n_folds)]
    )


@pytest.mark.parametrize("seed", range(20))
def test_stratified_folds_no_groups_balances_classes_and_fold_sizes(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(12), rng.integers(1, 40, 12)))
    n_folds = int(rng.integers(2, 11))
    counts = count_per_fold(
        labels, splits.assign_stratified_folds(labels, np.arange(len(labels)), n_folds, seed), n_folds
    )
    assert counts.sum() == len(labels)
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1


@pytest.mark.parametrize("seed", range(20))
def test_stratified_folds_random_groups_keeps_groups_intact_and_fills_folds(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 5, 200)
    groups = rng.integers(0, rng.integers(5, 150), 200)
    test_fold = splits.assign_stratified_folds(labels, groups, 5, seed)
    assert all(len(set(test_fold[groups == group])) == 1 for group in set(groups))
    assert set(test_fold) == {1, 2, 3, 4, 5}


def test_stratified_folds_single_class_groups_stratifies():
    groups = np.repeat(np.arange(30), 4)
    labels = groups % 3
    assert (count_per_fold(labels, splits.assign_stratified_folds(labels, groups, 5, 0), 5) == 8).all()


def test_stratified_folds_fixed_seed_is_deterministic():
    labels = np.arange(60) % 3
    first, same_seed, other_seed = (
        splits.assign_stratified_folds(labels, np.arange(60), 3, seed) for seed in (1, 1, 2)
    )
    assert (first == same_seed).all() and (first != other_seed).any()


def test_stratified_folds_fewer_groups_than_folds_raises():
    with pytest.raises(InputError, match=r"--folds is 5, .* has 3"):
        splits.assign_stratified_folds(np.arange(9) % 2, np.arange(9) % 3, 5, 0)


def test_predefined_fold_duplicated_test_row_excludes_duplicate():
    test_fold = splits.assign_predefined_fold(np.array([0, 0, 0, 1, 1], bool), np.array([0, 1, 0, 1, 2]))
    assert splits.get_training_rows(test_fold, 1).tolist() == [0, 2]
    assert np.flatnonzero(test_fold == 1).tolist() == [3, 4]


def test_require_two_classes_single_class_fold_raises():
    with pytest.raises(InputError, match="Fold 1"):
        splits.require_two_classes(np.array([0, 0, 1, 1]), np.array([1, 1, 2, 2]), 2)


def make_repeats(labels, groups, n_folds, repeats):
    first = splits.assign_stratified_folds(labels, groups, n_folds, seed=0)
    return splits.repeat_split(first, labels, groups, splits.SplitPlan(n_folds, 0, repeats=repeats))


@pytest.mark.parametrize("sizes", [[1] * 60, range(2, 14)], ids=["singletons", "distinct sizes"])
def test_repeat_split_partitions_differ_and_keep_groups(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.arange(len(groups)) % 2
    test_folds = make_repeats(labels, groups, 3, 8)
    partitions = {frozenset(tuple(np.flatnonzero(folds == k)) for k in (1, 2, 3)) for folds in test_folds}
    assert len(partitions) == 8
    for folds in test_folds:
        assert len(set(zip(groups, folds, strict=True))) == len(sizes)
        assert np.ptp(np.bincount(folds, minlength=4)[1:]) <= max(sizes)
    np.testing.assert_array_equal(make_repeats(labels, groups, 3, 4), test_folds[:4])


def test_repeat_split_one_group_per_fold_raises():
    with pytest.raises(InputError, match="--repeats is 2, but only 1 different split"):
        make_repeats(np.arange(30) % 2, np.arange(30) // 10, 3, 2)


def test_split_plan_single_repeat_has_released_fields():
    assert list(splits.SplitPlan(3, 0).to_dict()) == [
        "folds",
        "seed",
        "given",
        "set_aside",
        "group_duplicates",
    ]
