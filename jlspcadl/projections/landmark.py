"""The default projection: M-SPCA, then kernel Fisher directions on landmarks near the class boundaries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jlspcadl._core.block_map import gather_rows, map_blocks
from jlspcadl._core.blocks import MappedRows, Rows, take_rows
from jlspcadl._core.sampling import rank_within_class, sample_per_class, sample_sqrt_stratified
from jlspcadl.projections.fisher import FisherDirections, fit_fisher_directions
from jlspcadl.projections.fitted import Projection
from jlspcadl.projections.kernel import LandmarkKernel
from jlspcadl.projections.linear import (
    MAX_COVARIANCE_ROWS,
    fit_supervised_pca,
    fit_within_class_whitener,
    get_rank_limit,
    limit_components,
)

# With more classes, almost every row is near a class boundary, so hard example mining does not help.
FEW_CLASSES_THRESHOLD = 24
MAX_CACHED_BYTES = 256 << 20
_KernelFactory = Callable[[np.ndarray], LandmarkKernel]


@dataclass(frozen=True)
class _Tuning:
    min_whitened_cap: int = 300
    pilot_landmark_fraction: float = 0.3
    pilot_rows: int = 16_000
    rows_per_class: int = 100
    """With many classes, each is subsampled to this size, or to `n_landmarks // 8` if that is larger."""
    candidates_per_error: int = 3
    """Landmark candidates per row that the pilot model misclassifies."""
    training_rows_per_error: int = 6


_TUNING = _Tuning()


class LandmarkParams(NamedTuple):
    gamma: float
    ridge: float
    n_landmarks: int
    whiten: bool
    strict: bool
    """Whether `n_components` above the attainable rank is an error. Otherwise it is capped."""


def count_linear_components(n_components: int, n_features: int, n_landmarks: int, whiten: bool) -> int:
    """Return the kernel's input dimension. It is larger with `whiten`, which uses weak directions."""
    # Few landmarks cannot resolve many input dimensions, which dominate the model's size.
    n_whitened = min(n_features // 4, max(_TUNING.min_whitened_cap, n_landmarks // 3))
    return int(np.clip(n_whitened, n_components, 2 * n_components)) if whiten else n_components


def fit_landmark_projection(
    rows: Rows, labels: np.ndarray, n_components: int, params: LandmarkParams, rng: np.random.Generator
) -> Projection:
    """Fit the projection on centred `rows`."""
    gamma, ridge, n_landmarks, whiten, strict = params
    rank, reason = get_rank_limit(rows.shape)
    n_classes = int(labels.max()) + 1
    reason += f" and {n_classes} classes add C - 1 = {n_classes - 1} kernel components"
    n_components = limit_components(n_components, rank + n_classes - 1, reason, strict)
    n_linear = min(count_linear_components(n_components, rows.shape[1], n_landmarks, whiten), rank)
    components = fit_supervised_pca(rows, labels, n_linear, rng).components
    indices = sample_sqrt_stratified(labels, 256, rng)
    ridge += _compute_ridge_offset(gather_rows(rows, indices), components, gamma)
    linear = Projection(len(components), 0, components=components)
    if whiten:
        indices = sample_sqrt_stratified(labels, MAX_COVARIANCE_ROWS, rng)
        whitener = fit_within_class_whitener(gather_rows(_map_rows(rows, linear), indices), labels[indices])
        linear = replace(linear, components=whitener @ components)
    elif len(components) < rows.shape[1]:
        # New rows have larger residuals than the training rows, which the kernel must account for.
        linear = replace(linear, has_residual_norm=True)

    if n_classes > FEW_CLASSES_THRESHOLD and len(labels) > n_landmarks:
        indices = sample_per_class(labels, max(_TUNING.rows_per_class, n_landmarks // 8), rng)
        rows, labels = take_rows(rows, indices), labels[indices]
    reduced: Rows = _map_rows(rows, linear)
    if len(labels) * len(components) * rows.dtype.itemsize <= MAX_CACHED_BYTES:
        reduced = gather_rows(reduced)

    make_kernel = partial(LandmarkKernel, gamma=gamma, has_residual_norm=linear.has_residual_norm)
    if n_classes <= FEW_CLASSES_THRESHOLD and len(labels) > 3 * max(n_landmarks, 50 * n_classes) // 2:
        margins = _compute_pilot_margins(reduced, labels, make_kernel, ridge, n_landmarks, rng)
        landmark_indices, indices = _select_hard_examples(margins, labels, n_landmarks, rng)
    else:
        landmark_indices = sample_sqrt_stratified(labels, n_landmarks, rng)
        indices = np.arange(len(labels))
    kernel = make_kernel(gather_rows(reduced, landmark_indices))
    fisher = fit_fisher_directions(take_rows(reduced, indices), labels[indices], kernel, ridge, n_components)
    n_supervised = fisher.kernel_map.weights.shape[1]
    n_components = min(n_components, n_supervised + len(components))
    projection = replace(linear, n_components=n_components, n_supervised=n_supervised, readout=fisher.readout)
    return projection.attach_kernel_map(fisher.kernel_map)


def _compute_ridge_offset(sample: np.ndarray, components: np.ndarray, gamma: float) -> float:
    """Return the additional ridge that compensates for truncating the rows to `components`.

    The residuals of different rows are nearly orthogonal, so they only added to the kernel's diagonal.
    """
    residual = float(np.square(sample).sum() - np.square(sample @ components.T).sum()) / len(sample)
    return -math.expm1(-2 * gamma * max(0.0, residual))


def _map_rows(rows: Rows, linear: Projection) -> MappedRows:
    n_columns = linear.n_components + linear.has_residual_norm
    return MappedRows(rows, linear.apply_linear_map, (n_columns,), rows.dtype)


def _compute_margins(block: np.ndarray, labels: np.ndarray, pilot: FisherDirections) -> np.ndarray:
    scores = pilot.kernel_map(block) @ pilot.readout[:-1] + pilot.readout[-1]
    true_scores = scores[np.arange(len(labels)), labels]
    scores[np.arange(len(labels)), labels] = -np.inf
    return true_scores - scores.max(axis=1)


def _compute_pilot_margins(
    rows: Rows,
    labels: np.ndarray,
    make_kernel: _KernelFactory,
    ridge: float,
    n_landmarks: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each row's classification margin under a small pilot model."""
    indices = sample_sqrt_stratified(labels, _TUNING.pilot_rows, rng)
    sample = gather_rows(rows, indices)
    n_landmarks = math.ceil(_TUNING.pilot_landmark_fraction * n_landmarks)
    kernel = make_kernel(sample[sample_sqrt_stratified(labels[indices], n_landmarks, rng)])
    pilot = fit_fisher_directions(sample, labels[indices], kernel, ridge, FEW_CLASSES_THRESHOLD)
    return np.concatenate(list(map_blocks(partial(_compute_margins, pilot=pilot), rows, labels)))


def _select_hard_examples(
    margins: np.ndarray, labels: np.ndarray, n_landmarks: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the landmarks and of the training rows: the lowest margins plus a random sample.

    Both sets grow with the pilot's error count. Where classes overlap, the lowest-margin rows are mostly
    misclassified, and training on those alone would invert the decision boundary.
    """
    order = np.argsort(margins, kind="stable")
    n_errors = int((margins < 0).sum())
    candidates = np.sort(order[: max(3 * n_landmarks // 2, _TUNING.candidates_per_error * n_errors)])
    is_selected = rng.random(len(labels)) < 0.06
    is_selected[order[: max(3 * n_landmarks, _TUNING.training_rows_per_error * n_errors)]] = True
    is_selected |= rank_within_class(labels, margins) < 50
    landmark_indices = candidates[sample_sqrt_stratified(labels[candidates], n_landmarks, rng)]
    return landmark_indices, np.flatnonzero(is_selected)
