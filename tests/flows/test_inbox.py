import csv
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from prefect.client.orchestration import SyncPrefectClient
from typer.testing import CliRunner

import jlspcadl
from jlspcadl.batch_prediction.inbox import scan_inbox
from jlspcadl.batch_prediction.ledger import Ledger
from jlspcadl.cli.app import app
from jlspcadl.errors import InputError
from jlspcadl.flows.inbox import predict
from jlspcadl.flows.runtime.api import read_for_flow_run


@pytest.fixture
def model(tmp_path, glyph_model):
    jlspcadl.save(glyph_model, tmp_path / "model.jlspcadl")
    return tmp_path / "model.jlspcadl"


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def read_rows(*tables):
    return [row for table in tables for row in csv.DictReader(Path(table).read_text().splitlines())]


def read_published_rows(inbox):
    return read_rows(*sorted(Path(f"{inbox}-labels").glob("2*.csv")))


def get_predictions(rows):
    return [(row["label"], row["confidence"]) for row in rows]


def predict_with_cli(model, source):
    out = model.with_name("expected.csv")
    CliRunner().invoke(app, ["predict", str(model), str(source), "--out", str(out)], catch_exceptions=False)
    return read_rows(out)


def test_predict_mixed_inbox_processes_each_file_once_across_runs(prefect_client, inbox, model, glyphs):
    def run_flow(model=model, quiet_seconds=0):
        return predict(str(inbox), str(model), quiet_seconds=quiet_seconds)

    images = glyphs[2]
    error_file = Path(f"{inbox}-labels") / "unreadable.csv"
    assert run_flow(inbox / "no model is needed")["tables"] == []
    assert [path.name for path in error_file.parent.iterdir()] == [".jlspcadl"]

    (inbox / "day 1").mkdir()
    non_utf8_name = os.fsdecode(b"=caf\xe9.png")
    for name, image in (
        ("day 1/a.png", images[0]),
        (non_utf8_name, images[1]),
        ("z.png", 255 * np.eye(8, dtype="u1")),
    ):
        Image.fromarray(image).save(inbox / name)
    np.save(inbox / "many.npy", images[:50])
    for name in "broken.png", "notes.docx", "upload.png.part", ".hidden.png":
        (inbox / name).write_bytes(b"\x89PNG and no more")
    assert run_flow(quiet_seconds=600)["waiting"] == 6
    initial_snapshots = scan_inbox(inbox)
    with pytest.raises(InputError, match="no such model"):
        run_flow(inbox / "none")
    with (inbox / "slow.csv").open("w") as slow:
        np.savetxt(slow, images[:3].reshape(3, -1), "%d", ",", header=",".join(f"p{n}" for n in range(64)))
        slow.flush()
        first = run_flow()
    assert [first[name] for name in ("files", "samples", "waiting", "unreadable")] == [4, 53, 1, 2]
    assert scan_inbox(inbox)[:-2] == initial_snapshots[:-1]
    rows = {row["id"]: row for row in read_rows(*first["tables"])}
    assert list(rows) == ["'=caf\\xe9.png", "day 1/a.png", *(f"many.npy/{n}" for n in range(1, 51)), "z.png"]
    assert get_predictions(rows.values())[2:52] == get_predictions(
        predict_with_cli(model, inbox / "many.npy")
    )
    reviews = [row["review"] for row in rows.values()]
    assert (first["unknown"], first["doubtful"]) == (reviews.count("unknown"), reviews.count("doubtful"))
    assert rows["z.png"]["review"] == "unknown"
    assert [row["file"] for row in read_rows(error_file)] == ["broken.png", "notes.docx"]
    runs = {
        run.name: run for run in prefect_client.read_flow_runs() if run.parameters.get("inbox") == str(inbox)
    }
    name = f"inbox: 4 files, 53 samples, {first['unknown']} unknown, "
    [flow_run] = [run for run in runs.values() if run.name.startswith(name)]
    assert flow_run.name.endswith("1 waiting, 2 unreadable") and {
        "inbox: no new files",
        "inbox: 6 waiting",
    } < set(runs)
    artifacts = {item.key: item for item in read_for_flow_run(prefect_client.read_artifacts, flow_run.id)}
    assert f"53 samples of 4 files: {first['unknown'] / 53:.1%} unknown" in artifacts["inbox"].description
    assert json.loads(artifacts["inbox-labels"].data)[1:] == list(rows.values())[1:]
    assert json.loads(artifacts["inbox-unreadable"].data) == read_rows(error_file)

    Path(first["tables"][0]).unlink()  # A consumer may delete the output files.
    Image.fromarray(images[2]).save(inbox / "broken.png")
    (inbox / "notes.docx").unlink()
    jlspcadl.save(jlspcadl.JLSPCADLClassifier().fit(images[:60], ["odd", "even"] * 30), model)
    assert run_flow()["unreadable"] == 0 and not error_file.exists()
    assert [row["id"] for row in read_published_rows(inbox)] == [
        "broken.png",
        *(f"slow.csv/{n}" for n in (1, 2, 3)),
    ]
    assert {row["label"] for row in read_published_rows(inbox)} <= {"odd", "even"}
    assert run_flow()["tables"] == []
    with pytest.raises(InputError, match="read as samples"):
        predict(str(inbox), str(model), str(inbox / "labels"))


