import numpy as np
import pytest
from scipy import stats

from jlspcadl.evaluation.intervals import (
    compute_corrected_interval,
    compute_paired_interval,
    compute_wilson_interval,
)


@pytest.mark.parametrize("n_folds", [2, 5, 10])
def test_paired_interval_overlapping_folds_widens_t_interval(n_folds):
    scores, baseline_scores = np.random.default_rng(n_folds).random((2, n_folds))
    uncorrected = stats.ttest_rel(scores, baseline_scores).confidence_interval()
    test_train_ratio = (1 / n_folds) / (1 - 1 / n_folds)
    mean, low, high = compute_paired_interval(scores, baseline_scores)
    assert mean == pytest.approx(np.mean(scores - baseline_scores)) == (low + high) / 2
    assert high - low == pytest.approx(
        (uncorrected.high - uncorrected.low) * np.sqrt(1 + n_folds * test_train_ratio)
    )


@pytest.mark.parametrize("n_correct", [0, 13, 40])
def test_wilson_interval_any_accuracy_matches_quadratic_roots(n_correct):
    # The bounds are the roots of (p - observed)² = z² p (1 - p) / n.
    observed = n_correct / 40
    factor = stats.norm.ppf(0.975) ** 2 / 40
    expected = np.sort(np.roots([1 + factor, -2 * observed - factor, observed**2]))
    assert compute_wilson_interval(observed, 40)[1:] == pytest.approx(tuple(expected))


def test_corrected_interval_repeated_folds_covers_true_accuracy():
    # A threshold between the means of N(-1, 1) and N(1, 1), cross-validated in 10 repeats of 5 folds.
    rng = np.random.default_rng(0)
    signs = np.array([[-1], [1]])
    corrected = []
    uncorrected = []
    for _ in range(300):
        data = signs + rng.normal(size=(2, 50))
        folds = np.array([rng.permuted(data, axis=1).reshape(2, 5, 10) for _ in range(10)])
        thresholds = (data.sum() - folds.sum(axis=(1, 3), keepdims=True)) / 80
        scores = (np.sign(folds - thresholds) == signs[..., None]).mean(axis=(1, 3)).ravel()
        corrected.append(compute_corrected_interval(scores.tolist(), 5)[1:])
        uncorrected.append(stats.t.interval(0.95, 49, scores.mean(), stats.sem(scores)))
    # The threshold of 80 training samples has variance 1 / 80.
    accuracy = stats.norm.cdf(1 / np.sqrt(1 + 1 / 80))
    assert 0.92 < np.mean([low <= accuracy <= high for low, high in corrected]) < 0.99
    assert np.mean([low <= accuracy <= high for low, high in uncorrected]) < 0.6
