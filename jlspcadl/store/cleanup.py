"""Garbage collection of abandoned attempts, selected runs and the large stages of superseded runs.

Files are deleted individually, and only if their names match those that a store writes.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from jlspcadl._core.checksums import hash_json
from jlspcadl.errors import InputError
from jlspcadl.store import commits
from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.files import Store, remove_files
from jlspcadl.store.leases import NO_RUN, read_leases
from jlspcadl.store.runs import Manifest, list_run_names, read_folds, read_manifests

RESULT_STAGES = ("labels", "split", "select", "evaluate")
_TEMPORARY_SUFFIX = r"(\.[0-9a-f]{32}\.partial)?"
_STAGE_FILE = re.compile(rf"({commits.STAGE_FILE_REGEX}){_TEMPORARY_SUFFIX}")
_REPORT_FILE = r"report\.html|(predictions|scores|classes)\.csv|best\.toml"
_RUN_FILE = re.compile(
    rf"((manifest|publication)\.json|dask\.log|fold-\d+\.\d+\.json|{_REPORT_FILE}){_TEMPORARY_SUFFIX}"
)


@dataclass
class CleanupResult:
    freed_bytes: int = 0
    attempt_count: int = 0
    stage_count: int = 0


def find_superseded_runs(manifests: list[Manifest], newest: Manifest | None = None) -> set[str]:
    """Return the names of the runs whose source was later run with different data.

    If `newest` is a scheduled run, consider only the scheduled runs of its series.
    """

    def get_series(manifest: Manifest) -> tuple[object, ...]:
        return manifest.kind, manifest.source, manifest.test_source, hash_json(manifest.reading)

    if newest is not None:
        manifests = [run for run in manifests if run.scheduled and get_series(run) == get_series(newest)]
    latest_data = {get_series(manifest): manifest.data for manifest in manifests}
    return {manifest.name for manifest in manifests if manifest.data != latest_data[get_series(manifest)]}


def _find_required_stages(store: Store, manifest: Manifest, superseded: bool) -> set[str]:
    records = read_folds(store, manifest)
    stages = [*manifest.inputs.items(), *(item for record in records for item in record.stages.items())]
    if not superseded:
        return {stage for _, stage in stages}
    required_names = set(RESULT_STAGES)
    if manifest.model_path:
        from jlspcadl.stages import MODEL_STAGES

        required_names |= {stage.name for stage in MODEL_STAGES}
    if not all(record.finished for record in records):
        required_names.add("load")  # Required to rerun the unfinished folds.
    return {stage for name, stage in stages if name in required_names}


def _list_attempt_owners(store: Store, stage: str) -> dict[str, str]:
    """Return the id of the lease that wrote each attempt of `stage`."""
    matches = map(commits.ATTEMPT_PATTERN.fullmatch, store.list_names(f"stages/{stage}"))
    return {match[0]: match[1] for match in matches if match}


def clean_store(
    store: Store, runs: Collection[str] = (), superseded: bool = False, superseded_by: Manifest | None = None
) -> CleanupResult:
    """Remove `runs`, then every attempt and stage that no remaining run requires."""
    result = CleanupResult()
    # Attempts are listed before leases, so the lease of every listed attempt is visible.
    attempts = {stage: _list_attempt_owners(store, stage) for stage in commits.list_stage_ids(store)}
    leases = read_leases(store)
    live_leases = {lease.id: lease for lease in leases if lease.is_live}
    for lease in live_leases.values():
        if lease.run in runs:
            raise InputError(f"Run {lease.run} is running on {lease.host}. Stop it first.")
    result.freed_bytes = sum(remove_files(store, f"runs/{run}", _RUN_FILE) for run in runs)
    for lease in leases:
        if lease.run in runs or (lease.run == NO_RUN and lease.id not in live_leases):
            store.remove(lease.path)

    manifests = read_manifests(store)
    stale_runs = find_superseded_runs(manifests, superseded_by) if superseded or superseded_by else set()
    required = set().union(*(_find_required_stages(store, run, run.name in stale_runs) for run in manifests))
    active_data = {lease.data for lease in live_leases.values()}
    # A run with a corrupt manifest may require any stage.
    unreadable_runs = set(list_run_names(store)) - {manifest.name for manifest in manifests}
    has_corrupt_run = any("manifest.json" in store.list_names(f"runs/{name}") for name in unreadable_runs)
    for stage, owners in attempts.items():
        data = stage.partition("/")[0]
        if stage not in required:
            # Reread the leases: a run that has just started may reuse any stage of its data.
            active_data |= {lease.data for lease in read_leases(store) if lease.is_live}
        if is_unused := not has_corrupt_run and stage not in required and data not in active_data:
            # Delete the markers first, so that no reader opens a partially deleted attempt.
            size = remove_files(store, f"stages/{stage}", _STAGE_FILE)
            result.freed_bytes += size
            result.stage_count += size > 0
        commit = None
        with suppress(CorruptStageError):
            commit = commits.find_commit(store, stage)
        for attempt, owner in owners.items():
            if (commit is None or attempt != commit.attempt) and owner not in live_leases:
                result.freed_bytes += commits.remove_attempt(store, f"stages/{stage}/{attempt}")
                result.attempt_count += not is_unused
        if is_unused:
            store.remove_if_empty(f"stages/{stage}")
            store.remove_if_empty(f"stages/{data}")
    return result
