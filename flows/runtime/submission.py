"""Submits each fold's missing stages to the flow's `DaskTaskRunner`, and collects their results."""

import asyncio
import queue
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import KilledWorker
from prefect import settings, states
from prefect.client.schemas.objects import TaskRunResult
from prefect.context import get_settings_context

from jlspcadl.errors import WorkerLostError
from jlspcadl.flows.runtime import internals
from jlspcadl.flows.runtime.monitor import POLL_SECONDS, WorkerMonitor, check_cluster
from jlspcadl.flows.runtime.password import authenticate_if_own_server, uses_saved_password
from jlspcadl.flows.runtime.reporting import PrefectReporter
from jlspcadl.flows.runtime.resources import Resources
from jlspcadl.runs.folds import Step
from jlspcadl.runs.request import RUN_KINDS
from jlspcadl.runs.stage_queue import FoldCursor, StageQueue
from jlspcadl.stages import FEATURES
from jlspcadl.tasks.definition import StageTask
from jlspcadl.tasks.execution import ExecutionConfig


def make_worker_settings(api: str, is_private_cluster: bool) -> internals.WorkerSettingsContext:
    """Return a context whose tasks use their worker's own Prefect settings, with `api` as the API URL."""
    # With the version check, a stage would fail while the server is unavailable.
    updates = {"PREFECT_API_URL": api, "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False}
    updates["PREFECT_HOME"] = settings.PREFECT_HOME.value().absolute()
    # An external scheduler is untrusted, so its workers use their own API key and read the password file.
    if is_private_cluster or not uses_saved_password():
        updates["PREFECT_API_AUTH_STRING"] = settings.PREFECT_API_AUTH_STRING.value()
    if is_private_cluster:
        updates["PREFECT_API_KEY"] = settings.PREFECT_API_KEY.value()
    load_context = partial(_load_settings, tuple(updates.items()), cache_key=time.time_ns())
    return internals.WorkerSettingsContext(**dict(get_settings_context()), load_context=load_context)


@lru_cache(maxsize=4)
def _load_settings(updates: tuple[tuple[str, Any], ...], cache_key: int) -> Any:
    values = {getattr(settings, name): value for name, value in updates if value is not None}
    with settings.temporary_settings(values), authenticate_if_own_server():
        return get_settings_context()


def _is_embedding(cursor: FoldCursor) -> bool:
    return cursor.step.name == FEATURES.name and cursor.fold.settings.uses_backbone


@dataclass
class StageSubmitter:
    runner: Any
    stages: StageQueue
    resources: Resources
    reporter: PrefectReporter

    def __post_init__(self) -> None:
        local_workers = self.resources.local_workers
        self._monitor = WorkerMonitor(self.runner.client, local_workers, self.reporter.log_message)
        self._settings = make_worker_settings(self.reporter.api_url, is_private_cluster=local_workers > 0)
        self._last_progress_event = None
        self._flow_context = internals.omit_flow()
        if not local_workers:
            internals.register_memory_resource(self.runner.client)

    def run_stages(self, tasks: Mapping[Step, StageTask], lease_path: str) -> None:
        """Return when every fold has ended. A stage that several folds need is submitted once."""
        running: dict[Any, str] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        next_poll_time = 0.0
        while missing := self.stages.find_missing():
            if time.monotonic() > next_poll_time:
                self._poll()
                next_poll_time = time.monotonic() + POLL_SECONDS
            # An external cluster gets all ready stages, so that it can autoscale. Lower folds go first.
            free_count = (self.resources.local_workers or len(missing)) - len(running)
            for stage_id in [key for key in missing if key not in running.values()][:free_count]:
                execution = self._choose_execution(missing[stage_id][0], len(missing), lease_path)
                future = self._submit(tasks, missing[stage_id][0], execution)
                running[future] = stage_id
                future.add_done_callback(finished.put)
                self.stages.mark_started(stage_id, future.task_run_id)
            is_embedding = any(_is_embedding(missing[stage_id][0]) for stage_id in running.values())
            with suppress(queue.Empty):
                future = finished.get(timeout=POLL_SECONDS)
                if (outcome := self._read_outcome(future)) is None:
                    finished.put(future)
                else:
                    self.stages.record_outcome(running.pop(future), outcome)
            if is_embedding:
                self._forward_progress(lease_path)
        if self.resources.local_workers and not self.reporter.server_lost:
            with suppress(OSError):
                arguments = asyncio.to_thread, internals.flush_prefect_queues
                self.runner.client.run(*arguments, on_error="ignore", callback_timeout=10)

    def _poll(self) -> None:
        self.reporter.raise_if_cancelled()
        known_workers = set(self._monitor.workers)
        self._monitor.poll()
        self.stages.progress.worker_count = max(1, len(self._monitor.workers))
        new_workers = list(self._monitor.workers.keys() - known_workers)
        if not new_workers or self.resources.local_workers:
            return
        if check_cluster(self.runner.client, self.stages.plan, self.resources.task_bytes, new_workers):
            self.reporter.warn_if_loopback()

    def _forward_progress(self, topic: str) -> None:
        with suppress(OSError):  # `_poll` reports a lost scheduler.
            events = self.runner.client.get_events(topic)
            if events and events[-1] != self._last_progress_event:
                self._last_progress_event = events[-1]
                self.reporter.report_embedding_progress(*events[-1][1])

    def _choose_execution(self, cursor: FoldCursor, ready_count: int, lease_path: str) -> ExecutionConfig:
        """Spread a single fit or the embedding over all workers, or divide the cores among the stages."""
        workers = self._monitor.workers.values()
        threads = [worker["nthreads"] for worker in workers] or [1]
        is_single_fit = not RUN_KINDS[self.stages.plan.manifest.kind].is_evaluated
        if len(workers) > 1 and (is_single_fit or _is_embedding(cursor)):
            return ExecutionConfig(sum(threads), True, lease_path)
        if self.resources.local_workers:
            thread_count = CPU_COUNT // min(ready_count, self.resources.local_workers)
        else:
            memory = min((item["resources"].get(internals.MEMORY_RESOURCE, 0) for item in workers), default=0)
            stage_count = min(-(-ready_count // len(threads)), int(memory // self.resources.task_bytes))
            thread_count = min(threads) // max(1, stage_count)
        return ExecutionConfig(max(1, thread_count), False, lease_path)

    def _submit(self, tasks: Mapping[Step, StageTask], cursor: FoldCursor, execution: ExecutionConfig) -> Any:
        parameters = {"earlier": (cursor.fold,), "execution": execution}
        upstream = {"earlier": {TaskRunResult(id=cursor.task_run_id)} if cursor.task_run_id else set()}
        is_local = self.resources.local_workers > 0  # A local worker has one thread and memory for one task.
        memory = {} if is_local else {internals.MEMORY_RESOURCE: self.resources.task_bytes}
        with self._settings, self._flow_context, dask.annotate(priority=-cursor.index, resources=memory):
            future = self.runner.submit(tasks[cursor.step], parameters, dependencies=upstream)
        self.reporter.final_states[future.task_run_id] = states.Crashed(message="The run was interrupted.")
        return future

    def _read_outcome(self, future: Any) -> Any:
        """Return the task's fold or exception, or None while a result lost with its worker is recomputed."""
        try:
            outcome = future.result(timeout=5 * POLL_SECONDS, raise_on_failure=False)
        except TimeoutError:
            return None
        except CancelledError:
            raise WorkerLostError("the connection to the Dask scheduler was lost") from None
        except KilledWorker as error:
            deaths = error.allowed_failures + 1
            outcome = WorkerLostError(f"its worker died {deaths} times, probably from lack of memory")
        except Exception as error:  # Dask could not start the task, or could not send its result.
            outcome = error
        make_error_state = states.Crashed if future.wrapped_future.status == "error" else states.Failed
        is_error = isinstance(outcome, BaseException)
        state: Any = make_error_state(message=str(outcome)) if is_error else states.Completed()
        self.reporter.final_states[future.task_run_id] = state
        return outcome
