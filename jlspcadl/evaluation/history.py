"""The runs of a store over time: their sizes, their scores and the changes from the previous run.

Only small records are read, all of which survive the pruning of superseded runs.
"""

import statistics
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from jlspcadl.evaluation.metrics import METRICS
from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.commits import find_commit
from jlspcadl.store.files import Store
from jlspcadl.store.leases import Lease, read_leases
from jlspcadl.store.runs import FINAL_FIT, FoldRecord, Manifest, read_folds
from jlspcadl.store.status import get_run_state

_REMOTE_READ_THREADS = 16


@dataclass
class HistoryEntry:
    manifest: Manifest
    state: str
    scores: dict[str, float]
    """The available `METRICS`. A `train` run has at most its held-out accuracy."""
    publication: dict[str, Any] | None
    """The outcome of a `train` run's promotion check, if it was recorded."""
    previous: HistoryEntry | None = None
    """The latest earlier run of the same series that finished or has scores."""

    @property
    def values(self) -> dict[str, float]:
        return {"samples": self.manifest.n_samples, "classes": self.manifest.n_classes} | self.scores

    @property
    def changes(self) -> dict[str, float]:
        """The differences from `previous`, for the values that both runs have."""
        before = self.previous.values if self.previous else {}
        return {name: value - before[name] for name, value in self.values.items() if name in before}

    def to_dict(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "run": manifest.name,
            "kind": manifest.kind,
            "source": manifest.source,
            "started": manifest.started,
            "scheduled": manifest.scheduled,
            "state": self.state,
            **self.values,
            **{metric: self.scores.get(metric) for metric in METRICS},
            "publication": self.publication,
            "previous": self.previous and self.previous.manifest.name,
            "changes": self.changes,
        }


def get_series_key(manifest: Manifest) -> tuple[str, str]:
    return manifest.kind, manifest.source


def _read_mean_scores(store: Store, manifest: Manifest, records: list[FoldRecord]) -> dict[str, float]:
    """Return the holdout scores of a search, or the first variant's means. Empty if a fold is missing."""
    if manifest.split.get("set_aside"):
        records = [record for record in records if record.fold == FINAL_FIT]
    else:
        records = [record for record in records if record.variant == next(iter(manifest.variants))]
    if not all(record.finished and "evaluate" in record.stages for record in records):
        return {}
    with suppress(CorruptStageError):
        commits = (find_commit(store, record.stages["evaluate"]) for record in records)
        fold_scores = [commit["scores"] for commit in commits if commit is not None]
        if 0 < len(fold_scores) == len(records):
            metrics = [metric for metric in METRICS if metric in fold_scores[0]]  # A comparator has no top 5.
            return {metric: statistics.fmean(scores[metric] for scores in fold_scores) for metric in metrics}
    return {}


def _read_entry(store: Store, leases: list[Lease], manifest: Manifest) -> HistoryEntry:
    records = read_folds(store, manifest)
    scores = _read_mean_scores(store, manifest, records)
    publication = store.read_record(f"runs/{manifest.name}/publication.json")
    if publication and publication["accuracy"] is not None:
        scores["accuracy"] = publication["accuracy"]
    return HistoryEntry(manifest, get_run_state(manifest, records, leases), scores, publication)


def read_history(store: Store, manifests: Iterable[Manifest]) -> list[HistoryEntry]:
    """Return one entry per manifest. `manifests` must be ordered oldest first."""
    with ThreadPoolExecutor(1 if store.is_local else _REMOTE_READ_THREADS) as pool:
        entries = list(pool.map(partial(_read_entry, store, read_leases(store)), manifests))
    latest: dict[tuple[str, str], HistoryEntry] = {}
    for entry in entries:
        series = get_series_key(entry.manifest)
        entry.previous = latest.get(series)
        if entry.scores or entry.state == "finished":
            latest[series] = entry
    return entries
