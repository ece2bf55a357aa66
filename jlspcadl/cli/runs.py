"""The commands that start or serve a flow, generated from the tables in `runs.request`."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jlspcadl.cli import options as shared
from jlspcadl.cli.options import Command, make_flag_group, with_read_options
from jlspcadl.cli.terminal import print_stderr
from jlspcadl.errors import InputError
from jlspcadl.reading.options import ReadOptions
from jlspcadl.runs.request import OPTION_TYPES, OPTIONS, RUN_KINDS, RunKind, RunRequest

_ARGUMENTS = {"data": (list[str], "DATA..."), "run": (str, "RUN")}
_WEBHOOK_HELP = "Post failed, crashed and rejected runs to this URL as JSON."


def _make_flag(kind: RunKind, name: str) -> tuple[Any, Any]:
    spec = OPTIONS[name]
    if name in _ARGUMENTS:
        annotation, metavar = _ARGUMENTS[name]
        return Annotated[annotation, Argument(metavar=metavar, help=spec.help)], inspect.Parameter.empty
    annotation = OPTION_TYPES[name]
    text = spec.help + (" May be repeated." if "list[" in str(annotation) else "")
    flag = Option(kind.get_flag(name), metavar=spec.metavar, help=text, min=spec.minimum, max=spec.maximum)
    default = inspect.Parameter.empty if name in kind.required else kind.get_default(name)
    return Annotated[annotation, flag], shared.DEFAULT_STORE if name == "store" else default


def add_run_options(
    kind: RunKind, exclude: Collection[str] = (), include: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that adds the flags of `kind` to a command, which receives them as `values`."""
    # Settings come from --config and --set. Only the runs of a deployment supersede each other.
    excluded = {"reading", "settings", "grid", "drop_superseded", "more_data", *exclude}
    flags = {name: _make_flag(kind, name) for name in (*kind.options, *include) if name not in excluded}
    if "settings" in kind.options:
        flags |= {"config": (shared.ConfigOption, None), "assignments": (shared.AssignmentsOption, None)}
    return make_flag_group("values", flags, dict)


def make_request(kind: RunKind, values: dict[str, Any], reading: ReadOptions) -> RunRequest:
    from jlspcadl.runs.config import read_overrides, split_grid
    from jlspcadl.store.outputs import CONFIG_OUTPUT, MODEL_OUTPUT, check_output

    if values.get("run") == "":
        raise InputError("RUN is empty. `jlspcadl status` lists the runs.")
    config = values.pop("config", None)
    is_search = "grid" in kind.options
    overrides = read_overrides(config, values.pop("assignments", None))
    settings, grid = split_grid(overrides) if is_search else (overrides, None)
    inputs = {config: "the grid" if is_search else "the config"}
    if sources := values.get("data"):
        inputs |= dict.fromkeys(sources, "the training data")
        values |= {"data": sources[0], "more_data": sources[1:] or None}
    for name, output in (("out", MODEL_OUTPUT), ("best_config", CONFIG_OUTPUT)):
        if values.get(name) is not None:
            check_output(Path(values[name]).expanduser(), output, inputs)
    return RunRequest(kind.name, **values, reading=reading, settings=settings, grid=grid)


def make_run_command(kind: RunKind) -> Command:
    @(with_read_options if "reading" in kind.options else make_flag_group("options", {}, ReadOptions))
    @add_run_options(kind)
    def start_run(
        *, values: dict[str, Any], as_json: shared.JsonOption = False, options: ReadOptions
    ) -> None:
        from jlspcadl.cli import launch

        launch.launch_run(kind, lambda: make_request(kind, values, options), as_json)

    return start_run


@with_read_options
@add_run_options(
    RUN_KINDS["cv"], exclude=("data", "only_folds", "test", "own_test"), include=("validation", "promotion")
)
def serve_flows(
    data: Annotated[list[str] | None, Argument(metavar="DATA", help="The default data of the flows.")] = None,
    cron: Annotated[str | None, Option(metavar="CRON", help="Cross-validate DATA on this schedule.")] = None,
    train_cron: Annotated[str | None, Option(metavar="CRON", help="Train on DATA on this schedule.")] = None,
    out: Annotated[str, Option(metavar="MODEL", help="The model file to write and use.")] = "model.jlspcadl",
    inbox: Annotated[str | None, Option("--predict", metavar="DIR", help="The inbox directory.")] = None,
    predict_cron: Annotated[str | None, Option(metavar="CRON", help="When to scan the inbox.")] = None,
    labels: Annotated[str | None, Option(metavar="DIR", help="The inbox's output directory.")] = None,
    name: Annotated[str, Option(metavar="TEXT", help="The base name of the deployments.")] = "jlspcadl",
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port of the server, if none is configured.")
    ] = 4200,
    webhook_url: Annotated[
        str | None, Option("--webhook", metavar="URL", envvar="JLSPCADL_WEBHOOK", help=_WEBHOOK_HELP)
    ] = None,
    *,
    values: dict[str, Any],
    options: ReadOptions,
) -> None:
    """Serve the flows as Prefect deployments and run their schedules.

    Schedules are cron expressions in UTC, such as '0 2 * * *'. Training writes the model to --out.

    With --predict DIR, new files in DIR are classified with the model at --out. By default, DIR is scanned
    every minute and the predictions are written to DIR-labels.
    """
    if (cron or train_cron) and not data:
        raise InputError("A schedule needs data. Specify it: jlspcadl serve DATA --cron '0 2 * * *'.")
    if (predict_cron or labels) and not inbox:
        raise InputError("--predict-cron and --labels need an inbox. Specify it with --predict DIR.")
    from jlspcadl.runs.variants import make_requested_settings
    from jlspcadl.store.files import Store

    store = Store.from_address(values["store"])
    values |= {"data": data or "", "store": store.address, "drop_superseded": True}
    # Validate --out now only if a schedule will write to it unattended.
    request = make_request(RUN_KINDS["cv"], values | {"out": out if train_cron else None}, options)
    make_requested_settings(request)
    from jlspcadl.deployments.alerts import make_webhook
    from jlspcadl.deployments.inbox import make_inbox_deployment
    from jlspcadl.deployments.serving import serve_deployments

    request = replace(request, out=out).with_absolute_paths()
    webhook = None if webhook_url is None else make_webhook(webhook_url)
    extras = []
    if inbox:
        # With DATA, --transpose describes only the training images.
        inbox_request = replace(request, reading=replace(options, transpose=False)) if data else request
        extras.append(make_inbox_deployment(name, inbox, labels, predict_cron, inbox_request, print_stderr))
    serve_deployments(name, request, cron, train_cron, port, print_stderr, extras, webhook)
