import json
import shutil
from uuid import uuid4

import pytest
from prefect.client.schemas.objects import StateType
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ParameterTypeError
from prefect.flow_engine import run_flow
from prefect.states import Scheduled
from prefect.types.entrypoint import EntrypointType
from typer.testing import CliRunner

from jlspcadl.cli.app import app
from jlspcadl.errors import InputError, ModelRejectedError
from jlspcadl.flows import deployment_runs
from jlspcadl.flows.definition import define_run_flow
from jlspcadl.flows.parameter_form import find_form_fields
from jlspcadl.flows.pipeline import cross_validate
from jlspcadl.runs.request import RUN_KINDS
from jlspcadl.store.failures import MAX_FAILURES, Failure, read_failures, record_failure
from jlspcadl.store.files import Store

REJECTION = "The candidate scores 45% and the current model 95%."


@define_run_flow(RUN_KINDS["train"])
def reject_model(run):
    raise ModelRejectedError(REJECTION)


@pytest.fixture(autouse=True)
def disable_ui_log_delay(monkeypatch):
    monkeypatch.setattr(deployment_runs, "_UI_LOG_DELAY_SECONDS", 0)


def create_deployment_run(client, flow, parameters):
    deployment = RunnerDeployment.from_flow(flow, "final-states", entrypoint_type=EntrypointType.MODULE_PATH)
    return client.create_flow_run_from_deployment(deployment.apply(), parameters=parameters)


def test_rejected_model_sets_rejected_state_and_raises(
    prefect_client, read_store_flow_runs, strokes_file, store_path, tmp_path, caplog
):
    with pytest.raises(ModelRejectedError, match=REJECTION):
        reject_model(str(strokes_file), str(tmp_path / "model"), str(store_path))
    [(flow_run, _)] = read_store_flow_runs(prefect_client, store_path)
    state = flow_run.state
    assert (state.type, state.name, state.message) == (StateType.FAILED, "Rejected", REJECTION)
    assert caplog.messages.count(REJECTION) == 1 and not any(record.exc_info for record in caplog.records)


@pytest.mark.parametrize(
    ("overrides", "error_type", "cause", "field"),
    [
        ({"folds": 500}, InputError, "exceeds its 96 samples", "folds"),
        ({"settings": {"tau": -1}}, InputError, "tau", "settings"),
        ({"reading": {"decimal": "x"}}, ParameterTypeError, "--decimal must be", "reading > Decimal"),
    ],
)
def test_deployment_run_invalid_parameter_is_named_explained_and_listed(
    prefect_client, strokes_file, store_path, caplog, overrides, error_type, cause, field
):
    parameters = {"data": str(strokes_file), "store": str(store_path)} | overrides
    flow_run = create_deployment_run(prefect_client, cross_validate, parameters)
    with pytest.raises(error_type, match=cause) as raised:
        run_flow(cross_validate, flow_run)
    flow_run = prefect_client.read_flow_run(flow_run.id)
    assert flow_run.state.is_failed() and flow_run.name == "strokes.npz cross-validate"
    assert caplog.messages.count(str(raised.value)) == 1 and "Traceback" not in caplog.text
    assert f"To change `{field}`, choose 'Copy to new run'" in caplog.text
    arguments = ["status", "--store", str(store_path)]
    assert cause in CliRunner().invoke(app, arguments).stdout
    [failure] = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["failures"]
    assert (failure["name"], failure["cause"]) == (flow_run.name, str(raised.value))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/data/a.csv: no such file.", ["data"]),
        ("/data/b.csv: no such file.", ["more_data"]),
        ("/data/a.csv: pass --image-shape or --label.", ["reading > Label", "reading > Image Shape"]),
        ("The default solver did not converge.", []),
    ],
)
def test_find_form_fields_prefers_flags_to_values(message, expected):
    parameters = {"data": "/data/a.csv", "more_data": ["/data/b.csv"], "preset": "default", "reading": None}
    assert find_form_fields(message, parameters) == expected


def test_deployment_run_retry_after_fixing_file_clears_failure(
    prefect_client, strokes_file, store_path, tmp_path
):
    data = tmp_path / "data.npz"
    parameters = {"data": str(data), "out": str(tmp_path / "model"), "store": str(store_path)}
    flow_run = create_deployment_run(prefect_client, reject_model, parameters)
    with pytest.raises(InputError):
        run_flow(reject_model, flow_run)
    assert len(read_failures(store := Store.from_address(store_path))) == 1
    shutil.copy(strokes_file, data)
    prefect_client.set_flow_run_state(flow_run.id, Scheduled(), force=True)  # Simulates Retry in the UI.
    with pytest.raises(ModelRejectedError):
        run_flow(reject_model, prefect_client.read_flow_run(flow_run.id))
    assert not read_failures(store)


def test_record_failure_keeps_only_newest_records(store_path):
    store = Store.from_address(store_path)
    failures = [Failure(str(uuid4()), "a.csv train", f"2027-01-{day:02}", "No file.") for day in range(1, 14)]
    for failure in failures:
        record_failure(store, failure)
    assert read_failures(store) == failures[-MAX_FAILURES:]
