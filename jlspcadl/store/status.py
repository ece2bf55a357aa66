"""The state of a run and its folds, derived only from the store."""

from typing import Any

from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.commits import find_commit
from jlspcadl.store.files import Store
from jlspcadl.store.leases import Lease
from jlspcadl.store.runs import FoldRecord, Manifest, read_folds


def get_run_state(manifest: Manifest, records: list[FoldRecord], leases: list[Lease]) -> str:
    run_leases = [lease for lease in leases if lease.run == manifest.name]
    if any(lease.is_live for lease in run_leases):
        return "running"
    if all(record.finished for record in records):
        return "finished"
    if any(record.failure for record in records):
        return "failed"
    return "interrupted" if any(not lease.settled for lease in run_leases) else "partial"


def _get_stage_state(store: Store, record: FoldRecord, stage: str, is_live: bool) -> str | float | None:
    """Return the duration in seconds if `stage` is committed, None if not started, or else a state name."""
    if stage == record.pending:
        return "failed" if record.failure else "running" if is_live else "stopped"
    if stage not in record.stages:
        return None
    try:
        commit = find_commit(store, record.stages[stage])
    except CorruptStageError:
        return "damaged"
    return "dropped" if commit is None else commit.seconds


def describe_run(
    store: Store, manifest: Manifest, leases: list[Lease], include_stages: bool
) -> dict[str, Any]:
    records = read_folds(store, manifest)
    state = get_run_state(manifest, records, leases)
    unfinished = {record.fold for record in records if not record.finished}
    description = {
        "run": manifest.name,
        "state": state,
        "finished_folds": len(set(manifest.folds) - unfinished),
        "total_folds": len(manifest.folds),
        "repeats": manifest.repeats,
        "source": manifest.source,
        "samples": manifest.n_samples,
        "classes": manifest.n_classes,
        "started": manifest.started,
        "command": manifest.command,
    }
    if include_stages:
        description["folds"] = [
            {
                "fold": record.fold,
                "variant": record.variant,
                "finished": record.finished,
                "failure": record.failure and f"{record.pending}: {record.failure}",
                "stages": {
                    stage: _get_stage_state(store, record, stage, state == "running")
                    for stage in dict.fromkeys([*manifest.fold_stages, *record.stages])
                    if stage in record.stages or not record.finished
                },
            }
            for record in records
        ]
    return description
