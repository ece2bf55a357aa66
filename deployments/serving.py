"""The deployments that `jlspcadl serve` registers and runs."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import httpx
from prefect import Flow, get_client, serve
from prefect.blocks.webhook import Webhook
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_SERVER_API_AUTH_STRING, PREFECT_UI_URL
from prefect.types.entrypoint import EntrypointType

from jlspcadl._core.parent_process import register_owner_process
from jlspcadl.deployments.alerts import replace_automation
from jlspcadl.deployments.restarts import POLL_SECONDS, DeploymentReconciler
from jlspcadl.errors import InputError
from jlspcadl.flows.pipeline import cross_validate, rerun, train
from jlspcadl.flows.runtime.api import describe_http_error
from jlspcadl.flows.runtime.password import get_password_file, uses_saved_password
from jlspcadl.flows.runtime.server import use_server
from jlspcadl.runs.request import RunRequest

EXAMPLE_CRON = "0 2 * * *"


def make_cron_schedule(cron: str, active: bool = True) -> Schedule:
    try:
        return Cron(cron, timezone="UTC", active=active)
    except ValueError:
        raise InputError(f"{cron!r} is not a cron schedule. Use 5 fields, as in {EXAMPLE_CRON!r}.") from None


def make_deployment(flow: Flow, prefix: str, defaults: dict[str, Any], **options: Any) -> RunnerDeployment:
    """Deploy `flow` with the non-empty `defaults` that it accepts as parameters."""
    accepted = {key: value for key, value in defaults.items() if key in flow.parameters.properties}
    return RunnerDeployment.from_flow(
        flow,
        name=f"{prefix}-{flow.name}",  # Most UI pages show a deployment without its flow's name.
        parameters={key: value for key, value in accepted.items() if value not in (None, "", {})},
        entrypoint_type=EntrypointType.MODULE_PATH,
        tags=["jlspcadl"],
        **options,
    )


def _get_password_expression() -> str | None:
    """Return a shell expression that expands to the server's password, if jlspcadl set that password."""
    if uses_saved_password():
        return f"$(cat {shlex.quote(str(get_password_file()))})"
    configured = PREFECT_SERVER_API_AUTH_STRING.value()
    is_configured = configured and configured == PREFECT_API_AUTH_STRING.value()
    return "$PREFECT_SERVER_API_AUTH_STRING" if is_configured else None


def serve_deployments(
    name: str,
    defaults: RunRequest,
    cron: str | None,
    train_cron: str | None,
    port: int,
    notify: Callable[[str], None],
    extra_deployments: Sequence[RunnerDeployment] = (),
    webhook: Webhook | None = None,
) -> None:
    """Serve until interrupted. Without `cron`, cross-validation gets an inactive example schedule."""
    schedules: dict[Flow, Schedule | None] = {
        cross_validate: make_cron_schedule(cron or EXAMPLE_CRON, active=cron is not None),
        rerun: None,
        train: make_cron_schedule(train_cron) if train_cron else None,
    }
    limit = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.ENQUEUE)
    deployments = []
    for flow, schedule in schedules.items():
        # By default, a rerun writes its model to the path of the original run.
        values = asdict(defaults) | ({"out": None} if flow is rerun else {})
        deployments.append(make_deployment(flow, name, values, schedule=schedule, concurrency_limit=limit))
    register_owner_process()
    with use_server(port) as api:
        ui_url = PREFECT_UI_URL.value() or api.removesuffix("/api")
        notify(f"The Prefect UI is at {ui_url}")
        if webhook:
            notify("Failed, crashed and rejected runs are posted to the webhook.")
        if password_expression := _get_password_expression():
            notify(f'To print its password: echo "{password_expression}"')
        notify(f"To record other jlspcadl commands there: export PREFECT_API_URL={api}")
        if password_expression:
            notify(f'Other Prefect clients also need: export PREFECT_API_AUTH_STRING="{password_expression}"')
        try:
            set_alerts = partial(replace_automation, name, webhook, ui_url)
            _register_and_serve([*deployments, *extra_deployments], set_alerts, notify)
        except httpx.HTTPError as error:
            message = describe_http_error(error) or f"The Prefect server at {api} is unreachable."
            raise ConnectionError(message) from error


def _register_and_serve(
    deployments: Sequence[RunnerDeployment], set_alerts: Callable[..., None], notify: Callable[[str], None]
) -> None:
    with get_client(sync_client=True) as client:
        reconciler = DeploymentReconciler(client, notify)
        ids, served = zip(*map(reconciler.register, deployments), strict=True)
        set_alerts(client, ids)  # First, so that the abandoned runs alert too.
        reconciler.finalize_abandoned_runs(ids)
        notify(f"Serving {', '.join(deployment.full_name for deployment in served)}. Press Ctrl-C to stop.")
        try:
            # Each run uses the whole machine, so runs of different deployments are also serialized.
            serve(
                *served,
                limit=1,
                pause_on_shutdown=False,
                print_starting_message=False,
                query_seconds=POLL_SECONDS,
            )
        finally:
            with suppress(ObjectNotFound):
                reconciler.pause(ids)
