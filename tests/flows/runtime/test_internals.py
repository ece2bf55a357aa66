"""Each test fails when Prefect, Dask or tornado changes something that `internals.py` relies on."""

import ast
import logging
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import httpx
import prefect
import psutil
import pytest
from distributed import Client, LocalCluster
from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.filters import LogFilter
from prefect.context import get_settings_context, hydrated_context, serialize_context
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.settings import PREFECT_UI_URL, temporary_settings
from prefect.types.entrypoint import EntrypointType
from tornado.iostream import SSLIOStream

from jlspcadl.errors import InputError
from jlspcadl.flows.definition import AuthenticatedFlow
from jlspcadl.flows.pipeline import rerun
from jlspcadl.flows.runtime import internals
from jlspcadl.flows.runtime.cluster import open_client
from jlspcadl.flows.runtime.password import get_server_password
from jlspcadl.flows.runtime.resources import Resources


def test_private_attributes_are_used_only_in_internals():
    root = Path(__file__).parents[3]
    paths = [path for name in ("flows", "tasks", "deployments") for path in (root / name).rglob("*.py")]
    uses = [
        f"{path.name}: {ast.unparse(node)}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and path.name != "internals.py"
        if node.attr.startswith("_") and not node.attr.endswith("__") and ast.unparse(node.value) != "self"
        if node.attr not in ("_exit", "_replace")  # Public names of the standard library.
    ]
    assert len(paths) > 20 and not uses


@pytest.mark.parametrize("name", ["read_from_fd", "write_to_fd", "_do_ssl_handshake"])
def test_patch_tls_error_queue_wraps_tornado_methods(name):
    # `test_open_client_closed_tls_connection_disconnects_no_worker` shows the effect.
    internals.patch_tls_error_queue()
    [original] = vars(SSLIOStream)[name].args
    assert original.__qualname__ == f"SSLIOStream.{name}"


@pytest.mark.slow
def test_workers_are_listed_and_killed_when_stalled_or_closed(tmp_path, wait_until):
    with open_client(Resources(local_workers=1), tmp_path / "dask.log") as client:
        [(address, worker)] = internals.read_workers(client).items()
        assert worker["status"] == "running" and worker["nthreads"] == 1
        assert {"last_seen", "resources", "memory_limit"} <= set(worker)
        process = psutil.Process(client.run(os.getpid)[address])
        process.send_signal(signal.SIGSTOP)
        internals.kill_if_stalled(client.cluster, address)
        [address] = wait_until(lambda: internals.read_workers(client).keys() - {address})
        assert not process.is_running()
        process = psutil.Process(client.run(os.getpid)[address])
        future = client.submit(time.sleep, 3600)
        wait_until(lambda: future.key in client.processing()[address])
        client.cluster.sync(internals.kill_workers, client.cluster)
        wait_until(lambda: not process.is_running())
    assert internals.read_workers(client) == {}


@pytest.mark.slow
def test_register_memory_resource_late_worker_runs_waiting_task():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 10**10}
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        internals.register_memory_resource(client)
        future = client.submit(abs, -1, resources={internals.MEMORY_RESOURCE: 1})
        cluster.scale(1)
        assert future.result(timeout=60) == 1
        [worker] = internals.read_workers(client).values()
        assert worker["resources"] == {internals.MEMORY_RESOURCE: 0.8 * worker["memory_limit"]}


def test_worker_settings_context_loads_settings_on_hydration(prefect_api):
    def load_context():
        with temporary_settings({PREFECT_UI_URL: "http://loaded.invalid"}):
            return get_settings_context()

    @flow
    def serialize():
        settings = internals.WorkerSettingsContext(**dict(get_settings_context()), load_context=load_context)
        with settings, internals.omit_flow():
            assert PREFECT_UI_URL.value() != "http://loaded.invalid"
            return [serialize_context()]

    [context] = serialize()
    sent_flow = context["flow_run_context"]["flow"]
    assert sent_flow.name == "serialize" and sent_flow.fn is not serialize.fn
    with hydrated_context(context):
        assert PREFECT_UI_URL.value() == "http://loaded.invalid"


def test_flush_prefect_queues_delivers_logs(prefect_api, prefect_client):
    @flow
    def log_and_flush():
        get_run_logger().info("flushed")
        internals.flush_prefect_queues()
        log_filter = LogFilter(flow_run_id={"any_": [prefect.runtime.flow_run.id]})
        return [log.message for log in prefect_client.read_logs(log_filter)]

    with temporary_settings({prefect.settings.PREFECT_LOGGING_TO_API_BATCH_INTERVAL: 600}):
        assert "flushed" in log_and_flush()


def test_close_prefect_client_blocks_further_requests(prefect_api):
    client = get_client(sync_client=True).__enter__()
    internals.close_prefect_client(client)
    with pytest.raises(RuntimeError, match="closed"):
        client.hello()


def test_expected_error_is_logged_once_without_traceback(prefect_api, caplog, tmp_path):
    with pytest.raises(InputError) as raised:
        rerun("absent", str(tmp_path))
    [record] = [record for record in caplog.records if record.getMessage() == str(raised.value)]
    assert record.name == "prefect.flow_runs" and not any(record.exc_info for record in caplog.records)
    repeated = logging.makeLogRecord({"exc_info": (InputError, raised.value, None)})
    assert not internals.omit_expected_traceback(repeated)


def test_with_options_preserves_flow_class():
    assert type(prefect.Flow.with_options(rerun, retries=1)) is prefect.Flow
    assert type(rerun.with_options(retries=1)) is AuthenticatedFlow


def test_omit_schedules_preserves_server_schedules(prefect_client):
    deployment = RunnerDeployment.from_flow(
        rerun, "internals", schedule=Cron("0 3 29 2 *"), entrypoint_type=EntrypointType.MODULE_PATH
    )
    deployment.apply()
    assert len(prefect_client.read_deployment(internals.omit_schedules(deployment).apply()).schedules) == 1


def test_create_server_app_reads_password_set_after_import(prefect_api):
    assert httpx.get(f"{prefect_api}/hello", trust_env=False).status_code == 401


def test_create_server_app_run_creation_waits_for_database_lock(prefect_api):
    deployment = RunnerDeployment.from_flow(rerun, "locked", entrypoint_type=EntrypointType.MODULE_PATH)
    url = f"{prefect_api}/deployments/{deployment.apply()}/create_flow_run"
    body = {"parameters": {"run": "cv", "store": "/store"}}
    path = Path(os.environ["PREFECT_HOME"], "prefect.db")
    with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as database:
        database.execute("BEGIN IMMEDIATE")
        (timer := threading.Timer(1, database.rollback)).start()
        # Like the UI, and unlike Prefect's client, httpx does not retry status 503.
        auth = tuple(get_server_password().split(":"))
        response = httpx.post(url, json=body, auth=auth, trust_env=False, timeout=60)
        timer.join()
    assert response.status_code == 201


def test_ui_password_key_occurs_in_prefect_scripts():
    scripts = Path(prefect.__file__).parent.glob("server/ui*/**/*.js")
    assert any(internals.UI_PASSWORD_KEY.encode() in script.read_bytes() for script in scripts)
