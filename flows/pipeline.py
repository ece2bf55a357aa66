"""The cross-validate, train and rerun flows. `jlspcadl.runs.request.RUN_KINDS` lists their parameters."""

import pkgutil
from dataclasses import asdict
from typing import Any

from jlspcadl.errors import ModelRejectedError
from jlspcadl.flows.chains import FIT, FIT_AND_TEST
from jlspcadl.flows.definition import define_run_flow
from jlspcadl.flows.run import Run
from jlspcadl.runs.request import RUN_KINDS
from jlspcadl.tasks.results import publish_model, summarize_results


@define_run_flow(RUN_KINDS["cv"])
def cross_validate(run: Run) -> dict[str, Any]:
    """Cross-validate the classifier on `data`, reusing the stages that are already in `store`.

    The parameters correspond to the options of `jlspcadl cv`.

    Returns
    -------
    result : dict
        The object that `jlspcadl cv --json` prints: the scores, the `run` name and the `report` path.
    """
    run.run_folds(run.load_and_split(), lambda fold: FIT_AND_TEST)
    summary = summarize_results(run.store.address, run.manifest.name)
    if summary.missing_folds:
        state = f"Incomplete: {summary.missing_folds_message}"
    else:
        state = f"Complete: accuracy {summary.format_mean_std('accuracy')}"
    rows = sorted(summary.format_table(), key=lambda row: row["fold"].isdecimal())
    run.reporter.show_table(rows, f"{state}. Scores of run {run.manifest.name}, in percent.")
    # Set first, so that the scores are shown even if the report cannot be written.
    run.result = summary.to_dict(run.computed_folds) | {"report": None}
    return run.result if summary.missing_folds else run.result | {"report": run.publish_report()}


@define_run_flow(RUN_KINDS["train"])
def train(run: Run) -> dict[str, Any]:
    """Fit the classifier on `data` and write the model file `out`.

    The parameters correspond to the options of `jlspcadl train`.

    Returns
    -------
    result : dict
        The keys are `run`, `samples`, `classes`, `reused`, `model` (the file's path), `accuracy` on
        `held_out_samples`, `validation_accuracy`, `worse_classes`, `outcome` and `message`.

    Raises
    ------
    ModelRejectedError
        If the promotion check keeps the current model.
    """
    run.run_folds(run.load_and_split(), lambda fold: FIT)
    run.raise_failures()
    publication = publish_model(run.store.address, run.manifest, run.plan.keep_newer_than)
    run.result = run.build_base_result() | {"model": run.manifest.model_path} | asdict(publication)
    if publication.outcome == "rejected":
        raise ModelRejectedError(publication.message)
    logger = run.reporter.logger
    logger.info("The model %s is %s. %s", run.manifest.model_path, publication.outcome, publication.message)
    return run.result


@define_run_flow(RUN_KINDS["rerun"])
def rerun(run: Run) -> dict[str, Any]:
    """Complete the failed or selected folds of a run from its stored data and settings.

    The parameters correspond to the options of `jlspcadl rerun`.

    Returns
    -------
    result : dict
        The result of the flow that started the run.
    """
    return pkgutil.resolve_name(RUN_KINDS[run.manifest.kind].flow).body(run)
