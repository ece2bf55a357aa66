"""The tasks that end a run: they summarize its scores, write its report or publish its model."""

from datetime import datetime

from jlspcadl.evaluation.results import StoredRun, open_run
from jlspcadl.evaluation.summary import Summary, summarize_run
from jlspcadl.report.files import write_report
from jlspcadl.runs.publishing import Publication, publish_run
from jlspcadl.store.files import Store
from jlspcadl.store.runs import Manifest
from jlspcadl.tasks.definition import define_task


@define_task("summarize")
def summarize_results(store: str, run: str) -> Summary:
    return summarize_run(open_run(store, run))


@define_task("report")
def report_run(store: str, run: str) -> str:
    return write_report(open_run(store, run))


@define_task("publish")
def publish_model(store: str, manifest: Manifest, keep_newer_than: datetime | None = None) -> Publication:
    return publish_run(StoredRun(Store.from_address(store), manifest), keep_newer_than)
