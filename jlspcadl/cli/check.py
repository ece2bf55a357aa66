"""The `check` command."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jlspcadl.cli.options import AssignmentsOption, ConfigOption, JsonOption, with_read_options
from jlspcadl.cli.terminal import print_stdout, show_read_progress
from jlspcadl.errors import InputError
from jlspcadl.reading.options import ReadOptions
from jlspcadl.runs.request import OPTIONS


@with_read_options
def check_dataset(
    data: Annotated[str, Argument(metavar="DATA", help="A file, a directory or a built-in dataset.")],
    sheet_path: Annotated[
        Path | None, Option("--picture", metavar="FILE.png", help="Save sample images, one row per class.")
    ] = None,
    preset: Annotated[str, Option(metavar="NAME", help=OPTIONS["preset"].help)] = "default",
    config: ConfigOption = None,
    assignments: AssignmentsOption = None,
    as_json: JsonOption = False,
    *,
    options: ReadOptions,
) -> None:
    """Validate and summarize DATA, without training.

    Prints the samples, columns, classes, duplicates and unreadable files, and estimates the projection
    dimension and the memory per worker. Exits with status 2 if DATA has problems. The built-in datasets are
    digits, mnist, usps and olivetti.
    """
    from jlspcadl.cli.dataset_summary import estimate_settings, format_summary, summarize_dataset
    from jlspcadl.reading import read_dataset, require_trainable
    from jlspcadl.report.contact_sheet import save_contact_sheet
    from jlspcadl.runs.config import apply_min_side, make_settings, read_overrides

    settings = make_settings(preset, read_overrides(config, assignments))
    problems: list[str] = []
    try:
        with show_read_progress() as progress:
            lenient_options = replace(apply_min_side(options, [settings]), skip_unreadable=True)
            dataset = read_dataset(data, lenient_options, progress=progress, problems=problems)
    except InputError:
        if problems:  # Print those that preceded the fatal error.
            print_stdout(json.dumps({"problems": problems}) if as_json else "\n".join(problems))
        raise
    if dataset.unreadable and not options.skip_unreadable:
        problem = f"{len(dataset.unreadable):,} files cannot be read, first {dataset.unreadable[0]}."
        problems.append(f"{problem} Replace them, or pass --skip-unreadable.")
    try:
        require_trainable(dataset)
    except InputError as error:
        problems.append(str(error).removeprefix(f"{data}: "))
    estimated = estimate_settings(dataset, settings)
    summary = summarize_dataset(dataset, settings, estimated) | {"problems": problems}
    if sheet_path is not None:
        rows = save_contact_sheet(dataset, sheet_path, estimated.create_extraction())
        summary["picture"] = {"path": str(sheet_path), "rows": rows}
    print_stdout(json.dumps(summary) if as_json else "\n".join(format_summary(dataset, summary)))
    if problems:
        suffix = f" {len(problems) - 1:,} more are listed." if problems[1:] else ""
        raise InputError(f"{data}: {problems[0]}{suffix}")
