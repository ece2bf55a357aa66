import numpy as np
import pytest
from threadpoolctl import threadpool_info

from jlspcadl._core.duplicates import group_exact_duplicates
from jlspcadl._core.parallel import map_in_order, use_threads
from jlspcadl._core.sampling import sample_per_class, sample_sqrt_stratified
from jlspcadl.features.standardize import fit_scaler
from jlspcadl.stages.holdout import NOT_HELD_OUT, assign_inner_folds


def get_blas_thread_counts(_=None):
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_map_in_order_on_threads_keeps_order_and_restores_blas_limit():
    initial_counts = get_blas_thread_counts()
    with use_threads(3):
        assert list(map_in_order(np.negative, range(50))) == list(range(0, -50, -1))
        assert {threads[0] for threads in map_in_order(get_blas_thread_counts, range(4))} == {1}
    assert get_blas_thread_counts() == initial_counts


def test_group_exact_duplicates_with_groups_merges_both():
    rows = np.array([[0.0, 1], [2, 2], [-0.0, 1], [3, 3], [4, 4]])
    assert group_exact_duplicates(rows).tolist() == [0, 1, 0, 2, 3]
    assert group_exact_duplicates(rows, np.array([9, 8, 7, 7, 8])).tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("scaling", ["global", "feature"])
def test_fit_scaler_multiple_blocks_matches_whole_array_statistics(scaling):
    rows = np.random.default_rng(0).normal(size=(2500, 4)) * [1, 100, 0, 0.01] + [5, 1e6, 0.1, 0]
    expected = rows - rows.mean(axis=0)
    expected[:, 2] = 0
    if scaling == "feature":
        expected /= np.where(expected.any(axis=0), expected.std(axis=0), 1)
    expected /= np.sqrt(np.square(expected).sum(axis=1).mean())
    np.testing.assert_allclose(fit_scaler(rows, scaling).apply(rows), expected, atol=2e-5)


def test_sampling_imbalanced_classes_keeps_rare_classes():
    labels = np.repeat([0, 1, 2], [10_000, 100, 1])
    rng = np.random.default_rng(0)
    assert np.bincount(labels[sample_per_class(labels, 50, rng)]).tolist() == [50, 50, 1]
    np.testing.assert_allclose(
        np.bincount(labels[sample_sqrt_stratified(labels, 111, rng)]), [100, 10, 1], atol=1
    )


@pytest.mark.parametrize(
    ("n_rows", "n_groups", "reserved"),
    [(300, 300, False), (5000, 5000, False), (8000, 8000, True), (30_000, 30_000, True), (30_000, 6, False)],
)
def test_assign_inner_folds_with_groups_keeps_half_of_each_class(n_rows, n_groups, reserved):
    rng = np.random.default_rng(0)
    labels = np.r_[np.sort(rng.integers(7, size=n_rows - 1)), 7]
    groups = rng.permutation(n_rows) % n_groups
    folds, is_reserved = assign_inner_folds(labels, groups, rng, has_spare_rows=n_rows == 8000)
    assert is_reserved == reserved and folds[-1] == NOT_HELD_OUT
    assert (folds != NOT_HELD_OUT).sum() >= min(590, n_rows - 1)
    for fold in set(folds.tolist()) - {NOT_HELD_OUT}:
        is_held_out = folds == fold
        assert not set(groups[is_held_out]) & set(groups[:-1][~is_held_out[:-1]])
        assert (2 * np.bincount(labels[is_held_out], minlength=8) <= np.bincount(labels)).all()
