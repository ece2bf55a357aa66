"""Run manifests and per-fold progress records."""

import re
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from jlspcadl.errors import InputError
from jlspcadl.store.files import Store

RUN_NAME_PATTERN = re.compile(r"[a-z]+-[0-9a-f]{10}")
MAIN_VARIANT = "model"
FINAL_FIT = 0
"""The fold number of the refit of a search's best variant, which is evaluated on the holdout set."""


@dataclass(frozen=True)
class Manifest:
    """The definition of a run. Its name is a hash of the data, split, variants and stage versions."""

    name: str
    kind: str
    source: str
    reading: dict[str, Any]
    """The fields of `ReadOptions`."""
    test_source: str | None
    data: str
    """The checksum of the samples and labels, which names the directory of the run's stages."""
    inputs: dict[str, str]
    """The stage ids of load, labels and split."""
    n_samples: int
    n_classes: int
    sample_shape: list[int]
    sample_type: str
    split: dict[str, Any]
    """The fields of `SplitPlan`."""
    variants: dict[str, dict[str, Any]]
    """The fields of `Settings` by name, for each variant that runs on every fold."""
    stage_versions: dict[str, int]
    versions: dict[str, str]
    command: str
    """The command line that repeats the run."""
    started: str
    """When the run was last started from its source, in UTC."""
    scheduled: bool = False
    model_path: str | None = None
    likely_features: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The extractor name and feature count assumed by memory and disk estimates, per `features` value."""
    validation: str | None = None
    checks_promotion: bool = False

    @property
    def folds(self) -> range:
        """The fold numbers of all repeats."""
        return range(1, self.repeats * self.folds_per_repeat + 1)

    @property
    def folds_per_repeat(self) -> int:
        return self.split["folds"]

    @property
    def repeats(self) -> int:
        return self.split.get("repeats", 1)

    def get_repeat(self, fold: Any) -> Any:
        """Return the 1-based repeat of a fold number, or of each one in an array."""
        return (fold - 1) // self.folds_per_repeat + 1

    @property
    def fold_stages(self) -> list[str]:
        return [stage for stage in self.stage_versions if stage not in self.inputs]

    @property
    def input_paths(self) -> dict[str | Path | None, str]:
        """The run's inputs and their descriptions. An input is not necessarily a file."""
        labels = self.reading.get("label")
        return {self.source: "the training data", self.test_source: "the test set", labels: "the labels"}

    @property
    def seed(self) -> int:
        return self.split["seed"]


@dataclass
class FoldRecord:
    fold: int
    variant: str = MAIN_VARIANT
    stages: dict[str, str] = field(default_factory=dict)
    """The ids of the committed stages by name, in execution order."""
    pending: str | None = None
    """The stage that was running or failed when the record was written."""
    failure: str | None = None
    finished: bool = False


def write_manifest(store: Store, manifest: Manifest) -> None:
    store.write_record(f"runs/{manifest.name}/manifest.json", asdict(manifest))


def list_run_names(store: Store) -> list[str]:
    return [name for name in store.list_names("runs") if RUN_NAME_PATTERN.fullmatch(name)]


def read_manifest(store: Store, name: str) -> Manifest | None:
    record = store.read_record(f"runs/{name}/manifest.json")
    return None if record is None else Manifest(**record)


def read_manifests(store: Store) -> list[Manifest]:
    """Return the manifests of all runs, oldest first."""
    manifests = (read_manifest(store, name) for name in list_run_names(store))
    return sorted(filter(None, manifests), key=lambda manifest: manifest.started)


def resolve_run(store: Store, prefix: str) -> str:
    """Return the name of the only run whose name or hash starts with `prefix`.

    A flow run name from the Prefect UI, which starts with the dataset name, is also accepted.
    """
    tokens = prefix.split()
    prefix = tokens[-1] if tokens and RUN_NAME_PATTERN.fullmatch(tokens[-1]) else prefix.strip()
    names = list_run_names(store)
    matches = [name for name in names if name.startswith(prefix) or name.split("-")[1].startswith(prefix)]
    if not prefix or len(matches) != 1:
        problem = f"{len(matches)} runs match" if prefix and matches else "No run matches"
        raise InputError(f"{problem} {prefix!r} in {store.address}. `jlspcadl status` lists the runs.")
    return matches[0]


def find_run(store: Store, prefix: str) -> Manifest:
    name = resolve_run(store, prefix)
    if (manifest := read_manifest(store, name)) is None:
        raise InputError(f"The manifest of run {name} is damaged. Repeat the command that created it.")
    return manifest


def _get_fold_path(manifest: Manifest, fold: int, variant: str) -> str:
    # A variant name is arbitrary user text, so the file name uses its index.
    return f"runs/{manifest.name}/fold-{fold}.{list(manifest.variants).index(variant)}.json"


def write_fold(store: Store, manifest: Manifest, record: FoldRecord) -> None:
    store.write_record(_get_fold_path(manifest, record.fold, record.variant), asdict(record))


def read_fold(store: Store, manifest: Manifest, fold: int, variant: str = MAIN_VARIANT) -> FoldRecord:
    record = store.read_record(_get_fold_path(manifest, fold, variant))
    return FoldRecord(fold, variant) if record is None else FoldRecord(**record)


def read_folds(store: Store, manifest: Manifest) -> list[FoldRecord]:
    records = [read_fold(store, manifest, *key) for key in product(manifest.folds, manifest.variants)]
    if manifest.split.get("set_aside"):
        final_records = (read_fold(store, manifest, FINAL_FIT, name) for name in manifest.variants)
        records += [record for record in final_records if record.stages or record.pending]
    return records
