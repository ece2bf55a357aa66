"""The flow that predicts labels for the new files in a directory."""

from collections.abc import Callable
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from prefect import get_run_logger
from prefect.context import get_run_context
from prefect.utilities.annotations import quote
from pydantic import Field

from jlspcadl._core.checksums import hash_json
from jlspcadl.batch_prediction.inbox import QUIET_SECONDS, FileSnapshot, resolve_output_directory
from jlspcadl.batch_prediction.inbox_predictor import DEFAULT_CONFIDENCE_THRESHOLD, InboxPredictor
from jlspcadl.batch_prediction.ledger import Ledger
from jlspcadl.batch_prediction.output_batches import OutputBatch, should_use_cluster, split_into_batches
from jlspcadl.flows.definition import AuthenticatedFlow, prepare_flow_run
from jlspcadl.flows.deployment_runs import FLOW_OPTIONS
from jlspcadl.flows.executors import open_cluster_mapper, open_local_mapper
from jlspcadl.reading import ReadOptions
from jlspcadl.reading.file_lists import escape_filename
from jlspcadl.runs.request import OPTIONS
from jlspcadl.tasks import batch_prediction as tasks

_WORKERS_HELP = "Number of local Dask workers. Default: one per core."
_QUIET_HELP = "Seconds for which a file must be unmodified before it is read."
_REJECTION_HELP = "Target fraction of in-distribution samples that are marked unknown. Default: 0.01."


def _define_inbox_flow(body: Callable[..., dict[str, Any]]) -> AuthenticatedFlow:
    @wraps(body)
    def call_flow(*args: Any, **kwargs: Any) -> dict[str, Any]:
        with prepare_flow_run(args, kwargs) as parameters:
            return body(**parameters)

    return AuthenticatedFlow(call_flow, **FLOW_OPTIONS)


def _format_run_name(inbox: Path, batches: list[OutputBatch], counts: dict[str, int]) -> str:
    # `counts` includes the unreadable files of earlier runs.
    counts = counts | {"unreadable": sum(len(batch.errors) for batch in batches)}
    parts = [f"{count:,} {name.removesuffix('s' * (count == 1))}" for name, count in counts.items() if count]
    return f"{escape_filename(inbox.name)}: {', '.join(parts) or 'no new files'}"


@_define_inbox_flow
def predict(
    inbox: Annotated[str, Field(min_length=1, description="Directory to scan for new files.")],
    model: Annotated[str, Field(min_length=1, description="Model file. Each run reloads it.")],
    labels: Annotated[str | None, Field(description="Output directory. Default: INBOX-labels.")] = None,
    reading: Annotated[ReadOptions | None, Field(description="Input options for the inbox's files.")] = None,
    top_k: Annotated[int, Field(ge=1, description="Number of most probable labels to write per sample.")] = 1,
    doubtful_below: Annotated[
        float, Field(ge=0, le=1, description="Confidence threshold below which a sample is marked doubtful.")
    ] = DEFAULT_CONFIDENCE_THRESHOLD,
    false_rejection_rate: Annotated[float | None, Field(gt=0, lt=1, description=_REJECTION_HELP)] = None,
    quiet_seconds: Annotated[float, Field(ge=0, description=_QUIET_HELP)] = QUIET_SECONDS,
    workers: Annotated[int | None, Field(ge=1, description=_WORKERS_HELP)] = None,
    scheduler: Annotated[str | None, Field(description=OPTIONS["scheduler"].help)] = None,
) -> dict[str, Any]:
    """Predict labels for each new file in an inbox directory, exactly once.

    Returns
    -------
    result : dict
        The counts `files`, `samples`, `unknown`, `doubtful`, `waiting` and `unreadable`, and `tables`, the
        paths of the CSV files that this run wrote.
    """
    directory, model_path = (Path(path).expanduser().absolute() for path in (inbox, model))
    reading = reading or ReadOptions()
    model_snapshot = FileSnapshot.from_path(model_path.parent, model_path.name)
    config_hash = hash_json([model_snapshot and asdict(model_snapshot), asdict(reading)])
    ledger = Ledger(resolve_output_directory(inbox, labels), config_hash)
    batches = []
    tables = []
    with ledger.hold_lock(get_run_logger().info):
        files, waiting_count = tasks.find_new_files(directory, ledger, quiet_seconds)
        if files:
            saved = tasks.load_model(model_path)
            predictor = InboxPredictor(directory, saved, reading, top_k, false_rejection_rate, doubtful_below)
            cluster_mapper = open_cluster_mapper(predictor, workers, scheduler, ledger.dask_log_path)
            with cluster_mapper if should_use_cluster(files) else open_local_mapper(predictor) as mapper:
                for batch_files in split_into_batches(files):
                    # Without `quote`, Prefect would traverse every file snapshot and the whole model.
                    batches.append(tasks.predict_batch(quote(batch_files), quote(predictor), mapper, ledger))
                    tables.append(tasks.publish_batch(quote(batches[-1]), ledger))
        counts = tasks.summarize_inbox(quote(batches), waiting_count, ledger)
    context: Any = get_run_context()
    context.client.set_flow_run_name(context.flow_run.id, _format_run_name(directory, batches, counts))
    return counts | {"tables": [str(table) for table in tables if table]}
