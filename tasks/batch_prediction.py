"""Batch prediction tasks for an inbox. Call them in the flow's process while it holds the ledger's lock."""

from collections import Counter
from pathlib import Path

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact

from jlspcadl.batch_prediction.inbox import FileSnapshot, scan_inbox, select_stable_files
from jlspcadl.batch_prediction.inbox_predictor import MAX_PREVIEW_ROWS, InboxPredictor
from jlspcadl.batch_prediction.ledger import UNREADABLE_FILE, Ledger
from jlspcadl.batch_prediction.output_batches import MapFunction, OutputBatch, write_output_batch
from jlspcadl.model.file import SavedModel, read_model
from jlspcadl.reading.file_lists import escape_filename
from jlspcadl.tasks.definition import define_task

_MAX_LOGGED_ERRORS = 20
_COUNT_TITLES = {
    "files": "files labelled",
    "samples": "samples labelled",
    "unknown": "unknown samples",
    "doubtful": "doubtful samples",
    "waiting": "files still being written",
    "unreadable": f"files listed in {UNREADABLE_FILE}",
}


@define_task("find-new-files")
def find_new_files(inbox: Path, ledger: Ledger, quiet_seconds: float) -> tuple[list[FileSnapshot], int]:
    """Return the files that are ready for prediction, and the number still being written."""
    new_files = ledger.select_new_files(inbox, scan_inbox(inbox))
    stable_files = select_stable_files(inbox, new_files, quiet_seconds)
    return stable_files, len(new_files) - len(stable_files)


@define_task("load-model")
def load_model(path: Path) -> SavedModel:
    return read_model(path)


@define_task("label")
def predict_batch(
    files: list[FileSnapshot], predictor: InboxPredictor, mapper: MapFunction, ledger: Ledger
) -> OutputBatch:
    batch = write_output_batch(ledger.make_staged_path(), files, predictor, mapper)
    for note in batch.notes:
        get_run_logger().info("%s", escape_filename(note))
    for snapshot, error in list(batch.errors.items())[:_MAX_LOGGED_ERRORS]:
        get_run_logger().warning("Unreadable: %s: %s", escape_filename(snapshot.name), error)
    return batch


@define_task("deliver")
def publish_batch(batch: OutputBatch, ledger: Ledger) -> Path | None:
    if path := ledger.commit_batch(batch.staged_path, batch.checksums, batch.errors):
        get_run_logger().info("Wrote the predictions for %d files to %s", len(batch.checksums), path)
    return path


@define_task("summarize-inbox")
def summarize_inbox(batches: list[OutputBatch], waiting_count: int, ledger: Ledger) -> dict[str, int]:
    """Log and return the run's counts. A run that read no files creates no artifact."""
    reviews = sum((batch.review_counts for batch in batches), Counter[str]())
    counts = {
        "files": sum(len(batch.checksums) for batch in batches),
        "samples": reviews.total(),
        "unknown": reviews["unknown"],
        "doubtful": reviews["doubtful"],
        "waiting": waiting_count + sum(batch.modified_count for batch in batches),
        "unreadable": ledger.write_error_list(),
    }
    rates = {name: f"{counts[name] / max(1, counts['samples']):.1%}" for name in ("unknown", "doubtful")}
    summary = "{samples:,} samples of {files:,} files: {unknown} unknown, {doubtful} doubtful."
    summary = summary.format_map(counts | rates)
    status = summary if counts["files"] else "No new predictions."
    get_run_logger().info("%s Waiting: %d. Unreadable: %d.", status, counts["waiting"], counts["unreadable"])
    if batches:
        table = [
            {"what": title, "count": f"{counts[name]:,}", "share": rates.get(name, "")}
            for name, title in _COUNT_TITLES.items()
        ]
        create_table_artifact(table, key="inbox", description=summary)
    labels = [row for batch in batches for row in batch.preview_rows]
    _show_first_rows(labels, counts["samples"], "inbox-labels", "Labelled samples: {}")
    errors = [
        {"file": escape_filename(file.name), "fault": error}
        for batch in batches
        for file, error in batch.errors.items()
    ]
    _show_first_rows(errors, len(errors), "inbox-unreadable", "Unreadable files: {}")
    return counts


def _show_first_rows(rows: list[dict[str, str]], total_count: int, key: str, description: str) -> None:
    if rows := rows[:MAX_PREVIEW_ROWS]:
        count = f"the first {len(rows)} of {total_count:,}" if len(rows) < total_count else total_count
        create_table_artifact(rows, key=key, description=description.format(count))
