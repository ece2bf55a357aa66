"""Probability calibration: fit the weights of the score terms on held-out rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlspcadl.decision.terms import compute_small_class_bias, get_term_index

# A calibration set holds this many nearest classes per row, and one class from each of this many strata.
N_NEAREST = 16
N_STRATA = 16


@dataclass(frozen=True)
class _Tuning:
    """Each `_std` is the standard deviation of a zero-mean Gaussian prior."""

    log_scale_std: float = 1.5
    """For the log of the factor common to all weights."""
    log_weight_std: float = 1.2
    class_prior_std: float = 0.5
    low_error_rate: float = 0.03
    low_error_log_weight_std: float = 0.3
    low_error_reranking_factor: float = 2.0
    """If reranking leaves few errors, a few outliers dominate the likelihood, so the prior is tighter."""
    small_class_miss_rate: float = 0.5
    """The assumed false-negative rate of a class with one training sample."""
    max_small_class_weight: float = 0.6
    """As a fraction of the sum of the positive weights."""
    default_ood_threshold: float = 4.0
    """Twice the mean squared distance between standardized training rows."""
    min_ood_threshold: float = 0.05


_TUNING = _Tuning()


class CalibrationSet(NamedTuple):
    """Score terms of held-out rows for a subsample of the classes. Column 0 is the true class."""

    terms: np.ndarray
    """Shape (n_rows, n_columns, n_terms)."""
    log_counts: np.ndarray
    """The log of the number of classes that each column represents. Broadcasts to `classes.shape`."""
    classes: np.ndarray
    """Class indices of shape (n_rows, n_columns)."""

    def select_terms(self, names: Iterable[str]) -> np.ndarray:
        return self.terms.take([get_term_index(name) for name in names], axis=-1)

    def mask_classes(self, is_masked: np.ndarray) -> CalibrationSet:
        """Return a copy in which the masked classes have zero probability."""
        return self._replace(log_counts=np.where(is_masked[self.classes], -np.inf, self.log_counts))


def subsample_classes(terms: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> CalibrationSet:
    """Select each row's true class, its nearest other classes and a sample of the rest stratified by rank."""
    n_rows, n_classes = distances.shape
    ranks = np.arange(n_classes)
    ranked_classes = np.where(ranks == labels[:, None], -np.inf, distances).argsort(axis=1)
    log_counts = np.zeros(n_classes)
    if n_classes > N_NEAREST + N_STRATA:
        # The strata widen with the rank, because distant classes contribute least to the softmax.
        edges = N_NEAREST + np.arange(N_STRATA + 1)
        edges += np.rint((n_classes - edges[-1]) * np.linspace(0, 1, N_STRATA + 1) ** 2).astype(int)
        ranks = np.concatenate([ranks[:N_NEAREST], (edges[:-1] + edges[1:] - 1) // 2])
        log_counts = np.concatenate([log_counts[:N_NEAREST], np.log(np.diff(edges))])
    classes = ranked_classes[:, ranks]
    selected_terms = terms[:, np.arange(n_rows)[:, None], classes]
    return CalibrationSet(np.moveaxis(selected_terms, 0, -1), log_counts, classes)


def _has_low_error_rate(held_out: CalibrationSet, weights: dict[str, float]) -> bool:
    scores = held_out.select_terms(weights) @ np.array(list(weights.values()))
    return bool(np.count_nonzero(scores.argmax(axis=1)) < _TUNING.low_error_rate * len(scores))


def fit_weights(
    held_out: CalibrationSet, defaults: dict[str, float], ratios: dict[str, float], class_prior: bool
) -> dict[str, float]:
    """Return the MAP weights of the terms in `defaults` and of the term "prior".

    `ratios` fixes some weights as multiples of the residual's weight. With no rows, the result is `defaults`.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    log_weight_std = _TUNING.log_weight_std
    if "duel" not in ratios and _has_low_error_rate(held_out, defaults):
        log_weight_std = _TUNING.low_error_log_weight_std
        defaults = defaults | {"duel": _TUNING.low_error_reranking_factor * defaults["duel"]}
    names = [*defaults, "prior"]
    initial = np.array(list(defaults.values()))
    # Maps standard normal parameters to log weights. A fixed ratio shares the residual's row.
    loadings = np.insert(log_weight_std * np.eye(len(defaults)), 0, _TUNING.log_scale_std, axis=1)
    for name, ratio in ratios.items():
        initial[names.index(name)] = ratio * defaults["residual"]
        loadings[names.index(name)] = loadings[names.index("residual")]
    prior_std = _TUNING.class_prior_std if class_prior else 0.0
    terms = held_out.select_terms(names).astype(np.float64)
    terms -= terms[:, :1]

    def compute_weights(params: np.ndarray) -> np.ndarray:
        return np.append(initial * np.exp(loadings @ params[:-1]), prior_std * params[-1])

    def compute_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        weights = compute_weights(params)
        log_proba = log_softmax(terms @ weights + held_out.log_counts, axis=1)
        weight_gradient = np.exp(log_proba).ravel() @ terms.reshape(-1, len(weights))
        gradient = np.append((weight_gradient * weights)[:-1] @ loadings, prior_std * weight_gradient[-1])
        return params @ params / 2 - log_proba[:, 0].sum(), params + gradient

    bounds = [(-10, 10)] * (len(names) + 1)
    result = minimize(compute_loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds)
    return dict(zip(names, compute_weights(result.x).tolist(), strict=True))


def fit_small_class_weight(held_out: CalibrationSet, weights: dict[str, float], counts: np.ndarray) -> float:
    """Return the weight at which the small classes' false positives balance their false negatives.

    `counts` are the class sizes. Small classes have too few held-out rows to measure their false negatives,
    so a fixed rate is assumed.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    biases = compute_small_class_bias(counts)
    if not len(held_out.terms) or np.ptp(biases) == 0:
        return 0.0
    excess_bias = (biases - np.average(biases, weights=counts)).clip(0).sum()
    expected_misses = _TUNING.small_class_miss_rate * excess_bias * len(held_out.terms) / counts.sum()
    scores = held_out.select_terms(weights) @ np.array(list(weights.values())) + held_out.log_counts
    bias_term = held_out.terms[..., get_term_index("scarcity")]
    limit = _TUNING.max_small_class_weight * np.sum([weights[name] for name in weights if name != "prior"])

    def compute_loss(weight: float) -> float:
        return -log_softmax(scores + weight * bias_term, axis=1)[:, 0].sum() - weight * expected_misses

    return float(minimize_scalar(compute_loss, bounds=(0, limit), method="bounded").x)


def estimate_ood_threshold(distances: np.ndarray) -> float:
    """Estimate an upper bound on in-distribution squared distances from those of the held-out rows."""
    if not len(distances):
        return _TUNING.default_ood_threshold
    # The maximum of a small sample underestimates the bound.
    return max(float(distances.max()) * (1 + 3 / len(distances) ** 0.5), _TUNING.min_ood_threshold)
