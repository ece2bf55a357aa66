"""Wraps a function of a `Run` as a Prefect flow, with its signature, its server and its plan."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from prefect import Flow, get_run_logger
from prefect.context import get_run_context
from prefect.states import Cancelled, Failed
from prefect.utilities.callables import get_call_parameters

from jlspcadl.errors import ModelRejectedError, RunCancelledError
from jlspcadl.flows.deployment_runs import FLOW_OPTIONS, supervise_deployment_run
from jlspcadl.flows.parameter_form import make_signature
from jlspcadl.flows.run import Run
from jlspcadl.flows.runtime import internals
from jlspcadl.flows.runtime.cluster import ClusterTaskRunner
from jlspcadl.flows.runtime.reporting import PrefectReporter
from jlspcadl.flows.runtime.server import use_server_for_call
from jlspcadl.runs.planning import Plan, plan_run
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunKind, RunRequest
from jlspcadl.store.files import Store
from jlspcadl.store.leases import read_leases

FlowBody = Callable[[Run], dict[str, Any]]


class AuthenticatedFlow(Flow[..., Any]):
    """If no server is configured, a plain `Flow` would start one without a password."""

    body: FlowBody

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with use_server_for_call():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Flow[..., Any]:
        return internals.cast_flow(super().with_options(**options), AuthenticatedFlow)


def prepare_flow_run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AbstractContextManager[dict[str, Any]]:
    """Return a context for a flow's body that yields its validated parameters."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(internals.omit_expected_traceback)
    context: Any = get_run_context()
    arguments = get_call_parameters(context.flow.fn, args, kwargs)
    if context.flow_run.deployment_id:
        return supervise_deployment_run(arguments)
    return nullcontext(context.flow.validate_parameters(arguments))


def define_run_flow(kind: RunKind) -> Callable[[FlowBody], AuthenticatedFlow]:
    """Return a decorator that turns a `FlowBody` into a flow with the options of the run kind."""

    def define_flow(body: FlowBody) -> AuthenticatedFlow:
        def call_flow(*args: Any, **kwargs: Any) -> Any:
            try:
                with prepare_flow_run(args, kwargs) as parameters:
                    return _execute_run(body, RunRequest.from_parameters(kind.name, parameters))
            except ModelRejectedError as error:
                get_run_logger().exception("%s", error)  # The filter drops a repeat and the traceback.
                return Failed(name="Rejected", message=str(error), data=error)  # Prefect raises `data`.

        # A deployment's entry point is its function's module and name.
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(call_flow, name, getattr(body, name))
        vars(call_flow)["__signature__"] = signature = make_signature(kind)
        call_flow.__annotations__ = {name: value.annotation for name, value in signature.parameters.items()}
        flow = AuthenticatedFlow(call_flow, task_runner=ClusterTaskRunner(), **FLOW_OPTIONS)
        flow.body = body
        return flow

    return define_flow


@dataclass
class Invocation:
    """State that a CLI command shares with its flow. It remains readable if Prefect's server fails."""

    plan: Plan | None
    progress: ProgressCallback
    run: Run | None = None
    error: Exception | None = None


INVOCATION: ContextVar[Invocation | None] = ContextVar("invocation", default=None)


def _execute_run(body: FlowBody, request: RunRequest) -> Any:
    invocation = INVOCATION.get() or Invocation(None, ProgressCallback())
    reporter = PrefectReporter(invocation.progress)
    try:
        invocation.run = run = Run(invocation.plan or _plan_in_flow(request, reporter), reporter)
        with run.hold_lease():
            run.result = body(run)
        return run.result
    except Exception as error:
        invocation.error = error
        if isinstance(error, RunCancelledError):
            return Cancelled(message=str(error))
        raise
    finally:
        if invocation.plan and reporter.server_lost:
            internals.close_prefect_client(reporter.client)


def _plan_in_flow(request: RunRequest, reporter: PrefectReporter) -> Plan:
    flow_run = reporter.flow_run
    # Retry in the UI repeats a flow run, which must use the data that its first attempt stored.
    leases = read_leases(Store.from_address(request.store))
    run_name = next((lease.run for lease in leases if lease.flow_run == str(flow_run.id)), request.run)
    plan = plan_run(replace(request, scheduled=bool(flow_run.deployment_id), run=run_name), reporter)
    if flow_run.run_count > 1:
        plan.keep_newer_than = plan.keep_newer_than or flow_run.start_time
    return plan
