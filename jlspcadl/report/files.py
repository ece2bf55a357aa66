"""The HTML page and CSV files of a finished run, which are stored in the run's directory."""

import io
import math
from pathlib import Path

from jlspcadl._core.atomic_file import atomic_write
from jlspcadl._core.parallel import limit_blas_threads
from jlspcadl._core.spreadsheet import write_csv_rows
from jlspcadl.errors import InputError
from jlspcadl.evaluation.comparison import Comparison
from jlspcadl.evaluation.predictions import out_of_fold
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.evaluation.search import Search
from jlspcadl.evaluation.summary import summarize_run
from jlspcadl.report import frames
from jlspcadl.store.files import Store
from jlspcadl.store.outputs import REPORT_OUTPUT, check_output
from jlspcadl.store.runs import RUN_NAME_PATTERN, read_manifest

PAGE_FILE = "report.html"
BEST_CONFIG_FILE = "best.toml"
PREDICTIONS_FILE = "predictions.csv"
CLASSES_FILE = "classes.csv"
SCORES_FILE = "scores.csv"
_REPORT_FILES = (PAGE_FILE, BEST_CONFIG_FILE, PREDICTIONS_FILE, CLASSES_FILE, SCORES_FILE)


def format_csv(columns: frames.Columns) -> str:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    cells = [[None if isinstance(cell, float) and math.isnan(cell) else cell for cell in row] for row in rows]
    buffer = io.StringIO(newline="")
    write_csv_rows(buffer, [list(columns), *cells])
    return buffer.getvalue()


def _make_unfinished_error(run: StoredRun) -> InputError:
    return InputError(f"Run {run.manifest.name} has not finished. To resume: {run.manifest.command}")


# The page modules are imported lazily, so that a reused run does not load matplotlib.
def _build_cross_validation_files(run: StoredRun) -> dict[str, str]:
    from jlspcadl.report.cv_page import render_cv_page

    if summarize_run(run).missing_folds:
        raise _make_unfinished_error(run)
    predictions = out_of_fold(run)
    return {
        PREDICTIONS_FILE: format_csv(frames.read_prediction_columns(run)),
        CLASSES_FILE: format_csv(frames.compute_class_columns(run.classes, predictions)),
        PAGE_FILE: render_cv_page(run, predictions),
    }


def _build_comparison_files(run: StoredRun) -> dict[str, str]:
    from jlspcadl.report.studies import render_comparison_page

    comparison = Comparison(run)
    if not comparison.scored_results:
        raise _make_unfinished_error(run)
    return {PAGE_FILE: render_comparison_page(comparison)}


def _build_search_files(run: StoredRun) -> dict[str, str]:
    from jlspcadl.report.studies import render_search_page

    search = Search(run)
    if not search.is_tested:
        raise _make_unfinished_error(run)
    return {BEST_CONFIG_FILE: search.format_best_config(), PAGE_FILE: render_search_page(search)}


_FILE_BUILDERS = {
    "cv": _build_cross_validation_files,
    "compare": _build_comparison_files,
    "tune": _build_search_files,
}
REPORTED_KINDS = tuple(_FILE_BUILDERS)


def build_report_files(run: StoredRun) -> dict[str, bytes]:
    """Return the content of each file by name. The page is last."""
    if run.manifest.kind not in _FILE_BUILDERS:
        raise InputError(f"Run {run.manifest.name} has no evaluation and no report. Use `jlspcadl cv`.")
    with limit_blas_threads():
        files = _FILE_BUILDERS[run.manifest.kind](run)
    return encode_files({SCORES_FILE: format_csv(frames.read_score_columns(run))} | files)


def encode_files(files: dict[str, str]) -> dict[str, bytes]:
    # An id or a label can derive from a file name that is invalid UTF-8.
    return {name: text.encode(errors="backslashreplace") for name, text in files.items()}


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        with atomic_write(directory / name) as file:
            file.write(content)


def get_report_url(run: StoredRun, name: str = PAGE_FILE) -> str:
    return run.store.get_url(f"runs/{run.manifest.name}/{name}")


def has_report(run: StoredRun) -> bool:
    return PAGE_FILE in run.store.list_names(f"runs/{run.manifest.name}")


def write_report(run: StoredRun) -> str:
    """Write the files to the store and return the page's URL. The page is written last, as a marker."""
    for name, content in build_report_files(run).items():
        run.store.write(f"runs/{run.manifest.name}/{name}", content)
    return get_report_url(run)


def export_report(run: StoredRun, parent_directory: Path) -> str:
    """Write the files to a subdirectory named after the run, and return the page's path."""
    files = build_report_files(run)
    directory = parent_directory.absolute() / run.manifest.name
    directory.mkdir(parents=True, exist_ok=True)
    for name in files:
        check_output(directory / name, REPORT_OUTPUT, run.manifest.input_paths, run.store)
    write_files(directory, files)
    return str(directory / PAGE_FILE)


def read_report(address: str, run: str, name: str) -> bytes | None:
    """Return a report file of `run`, or None. The arguments are untrusted, so no other file is read."""
    store = Store(address, retry_timeout_seconds=0)
    if not (name in _REPORT_FILES and RUN_NAME_PATTERN.fullmatch(run) and read_manifest(store, run)):
        return None
    # `get_file_sizes` skips symlinks, which could point to any file.
    return store.read(f"runs/{run}/{name}") if name in store.get_file_sizes(f"runs/{run}") else None
