"""The commands that inspect or maintain a store: `report`, `status` and `clean`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jlspcadl.cli.options import DEFAULT_STORE, JsonOption, StoreOption
from jlspcadl.cli.terminal import print_stdout
from jlspcadl.errors import InputError

RunArgument = Annotated[str | None, Argument(metavar="[RUN]", help="A run's name, or a unique prefix of it.")]


def rebuild_report(
    run: RunArgument = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write into DIR/RUN, not the store.")] = None,
    store_address: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Rebuild a run's HTML report and CSV files from the store.

    Without RUN, uses the most recent cv, compare or tune run.
    """
    from jlspcadl.evaluation.results import StoredRun
    from jlspcadl.report.files import REPORTED_KINDS, export_report, write_report
    from jlspcadl.store.arrays import CorruptStageError
    from jlspcadl.store.files import Store
    from jlspcadl.store.runs import find_run, read_manifests

    store = Store.open_existing(store_address)
    manifests = [find_run(store, run)] if run else read_manifests(store)
    candidates = [manifest for manifest in manifests if run or manifest.kind in REPORTED_KINDS]
    if not candidates:
        raise InputError(f"{store.address} has no run with a report. Create one with `jlspcadl cv`.")
    manifest = candidates[-1]
    try:
        stored_run = StoredRun(store, manifest)
        page = write_report(stored_run) if out is None else export_report(stored_run, out)
    except CorruptStageError as error:
        raise InputError(f"Run {manifest.name} is damaged: {error}. To repair: {manifest.command}") from error
    print_stdout(json.dumps({"run": manifest.name, "report": page}) if as_json else page)


def show_status(
    run: RunArgument = None, store_address: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """List the runs in a store, and show the stages of one run.

    Shows the duration or state of each stage in each fold of RUN, or of the most recent run.
    """
    from jlspcadl.cli.tables import print_table
    from jlspcadl.store.failures import read_failures
    from jlspcadl.store.files import Store
    from jlspcadl.store.leases import read_leases
    from jlspcadl.store.runs import find_run, read_manifests
    from jlspcadl.store.status import describe_run

    store = Store.open_existing(store_address)
    manifests = [find_run(store, run)] if run else read_manifests(store)
    leases = read_leases(store)
    runs = [describe_run(store, manifest, leases, manifest is manifests[-1]) for manifest in manifests]
    failures = [] if run else read_failures(store)
    if as_json:
        print(json.dumps({"store": store.address, "runs": runs, "failures": list(map(asdict, failures))}))
        return
    print_table(f"{'Runs' if runs else 'No runs'} in {store.address}", list(map(_format_run_row, runs)))
    if runs:
        folds = runs[-1]["folds"]
        repeats = runs[-1]["repeats"]
        for repeat, batch in enumerate(batched(folds, len(folds) // repeats, strict=True), 1):
            subject = runs[-1]["run"] + (f", repeat {repeat}" if repeats > 1 else "")
            print_table(f"\nStages of {subject}, in seconds:", _format_stage_rows(batch))
        for fold in folds:
            if fold["failure"]:
                print_stdout(f"Fold {fold['fold']} failed at {fold['failure']}")
    if failures:
        rows = [
            {"run": failure.name, "started (UTC)": _format_time(failure.started), "cause": failure.cause}
            for failure in failures
        ]
        print_table("\nDeployment runs that failed outside a stage:", rows)


def _format_time(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def _format_run_row(run: dict[str, Any]) -> dict[str, str]:
    return {
        "run": run["run"],
        "state": run["state"],
        "folds": f"{run['finished_folds']}/{run['total_folds']}",
        "samples": f"{run['samples']:,}",
        "started (UTC)": _format_time(run["started"]),
        "data": run["source"],
    }


def _format_stage_rows(folds: Sequence[dict[str, Any]]) -> list[dict[str, str]]:
    """Return one row per stage with one column per fold, which fits a terminal better than the transpose."""
    has_multiple_variants = len({fold["variant"] for fold in folds}) > 1
    rows: dict[str, dict[str, str]] = {}
    columns = dict.fromkeys((str(fold["fold"]) for fold in folds), "-")
    for fold in folds:
        for stage, state in fold["stages"].items():
            title = f"{fold['variant']}: {stage}" if has_multiple_variants else stage
            row = rows.setdefault(title, {"stage \\ fold": title} | columns)
            row[str(fold["fold"])] = f"{state:.1f}" if isinstance(state, float) else state or "-"
    return list(rows.values())


def remove_unused_files(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="The runs to remove.")] = None,
    superseded: Annotated[bool, Option("--superseded", help="Also prune superseded runs.")] = False,
    store_address: StoreOption = DEFAULT_STORE,
) -> None:
    """Delete abandoned attempts and the specified runs from a store.

    Stages that another run uses are kept. A run is superseded if its source was later run with different
    data. Pruning deletes its large stages and keeps its results.
    """
    from jlspcadl.store.cleanup import clean_store
    from jlspcadl.store.files import Store, format_size
    from jlspcadl.store.runs import resolve_run

    store = Store.open_existing(store_address)
    names = {resolve_run(store, run) for run in runs or ()}
    result = clean_store(store, names, superseded)
    counts = f"{len(names)} runs, {result.stage_count} stages and {result.attempt_count} abandoned attempts"
    print(f"Freed {format_size(result.freed_bytes)}: {counts}.")
