"""Read the results of a run from its store, without Prefect or Dask."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import InputSchema
from jlspcadl._core.parallel import use_threads
from jlspcadl._core.records import OutputsByStage, Record, StageOutput
from jlspcadl.errors import InputError
from jlspcadl.evaluation.splits import get_split_key, get_training_rows
from jlspcadl.model.file import SavedModel, upgrade_settings
from jlspcadl.model.fitted import Model
from jlspcadl.model.incremental import update_predictor
from jlspcadl.model.prediction import Predictor
from jlspcadl.model.provenance import Provenance
from jlspcadl.settings import Settings
from jlspcadl.stages import CALIBRATE, MODEL_STAGES, SELECT, Stage, get_resolved_settings
from jlspcadl.store.commits import Commit, find_commit
from jlspcadl.store.files import Store
from jlspcadl.store.runs import MAIN_VARIANT, FoldRecord, Manifest, find_run, read_fold
from jlspcadl.store.transformers import unpickle_transformers

if TYPE_CHECKING:
    from jlspcadl.classifier import JLSPCADLClassifier

__all__ = ["StoredRun", "open_run"]


def build_saved_model(model: Model, labels_commit: StageOutput, classes: np.ndarray) -> SavedModel:
    """Wrap `model` for saving. `classes[i]` is the label of the model's class index i."""
    schema = model.extraction.update_schema(InputSchema.from_dict(labels_commit["layout"]))
    parameters = vars(model.settings) | {"n_jobs": None}
    return SavedModel(Predictor(model, classes), schema, parameters, checks_column_names=False)


def build_classifier(saved: SavedModel) -> JLSPCADLClassifier:
    # Import lazily to keep scikit-learn out of a run's startup time.
    from jlspcadl.classifier import JLSPCADLClassifier

    return JLSPCADLClassifier.from_saved(saved)


