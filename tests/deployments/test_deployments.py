import json
import re
import shutil
import signal
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import httpx
import numpy as np
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Cancelling, Scheduled

from jlspcadl.evaluation.results import open_run
from jlspcadl.evaluation.summary import summarize_run
from jlspcadl.flows.parameter_form import fill_nulls
from jlspcadl.flows.runtime.api import read_all_pages, read_for_flow_run
from jlspcadl.flows.runtime.password import get_server_password
from jlspcadl.store.commits import list_fit_attempts
from jlspcadl.store.files import Store
from jlspcadl.store.runs import read_manifests

DATA = "<b>strokes 1.npz"
# The parameters that the UI saves with a schedule, even if only its time was edited.
EDITED_SCHEDULE = dict.fromkeys(("settings", "seed", "reading", "workers", "scheduler", "memory_limit"))


def test_fill_nulls_schedule_overrides_only_non_null_fields():
    deployed = {"seed": 7, "folds": 3, "settings": {"tau": 0.2}, "reading": {"label": "kind", "sheet": "A"}}
    parameters = {"seed": 0, "folds": None, "settings": {"p": 9}, "reading": {"label": None, "sheet": "B"}}
    assert fill_nulls(parameters, deployed, nested=True) == {
        "seed": 0,
        "folds": 3,
        "settings": {"tau": 0.2, "p": 9},
        "reading": {"label": "kind", "sheet": "B"},
    }
    assert fill_nulls(parameters, deployed, nested=False) == parameters | {"folds": 3}


def read_artifacts_by_type(client, flow_run):
    artifacts = read_for_flow_run(client.read_artifacts, flow_run.id)
    assert len({item.type for item in artifacts}) == len(artifacts)
    return {item.type: item for item in artifacts}


def read_log(client, flow_run):
    logs = read_all_pages(client.read_logs, log_filter=LogFilter(flow_run_id={"any_": [flow_run.id]}))
    return "\n".join(log.message for log in logs)


