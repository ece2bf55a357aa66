"""The fitted model, which maps feature rows to score terms and class scores."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jlspcadl._core.blocks import BLOCK_ELEMENTS, Rows
from jlspcadl._core.records import OutputsByStage, Record
from jlspcadl._core.rowwise import argpartition_top_k
from jlspcadl.decision.reranking import RERANK_MARGIN, OneVsOneReranker
from jlspcadl.decision.rule import ClassRule, Distances, Rule
from jlspcadl.decision.terms import TERMS, TermInputs, has_readout
from jlspcadl.errors import InputError
from jlspcadl.features.extraction import Extraction
from jlspcadl.features.standardize import Scaler
from jlspcadl.model import components
from jlspcadl.model.adaptation import Adaptation, AddedRows
from jlspcadl.model.dictionary_strategies import DICTIONARY_STRATEGIES, DictionaryStrategy
from jlspcadl.model.early_exit import EarlyExitModel
from jlspcadl.model.provenance import Provenance
from jlspcadl.projections.fitted import ProjectionOutput
from jlspcadl.projections.landmark import FEW_CLASSES_THRESHOLD
from jlspcadl.settings import Settings

BLOCK_ROWS_RANGE = (32, 512)
MODEL_COMPONENTS: dict[str, tuple[str, type[Record]]] = {
    "extractor": ("extractor", components.LearnedExtractor),
    "standardize": ("scaler", Scaler),
    "sdl": ("sdl", components.TargetDimension),
    "projection": ("projection", components.CountedProjection),
    "dictionary": ("dictionary", components.Dictionary),
    "codes": ("priors", components.Priors),
    "medoids": ("medoids", components.Medoids),
    "exemplars": ("exemplars", components.Exemplars),
    "calibrate": ("calibration", components.Calibration),
    "first_pass": ("early_exit", EarlyExitModel),
    "provenance": ("provenance", Provenance),
    "added_rows": ("added_rows", AddedRows),
    "adaptation": ("adaptation", Adaptation),
}
"""The `Model` field and record type of each stored key. The last three do not come from stages."""


class ScoreComponents(NamedTuple):
    terms: np.ndarray
    """Shape (n_terms, n_rows, n_columns), in the order of `TERMS`, with one column per scored class."""
    distances: np.ndarray
    """Shape (n_rows, n_columns). Ranks the classes without the weights, so a new `tau` needs no reranking."""
    novelty: np.ndarray
    """Shape (n_rows,): the minimum reconstruction error, plus any excess centroid distance."""
    min_centroid_distance: np.ndarray
    """Shape (n_rows,): the squared distance to the nearest centroid, before rows are normalized."""
    score_offsets: np.ndarray | float
    """Unweighted offsets from incremental updates."""
    classes: np.ndarray | None
    """Shape (n_rows, n_columns): the class of each column, or None without a shortlist."""
    temperatures: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    settings: Settings
    scaler: Scaler
    sdl: components.TargetDimension
    projection: components.CountedProjection
    dictionary: components.Dictionary
    priors: components.Priors
    medoids: components.Medoids
    exemplars: components.Exemplars
    calibration: components.Calibration
    extractor: components.LearnedExtractor | None = None
    early_exit: EarlyExitModel | None = None
    added_rows: AddedRows | None = None
    adaptation: Adaptation | None = None
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def from_dict(cls, settings: Settings, outputs: OutputsByStage) -> Model:
        """Build a model from stage outputs, ignoring stages that are not in `MODEL_COMPONENTS`."""
        fields: dict[str, Any] = {}
        for stage, (name, record_type) in MODEL_COMPONENTS.items():
            if stage in outputs:
                fields[name] = record_type.from_dict(outputs[stage])
        return cls(settings, **fields)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        records = {stage: getattr(self, name) for stage, (name, _) in MODEL_COMPONENTS.items()}
        return {stage: record.to_dict() for stage, record in records.items() if record}

    def remap_medoid_indices(self, indices: np.ndarray) -> Model:
        """Return a copy whose medoids refer to training row `i` as `indices[i]`."""
        return replace(self, medoids=replace(self.medoids, row_indices=indices[self.medoids.row_indices]))

    def replace_calibration(self, **changes: Any) -> Model:
        return replace(self, calibration=replace(self.calibration, **changes))

    @property
    def class_counts(self) -> np.ndarray:
        return self.projection.class_counts

    @property
    def n_linear_components(self) -> int:
        """The number of columns after the linear map, excluding the residual norm."""
        return self.exemplars.rows.shape[1] - self.projection.has_residual_norm

    @property
    def block_rows(self) -> int:
        """The number of rows scored per block."""
        return int(np.clip(BLOCK_ELEMENTS // (2 * len(self.class_counts)), *BLOCK_ROWS_RANGE))

    @property
    def dictionary_strategy(self) -> DictionaryStrategy:
        return DICTIONARY_STRATEGIES[self.settings.dictionary]

    @cached_property
    def extraction(self) -> Extraction:
        return self.settings.create_extraction(self.extractor.learned if self.extractor else None)

    @cached_property
    def rule(self) -> Rule:
        create_rule = self.dictionary_strategy.create_rule
        return create_rule(self.dictionary.atoms, self.priors, self.medoids.codes, self.settings)

    @cached_property
    def reranker(self) -> OneVsOneReranker:
        readout = self.projection.readout
        # A projection fitted on few classes makes the reconstruction error too coarse to exclude a candidate.
        has_few_classes = readout is not None and readout.shape[1] <= FEW_CLASSES_THRESHOLD
        margin = np.inf if has_few_classes else RERANK_MARGIN
        params = float(self.settings.gamma), float(self.settings.ridge), self.projection.has_residual_norm
        return OneVsOneReranker(self.exemplars.rows, self.exemplars.counts, *params, margin)

    @cached_property
    def _centroid_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        centroids = self.exemplars.compute_centroids(self.n_linear_components, self.scaler.factor.dtype)
        return 2 * centroids, np.vecdot(centroids, centroids)

    def _compute_centroid_scores(self, reduced: np.ndarray) -> np.ndarray:
        """Return negative squared centroid distances, up to a constant per row. Small classes need them."""
        weights, squared_norms = self._centroid_coefficients
        scores = reduced[:, : weights.shape[1]] @ weights.T
        scores -= squared_norms
        return scores

    def extract_features(self, samples: Rows) -> Rows:
        return self.extraction.transform(samples, len(self.scaler.mean))

    def apply_linear_map(self, features: np.ndarray) -> np.ndarray:
        return self.projection.apply_linear_map(self.scaler.apply(features))

    def project(self, features: np.ndarray) -> ProjectionOutput:
        return self.project_reduced(self.apply_linear_map(features))

    def project_reduced(self, reduced: np.ndarray) -> ProjectionOutput:
        adapted, temperatures = self.adaptation.apply(reduced) if self.adaptation else (reduced, None)
        projected = self.projection.apply_kernel_map(adapted, with_readout=True)
        return projected._replace(temperatures=temperatures)

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Return the rule's codes, with one column per nonzero atom."""
        projected = self.project(features)
        classes = self.compute_scores(self.compute_score_components(projected)).argmax(axis=1)
        atoms = self.dictionary.atoms
        codes = self.dictionary_strategy.flatten_codes(
            self.rule.encode(projected.rows), classes, atoms, self.priors
        )
        return codes[:, atoms.any(axis=-1).ravel()]

    def evaluate_features(self, features: np.ndarray, labels: np.ndarray | None = None) -> ScoreComponents:
        return self.compute_score_components(self.project(features), labels)

    def compute_score_components(
        self, projected: ProjectionOutput, labels: np.ndarray | None = None
    ) -> ScoreComponents:
        """Compute the score terms. If `labels` is given, each row's shortlist includes its true class."""
        reduced, rows, readout, temperatures = projected
        counts = self.class_counts
        centroid_scores = self._compute_centroid_scores(reduced)
        centroid_distance = np.vecdot(reduced, reduced) - centroid_scores.max(axis=1)
        classes = self._select_shortlist(centroid_scores, labels)

        def select_columns(values: np.ndarray) -> np.ndarray:
            if classes is None:
                return values
            return values[classes] if values.ndim == 1 else np.take_along_axis(values, classes, axis=1)

        residuals, medoid_distances = self._compute_distances(rows, classes)
        distances = residuals if self.rule.has_class_residuals else medoid_distances
        votes = self.reranker.compute_votes(reduced, distances, classes) if self.settings.duels else 0
        inputs = TermInputs(
            readout=0 if readout is None else select_columns(_pad_readout(readout, len(counts))),
            residuals=residuals,
            medoid_distances=medoid_distances,
            centroid_scores=select_columns(centroid_scores) if has_readout(self.settings) else 0,
            pairwise_votes=votes,
            class_counts=select_columns(counts),
            mean_count=counts.mean(),
        )
        terms = np.empty((len(self.calibration.weights), *distances.shape), distances.dtype)
        for values, term in zip(terms, TERMS.values(), strict=False):
            values[:] = term.compute(inputs)
        if (few_shot_offsets := self.calibration.few_shot_offsets) is not None:
            residuals = (residuals - select_columns(few_shot_offsets.residuals)).clip(0)
        excess_distance = (centroid_distance / self.calibration.ood_thresholds.centroid_distance - 1).clip(0)
        novelty = residuals.min(axis=1).astype(np.float64) + excess_distance
        offsets = self.calibration.compute_score_offsets(reduced, len(counts))
        centroid_distance = centroid_distance.astype(np.float64)
        return ScoreComponents(terms, distances, novelty, centroid_distance, offsets, classes, temperatures)

    def _select_shortlist(self, scores: np.ndarray, labels: np.ndarray | None) -> np.ndarray | None:
        """Return each row's top classes by centroid score in ascending order, or None to score all."""
        size = int(self.settings.shortlist)
        if not 0 < size < scores.shape[1]:
            return None
        if labels is not None:
            scores = np.where(np.arange(scores.shape[1]) == labels[:, None], np.inf, scores)
        return np.sort(argpartition_top_k(scores, size), axis=1)

    def _compute_distances(self, rows: np.ndarray, classes: np.ndarray | None) -> Distances:
        """Return the rule's distances relative to the mean energy of a training row."""
        if classes is None:
            residuals, medoid_distances = self.rule.compute_distances(rows)
        else:
            assert isinstance(self.rule, ClassRule)
            residuals, medoid_distances = self.rule.compute_shortlist_distances(rows, classes)
        return residuals / self.dictionary.energy, medoid_distances / self.dictionary.energy

    def compute_scores(self, components: ScoreComponents, *, tempered: bool = True) -> np.ndarray:
        """Return log-probabilities of shape (n_rows, n_classes), up to a constant per row."""
        scores = np.einsum("t,tnc->nc", self.calibration.weights, components.terms, order="C")
        if components.classes is not None:
            # Together, the classes outside the shortlist get the probability of its least likely class.
            n_classes = len(self.class_counts)
            all_scores = (scores.min(axis=1, keepdims=True) - np.log(n_classes)).repeat(n_classes, axis=1)
            np.put_along_axis(all_scores, components.classes, scores, axis=1)
            scores = all_scores
        scores += components.score_offsets
        if not tempered:
            return scores
        # Out-of-distribution rows are uncalibrated: flatten their probabilities but preserve the ranking.
        max_distance, max_novelty = self.calibration.ood_thresholds
        ratios = np.maximum(components.min_centroid_distance / max_distance, components.novelty / max_novelty)
        scores /= ratios.clip(1, 1e4)[:, None] ** 2
        if components.temperatures is not None:
            scores /= components.temperatures[:, None]
        return scores

    def compute_novelty_threshold(self, false_rejection_rate: float) -> float:
        """Return the conformal quantile of the held-out novelty scores for `false_rejection_rate`."""
        if not 0 < false_rejection_rate < 1:
            raise InputError(f"false_rejection_rate must be between 0 and 1, got {false_rejection_rate}.")
        n_held_out = len(self.calibration.novelty)
        if (rank := int(false_rejection_rate * (n_held_out + 1) + 1e-9)) == 0:
            raise InputError(
                f"false_rejection_rate={false_rejection_rate} is too low for {n_held_out} held-out rows; "
                f"use at least {np.ceil(1e4 / (n_held_out + 1)) / 1e4}, or train on more samples."
            )
        return float(self.calibration.novelty[-rank])


def _pad_readout(readout: np.ndarray, n_classes: int) -> np.ndarray:
    """Pad with each row's maximum, so that the read-out does not penalize classes added after fitting."""
    if not (n_added := n_classes - readout.shape[1]):
        return readout
    return np.hstack([readout, readout.max(axis=1, keepdims=True).repeat(n_added, axis=1)])
