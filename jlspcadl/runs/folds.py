"""The value passed between tasks: a fold's rows, settings and committed stages."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jlspcadl._core.checksums import hash_json
from jlspcadl._core.records import OutputsByStage
from jlspcadl.errors import InputError
from jlspcadl.evaluation import splits
from jlspcadl.evaluation.results import build_classifier, build_saved_model
from jlspcadl.model.fitted import Model
from jlspcadl.runs.config import normalize_projection
from jlspcadl.runs.inputs import StoredData
from jlspcadl.settings import Settings
from jlspcadl.stages import FoldRows, get_resolved_settings
from jlspcadl.store.commits import Commit, commit_stage, compute_stage_id
from jlspcadl.store.files import WaitContext
from jlspcadl.store.runs import FINAL_FIT, MAIN_VARIANT
from jlspcadl.store.transformers import unpickle_transformers

if TYPE_CHECKING:
    from jlspcadl.classifier import JLSPCADLClassifier


@dataclass(frozen=True)
class Step:
    """The computation that one task commits for a fold."""

    name: str
    get_dependencies: Callable[[Fold], Sequence[Any] | None]
    """Returns the values and checksums that the output depends on, or None to skip the step."""
    compute: Callable[[Fold], Mapping[str, Any]]
    is_shared: bool = False
    """Whether the output is normally identical across folds."""


@dataclass(frozen=True)
class Fold:
    """A lightweight handle that loads its rows lazily. `fold[stage]` is the output of a committed stage."""

    number: int
    data: StoredData
    split: Commit
    title: str
    requested_settings: Settings = field(default_factory=Settings)
    variant: str = MAIN_VARIANT
    commits: Mapping[str, Commit] = field(default_factory=dict)

    @staticmethod
    def merge(folds: Sequence[Fold]) -> Fold:
        """Combine the commits of several task results for the same fold."""
        if len({(fold.checksum, fold.requested_settings) for fold in folds}) > 1:
            raise InputError("The task's inputs have different folds or settings. Pass results of one fold.")
        commits = {name: commit for fold in folds for name, commit in fold.commits.items()}
        return replace(folds[0], commits=commits)

    def with_settings(self, **settings: Any) -> Fold:
        """Return a copy of the fold with different settings and no committed stages.

        Parameters
        ----------
        **settings : dict
            Parameters of `JLSPCADLClassifier` to override.

        Returns
        -------
        fold : Fold
            The input for the `select` task.
        """
        requested = normalize_projection(replace(self.requested_settings, **settings))
        return replace(self, requested_settings=requested, commits={})

    def __getitem__(self, stage: str) -> Commit:
        if stage not in self.commits:
            raise InputError(f"{self.title} has no {stage} stage yet. Pass the result of that task.")
        return self.commits[stage]

    def model(self) -> JLSPCADLClassifier:
        """Build the fitted classifier from the committed stages. Requires the `calibrate` stage.

        Returns
        -------
        classifier : JLSPCADLClassifier
            The classifier fitted on the fold's training rows.
        """
        labels = self.data.labels
        model = Model.from_dict(self.settings, self.load_outputs())
        model = model.remap_medoid_indices(labels["positions"][self.get_training_indices()])
        classes = np.array(labels["classes"])[self.get_class_indices()]
        return build_classifier(build_saved_model(model, labels, classes))

    def load_outputs(self) -> OutputsByStage:
        return unpickle_transformers(self.commits, self.requested_settings)

    def compute_stage_id(self, step: Step) -> str | None:
        if (dependencies := step.get_dependencies(self)) is None:
            return None
        return compute_stage_id(self.data.checksum, step.name, *dependencies)

    def format_step_title(self, step: Step) -> str:
        return step.name if step.is_shared else f"{self.title}: {step.name}"

    def with_commit(self, step: Step, commit: Commit) -> Fold:
        return replace(self, commits={**self.commits, step.name: commit})

    def run_step(self, step: Step, wait_context: WaitContext | None = nullcontext) -> Fold:
        """Return the fold with `step` committed. The output is computed only if the store lacks it."""
        if (stage_id := self.compute_stage_id(step)) is None:
            return self
        compute = partial(step.compute, self)
        commit = commit_stage(self.split.store, stage_id, compute, self.data.lease, wait_context=wait_context)
        return self.with_commit(step, commit)

    @property
    def settings(self) -> Settings:
        """The requested settings, with "auto" values resolved once `select` is committed."""
        return get_resolved_settings(self.requested_settings, self.commits)

    @property
    def checksum(self) -> str:
        """A hash of the fold's training and test rows, with their labels and groups."""
        names = [name for name in ("labels", "groups") if name in self.data.labels]
        labels_checksum = self.data.labels.compute_checksum(*names)
        return hash_json([self.number, self.split.compute_checksum(self._split_key), labels_checksum])

    def get_test_indices(self) -> np.ndarray:
        return np.flatnonzero(self.split[self._split_key] == self._test_fold_id)

    def get_training_indices(self) -> np.ndarray:
        return splits.get_training_rows(self.split[self._split_key], self._test_fold_id)

    @property
    def _split_key(self) -> str:
        return splits.get_split_key(self.split, self.number)

    @property
    def _test_fold_id(self) -> int:
        return splits.HOLDOUT if self.number == FINAL_FIT else self.number

    def get_class_indices(self) -> np.ndarray:
        """Return the run-level indices of the fold's training classes. Its stages renumber them from 0."""
        return np.unique(self.data.labels["labels"][self.get_training_indices()])

    def load_training_data(self) -> FoldRows:
        indices = self.get_training_indices()
        labels = np.unique(self.data.labels["labels"][indices], return_inverse=True)[1]
        groups = self.data.labels["groups"][indices] if "groups" in self.data.labels else None
        return FoldRows(self.data.samples["samples"], indices, labels, groups, self.data.schema)