def assert_ui_links_to_report(browser, ui, password, flow_run, download_directory, wait_until):
    page = f"{ui}/runs/flow-run/{flow_run.id}"
    link = f"{ui}/reports/{flow_run.id}"
    browser.visit(link, "Sign in to the Prefect UI")
    browser.send("Page.navigate", url=ui)
    browser.wait_for("document.querySelector('input[type=password]').focus() ?? true")
    browser.send("Input.insertText", text=password)
    browser.evaluate("document.querySelector('form').requestSubmit()")
    browser.wait_for("localStorage.getItem('prefect-password')")
    page_text = browser.visit(f"{ui}/deployments", "jlspcadl-rerun")
    assert "jlspcadl-train" in page_text and "jlspcadl-cross-validate" in page_text
    assert re.search(r"Complete: accuracy [\d.]+ ±", browser.visit(f"{page}?tab=Artifacts", "Complete:"))
    assert flow_run.name in browser.visit(page, "The report is at")
    browser.evaluate(f"""Object.assign(document.querySelector('a[href="{link}"]'), {{target: ''}}).click()""")
    for _ in "opened", "reloaded":
        assert browser.wait_for("document.querySelector('#class-table') && document.title").startswith(DATA)
        assert browser.evaluate("origin") == "null"
        browser.evaluate("document.body.replaceChildren(); location.reload()")
    browser.send("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(download_directory))
    browser.wait_for("""document.querySelector('a[href="scores.csv"]').click() ?? true""")
    wait_until((download_directory / "scores.csv").exists)
    assert (download_directory / "scores.csv").read_text().startswith("fold,accuracy")


def assert_only_reports_are_served(client, ui, password, flow_run, report):
    link = f"{ui}/reports/{flow_run.id}"
    with httpx.Client(trust_env=False) as http_client:

        def fetch_report():
            return http_client.get(
                link, params={"ticket": http_client.post(link, auth=tuple(password.split(":"))).text}
            )

        assert (served := fetch_report()).content == report.read_bytes()
        assert "class-table" not in http_client.get(served.url).text + http_client.get(link).text
        assert (
            http_client.post(link).status_code
            == http_client.post(link, auth=("jlspcadl", "wrong")).status_code
            == 401
        )
        assert http_client.get(link, headers={"Host": "elsewhere.invalid"}).status_code == 403
        client.update_flow_run_labels(flow_run.id, {"jlspcadl.run": f"../runs/{report.parent.name}"})
        assert fetch_report().status_code == 404
        client.update_flow_run_labels(flow_run.id, {"jlspcadl.run": report.parent.name})
        report.symlink_to(report.rename(report.with_name("other")))
        assert fetch_report().status_code == 404


def test_serve_full_lifecycle_recovers_and_serves_reports(
    start_program,
    strokes_file,
    make_stroke_images,
    tmp_path,
    store_path,
    get_stage_directory,
    lock_stage,
    reference_run,
    assert_matches_reference_run,
    open_browser,
    webhook_receiver,
):
    data = shutil.copy(strokes_file, tmp_path / DATA)
    environment = {
        # A separate database isolates it from the other tests' deployments.
        "PREFECT_HOME": tmp_path / "home",
        "PREFECT_SERVER_API_DEFAULT_LIMIT": 50,
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": 2,
        "JLSPCADL_WEBHOOK": webhook_receiver.url,
    }

    def start_serve(*arguments):
        program = start_program(
            "jlspcadl", "serve", DATA, "--folds", 3, "--workers", 1, *arguments, **environment
        )
        program.wait_until(lambda: "Serving" in program.stderr)
        return program

    serving = start_serve("--port", 0)
    ui, port = re.search(r"UI is at (http://127.0.0.1:(\d+))", serving.stderr).groups()
    ui_settings = httpx.get(f"{ui}/ui-settings", trust_env=False).json()
    assert (ui_settings["api_url"], ui_settings["auth"]) == ("/api", "BASIC")
    password_file = tmp_path / "home" / "jlspcadl-password"
    password = password_file.read_text().strip()

    with SyncPrefectClient(f"{ui}/api", auth_string=password) as client:
        assert f'PREFECT_API_AUTH_STRING="$(cat {password_file})"' in serving.stderr
        rerun = client.read_deployment_by_name("rerun/jlspcadl-rerun")
        assert "out" not in rerun.parameters
        deployment = client.read_deployment_by_name("cross-validate/jlspcadl-cross-validate")
        with pytest.raises(httpx.HTTPStatusError, match="folds"):
            client.create_flow_run_from_deployment(deployment.id, parameters={"folds": 1})

        def wait_for_final_state(flow_run):
            serving.wait_until(lambda: client.read_flow_run(flow_run.id).state.is_final())
            return client.read_flow_run(flow_run.id)

        def list_running_tasks(flow_run):
            return [
                item.name
                for item in read_for_flow_run(client.read_task_runs, flow_run.id)
                if item.state_type == "RUNNING"
            ]

        def start_blocked_run():
            flow_run = client.create_flow_run_from_deployment(deployment.id)
            serving.wait_until(lambda: "fold 1: holdout" in list_running_tasks(flow_run))
            return flow_run

        [example] = deployment.schedules
        assert not example.active
        client.update_deployment_schedule(deployment.id, example.id, True, CronSchedule(cron="0 3 29 2 *"))
        lock = lock_stage(1, "holdout")
        killed = start_blocked_run()
        serving.process.kill()
        killed_serving = serving
        serving = start_serve("--port", port, "--train-cron", "0 2 29 2 *")
        killed_serving.wait_for_exit(-signal.SIGKILL)
        assert client.read_flow_run(killed.id).state.is_crashed() and not list_running_tasks(killed)
        [alert] = serving.wait_until(lambda: webhook_receiver.payloads)
        assert (alert["state"], alert["url"]) == ("Crashed", f"{ui}/runs/flow-run/{killed.id}")
        assert alert["run"].startswith(DATA) and "Crashed: &lt;b&gt;strokes 1.npz" in alert["text"]
        for name, cron in (
            ("cross-validate/jlspcadl-cross-validate", "0 3 29 2 *"),
            ("train/jlspcadl-train", "0 2 29 2 *"),
        ):
            [schedule] = client.read_deployment_by_name(name).schedules
            assert (schedule.schedule.cron, schedule.active) == (cron, True)

        idle_processes = set(serving.get_process_tree())
        cancelled = start_blocked_run()
        client.set_flow_run_state(cancelled.id, Cancelling())
        assert wait_for_final_state(cancelled).state.is_cancelled()
        serving.wait_until(lambda: set(serving.get_process_tree()) <= idle_processes)
        assert not list_running_tasks(cancelled)
        lock.release()

        blocking_file = get_stage_directory(2, "evaluate")
        blocking_file.touch()
        failed = wait_for_final_state(
            client.create_flow_run_from_deployment(deployment.id, parameters=EDITED_SCHEDULE)
        )
        assert failed.parameters["workers"] == 1
        assert failed.state.is_failed() and "fold 2 failed at evaluate" in failed.state.message
        serving.wait_until(lambda: "choose Retry" in read_log(client, failed))
        assert read_log(client, failed).count("Traceback") == 1
        artifacts = read_artifacts_by_type(client, failed)
        assert 90 < artifacts["progress"].data < 100 and artifacts["table"].description.startswith(
            "Incomplete"
        )

        blocking_file.unlink()
        images, labels = make_stroke_images(seed=1)
        np.savez(data, X=images, y=labels)
        client.set_flow_run_state(failed.id, Scheduled(), force=True)  # Simulates Retry in the UI.
        assert wait_for_final_state(failed).state.is_completed()
        artifacts = read_artifacts_by_type(client, failed)
        assert artifacts["progress"].data == 100 and json.loads(artifacts["table"].data)[0]["fold"] == "mean"
        assert f"(/reports/{failed.id})" in artifacts["markdown"].data
        assert_matches_reference_run()
        store = Store.from_address(store_path)
        assert len(read_manifests(store)) == 1

        overlapping = [client.create_flow_run_from_deployment(deployment.id) for _ in range(2)]
        first, second = sorted(map(wait_for_final_state, overlapping), key=lambda run: run.start_time)
        assert (
            first.state.is_completed() and second.state.is_completed() and first.end_time <= second.start_time
        )
        assert {len(attempts) for attempts in list_fit_attempts(store).values()} == {1}
        old, new = (open_run(store_path, manifest.name) for manifest in read_manifests(store))
        assert (
            old.samples is None and summarize_run(old).fold_scores == summarize_run(reference_run).fold_scores
        )
        assert new.samples is not None and not summarize_run(new).missing_folds

        due_time = datetime.now(UTC) + timedelta(seconds=6)
        cron = CronSchedule(
            cron=f"{due_time.minute} {due_time.hour} {due_time.day} {due_time.month} * {due_time.second}"
        )
        form = DeploymentScheduleCreate(schedule=cron, parameters={"run": second.name})
        client.update_deployment(rerun.id, DeploymentUpdate(schedules=[form.model_dump(exclude_unset=True)]))
        started_filter = FlowRunFilter(deployment_id={"any_": [rerun.id]}, start_time={"is_null_": False})
        reused = wait_for_final_state(
            *serving.wait_until(lambda: client.read_flow_runs(flow_run_filter=started_filter))
        )
        assert reused.auto_scheduled and reused.state.is_completed()
        assert_ui_links_to_report(open_browser(), ui, password, reused, tmp_path, serving.wait_until)
        report = store_path / "runs" / new.manifest.name / "report.html"
        assert_only_reports_are_served(client, ui, password, second, report)

        training = client.create_flow_run_from_deployment(
            client.read_deployment_by_name("train/jlspcadl-train").id
        )
        serving.wait_until(lambda: len(read_manifests(store)) == 3)
        assert client.read_flow_run(training.id).state.is_running()
    assert [alert["state"] for alert in webhook_receiver.payloads] == ["Crashed", "Failed"]
    assert not any(secret in serving.stderr + serving.stdout for secret in (password, webhook_receiver.url))
    assert not any(password in line for line in serving.get_command_lines())
    serving.process.kill()
    serving.wait_for_exit(-signal.SIGKILL)
    assert not (tmp_path / "model.jlspcadl").exists()


def test_work_pool_file_deploys_and_worker_publishes_model(
    start_program, prefect_api, prefect_client, strokes_file, tmp_path, store_path
):
    environment = {
        "PREFECT_API_URL": prefect_api,
        "PREFECT_API_AUTH_STRING": get_server_password(),
        "JLSPCADL_SOURCE": strokes_file,
        "JLSPCADL_STORE": store_path,
        "JLSPCADL_MODEL": tmp_path / "model",
    }
    file = files("jlspcadl.deployments") / "prefect.yaml"
    start_program(
        "prefect", "work-pool", "create", "jlspcadl", "--type", "process", **environment
    ).wait_for_exit()
    start_program(
        "prefect", "--no-prompt", "deploy", "--all", "--prefect-file", file, **environment
    ).wait_for_exit()
    deployed = {
        name: prefect_client.read_deployment_by_name(f"{name}/pool-{name}")
        for name in ("cross-validate", "rerun", "train")
    }
    assert [item.global_concurrency_limit.limit for item in deployed.values()] == [1, 1, 1]
    training = deployed["train"]
    overrides = {"seed": 7, "settings": {"tau": 0.2}, "reading": {"transpose": True}}
    prefect_client.update_deployment(
        training.id, DeploymentUpdate(parameters=training.parameters | overrides)
    )
    flow_run = prefect_client.create_flow_run_from_deployment(training.id, parameters=EDITED_SCHEDULE)
    start_program(
        "prefect", "worker", "start", "--pool", "jlspcadl", "--run-once", **environment
    ).wait_for_exit()
    assert prefect_client.read_flow_run(flow_run.id).state.is_completed()
    assert (tmp_path / "model").exists()
    [manifest] = read_manifests(Store.from_address(store_path))
    [settings] = manifest.variants.values()
    assert (settings["random_state"], settings["tau"], manifest.reading["transpose"]) == (7, 0.2, True)
