"""The flows that run several variants on the same folds: compare and tune."""

from typing import Any

from jlspcadl._core.atomic_file import atomic_write
from jlspcadl.errors import InputError
from jlspcadl.evaluation.comparison import Comparison
from jlspcadl.evaluation.methods import get_method
from jlspcadl.evaluation.search import Search
from jlspcadl.flows.chains import FIT_AND_TEST, TEST_COMPARATOR
from jlspcadl.flows.definition import define_run_flow
from jlspcadl.flows.run import Run
from jlspcadl.report.files import BEST_CONFIG_FILE, get_report_url
from jlspcadl.runs.folds import Fold
from jlspcadl.runs.request import RUN_KINDS
from jlspcadl.store.outputs import CONFIG_OUTPUT, check_output
from jlspcadl.store.runs import FINAL_FIT
from jlspcadl.tasks.definition import StageTask


@define_run_flow(RUN_KINDS["compare"])
def compare(run: Run) -> dict[str, Any]:
    """Cross-validate several methods on the same folds of `data`.

    The parameters correspond to the options of `jlspcadl compare`.

    Returns
    -------
    result : dict
        The keys are `run`, `samples`, `classes`, `reused`, `report`, `conclusion`, `baseline` and `methods`.
    """
    run.run_folds(run.load_and_split(), _get_method_tasks)
    comparison = Comparison(run.stored_run)
    return _publish_results(run, comparison, _is_study_complete(run, comparison))


@define_run_flow(RUN_KINDS["tune"])
def tune(run: Run) -> dict[str, Any]:
    """Search `grid` by cross-validation, and evaluate the best settings on a holdout set.

    The parameters correspond to the options of `jlspcadl tune`.

    Returns
    -------
    result : dict
        The keys are `run`, `samples`, `classes`, `reused`, `report`, `conclusion`, `best`, `held_out`,
        `config` and `points`.
    """
    folds = run.load_and_split()
    run.run_folds(folds, lambda fold: FIT_AND_TEST)
    search = Search(run.stored_run)
    if is_complete := _is_study_complete(run, search):
        final_fold = run.plan.make_fold(FINAL_FIT, search.best.name, folds[0].data, folds[0].split)
        run.run_folds([final_fold], lambda fold: FIT_AND_TEST)
    is_complete = is_complete and search.is_tested
    run.result = _publish_results(run, search, is_complete)
    return run.result | {"config": _write_config(run, search) if is_complete else None}


def _get_method_tasks(fold: Fold) -> tuple[StageTask, ...]:
    return FIT_AND_TEST if get_method(fold.variant).make_classifier is None else TEST_COMPARATOR


def _is_study_complete(run: Run, study: Comparison | Search) -> bool:
    """Return whether each variant has a score or is invalid for the data, which no rerun would change.

    Also clear the errors of the invalid variants' folds, so that they do not fail the run.
    """
    rejected = {fold.record.variant for fold in run.folds if isinstance(fold.error, InputError)}
    unscored = {result.name for result in study.results if result.error}
    if len(unscored) == len(study.results):
        return False
    for fold in run.folds:
        if fold.record.variant in rejected:
            fold.error = None
    return unscored <= rejected


def _publish_results(run: Run, study: Comparison | Search, is_complete: bool) -> dict[str, Any]:
    run.result = run.build_base_result() | {"report": None} | study.to_dict()
    if table := study.format_table():
        notes = ["Complete." if is_complete else "Incomplete.", *study.format_notes()]
        run.reporter.show_table(table, f"{' '.join(notes)} Scores of run {run.manifest.name}, in percent.")
    return run.result | {"report": run.publish_report()} if is_complete else run.result


def _write_config(run: Run, search: Search) -> str:
    if not (path := run.plan.request.best_config):
        return get_report_url(search.run, BEST_CONFIG_FILE)
    check_output(path, CONFIG_OUTPUT, run.manifest.input_paths, run.store)
    with atomic_write(path) as file:
        file.write(search.format_best_config().encode())
    return path
