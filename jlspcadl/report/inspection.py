"""Inspection of one fold's model: the effect of its projection on test rows, and its atoms as images."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jlspcadl import stages
from jlspcadl._core.block_map import map_blocks
from jlspcadl._core.blocks import Rows, take_rows
from jlspcadl._core.dataset import InputType
from jlspcadl._core.sampling import make_rng, sample_per_class, sample_rows
from jlspcadl.errors import InputError
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.features.registry import resolve_input_type
from jlspcadl.model.components import Priors
from jlspcadl.model.dictionary_strategies import DICTIONARY_STRATEGIES
from jlspcadl.projections.distortion import DistanceDistortion, distance_distortion
from jlspcadl.report.thumbnails import make_thumbnails
from jlspcadl.sparse.msbl import compute_posterior_coders
from jlspcadl.stages.extraction import get_feature_rows, get_fitted_extraction

MAX_DISTORTION_ROWS = 300
MAX_ROWS_PER_CLASS = 100
MAX_DECODER_ELEMENTS = 30_000_000
DECODER_ROW_RANGE = (300, 3000)
DECODER_RIDGE = 0.02


class Decoder(NamedTuple):
    """A linear map from a projected row z to an image: `z @ weights + offset`."""

    weights: np.ndarray
    offset: np.ndarray
    shape: tuple[int, ...]
    is_exact: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows @ self.weights + self.offset).reshape(-1, *self.shape)


class ClassImages(NamedTuple):
    atoms: np.ndarray
    """The class's atoms in descending order of M-SBL prior variance."""
    rows: np.ndarray
    """The row indices of the reconstructed test samples."""
    reconstructions: np.ndarray


def get_run_input_type(run: StoredRun, fold: int = 1) -> InputType:
    """Return the input type that the fold's feature extractor assumes."""
    return resolve_input_type(run.read_settings(fold).features, run.manifest.sample_shape)


def read_medoid_rows(run: StoredRun, fold: int) -> dict[int, int]:
    """Return the medoid row of each class in the fold's training set."""
    rows = run.get_training_rows(fold)[run.read_stage(fold, stages.MEDOIDS).row_indices]
    return dict(zip(run.labels[rows].tolist(), rows.tolist(), strict=True))


def sum_stage_seconds(run: StoredRun) -> dict[str, float]:
    """Return the total seconds per stage over all folds. A commit that folds share is counted once."""
    seconds: dict[str, dict[str, float]] = {stage: {} for stage in run.manifest.fold_stages}
    for fold in run.manifest.folds:
        for stage in run.read_record(fold).stages:
            commit = run.output(fold, stage)
            seconds.setdefault(stage, {})[commit.id] = commit.seconds
    return {stage: sum(by_commit.values()) for stage, by_commit in seconds.items() if by_commit}


