"""The Prefect automation that posts the failed, crashed and rejected runs of `serve` to a webhook."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import cast
from uuid import UUID

from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.types import SecretDict
from pydantic import HttpUrl, SecretStr, ValidationError

from jlspcadl._core.checksums import hash_json
from jlspcadl.errors import InputError

REPEAT_INTERVAL = timedelta(hours=1)
# Slack parses &, < and > even without `mrkdwn`. A zero-width space disables mentions in other receivers.
_PAYLOAD_TEMPLATE = """
{%- set state = flow_run.state -%}
{%- set url = UI_URL ~ "/runs/flow-run/" ~ flow_run.id -%}
{%- set message = (state.message or "")|replace("Flow run encountered an exception: ", "") -%}
{%- set title = state.name ~ ": " ~ flow_run.name ~ " (" ~ deployment.name ~ ")" -%}
{%- set text = title ~ "\\n" ~ message|truncate(1500) -%}
{%- set text = text|replace("&", "&amp;")|replace("<", "&lt;")|replace(">", "&gt;") -%}
{{ {
    "text": text|replace("@", "@\\u200b") ~ "\\n" ~ url,
    "mrkdwn": false,
    "run": flow_run.name,
    "deployment": deployment.name,
    "state": state.name,
    "message": message,
    "url": url,
}|tojson }}"""


def make_webhook(url: str) -> Webhook:
    try:
        HttpUrl(url)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]  # Unlike the error's text, this omits the URL, which is a secret.
        raise InputError(f"--webhook or JLSPCADL_WEBHOOK must be an http or https URL. {reason}.") from None
    return Webhook(url=SecretStr(url.strip()), headers=SecretDict({"Content-Type": "application/json"}))


def replace_automation(
    prefix: str,
    webhook: Webhook | None,
    ui_url: str,
    client: SyncPrefectClient,
    deployment_ids: Sequence[UUID],
) -> None:
    """Delete the automation of the deployments named by `prefix`, and create a new one for `webhook`."""
    name = f"{prefix}-alerts"
    block_name = f"jlspcadl-{hash_json(prefix)[:12]}"  # `prefix` may not be a valid block name.
    for automation in client.read_automations_by_name(name):
        client.delete_automation(automation.id)
        with suppress(ValueError, ObjectNotFound):
            Webhook.delete(block_name)
    if webhook is None:
        return
    trigger = EventTrigger(
        expect={"prefect.flow-run.*"},
        match={"prefect.state-type": ["FAILED", "CRASHED"]},
        match_related={"prefect.resource.id": [f"prefect.deployment.{id}" for id in deployment_ids]},
        # Runs that fail for one cause have the same name, and alert once per interval.
        for_each={"related:deployment:prefect.resource.id", "prefect.resource.name", "prefect.state-name"},
        within=REPEAT_INTERVAL,
    )
    action = CallWebhook(
        block_document_id=cast(UUID, webhook.save(block_name, overwrite=True)),
        payload=_PAYLOAD_TEMPLATE.replace("UI_URL", repr(ui_url.rstrip("/"))),
    )
    description = "Created by `jlspcadl serve --webhook`, which replaces it at each start."
    client.create_automation(
        AutomationCore(name=name, description=description, trigger=trigger, actions=[action])
    )