def test_ledger_after_crash_publishes_only_recorded_batch(inbox, tmp_path):
    for name in "ab":
        (inbox / name).touch()
    ledger = Ledger(tmp_path / "labels", "model")
    first, second = scan_inbox(inbox)
    with ledger.hold_lock(print):
        (recorded := ledger.make_staged_path()).write_text("a")
        # Undo the rename, to simulate a crash just before it.
        ledger.commit_batch(recorded, {first: None}, {}).rename(recorded)
        ledger.make_staged_path().write_text("b")
    with ledger.hold_lock(print):
        assert ledger.select_new_files(inbox, [first, second]) == [second]
    assert [path.read_text() for path in ledger.output_directory.rglob("*.csv")] == ["a"]
    assert (ledger.output_directory / recorded.name).exists()


def test_predict_large_inbox_after_kill_and_concurrent_runs_writes_each_row_once(
    start_program, prefect_api, inbox, model, glyphs
):
    images = np.tile(glyphs[2], (11, 1, 1))
    (inbox / "scans").mkdir()
    for number, image in enumerate(images[:2100]):
        Image.fromarray(image).save(inbox / "scans" / f"{number}.png")
    (inbox / "scans" / "2100.png").write_text("broken")
    large = images.repeat(2, axis=1).repeat(2, axis=2).astype(float)
    np.save(inbox / "large.npy", large)
    large[-1, -1, -1] = np.nan
    np.save(inbox / "with_nan.npy", large)
    call = f"predict({str(inbox)!r}, {str(model)!r}, quiet_seconds=0, workers=2)"

    def start_flow():
        code = f"from jlspcadl.flows.inbox import predict; {call}"
        return start_program("python", "-c", code, PREFECT_API_URL=prefect_api)

    killed = start_flow()
    killed.wait_until(lambda: any(path.stat().st_size for path in inbox.parent.rglob("drafts/*.partial")))
    killed.process.kill()
    killed.wait_for_exit(-signal.SIGKILL)
    assert not read_published_rows(inbox)

    other = start_flow()
    other.wait_until(lambda: "Running on 2 local worker(s)" in other.stderr)
    assert predict(str(inbox), str(model), quiet_seconds=0)["files"] == 0
    other.wait_for_exit()
    expected = predict_with_cli(model, inbox / "large.npy")
    (inbox / "scans" / "2100.png").unlink()
    expected += predict_with_cli(model, inbox / "scans")
    assert [row["id"].partition("/")[2] for row in read_published_rows(inbox)] == [
        row["id"] for row in expected
    ]
    assert get_predictions(read_published_rows(inbox)) == get_predictions(expected)
    errors = read_rows(Path(f"{inbox}-labels") / "unreadable.csv")
    assert [row["file"] for row in errors] == ["scans/2100.png", "with_nan.npy"]
    assert "NaN" in errors[1]["fault"]
    assert not list(inbox.parent.rglob("drafts/*"))


def test_serve_inbox_schedule_writes_predictions(start_program, inbox, model, glyphs, tmp_path):
    Image.fromarray(glyphs[2][0]).save(tmp_path / "a.png")
    shutil.copy(tmp_path / "a.png", inbox)
    # The sixth cron field is the seconds.
    arguments = ("serve", "--predict", "inbox", "--predict-cron", "* * * * * */5", "--port", 0)
    serving = start_program("jlspcadl", *arguments, PREFECT_HOME=tmp_path / "home")
    [row] = serving.wait_until(lambda: read_published_rows(inbox))
    assert (row["id"], row["label"]) == ("a.png", str(glyphs[3][0]))
    ui = re.search(r"UI is at (http://127.0.0.1:\d+)", serving.stderr)[1]
    password = (tmp_path / "home" / "jlspcadl-password").read_text().strip()
    with SyncPrefectClient(f"{ui}/api", auth_string=password) as client:
        [artifact, *_] = serving.wait_until(client.read_artifacts)
        assert client.read_flow_run(artifact.flow_run_id).auto_scheduled
        # With no DATA, the train deployment cannot overwrite --out.
        assert "data" not in client.read_deployment_by_name("train/jlspcadl-train").parameters


def test_predict_replaced_file_is_reprocessed_but_touched_file_is_not(prefect_api, inbox, model, glyphs):
    def write_image(index):
        np.save(path, glyphs[2][index : index + 1])
        os.utime(path, ns=(0, 0))

    def label_inbox():
        return predict(str(inbox), str(model), quiet_seconds=0)["files"]

    path = inbox / "scan.npy"
    write_image(0)
    assert label_inbox() == 1
    path.chmod(0o600)
    assert label_inbox() == 0
    write_image(1)
    assert (label_inbox(), label_inbox()) == (1, 0)
    assert [row["label"] for row in read_published_rows(inbox)] == list(map(str, glyphs[3][:2]))
