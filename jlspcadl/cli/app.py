"""Command registration."""

from typing import Annotated

import typer

from jlspcadl import __version__
from jlspcadl.cli.check import check_dataset
from jlspcadl.cli.history import show_history
from jlspcadl.cli.model_commands import add_samples, predict_labels, score_saved_model
from jlspcadl.cli.render import render_fonts
from jlspcadl.cli.runs import make_run_command, serve_flows
from jlspcadl.cli.store_commands import rebuild_report, remove_unused_files, show_status
from jlspcadl.cli.version_commands import inspect_model, publish_model_file, roll_back_model
from jlspcadl.runs.request import RUN_KINDS

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"jlspcadl {__version__}")
        raise typer.Exit


@app.callback()
def define_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Classify images, signals and table rows into many classes, on a CPU."""


for kind in RUN_KINDS.values():
    app.command(kind.name, help=kind.help)(make_run_command(kind))
app.command("predict")(predict_labels)
app.command("score")(score_saved_model)
app.command("add")(add_samples)
app.command("inspect")(inspect_model)
app.command("rollback")(roll_back_model)
app.command("publish")(publish_model_file)
app.command("check")(check_dataset)
app.command("render")(render_fonts)
app.command("report")(rebuild_report)
app.command("status")(show_status)
app.command("history")(show_history)
app.command("serve")(serve_flows)
app.command("clean")(remove_unused_files)
