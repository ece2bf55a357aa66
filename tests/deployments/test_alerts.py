import re
from traceback import format_exception
from uuid import uuid4

import numpy as np
import pytest
from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from typer.testing import CliRunner

from jlspcadl.cli.app import app
from jlspcadl.deployments.alerts import make_webhook, replace_automation
from jlspcadl.errors import InputError


@pytest.mark.parametrize(
    "url", ["127.0.0.1/s3cret", "ftp://127.0.0.1/s3cret", "http://127.0.0.1:x/s3cret", ""]
)
def test_make_webhook_invalid_url_raises_without_showing_it(url):
    with pytest.raises(InputError, match="http or https URL") as raised:
        make_webhook(url)
    assert "s3cret" not in "".join(format_exception(raised.value))


def test_replace_automation_keeps_one_per_name_and_removes_it(prefect_client, webhook_receiver):
    def restart_serve(name, url):
        replace_automation(name, url and make_webhook(url), "http://127.0.0.1", prefect_client, [uuid4()])
        return prefect_client.read_automations_by_name(f"{name}-alerts")

    restart_serve("Other name", webhook_receiver.url)
    restart_serve("glyphs", webhook_receiver.url)
    [automation] = restart_serve("glyphs", f"{webhook_receiver.url}-2")
    assert webhook_receiver.url not in automation.model_dump_json()
    block = prefect_client.read_block_document(automation.actions[0].block_document_id)
    assert block.data["url"] == f"{webhook_receiver.url}-2"
    assert restart_serve("glyphs", None) == []
    with pytest.raises(ValueError, match="Unable to find"):
        Webhook.load(block.name)
    assert len(prefect_client.read_automations_by_name("Other name-alerts")) == 1


def test_serve_schedule_publishes_rejects_alerts_and_keeps_rollback(
    start_program, webhook_receiver, blobs, tmp_path
):
    samples, labels = blobs((100, 100, 100), 8)
    model = tmp_path / "model.jlspcadl"

    def write_data(labels):
        np.savez(tmp_path / "new.npz", X=samples[: len(labels)], y=labels)
        (tmp_path / "new.npz").replace(tmp_path / "data.npz")

    write_data(labels[:150])
    # The sixth cron field is the seconds, so a run is always due.
    serving = start_program(
        *("jlspcadl", "serve", "data.npz", "--train-cron", "* * * * * */5", "--workers", 1, "--port", 0),
        *("--webhook", webhook_receiver.url),
        PREFECT_HOME=tmp_path / "home",
        PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS=2,
    )
    serving.wait_until(model.exists)
    good_bytes = model.read_bytes()
    write_data(np.concatenate([labels[:150], np.random.default_rng(0).permutation(labels[150:])]))

    [alert] = serving.wait_until(lambda: webhook_receiver.payloads)
    assert model.read_bytes() == good_bytes
    write_data(labels)
    assert (alert["state"], alert["deployment"]) == ("Rejected", "jlspcadl-train")
    assert "clearly worse" in alert["message"]
    assert all(alert[name] in alert["text"] for name in ("state", "run", "deployment", "message", "url"))

    serving.wait_until(lambda: model.read_bytes() != good_bytes)
    CliRunner().invoke(app, ["rollback", str(model)], catch_exceptions=False)
    assert model.read_bytes() == good_bytes

    ui = re.search(r"UI is at (\S+)", serving.stderr)[1]
    password = (tmp_path / "home" / "jlspcadl-password").read_text().strip()
    with SyncPrefectClient(f"{ui}/api", auth_string=password) as client:
        rejected = FlowRunFilter(state={"name": {"any_": ["Rejected"]}})

        def read_rejected_runs():
            return client.read_flow_runs(flow_run_filter=rejected)

        serving.wait_until(lambda: any("rolled back" in run.state.message for run in read_rejected_runs()))
        runs = {f"{ui}/runs/flow-run/{run.id}": run for run in read_rejected_runs()}
    assert model.read_bytes() == good_bytes
    assert all(run.auto_scheduled and run.state.is_failed() for run in runs.values())
    assert (runs[alert["url"]].name, runs[alert["url"]].state.message) == (alert["run"], alert["message"])
    output = serving.stderr + serving.stdout
    assert not any(text in output for text in (webhook_receiver.url, "Traceback", "Retry"))
