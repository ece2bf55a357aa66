"""The HTML page and CSV files that `jlspcadl score` writes, and their output directory."""

import hashlib
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from jlspcadl._core.parallel import limit_blas_threads
from jlspcadl.errors import InputError
from jlspcadl.evaluation.predictions import Predictions
from jlspcadl.evaluation.scoring import ScoringResult
from jlspcadl.report import files, frames
from jlspcadl.report.error_analysis import ReportSamples, build_error_analysis
from jlspcadl.report.files import CLASSES_FILE, PAGE_FILE, PREDICTIONS_FILE, SCORES_FILE, format_csv
from jlspcadl.report.rendering import render_template
from jlspcadl.store.outputs import OutputType, check_output, is_writable_directory, read_prefix

DEFAULT_PARENT_DIRECTORY = "jlspcadl-scores"
_PAGE_SIGNATURE = b'<meta name="generator" content="JLSPCADL score">'
_FILE_PREFIXES = {
    PAGE_FILE: b"<!doctype",
    PREDICTIONS_FILE: b"id,label,predicted,",
    CLASSES_FILE: b"label,samples,",
    SCORES_FILE: b"accuracy,",
}


def _is_score_report(path: Path) -> bool:
    """Require a score page in the same directory, because a user's CSV file may have the same columns."""
    page = path.with_name(PAGE_FILE)
    has_page = page.is_file() and _PAGE_SIGNATURE in read_prefix(page)
    return has_page and read_prefix(path).startswith(_FILE_PREFIXES.get(path.name, _FILE_PREFIXES[PAGE_FILE]))


def resolve_report_directory(out: Path | None, model: str, sources: Sequence[str]) -> Path:
    """Return `out`, or a directory named after the model and the data.

    Raise `InputError` if it is not writable, is inside the data, or has files that must not be replaced.
    """
    paths = [Path(os.path.realpath(name)) for name in (model, *sources)]
    digest = hashlib.sha256(b"\0".join(map(os.fsencode, paths))).hexdigest()[:6]
    name = f"{Path(model).stem[:24]}-on-{paths[1].stem[:24]}-{digest}"
    directory = (out or Path(DEFAULT_PARENT_DIRECTORY, name)).expanduser().absolute()
    if any(Path(os.path.realpath(directory)).is_relative_to(path) and path.is_dir() for path in paths):
        raise InputError(f"{directory} is inside a directory of samples. Choose another --out.")
    existing = next(filter(os.path.lexists, (directory, *directory.parents)))
    if not is_writable_directory(existing):
        raise InputError(f"{existing} is not a writable directory. Choose another --out.")
    inputs = {model: "the model"} | dict.fromkeys(sources, "the data")
    for file_name in _FILE_PREFIXES if existing == directory else ():
        check_output(directory / file_name, OutputType("score report", _is_score_report), inputs)
    return directory


def _select_representative_rows(predictions: Predictions) -> dict[int, int]:
    """Return the most confident correct row per class. A model file has no raw samples to display."""
    correct = np.flatnonzero(predictions.y_true == predictions.y_pred)
    correct = correct[np.argsort(predictions.confidence[correct], kind="stable")]
    return dict(zip(predictions.y_true[correct].tolist(), predictions.rows[correct].tolist(), strict=True))


def _render_page(scoring: ScoringResult, model: str, sources: Sequence[str]) -> str:
    dataset = scoring.dataset
    samples = ReportSamples(
        scoring.classes, dataset.ids, dataset.samples, dataset.layout, scoring.input_type, slice(None)
    )
    examples = {int(scoring.predictions.folds[0]): _select_representative_rows(scoring.predictions)}
    source_names = ", ".join(Path(source).resolve().name for source in sources[:3])
    return render_template(
        "score.html",
        title=f"{Path(model).name} on {source_names}{', …' if sources[3:] else ''}",
        scoring=scoring,
        model=model,
        sources=sources,
        sample_shape=dataset.samples.shape[1:],
        time=f"{datetime.now(UTC):%Y-%m-%d %H:%M}",
        **build_error_analysis(scoring.predictions, samples, examples),
    )


def write_score_report(scoring: ScoringResult, directory: Path, model: str, sources: Sequence[str]) -> Path:
    """Write the files to `directory`, from `resolve_report_directory`, and return the page's path."""
    columns = frames.get_prediction_columns(scoring.dataset.ids, scoring.classes, scoring.predictions)
    del columns["fold"]
    with limit_blas_threads():
        # The page is written first, because it identifies the other files as part of a report.
        contents = {
            PAGE_FILE: _render_page(scoring, model, sources),
            PREDICTIONS_FILE: format_csv(columns),
            CLASSES_FILE: format_csv(frames.compute_class_columns(scoring.classes, scoring.predictions)),
            SCORES_FILE: format_csv({name: np.array([value]) for name, value in scoring.scores.items()}),
        }
    directory.mkdir(parents=True, exist_ok=True)
    files.write_files(directory, files.encode_files(contents))
    return directory / PAGE_FILE
