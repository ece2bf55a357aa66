"""The components of a fitted model. Each is the output of one stage."""

from typing import Any, NamedTuple, Self

import numpy as np

from jlspcadl._core.labels import compute_class_slices
from jlspcadl._core.records import Record, StageOutput, stored_as
from jlspcadl.decision.terms import TERMS
from jlspcadl.projections.fitted import Projection

MAX_EXEMPLARS = 100_000
EXEMPLARS_PER_CLASS_RANGE = (32, 256)


class LearnedExtractor(Record):
    learned: StageOutput
    """The result of the extractor's `learn`, stored under its own keys."""

    @classmethod
    def from_dict(cls, output: StageOutput, **other_fields: Any) -> Self:
        return cls(dict(output))

    def to_dict(self) -> dict[str, Any]:
        return dict(self.learned)


class TargetDimension(Record):
    sdl: int = stored_as("sdl")
    n_components: int = stored_as("n_components")
    is_exact: bool = stored_as("exact")
    """Whether the user set `n_components`, so that a lower rank is an error."""


class CountedProjection(Projection, kw_only=True):
    class_counts: np.ndarray = stored_as("class_counts")
    """The number of training rows per class."""


class Dictionary(Record):
    atoms: np.ndarray = stored_as("atoms")
    """Zero-padded shape (n_classes, n_atoms, n_components), or (n_atoms, n_components) if "shared"."""
    objective: np.ndarray = stored_as("objective")
    """K-SVD's mean squared residual after each sweep."""
    energy: float = stored_as("energy")
    """The mean squared norm of a projected row."""


class Priors(Record):
    variances: np.ndarray = stored_as("variances")
    """M-SBL variances of shape (n_classes, n_atoms), zero for padding and for unused atoms."""
    noise_variance: float = stored_as("noise_variance")
    scatters: Any = stored_as("scatters", default=None)
    """Shape (n_classes, n_atoms, n_atoms), for incremental updates of per-class dictionaries."""
    support: Any = stored_as("support", default=None)
    """For a pooled dictionary, the atom index of each entry of `variances`."""


class Medoids(Record):
    codes: np.ndarray = stored_as("medoids")
    """Shape (n_classes, n_atoms)."""
    row_indices: np.ndarray = stored_as("rows")
    """The training row of each medoid."""


class Exemplars(Record):
    rows: np.ndarray = stored_as("rows")
    """Training rows after the projection's linear map, sorted by class."""
    counts: np.ndarray = stored_as("counts")

    @property
    def labels(self) -> np.ndarray:
        return np.arange(len(self.counts)).repeat(self.counts)

    def split_by_class(self) -> list[np.ndarray]:
        return [self.rows[class_slice] for class_slice in compute_class_slices(self.counts)]

    def compute_centroids(self, n_columns: int, dtype: Any) -> np.ndarray:
        return np.stack([rows[:, :n_columns].mean(axis=0, dtype=dtype) for rows in self.split_by_class()])

    def drop_rows(self, indices: np.ndarray) -> Exemplars:
        counts = self.counts - np.bincount(self.labels[indices], minlength=len(self.counts))
        return Exemplars(np.delete(self.rows, indices, axis=0), counts)


def compute_exemplar_limit(n_classes: int) -> int:
    return int(np.clip(MAX_EXEMPLARS // n_classes, *EXEMPLARS_PER_CLASS_RANGE))


class OodThresholds(NamedTuple):
    """The values above which a sample is out of distribution, so that its probabilities are flattened."""

    centroid_distance: float = np.inf
    novelty: float = np.inf


class FewShotOffsets(NamedTuple):
    """Per-class offsets of shape (n_classes,), nonzero for a class that was added from few samples."""

    scores: np.ndarray
    """Added to the class's score."""
    residuals: np.ndarray
    """Subtracted from the class's residual in the novelty score."""


class LocalCorrections(NamedTuple):
    """Gaussian score offsets, each centred on a corrected sample after the projection's linear map."""

    classes: np.ndarray
    gains: np.ndarray
    squared_radii: np.ndarray
    centres: np.ndarray

    @classmethod
    def from_table(cls, table: np.ndarray) -> Self:
        """Invert `np.column_stack`."""
        return cls(table[:, 0].astype(np.intp), table[:, 1], table[:, 2], table[:, 3:])


class Calibration(Record):
    weights: np.ndarray = stored_as("weights")
    """One weight per entry of `TERMS`, except terms introduced after the model was fitted."""
    novelty: np.ndarray = stored_as("novelty")
    """The held-out rows' novelty scores, ascending."""
    ood_thresholds: OodThresholds = stored_as(
        "reach", default=OodThresholds(), encode=np.array, decode=OodThresholds._make
    )
    few_shot_offsets: FewShotOffsets | None = stored_as(
        "allowances", default=None, encode=np.stack, decode=FewShotOffsets._make
    )
    corrections: LocalCorrections | None = stored_as(
        "corrections", default=None, encode=np.column_stack, decode=LocalCorrections.from_table
    )
    held_out: Any = stored_as("held_out", default=((), ()))
    """Shape (2, n): the true and the predicted class index of each held-out row. Empty before format 3."""
    design_effect: float = stored_as("design_effect", default=1.0)
    """The factor by which the correlation within groups inflates the variance of the held-out accuracy."""

    @property
    def held_out_count(self) -> int:
        return len(self.held_out[0])

    @property
    def held_out_accuracy(self) -> float | None:
        return float(np.equal(*self.held_out).mean()) if self.held_out_count else None

    def compute_score_offsets(self, reduced: np.ndarray, n_classes: int) -> np.ndarray | float:
        """Return the sum of the few-shot offsets and the local corrections for these rows."""
        offsets = 0.0 if self.few_shot_offsets is None else self.few_shot_offsets.scores[None]
        if self.corrections is None:
            return offsets
        classes, gains, squared_radii, centres = self.corrections
        rows = reduced.astype(np.float64)
        distances = np.vecdot(rows, rows)[:, None] + np.vecdot(centres, centres) - 2 * rows @ centres.T
        local_offsets = np.zeros((n_classes, len(rows)))
        np.add.at(local_offsets, classes, (gains * np.exp(-(distances / squared_radii).clip(0, 50))).T)
        return offsets + local_offsets.T

    @property
    def term_weights(self) -> dict[str, float]:
        return dict(zip(TERMS, self.weights.tolist(), strict=False))

    @property
    def fitted_settings(self) -> dict[str, float]:
        """The values of `tau` and the other settings that are ratios to the residual's weight."""
        weights = self.term_weights
        names = {term.setting: name for name, term in TERMS.items() if term.setting}
        return {setting: weights.get(name, 0) / weights["residual"] for setting, name in names.items()}