class FoldView:
    """The fitted model of one fold, prepared for plotting.

    Parameters
    ----------
    run : StoredRun
        A finished `cv` run, from `open_run`.
    fold : int, default=1
        The fold number, starting at 1.

    Attributes
    ----------
    distortion : DistanceDistortion or None
        The distortion of up to 4,000 pairwise distances between test rows, from the standardized features
        to the projection. None if the sampled test rows are all identical.

    Raises
    ------
    InputError
        If `jlspcadl clean` has deleted the run's samples or models, or the run has a custom projection.
    """

    def __init__(self, run: StoredRun, fold: int = 1) -> None:
        self.run = run
        self.fold = fold
        self.settings = run.read_settings(fold)
        if self.settings.has_custom_projection:
            raise InputError(f"Run {run.manifest.name} has a custom projection, which plots do not unpickle.")
        self._scaler = run.read_stage(fold, stages.STANDARDIZE)
        self.projection = run.read_stage(fold, stages.PROJECTION)
        if run.samples is None:
            raise InputError(f"The samples of run {run.manifest.name} were deleted by `jlspcadl clean`.")
        self._samples: Rows = run.samples
        learned = run.read_outputs(fold, [stages.EXTRACTOR])
        self.extraction = get_fitted_extraction(run.samples, self.settings, learned)
        if learned:  # Features that are learned per fold are freed when the fold finishes.
            self._features = self.extraction.transform(run.samples)
        else:
            self._features = get_feature_rows(run.samples, run.read_outputs(fold, [stages.FEATURES]))
        self._test_rows = run.get_test_rows(fold)

    @property
    def has_images(self) -> bool:
        return get_run_input_type(self.run, self.fold) == InputType.IMAGE

    def _make_rng(self, purpose: str) -> np.random.Generator:
        return make_rng(self.run.manifest.seed, purpose)

    def _standardize_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._scaler.apply(self._features[rows])

    @cached_property
    def distortion(self) -> DistanceDistortion | None:
        """The distance distortion of the projection on test rows. None if they are all identical."""
        indices = sample_rows(len(self._test_rows), MAX_DISTORTION_ROWS, self._make_rng("distortion"))
        features = self._standardize_rows(self._test_rows[indices])
        if (features == features[0]).all():
            return None
        return distance_distortion(features, self.projection(features), n_pairs=4000)

    def project_to_plane(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project test rows onto the plane that best separates their class means.

        Parameters
        ----------
        classes : ndarray of shape (n_classes,)
            Indices into `run.classes`. Up to 100 test rows per class are used.

        Returns
        -------
        points : ndarray of shape (n_points, 2)
            The coordinates in the plane.
        labels : ndarray of shape (n_points,)
            The class index of each point.
        """
        rows = self._test_rows[np.isin(self.run.labels[self._test_rows], classes)]
        if not len(rows):
            return np.empty((0, 2)), rows
        rows = rows[sample_per_class(self.run.labels[rows], MAX_ROWS_PER_CLASS, self._make_rng("plane"))]
        labels = self.run.labels[rows]
        projected = self.projection(self._standardize_rows(rows))
        projected = np.pad(projected - projected.mean(axis=0), [(0, 0), (0, 1)])
        means = np.stack([projected[labels == label].mean(axis=0) for label in np.unique(labels)])
        # Two means span only a line, so a small multiple of the total covariance is added.
        scatter = means.T @ means + 0.01 * projected.T @ projected / len(projected)
        return projected @ np.linalg.eigh(scatter)[1][:, :-3:-1], labels

    @cached_property
    def decoder(self) -> Decoder:
        """The linear map from projected rows to images. Exact only for a linear projection of pixels."""
        components = self.projection.components
        if components is None or self.projection.landmarks is not None or self.settings.features != "pixels":
            return self._fit_decoder()
        factor = self._scaler.factor
        weights = np.linalg.pinv(components).T / np.where(factor > 0, factor, np.inf)
        return Decoder(weights, self._scaler.mean, tuple(self.run.manifest.sample_shape), is_exact=True)

    def _fit_decoder(self) -> Decoder:
        """Fit a ridge regression from the projected training rows to their thumbnails."""
        stored = self.projection.projected
        max_rows = int(np.clip(MAX_DECODER_ELEMENTS // np.prod(self._samples.shape[1:]), *DECODER_ROW_RANGE))
        indices = sample_rows(len(stored), max_rows, self._make_rng("decoder"))
        rows = self.run.get_training_rows(self.fold)[self.projection.projected_indices[indices]]
        images = np.concatenate(list(map_blocks(make_thumbnails, take_rows(self._samples, rows))))
        pixels = images.reshape(len(rows), -1)
        projected = stored[indices].astype(np.float32)
        centre = projected.mean(axis=0)
        projected -= centre
        gram = projected.T @ projected
        gram += (DECODER_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram), dtype=gram.dtype)
        weights = np.linalg.solve(gram, projected.T @ pixels)
        return Decoder(weights, pixels.mean(axis=0) - centre @ weights, images.shape[1:], is_exact=False)

    def patch_atoms(self) -> np.ndarray:
        """Render the atoms of the patch dictionary as greyscale images.

        Returns
        -------
        ndarray of shape (n_atoms, height, width)
            The atoms, with values in [0, 1]. Empty unless the fold uses `features="patches"`.
        """
        if self.settings.features != "patches":
            return np.empty((0, 1, 1))
        from jlspcadl.features.patches import PatchDictionary, render_atoms

        return render_atoms(PatchDictionary.from_dict(self.extraction.learned_state))

    @cached_property
    def _priors(self) -> Priors:
        return self.run.read_stage(self.fold, stages.CODES)

    @cached_property
    def _atoms(self) -> np.ndarray:
        return self.run.read_stage(self.fold, stages.DICTIONARY).atoms

    def class_images(self, label: int, n_atoms: int = 8, n_samples: int = 3) -> ClassImages | None:
        """Decode a class's atoms, and reconstructions of its test samples, as images.

        A linear projection of `features="pixels"` is decoded with its pseudo-inverse. Any other is decoded
        approximately, by a ridge regression from projected training rows to their images.

        Parameters
        ----------
        label : int
            An index into `run.classes`.
        n_atoms : int, default=8
            The maximum number of atoms.
        n_samples : int, default=3
            The maximum number of test samples to reconstruct.

        Returns
        -------
        ClassImages or None
            A named tuple of `atoms` (images, in descending order of prior variance), `rows` (indices into
            `run.samples`) and `reconstructions` (one image per row). None if the fold has no training
            samples or no test samples of the class.
        """
        matches = np.flatnonzero(self.run.get_fold_classes(self.fold) == label)
        rows = self._test_rows[self.run.labels[self._test_rows] == label][:n_samples]
        if not len(matches) or not len(rows):
            return None
        variances = self._priors.variances[matches[0]]
        strategy = DICTIONARY_STRATEGIES[self.settings.dictionary]
        atoms = strategy.get_coding_atoms(self._atoms, self._priors)[matches[0]]
        coder = compute_posterior_coders(atoms, variances, self._priors.noise_variance)
        reduced = self.projection.apply_linear_map(self._standardize_rows(rows))
        projected = self.projection.apply_kernel_map(reduced)
        reconstructed = projected.rows @ coder.T @ atoms
        if self.decoder.is_exact and self.projection.normalize:
            reconstructed *= np.linalg.norm(projected.reduced, axis=1, keepdims=True)
        top_atoms = atoms[np.argsort(-variances, kind="stable")[: min(n_atoms, np.count_nonzero(variances))]]
        # The sign and norm of an atom are arbitrary, so match them to the reconstructions.
        scales = np.copysign(np.linalg.norm(reconstructed, axis=1).mean(), top_atoms @ reconstructed.mean(0))
        return ClassImages(self.decoder(top_atoms * scales[:, None]), rows, self.decoder(reconstructed))
