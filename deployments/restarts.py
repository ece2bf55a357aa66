"""Reconciles the schedules and unfinished runs that a previous `serve` process left on the server."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate as LimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.variables import Variable
from pydantic_core import to_jsonable_python

from jlspcadl.flows.runtime.api import finalize_abandoned_run, read_all_pages
from jlspcadl.flows.runtime.internals import omit_schedules

POLL_SECONDS = 3
_VARIABLE_PREFIX = "jlspcadl-serve-"
_UNFINISHED_STATES = ["PENDING", "RUNNING", "CANCELLING"]


def _serialize_schedules(schedules: Sequence[Any] | None) -> list[dict[str, Any]]:
    return [
        {"when": row.schedule.model_dump(mode="json"), "on": row.active, "parameters": row.parameters or {}}
        for row in schedules or ()
    ]


def _format_schedules(schedules: list[dict[str, Any]]) -> str:
    texts = [f"{row['when'].get('cron', 'a schedule')} ({'on' if row['on'] else 'off'})" for row in schedules]
    return ", ".join(texts) or "no schedule"


@dataclass
class DeploymentReconciler:
    """A Prefect variable records what `serve` set on a deployment, to distinguish that from user edits."""

    client: SyncPrefectClient
    notify: Callable[[str], None]

    def _read_state(self, deployment: UUID) -> dict[str, Any]:
        variable = self.client.read_variable_by_name(f"{_VARIABLE_PREFIX}{deployment}")
        return variable.value if variable and isinstance(variable.value, dict) else {}

    def _write_state(self, deployment: UUID, state: dict[str, Any]) -> None:
        Variable.set(f"{_VARIABLE_PREFIX}{deployment}", state, tags=["jlspcadl"], overwrite=True)

    def register(self, target: RunnerDeployment) -> tuple[UUID, RunnerDeployment]:
        """Create or update a deployment. Return its id, and a copy to serve that omits the schedules."""
        existing = None
        with suppress(ObjectNotFound):
            existing = self.client.read_deployment_by_name(target.full_name)
        target = target.model_copy(update={"paused": bool(existing and self._should_stay_paused(existing))})
        if existing and existing.parameters != to_jsonable_python(target.parameters):
            # A queued run has the old parameters, and would fill its null values from the new ones.
            for run in self._read_runs(existing, ["SCHEDULED"]):
                self.client.delete_flow_run(run.id)
        requested = _serialize_schedules(target.schedules)
        keep_schedules = existing is not None and self._should_keep_schedules(existing, requested)
        for schedule in existing.schedules if existing and not keep_schedules else ():
            self.client.delete_deployment_schedule(cast(UUID, schedule.deployment_id), schedule.id)
        served = omit_schedules(target)
        deployment_id: Any = (served if keep_schedules else target).apply()
        self._write_state(deployment_id, {"asked": requested})
        return deployment_id, served

    def _should_stay_paused(self, deployment: DeploymentResponse) -> bool:
        state = self._read_state(deployment.id)
        if is_paused_by_user := deployment.paused and bool(state) and not state.get("paused_at_exit"):
            self.notify(f"{deployment.name} was paused in the UI and remains paused.")
        return is_paused_by_user

    def _should_keep_schedules(self, deployment: DeploymentResponse, requested: list[dict[str, Any]]) -> bool:
        current = _serialize_schedules(deployment.schedules)
        if current in (requested, previous := self._read_state(deployment.id).get("asked")):
            return current == requested
        if requested != previous and any(schedule["on"] for schedule in requested):
            old, new = map(_format_schedules, (current, requested))
            self.notify(f"{deployment.name}: the requested schedule {new} replaces {old}.")
            return False
        self.notify(f"{deployment.name} keeps the schedule set in the UI: {_format_schedules(current)}.")
        return True

    def finalize_abandoned_runs(self, ids: Sequence[UUID]) -> None:
        """Finalize the runs of a dead `serve` process and release their concurrency slots."""
        busy_deployments = list(filter(self._is_busy, map(self.client.read_deployment, ids)))
        if busy_deployments:  # A live `serve` process on any machine updates `last_polled` during this wait.
            time.sleep(3 * POLL_SECONDS)
        for deployment in busy_deployments:
            if self.client.read_deployment(deployment.id).last_polled == deployment.last_polled:
                for run in self._read_runs(deployment, _UNFINISHED_STATES):
                    finalize_abandoned_run(self.client, run.id, _UNFINISHED_STATES)
                    self.notify(f"Ended the run '{run.name}', which a previous process had abandoned.")
                if limit := deployment.global_concurrency_limit:
                    self.client.update_global_concurrency_limit(limit.name, LimitUpdate(active_slots=0))

    def _is_busy(self, deployment: DeploymentResponse) -> bool:
        limit = deployment.global_concurrency_limit
        return bool((limit and limit.active_slots) or self._read_runs(deployment, _UNFINISHED_STATES))

    def _read_runs(self, deployment: DeploymentResponse, state_types: list[str]) -> list[Any]:
        filters: Any = {"deployment_id": {"any_": [deployment.id]}, "state": {"type": {"any_": state_types}}}
        return read_all_pages(self.client.read_flow_runs, flow_run_filter=FlowRunFilter(**filters))

    def pause(self, ids: Sequence[UUID]) -> None:
        """Pause the deployments, so that scheduled runs do not accumulate until the next `serve`."""
        for deployment in map(self.client.read_deployment, ids):
            if not deployment.paused:
                self._write_state(deployment.id, self._read_state(deployment.id) | {"paused_at_exit": True})
                self.client.pause_deployment(deployment.id)
