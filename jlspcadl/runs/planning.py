"""Turns a request into a validated plan. It needs no server, so invalid input fails before one starts."""

import platform
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from jlspcadl._core.checksums import hash_json
from jlspcadl._core.dataset import Dataset
from jlspcadl.errors import InputError
from jlspcadl.evaluation.methods import parse_method_names
from jlspcadl.evaluation.splits import SplitPlan
from jlspcadl.model.provenance import format_current_time
from jlspcadl.reading import ReadOptions
from jlspcadl.reading.joining import format_source_names
from jlspcadl.runs.config import apply_min_side, normalize_projection
from jlspcadl.runs.corrections import mark_corrections
from jlspcadl.runs.folds import Fold
from jlspcadl.runs.inputs import SortedDataset, StoredData
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RUN_KINDS, RunRequest, parse_command_sources
from jlspcadl.runs.sources import check_validation_set, read_run_data, require_unchanged
from jlspcadl.runs.steps import get_stage_versions
from jlspcadl.runs.variants import filter_variants, pin_backbones, plan_variants
from jlspcadl.settings import Settings
from jlspcadl.stages.advice import recommend_features
from jlspcadl.stages.memory import predict_extractor
from jlspcadl.store.commits import Commit
from jlspcadl.store.files import Store
from jlspcadl.store.outputs import CONFIG_OUTPUT, MODEL_OUTPUT, check_output
from jlspcadl.store.runs import FINAL_FIT, MAIN_VARIANT, Manifest, find_run, read_fold

# An id column with fewer distinct values identifies batches or categories, not samples.
_MIN_ID_COUNT = 5
_RECORDED_PACKAGES = ("jlspcadl", "numpy", "scipy", "scikit-learn", "numba", "zarr", "prefect", "dask")


@dataclass
class Plan:
    request: RunRequest
    store: Store
    manifest: Manifest
    folds: list[int]
    source: SortedDataset | None
    """The data read from the sources. None for a rerun, which uses the stored data."""
    keep_newer_than: datetime | None = None
    """For a repeated run: a model file modified after this time is not overwritten."""

    def make_fold(self, number: int, variant: str, data: StoredData, split: Commit) -> Fold:
        is_test_fold = RUN_KINDS[self.manifest.kind].is_evaluated and number != FINAL_FIT
        title = f"fold {number}" if is_test_fold else "model"
        title += f" ({variant})" if len(self.manifest.variants) > 1 else ""
        return Fold(number, data, split, title, Settings(**self.manifest.variants[variant]), variant)

    def find_unfinished_folds(self) -> list[int]:
        read = partial(read_fold, self.store, self.manifest)
        variants = self.manifest.variants
        return [fold for fold in self.folds if not all(read(fold, name).finished for name in variants)]


def plan_run(request: RunRequest, progress: ProgressCallback) -> Plan:
    store = Store.open_existing(request.store) if request.run else Store.from_address(request.store)
    request = replace(request.with_absolute_paths(), store=store.address)
    sources: dict[Any, str] = dict.fromkeys(request.sources, "the training data")
    if request.best_config:
        if not request.best_config.endswith(".toml"):
            raise InputError(f"{request.best_config}: the output path for the best config must end in .toml.")
        check_output(request.best_config, CONFIG_OUTPUT, sources, store)
    manifest, source = _plan_rerun(request, store) if request.run else _plan_new_run(request, progress)
    folds = sorted(set(request.only_folds or manifest.folds))
    if invalid_folds := [fold for fold in folds if fold not in manifest.folds]:
        raise InputError(f"There is no fold {invalid_folds[0]}: the folds are 1 to {len(manifest.folds)}.")
    if manifest.model_path:
        check_output(manifest.model_path, MODEL_OUTPUT, manifest.input_paths | sources, store)
    keep_newer_than = datetime.fromisoformat(manifest.started) if request.run and not request.out else None
    return Plan(request, store, manifest, folds, source, keep_newer_than)


