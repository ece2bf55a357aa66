"""Reports a run to the Prefect UI. The result does not depend on it, so server errors are not fatal."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import artifacts, get_run_logger
from prefect.context import get_run_context
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_UI_URL

from jlspcadl.errors import RunCancelledError
from jlspcadl.flows.runtime import api
from jlspcadl.flows.runtime.internals import FLUSH_TIMEOUT_SECONDS
from jlspcadl.flows.runtime.server import diagnose_server
from jlspcadl.flows.runtime.server_app import LOOPBACK_NAMES, REPORT_HEADER, REPORT_LABELS
from jlspcadl.runs.progress import FoldProgress, ProgressCallback, RunProgress

_PROGRESS_INTERVAL_SECONDS = 3


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_~|#&<>\[\]]", r"\\\g<0>", " ".join(text.split()))


class PrefectReporter(ProgressCallback):
    """Writes progress to the flow run's log and artifacts, and forwards it to another callback."""

    def __init__(self, callback: ProgressCallback) -> None:
        context: Any = get_run_context()
        self.flow_run = context.flow_run
        self.client = context.client
        self.logger = get_run_logger()
        self.api_url = str(self.client.api_url).rstrip("/")
        self.server_lost = False
        self.final_states: dict[UUID, Any] = {}  # By id, for each submitted task run.
        self._callback = callback
        self.report_read_progress = callback.report_read_progress  # type: ignore[method-assign]
        self._progress_id: Any = None
        self._progress_time = 0.0
        self._warnings: set[str] = set()

    def call_api(self, request: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            with suppress(ObjectNotFound):
                return None if self.server_lost else request(*args, **kwargs)
        except httpx.HTTPError as error:
            if line := api.describe_http_error(error):
                self._warn_once(line)
            else:
                self.mark_server_lost()

    def _read_records(self, read: Callable[..., Any]) -> list[Any]:
        return self.call_api(api.read_for_flow_run, read, self.flow_run.id) or []

    def mark_server_lost(self) -> None:
        if not self.server_lost:
            self.server_lost = True
            self._callback.log_message("The Prefect server is unreachable. The store has the run's results.")

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.log_message(f"Warning: {text}")

    def warn_if_loopback(self) -> None:
        if httpx.URL(self.api_url).host in LOOPBACK_NAMES:
            self._warn_once("Remote workers cannot report their tasks to a Prefect server on loopback.")

    def raise_if_cancelled(self) -> None:
        """Cancel only sets a state. For a deployment's run, `serve` or a Prefect worker acts on it."""
        run = not self.flow_run.deployment_id and self.call_api(self.client.read_flow_run, self.flow_run.id)
        if run and (run.state.is_cancelling() or run.state.is_cancelled()):
            raise RunCancelledError("The run was cancelled.")

    def log_message(self, text: str) -> None:
        self.logger.info("%s", text)
        self._callback.log_message(text)

    def report_embedding_progress(self, done: int, total: int) -> None:
        self._callback.report_embedding_progress(done, total)
        if done == total:
            self.logger.info("Embedded %d new images", total)

    def report_fold_progress(self, progress: RunProgress, fold: FoldProgress) -> None:
        self._callback.report_fold_progress(progress, fold)
        if fold.record.failure and fold.has_ended:
            self.logger.error("%s failed at %s: %s", fold.title, fold.record.pending, fold.record.failure)
        elif fold.has_ended:
            reused = len(fold.record.stages) - fold.fitted_count
            self.logger.info("%s: %d stages fitted, %d reused", fold.title, fold.fitted_count, reused)
        percent = int(100 * progress.compute_completed_fraction())
        is_due = time.monotonic() > self._progress_time or all(fold.has_ended for fold in progress.folds)
        if self._progress_id is None and fold.running_stage:
            create = artifacts.create_progress_artifact
            self._progress_id = self.call_api(create, percent, description="Stages finished")
        elif self._progress_id is not None and is_due:
            self.call_api(artifacts.update_progress_artifact, self._progress_id, percent)
            self._progress_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS

    def start_run(self, name: str) -> None:
        self.call_api(self.client.set_flow_run_name, self.flow_run.id, name)
        if self.flow_run.run_count > 1:  # After Retry, the page would show the artifacts of each attempt.
            for artifact in self._read_records(self.client.read_artifacts):
                self.call_api(self.client.delete_artifact, artifact.id)

    def show_table(self, rows: list[dict[str, str]], description: str) -> None:
        self.call_api(artifacts.create_table_artifact, rows, "results", _escape_markdown(description))

    def link_report(self, store: str, run: str, file: str) -> None:
        """Link the report in an artifact, by a relative URL, and in the log, which is the UI's first tab."""
        path = f"/reports/{self.flow_run.id}"
        labels = dict(zip(REPORT_LABELS, (store, run), strict=True))
        self.call_api(self.client.update_flow_run_labels, self.flow_run.id, labels)
        text = f"[Open the report]({path}) under `jlspcadl serve`. Its file is {_escape_markdown(file)}"
        self.call_api(artifacts.create_markdown_artifact, text, "report", f"The report of run {run}")
        server = self.api_url.removesuffix("/api")
        location = f"in {file}"
        with suppress(httpx.HTTPError):
            if not self.server_lost and REPORT_HEADER in httpx.head(server + path, trust_env=False).headers:
                location = f"at {httpx.URL(PREFECT_UI_URL.value() or server).join(path)} and {location}"
        self.logger.info("The report is %s", location)

    def reconcile_task_states(self) -> None:
        """Wait for the task runs' final states, which arrive as events, and set those that never arrive."""
        self.server_lost = self.server_lost and diagnose_server() is not None
        # A crashed task has no event left to send.
        pending = {id for id, state in self.final_states.items() if not state.is_crashed()}
        deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
        while pending and not self.server_lost and time.monotonic() < deadline:
            task_runs = self._read_records(self.client.read_task_runs)
            if finalized := pending & {run.id for run in task_runs if run.state and run.state.is_final()}:
                pending -= finalized
                deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
            time.sleep(0.05)
        if pending or any(state.is_crashed() for state in self.final_states.values()):
            self.call_api(api.finalize_task_runs, self.client, self.flow_run.id, self.final_states.get)