class StoredRun:
    """Read-only access to the data, predictions and models of a run. Create it with `open_run`.

    Per-sample arrays are in the store's order, which is sorted by class; `positions` maps them back
    to the order of the source data. Every read verifies a checksum and raises `CorruptStageError`
    on a mismatch.

    Parameters
    ----------
    store : Store
        The store that contains the run.
    manifest : Manifest
        The run's name, command, folds and variants.
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store = store
        self.manifest = manifest

    def _require_commit(self, stage: str, stage_id: str | None) -> Commit:
        commit = None if stage_id is None else find_commit(self.store, stage_id)
        if commit is None:
            raise InputError(
                f"The {stage} stage of run {self.manifest.name} is unfinished or was removed. "
                f"To compute it: {self.manifest.command}"
            )
        return commit

    @cached_property
    def _labels_commit(self) -> Commit:
        return self._require_commit("labels", self.manifest.inputs["labels"])

    @cached_property
    def classes(self) -> np.ndarray:
        """The class names, of shape (n_classes,)."""
        return np.array(self._labels_commit["classes"])

    @cached_property
    def labels(self) -> np.ndarray:
        """The class of each sample as an index into `classes`, of shape (n_samples,)."""
        return self._labels_commit["labels"]

    @cached_property
    def positions(self) -> np.ndarray:
        """The 0-based index of each sample in the source data. Samples from `--test` come last."""
        return self._labels_commit["positions"]

    @cached_property
    def ids(self) -> np.ndarray:
        """The ID of each sample, of shape (n_samples,)."""
        return np.array(json.loads(self._labels_commit["ids"].tobytes()))

    @cached_property
    def groups(self) -> np.ndarray | None:
        """The group name of each sample, of shape (n_samples,), or None if the data has no groups."""
        commit = self._labels_commit
        return np.array(commit["group_names"])[commit["groups"]] if "groups" in commit else None

    @cached_property
    def _split_commit(self) -> Commit:
        return self._require_commit("split", self.manifest.inputs["split"])

    @cached_property
    def test_fold(self) -> np.ndarray:
        """Each sample's test fold in repeat 1; or 0 if only trained on, -1 if excluded, -2 if held out."""
        return self._split_commit["test_fold"]

    def _read_assignment(self, fold: int) -> np.ndarray:
        return self._split_commit[get_split_key(self._split_commit, fold)]

    @property
    def notes(self) -> list[str]:
        """The warnings about the split, such as classes with too few samples."""
        return self._split_commit["notes"]

    @cached_property
    def samples(self) -> Rows | None:
        """The raw samples, or None if `jlspcadl clean` has removed them."""
        commit = find_commit(self.store, self.manifest.inputs["load"])
        return None if commit is None else commit["samples"]

    def get_training_rows(self, fold: int) -> np.ndarray:
        """Return the rows that a fold trains on.

        Parameters
        ----------
        fold : int
            The fold number, from 1.

        Returns
        -------
        ndarray of shape (n_training_samples,)
            Indices into the stored rows.
        """
        return get_training_rows(self._read_assignment(fold), fold)

    def get_test_rows(self, fold: int) -> np.ndarray:
        """Return the rows that a fold tests.

        Parameters
        ----------
        fold : int
            The fold number, from 1.

        Returns
        -------
        ndarray of shape (n_test_samples,)
            Indices into the stored rows.
        """
        return np.flatnonzero(self._read_assignment(fold) == fold)

    def get_fold_classes(self, fold: int) -> np.ndarray:
        """Return the classes that a fold trains on.

        Parameters
        ----------
        fold : int
            The fold number, from 1.

        Returns
        -------
        ndarray of shape (n_fold_classes,)
            Indices into `classes`. The fold's stages encode these classes as 0, 1, 2 and so on.
        """
        return np.unique(self.labels[self.get_training_rows(fold)])

    def read_record(self, fold: int, variant: str = MAIN_VARIANT) -> FoldRecord:
        """Read the status of a fold.

        Parameters
        ----------
        fold : int
            The fold number, from 1.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        FoldRecord
            The IDs of the fold's stages, whether it has finished, and any failure.
        """
        return read_fold(self.store, self.manifest, fold, variant)

    def output(self, fold: int, stage: str, variant: str = MAIN_VARIANT) -> Commit:
        """Read the stored output of a stage.

        Parameters
        ----------
        fold : int
            The fold number, from 1.
        stage : str
            The name of the stage, such as `"evaluate"`.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        Commit
            A mapping from names to values. Its `seconds` attribute is the stage's duration. The output of
            `"evaluate"` has the test `rows`, their top five `classes` and `probabilities`, the `scores`
            and `predict_seconds`. A comparator has no fitting stages, so its output adds `fit_seconds`.

        Raises
        ------
        InputError
            If the stage has not finished or was removed by `jlspcadl clean`.
        """
        return self._require_commit(stage, self.read_record(fold, variant).stages.get(stage))

    def read_scores(self, fold: int, variant: str = MAIN_VARIANT) -> dict[str, float]:
        """Read the test scores of a fold.

        Parameters
        ----------
        fold : int
            The fold number, from 1.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        dict of str to float
            `accuracy`, `balanced_accuracy`, `macro_f1` and `top5_accuracy`, each from 0 to 1.
        """
        return self.output(fold, "evaluate", variant)["scores"]

    def read_settings(self, fold: int, variant: str = MAIN_VARIANT) -> Settings:
        """Read the settings that a fold used.

        Parameters
        ----------
        fold : int
            The fold number, from 1.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        Settings
            The settings, with each `"auto"` replaced by the selected value.
        """
        outputs = {SELECT.name: self.output(fold, SELECT.name, variant)}
        return upgrade_settings(get_resolved_settings(Settings(**self.manifest.variants[variant]), outputs))

    def read_stage[T: Record](self, fold: int, stage: Stage[T], variant: str = MAIN_VARIANT) -> T:
        """Read the output of a stage as a typed record.

        Parameters
        ----------
        fold : int
            The fold number, from 1.
        stage : Stage
            A stage from `jlspcadl.stages`.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        Record
            An instance of the stage's output type.
        """
        return stage.output.from_dict(self.output(fold, stage.name, variant))

    def read_outputs(self, fold: int, stages: Iterable[Stage], variant: str = MAIN_VARIANT) -> OutputsByStage:
        """Read the outputs of several stages, omitting those that the fold skipped.

        Parameters
        ----------
        fold : int
            The fold number, from 1.
        stages : iterable of Stage
            Stages from `jlspcadl.stages`.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        dict of str to Commit
            The outputs by stage name.
        """
        settings = self.read_settings(fold, variant)
        names = [stage.name for stage in stages if stage.applies(self.manifest.sample_shape, settings)]
        return {name: self.output(fold, name, variant) for name in names}

    def model(self, fold: int = 1, variant: str = MAIN_VARIANT) -> JLSPCADLClassifier:
        """Load the classifier that a fold fitted.

        If the run has a custom projection, this unpickles its transformer, so the store must be trusted.

        Parameters
        ----------
        fold : int, default=1
            The fold number, from 1.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        JLSPCADLClassifier
            The fitted classifier.

        Raises
        ------
        InputError
            If the stage has not finished or was removed by `jlspcadl clean`.
        """
        return build_classifier(self.load_saved_model(fold, variant))

    def load_saved_model(self, fold: int = 1, variant: str = MAIN_VARIANT) -> SavedModel:
        """Load the model of a fold without importing scikit-learn, except to unpickle a custom projection.

        Parameters
        ----------
        fold : int, default=1
            The fold number, from 1.
        variant : str, default="model"
            The name of a method of `compare` or a parameter combination of `tune`.

        Returns
        -------
        SavedModel
            The predictor, input schema and parameters, as a model file stores them.
        """
        settings = self.read_settings(fold, variant)
        outputs = unpickle_transformers(self.read_outputs(fold, MODEL_STAGES, variant), settings)
        model = Model.from_dict(settings, outputs)
        training_rows = self.get_training_rows(fold)
        model = model.remap_medoid_indices(self.positions[training_rows])
        commit = self._labels_commit
        saved = build_saved_model(model, commit, self.classes[self.get_fold_classes(fold)])
        predictor = saved.predictor
        if "corrections" in commit:
            labels = self.classes[self.labels[commit["is_correction"]]]
            with use_threads():
                predictor = update_predictor(predictor, commit["corrections"], labels)
        manifest = self.manifest
        n_samples = len(training_rows) + len(commit.get("corrections", ()))
        # Unlike the run's start time, this is the same whenever the model is written.
        created = self.output(fold, CALIBRATE.name, variant).marker.get("created", manifest.started)
        provenance = Provenance(
            manifest.name, manifest.data, n_samples, manifest.versions["jlspcadl"], created
        )
        model = replace(predictor.model, provenance=provenance)
        return saved._replace(predictor=Predictor(model, predictor.stage_classes))


def open_run(store: str | os.PathLike[str], run: str) -> StoredRun:
    """Open a stored run. Neither Prefect nor Dask is needed.

    Parameters
    ----------
    store : str or path-like
        The directory or URL of the store.
    run : str
        The name of the run, or a unique prefix of it.

    Returns
    -------
    StoredRun
        The run's data, predictions and models.

    Raises
    ------
    InputError
        If the store does not exist, or `run` does not identify exactly one run.
    """
    opened_store = Store.open_existing(store)
    return StoredRun(opened_store, find_run(opened_store, run))