def _plan_new_run(request: RunRequest, progress: ProgressCallback) -> tuple[Manifest, SortedDataset]:
    variants = plan_variants(request)
    # A run that is not evaluated has one variant, and all variants have the same seed.
    settings = next(iter(variants.values()))
    group_duplicates = any(variant.group_duplicates for variant in variants.values())
    if request.repeats > 1 and (request.test or request.own_test):
        raise InputError("--repeats needs random folds, but --test and --own-test fix the split. Omit one.")
    reading = apply_min_side(request.reading, variants.values())
    with require_unchanged(*request.sources, request.test, request.reading.label):
        dataset = read_run_data(request.sources, reading, request.test, progress)
        dataset = _group_repeated_ids(dataset, progress) if group_duplicates else dataset
        split, dataset = _choose_split(request, dataset, settings.random_state, progress)
        split = replace(split, group_duplicates=group_duplicates)
        if not RUN_KINDS[request.kind].is_evaluated:
            dataset = mark_corrections(dataset, settings, progress)
        if request.validation:
            check_validation_set(dataset, request, group_duplicates)
        source = SortedDataset(dataset)
    variants = pin_backbones(filter_variants(variants, request, dataset, len(source.classes), progress))
    if advice := recommend_features(dataset.samples, dataset.layout, variants.values()):
        progress.log_message(f"{advice} Pass --set features=pretrained.")
    by_features = {variant.features: variant for variant in variants.values()}
    predict_features = partial(predict_extractor, dataset.samples, dataset.layout, len(source.classes))
    identity: dict[str, Any] = {
        "inputs": source.compute_input_ids(split),
        "variants": {name: asdict(variant) for name, variant in variants.items()},
        "stage_versions": get_stage_versions(RUN_KINDS[request.kind].is_evaluated),
    }
    manifest = Manifest(
        name=f"{request.kind}-{hash_json([identity, list(identity['variants'])])[:10]}",
        kind=request.kind,
        source=format_source_names(request.sources),
        reading=asdict(reading),
        test_source=request.test,
        data=source.checksum,
        n_samples=len(dataset.ids),
        n_classes=len(source.classes),
        sample_shape=list(dataset.samples.shape[1:]),
        sample_type=dataset.samples.dtype.name,
        split=split.to_dict(),
        versions={"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES},
        command=request.format_command(),
        started=format_current_time(),
        scheduled=request.scheduled,
        model_path=request.out,
        validation=request.validation,
        checks_promotion=request.checks_promotion,
        likely_features={name: predict_features(variant) for name, variant in by_features.items()},
        **identity,
    )
    return manifest, source


def _group_repeated_ids(dataset: Dataset, progress: ProgressCallback) -> Dataset:
    """Use repeated ids, such as those of a recording's time steps, as groups if there are no groups."""
    ids = dataset.ids
    if dataset.is_test is not None:
        # Test ids are a separate namespace, so an id that also occurs in training is not a repeat.
        subsets = np.where(dataset.is_test, "test", "train")
        ids = np.array([f"{subset}/{sample_id}" for subset, sample_id in zip(subsets, ids, strict=True)])
    sizes = np.unique(ids, return_counts=True)[1]
    if dataset.groups is not None or sizes.max() == 1 or len(sizes) < _MIN_ID_COUNT:
        return dataset
    progress.log_message(
        f"{sizes[sizes > 1].sum():,} rows repeat {np.count_nonzero(sizes > 1):,} ids. Rows with the same id "
        "stay in one fold. Disable with --set group_duplicates=false."
    )
    return replace(dataset, groups=ids)


def _choose_split(
    request: RunRequest, dataset: Dataset, seed: int, progress: ProgressCallback
) -> tuple[SplitPlan, Dataset]:
    kind = RUN_KINDS[request.kind]
    n_test = 0 if dataset.is_test is None else int(np.count_nonzero(dataset.is_test))
    has_split = 0 < n_test < len(dataset.ids)
    if not kind.is_evaluated:
        if request.all_rows or not has_split:
            return SplitPlan(1, seed, given=True), replace(dataset, is_test=None)
        progress.log_message(f"Excluded the source's {n_test:,} test samples. --all-rows includes them.")
        return SplitPlan(1, seed, given=True), dataset
    if request.test and request.own_test:
        raise InputError("--test and --own-test are mutually exclusive. Specify only one.")
    if request.own_test and not has_split:
        raise InputError(f"{dataset.source}: the source has no test split. Use --test DATA or --folds.")
    if request.test or request.own_test:
        return SplitPlan(1, seed, given=True), dataset
    if has_split and "own_test" in kind.options:
        progress.log_message("Cross-validating on all samples. --own-test uses the source's test split.")
    unit = "samples" if dataset.groups is None else "groups"
    n_units = len(dataset.ids if dataset.groups is None else set(dataset.groups))
    if n_units < request.folds:
        raise InputError(f"{dataset.source}: --folds {request.folds} exceeds its {n_units} {unit}. Lower it.")
    return SplitPlan(request.folds, seed, set_aside=kind.has_holdout_set, repeats=request.repeats), dataset


def _plan_rerun(request: RunRequest, store: Store) -> tuple[Manifest, None]:
    manifest = find_run(store, request.run)
    is_evaluated = RUN_KINDS[manifest.kind].is_evaluated
    if request.out and is_evaluated:
        raise InputError(f"Run {manifest.name} is not a train run, so it writes no model. Omit --out.")
    if manifest.stage_versions != get_stage_versions(is_evaluated):
        raise InputError(f"Run {manifest.name} has other stage versions. Start a new run: {manifest.command}")
    # Fail before the run starts if a custom estimator can no longer be imported.
    for variant in manifest.variants.values():
        normalize_projection(Settings(**variant))
    if manifest.kind == "compare":
        parse_method_names(list(manifest.variants))
    # An explicit output path is a request to write the model, whatever its accuracy.
    return replace(
        manifest, model_path=request.out, checks_promotion=False
    ) if request.out else manifest, None


def reread_source(manifest: Manifest, progress: ProgressCallback) -> SortedDataset:
    """Read a run's data from its sources, for a rerun whose stored data is corrupt or deleted."""
    message = f"The stored data of run {manifest.name} is corrupt or was deleted"
    sources = parse_command_sources(manifest.command)
    try:
        dataset = read_run_data(sources, ReadOptions(**manifest.reading), manifest.test_source, progress)
    except InputError as error:
        raise InputError(f"{message}, and its source cannot be read: {error}") from error
    if manifest.split["group_duplicates"]:
        dataset = _group_repeated_ids(dataset, progress)
    for candidate in (dataset, replace(dataset, is_test=None)):
        if not RUN_KINDS[manifest.kind].is_evaluated:
            candidate = mark_corrections(candidate, Settings(**manifest.variants[MAIN_VARIANT]), progress)
        source = SortedDataset(candidate)
        if source.compute_input_ids(SplitPlan(**manifest.split)) == manifest.inputs:
            return source
    raise InputError(f"{message}, and its source has changed. Start a new run: {manifest.command}")
