"""Prepares a deployment's run and reports its failure, since no terminal shows either."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect import get_run_logger
from prefect.context import get_run_context

from jlspcadl._core.parent_process import exit_with_owner
from jlspcadl.errors import InputError, RunFailedError
from jlspcadl.flows.parameter_form import fill_nulls, format_advice
from jlspcadl.flows.runtime import internals
from jlspcadl.store.failures import Failure, record_failure, remove_failure
from jlspcadl.store.files import Store

# A flow validates its own parameters, because an error in Prefect's validation would not be reported here.
FLOW_OPTIONS: dict[str, Any] = {"persist_result": False, "validate_parameters": False}
_OUTPUT_AND_INBOX_PATHS = ("store", "out", "inbox", "model", "labels")
# An open page polls the state every 5 s, and the log every 5 s only while the state it saw is Running.
# A run that a user started therefore stays Running for this long after it logs its error.
_UI_LOG_DELAY_SECONDS = 11


@contextmanager
def supervise_deployment_run(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the validated parameters of a deployment's run, and report an error in them or in the block."""
    exit_with_owner()
    context: Any = get_run_context()
    run = context.flow_run
    # The UI saves a schedule with null for each optional parameter, which would override the deployment.
    # Only a schedule's form starts blank, so in a manual run a cleared nested field is intentional.
    deployed = context.client.read_deployment(run.deployment_id).parameters
    filled = fill_nulls(run.parameters, deployed, run.auto_scheduled)
    subject = filled.get("data") or filled.get("inbox") or filled.get("run")
    name = f"{Path(str(subject)).name} {context.flow.name}"
    context.client.update_flow_run(run.id, name=name, parameters=filled)
    if run.run_count > 1:
        _update_store(filled, remove_failure, str(run.id))
    try:
        parameters = context.flow.validate_parameters(arguments | filled)
        for path in filter(None, map(parameters.get, _OUTPUT_AND_INBOX_PATHS)):
            if not _is_absolute(path):
                raise InputError(
                    f"{path}: a deployment may run in a temporary directory. Use an absolute path."
                )
        yield parameters
    except Exception as error:
        logger = get_run_logger()
        # The filter drops Prefect's copies of an expected error. Prefect logs the traceback of any other.
        logger.error("%s", error, exc_info=isinstance(error, internals.EXPECTED_ERRORS))
        if not isinstance(error, RunFailedError):  # That one has its own advice and its own record.
            logger.info("%s", format_advice(str(error), arguments | filled))
            failure = Failure(str(run.id), name, run.start_time.isoformat(), str(error))
            _update_store(filled, record_failure, failure)
        if not run.auto_scheduled:
            time.sleep(_UI_LOG_DELAY_SECONDS)
        raise


def _is_absolute(path: str) -> bool:
    return "://" in path or Path(path).expanduser().is_absolute()


def _update_store[T](parameters: dict[str, Any], update: Callable[[Store, T], None], value: T) -> None:
    open_store = Store.open_existing if "run" in parameters else Store.from_address
    with suppress(InputError, OSError):  # The store itself may be the cause.
        if _is_absolute(address := str(parameters.get("store"))):
            update(open_store(address), value)
