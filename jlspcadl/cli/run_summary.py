"""The summary that a command prints when its run ends."""

from typing import Any

from jlspcadl.cli.tables import print_table
from jlspcadl.cli.terminal import print_stderr, print_stdout
from jlspcadl.evaluation.comparison import Comparison
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.evaluation.search import Search
from jlspcadl.evaluation.summary import summarize_run
from jlspcadl.runs.request import format_rerun_command


def print_run_summary(run: StoredRun, result: dict[str, Any]) -> None:
    manifest = run.manifest
    heading = f"Run {manifest.name}: {manifest.n_samples:,} samples, {manifest.n_classes:,} classes"
    if manifest.kind == "train":
        if result["outcome"] != "rejected":  # The error has the message.
            print_stdout(f"{heading}. The model is in {manifest.model_path}\n{result['message']}")
    elif manifest.kind == "cv":
        summary = summarize_run(run)
        print_table(f"{heading}. Scores in percent:", summary.format_table())
        if summary.missing_folds:
            command = format_rerun_command(run.store.address, manifest.name, [])
            print_stderr(f"No mean yet: {summary.missing_folds_message}. To run them: {command}")
    else:
        study = Comparison(run) if manifest.kind == "compare" else Search(run)
        print_table(f"{heading}. Scores in percent:", study.format_table())
        print_stdout("\n".join(study.format_notes()))
    for name in filter(result.get, ("config", "report")):
        print_stdout(f"The {name} is in {result[name]}")
