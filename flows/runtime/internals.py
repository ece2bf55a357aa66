"""Every use of the internals of Prefect and Dask. Each has a test in `test_internals.py`."""

import asyncio
import logging
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partialmethod
from typing import Any

import psutil
from prefect import Flow, context
from prefect.events.worker import EventsWorker
from prefect.exceptions import ParameterTypeError
from prefect.logging.handlers import APILogWorker
from tornado.iostream import SSLIOStream

from jlspcadl.errors import InputError, RunFailedError

EXPECTED_ERRORS = (InputError, ParameterTypeError, RunFailedError)
FLUSH_TIMEOUT_SECONDS = 3
REQUEST_TIMEOUT_SECONDS = 10
MEMORY_RESOURCE = "jlspcadl-memory"
_READ_THEN_WRITE_PATH = re.compile(r"/api/deployments/[^/]+/(create_flow_run|schedules)")
UI_PASSWORD_KEY = "prefect-password"  # The UI's `localStorage` key. A report link has no other credential.


@cache
def patch_tls_error_queue() -> None:
    """Clear OpenSSL's per-thread error queue before each operation on a Dask connection."""
    # An entry left by a closed connection makes a read on a healthy one raise `BrokenPipeError`, which
    # closes that connection's worker (CPython issue 148594). Creating an SSL object clears the queue.
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def clear_and_call(stream: Any, method: Any, *args: Any) -> Any:
        ssl_context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)
        return method(stream, *args)

    for name in ("read_from_fd", "write_to_fd", "_do_ssl_handshake"):
        setattr(SSLIOStream, name, partialmethod(clear_and_call, getattr(SSLIOStream, name)))


def read_workers(client: Any) -> dict[str, dict[str, Any]]:
    """`Client.scheduler_info` has no timeout, and returns stale data if the scheduler is gone."""
    with suppress(OSError, AttributeError):  # `client.scheduler` is None while the client reconnects.
        return client.sync(client.scheduler.identity, callback_timeout=REQUEST_TIMEOUT_SECONDS)["workers"]
    return {}


def register_memory_resource(client: Any) -> None:
    """Give each present and future worker a resource: the bytes it can use before it pauses or is killed."""
    from distributed import Status, WorkerPlugin

    # A local class is pickled by value, so a shared cluster's workers can start without this package.
    class MemoryResource(WorkerPlugin):
        idempotent = True

        async def setup(self, worker: Any) -> None:
            memory = worker.memory_manager
            fraction = min(memory.memory_pause_fraction or 1, 0.95)
            await worker.set_resources(**{MEMORY_RESOURCE: fraction * (memory.memory_limit or 2**60)})
            if worker.status == Status.running:  # Only a status change triggers rescheduling.
                worker.status = Status.paused
                worker.status = Status.running

    client.sync(client.register_plugin, MemoryResource(), MEMORY_RESOURCE, callback_timeout=60)


def kill_if_stalled(cluster: Any, address: str) -> None:
    """Kill a local worker that uses no CPU time, so that its nanny restarts it. Dask would wait 5 minutes."""
    for nanny in list(cluster.workers.values()):
        with suppress(psutil.Error):
            if nanny.worker_address == address and nanny.pid and not psutil.Process(nanny.pid).cpu_percent(1):
                psutil.Process(nanny.pid).kill()


async def kill_workers(cluster: Any) -> None:
    """`LocalCluster.close` would wait for running stages, although all results are in the store."""
    await asyncio.gather(*(nanny.close(0.05) for nanny in cluster.workers.values()), return_exceptions=True)


@dataclass(frozen=True)
class _LazyFields:
    """Prefect unpacks it with `**` on the worker. The scheduler only pickles it."""

    load_context: Callable[[], Any]

    def keys(self) -> list[str]:
        return ["profile", "settings"]

    def __getitem__(self, name: str) -> Any:
        return getattr(self.load_context(), name)


class WorkerSettingsContext(context.SettingsContext):
    """Sends `load_context` with each task, not the settings, which include secrets and cost 50 ms."""

    load_context: Callable[[], Any]

    def serialize(self, include_secrets: bool = True) -> Any:
        return _LazyFields(self.load_context)


def omit_flow() -> Any:
    """Return a run context with an empty flow. Prefect pickles the flow and its runner for each task."""
    run_context: Any = context.get_run_context()
    return run_context.model_copy(update={"flow": Flow(lambda: None, name=run_context.flow.name)})


def flush_prefect_queues() -> None:
    """Send this process's logs and events. Prefect does so only at a normal exit, and workers are killed."""
    APILogWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)
    EventsWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)


def close_prefect_client(client: Any) -> None:
    """Make the flow engine's last requests to a lost server fail at once, without their retries."""
    client.__exit__(None, None, None)


def omit_expected_traceback(record: logging.LogRecord) -> bool:
    """Filter Prefect's run loggers, which log one error up to three times with its traceback."""
    error = record.exc_info[1] if record.exc_info else None
    if not isinstance(error, EXPECTED_ERRORS):
        return True
    vars(record).update(msg="%s", args=(error,), exc_info=None)
    return vars(error).setdefault("_first_log_time", record.created) == record.created


def cast_flow(flow: Flow, flow_class: type[Flow]) -> Flow:
    """`Flow.with_options` returns a plain `Flow` for any subclass."""
    flow.__class__ = flow_class
    return flow


def omit_schedules(deployment: Any) -> Any:
    """Return a copy that leaves the server's schedules unchanged. `apply` replaces them if they are set."""
    copy = deployment.model_copy(update={"schedules": None})
    copy.model_fields_set.remove("schedules")
    return copy


def create_server_app(temporary: bool) -> Any:
    """`prefect server start` accepts neither an open socket nor middleware."""
    from prefect.server.api.server import create_app
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.models import events

    # Automations hold a state's event for 15 minutes if its predecessor is recent and unseen, as after a
    # restart or when the scheduler, which emits none, created the run. One process needs no such ordering.
    vars(events)["_timing_is_tight"] = lambda *_: False

    # These endpoints read and then write in a deferred transaction, which SQLite fails at once if another
    # one writes in between. The UI does not retry the resulting 503, so they take the write lock first.
    locks_first = ContextVar("locks_first", default=False)
    begin = AioSqliteConfiguration.begin_transaction

    def begin_transaction(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or locks_first.get())

    async def handle_request(scope: Any, receive: Any, send: Any) -> None:
        with locks_first.set(bool(_READ_THEN_WRITE_PATH.match(scope.get("path", "")))):
            await app(scope, receive, send)

    AioSqliteConfiguration.begin_transaction = begin_transaction  # type: ignore[method-assign]
    context.refresh_global_settings_context()
    app = create_app(ephemeral=temporary, final=True)
    return handle_request
