"""The commands that apply a saved model to data: `predict`, `score` and `add`."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Option

from jlspcadl._core.spreadsheet import write_csv_rows
from jlspcadl.cli import terminal
from jlspcadl.cli.options import JsonOption, with_read_options
from jlspcadl.cli.terminal import escape_control_characters, print_stderr, print_stdout
from jlspcadl.errors import InputError
from jlspcadl.reading.options import ReadOptions

if TYPE_CHECKING:
    import numpy as np

    from jlspcadl._core.dataset import InputSchema

ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model file written by train or add.")]
SourcesArgument = Annotated[list[str], Argument(metavar="DATA...", help="Files or directories of samples.")]


@with_read_options
def predict_labels(
    model: ModelArgument,
    data: SourcesArgument,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the CSV to FILE, atomically.")] = None,
    top_k: Annotated[int, Option(min=1, metavar="K", help="Output the K most probable labels.")] = 1,
    unknown: Annotated[bool, Option("--unknown", help="Reject samples that resemble no class.")] = False,
    false_rejection_rate: Annotated[
        float | None,
        Option(metavar="RATE", help="Fraction of known samples to reject. Implies --unknown. Default: 0.01."),
    ] = None,
    unknown_label: Annotated[str, Option(metavar="TEXT", help="The label of rejected samples.")] = "unknown",
    *,
    options: ReadOptions,
) -> None:
    """Predict the labels of DATA with a saved model.

    Writes CSV with the columns id, label and confidence, to standard output by default. --top-k adds
    label_2, confidence_2 and so on. --unknown adds the column nearest: the most probable class, to which
    confidence refers.
    """
    from jlspcadl.batch_prediction import prediction_table
    from jlspcadl.model.file import read_model

    predictor, schema, *_ = read_model(model)
    rate = false_rejection_rate
    if unknown and rate is None:
        default_rate = prediction_table.DEFAULT_REJECTION_RATE
        rate = prediction_table.get_default_rejection_rate(predictor) or default_rate
        if rate > default_rate:
            count = len(predictor.model.calibration.novelty)
            print_stderr(
                f"With {count} holdout samples, --unknown rejects about {rate:.1%} of known samples."
            )
    if rate is not None and unknown_label in predictor.classes.astype(str):
        raise InputError(f"{model} has a class named {unknown_label!r}. Choose another --unknown-label.")
    with _open_output(out, model, data) as file:
        is_terminal = file.isatty()
        for index, (ids, samples) in enumerate(_iter_batches(data, options, schema, not is_terminal)):
            predictions = prediction_table.predict_columns(predictor, samples, top_k, rate)
            columns = {"id": ids} | predictions.columns
            if rate is not None:
                columns["nearest"] = list(columns["label"])
                for row in predictions.is_unknown.nonzero()[0]:
                    columns["label"][row] = unknown_label
            if is_terminal:
                columns = {name: list(map(escape_control_characters, columns[name])) for name in columns}
            if index == 0:
                write_csv_rows(file, [columns.keys()])
            write_csv_rows(file, zip(*columns.values(), strict=True))
            file.flush()


def _open_output(out: Path | None, model: str, data: list[str]) -> AbstractContextManager[TextIO]:
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        return nullcontext(sys.stdout)
    from jlspcadl.batch_prediction.prediction_table import is_prediction_table, open_atomic_csv
    from jlspcadl.store.outputs import OutputType, check_output

    inputs = {model: "the model"} | dict.fromkeys(data, "the data")
    check_output(out.expanduser(), OutputType("table of labels", is_prediction_table), inputs)
    return open_atomic_csv(out.expanduser())


def _iter_batches(
    sources: list[str], options: ReadOptions, schema: InputSchema, show_progress: bool
) -> Iterator[tuple[list[str], np.ndarray]]:
    from jlspcadl.reading import read_batches
    from jlspcadl.reading.joining import prefix_sample_ids

    with terminal.show_read_progress(enabled=show_progress) as progress:
        for source in sources:
            for batch in read_batches(source, options, layout=schema, progress=progress):
                terminal.print_read_notes(batch)
                if ids := batch.ids.tolist():
                    yield prefix_sample_ids(source, ids) if len(sources) > 1 else ids, batch.samples[:]


@with_read_options
def score_saved_model(
    model: ModelArgument,
    data: SourcesArgument,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the report into DIR.")] = None,
    all_rows: Annotated[bool, Option("--all-rows", help="Ignore test splits and score all samples.")] = False,
    as_json: JsonOption = False,
    *,
    options: ReadOptions,
) -> None:
    """Score a saved model on labelled DATA and write a report.

    Prints accuracy, balanced accuracy, macro F1 and top-5 accuracy. A source that has its own test split is
    scored on that split. The HTML report and CSV files are written to a subdirectory of jlspcadl-scores by
    default.
    """
    from jlspcadl.cli.tables import print_table
    from jlspcadl.evaluation.scoring import score_model
    from jlspcadl.model.file import read_model
    from jlspcadl.reading import read_sources
    from jlspcadl.report.score_report import resolve_report_directory, write_score_report

    predictor, schema, *_ = read_model(model)
    output_directory = resolve_report_directory(out, model, data)
    with terminal.show_read_progress() as progress:
        dataset = read_sources(data, options, schema, progress, tests_unsplit=True)
    result = score_model(predictor, dataset, all_rows)
    for note in result.notes:
        print_stderr(note)
    page = write_score_report(result, output_directory, model, data)
    if as_json:
        print(json.dumps(result.to_dict() | {"report": str(page)}))
    else:
        counts = f"{len(result.predictions.rows):,} samples, {result.n_tested_classes:,} classes"
        print_table(f"{model}: {counts}. Scores in percent:", result.format_table())
        print_stdout(f"The report is in {page}")


@with_read_options
def add_samples(
    model: ModelArgument,
    data: SourcesArgument,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write. It may be MODEL itself.")],
    *,
    options: ReadOptions,
) -> None:
    """Update a saved model with labelled DATA, without retraining.

    DATA may contain corrections for known classes and samples of new classes.
    """
    from jlspcadl._core.parallel import use_threads
    from jlspcadl.model.file import dump_model, read_model
    from jlspcadl.model.incremental import summarize_update, update_predictor
    from jlspcadl.model.versions import ModelVersions
    from jlspcadl.reading import read_sources
    from jlspcadl.reading.source import format_names
    from jlspcadl.store.outputs import MODEL_OUTPUT, check_output

    check_output(out := out.expanduser(), MODEL_OUTPUT, dict.fromkeys(data, "the data"))
    saved = read_model(model)
    with terminal.show_read_progress() as progress:
        dataset = read_sources(data, options, layout=saved.schema, progress=progress)
    terminal.print_read_notes(dataset)
    if dataset.labels is None:
        remedy = "Pass a directory with one subdirectory per class, or specify --label."
        raise InputError(f"{dataset.source}: no labels were found. {remedy}")
    labels = _cast_labels(dataset.labels, saved.predictor.classes)
    with use_threads():
        updated = update_predictor(saved.predictor, dataset.samples, labels)
    ModelVersions(out).publish(partial(dump_model, saved._replace(predictor=updated)))
    summary = summarize_update(saved.predictor, updated, dataset.samples, labels)
    new_classes = summary.new_classes
    detail = f"{len(new_classes):,} of them new: {format_names(new_classes)}" if new_classes else "all known"
    print_stdout(f"Added {len(labels):,} samples. Classes: {len(set(labels)):,}, {detail}.")
    if summary.known_count:
        print(
            f"Errors on {summary.known_count:,} samples of known classes: {summary.errors_before:,} before, "
            f"{summary.errors_after:,} after. Known classes refitted: {summary.refitted_class_count:,}."
        )
    if summary.is_adapted:
        print("The samples are systematically shifted from the training data. All classes were adapted.")
    print_stdout(f"The model is in {out}")


def _cast_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Convert text `labels` to the type of `classes`, which are numbers or booleans in some Python fits."""
    import numpy as np

    from jlspcadl._core.labels import normalize_label

    if isinstance(classes[0], str):
        return labels
    known = {normalize_label(str(label)): label for label in classes.tolist()}
    names = map(normalize_label, labels.tolist())
    try:
        return np.array([known[name] if name in known else int(name) for name in names])
    except ValueError as error:
        raise InputError(f"The model's classes are numbers, so new labels must be too ({error}).") from None
