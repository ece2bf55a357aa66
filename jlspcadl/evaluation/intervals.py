"""Confidence intervals for an accuracy and for a difference of cross-validation scores."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE_LEVEL = 0.95


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def compute_corrected_interval(scores: Sequence[float], n_folds: int) -> Interval:
    """Return the mean of J `scores` from repeats of `n_folds` folds, with Nadeau and Bengio's t interval.

    The training sets overlap, so the variance of the mean is s² (1/J + n_test/n_train) instead of s²/J.
    """
    # Import lazily to keep SciPy out of the startup time of runs that need no interval.
    from scipy.special import stdtrit

    mean = statistics.fmean(scores)
    standard_error = math.sqrt(statistics.variance(scores) * (1 / len(scores) + 1 / (n_folds - 1)))
    half_width = float(stdtrit(len(scores) - 1, (1 + CONFIDENCE_LEVEL) / 2)) * standard_error
    return Interval(mean, mean - half_width, mean + half_width)


def compute_paired_interval(scores: Sequence[float], baseline_scores: Sequence[float]) -> Interval:
    """Return the mean difference over the folds of one split, with its corrected interval."""
    differences = [score - baseline for score, baseline in zip(scores, baseline_scores, strict=True)]
    return compute_corrected_interval(differences, len(differences))


def compute_wilson_interval(accuracy: float, n_samples: int) -> Interval:
    """Return the Wilson score interval of an accuracy measured on `n_samples` independent samples."""
    from scipy.stats import binomtest

    low, high = binomtest(round(accuracy * n_samples), n_samples).proportion_ci(CONFIDENCE_LEVEL, "wilson")
    return Interval(accuracy, float(low), float(high))
