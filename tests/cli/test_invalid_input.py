"""Invalid input produces a one-line error and exit status 2, before a server starts or a file is written."""

import shlex
import subprocess
import sys

import numpy as np
import pytest

from jlspcadl.cli import launch, main
from jlspcadl.flows.runtime.server_process import ServerProcess
from jlspcadl.reading import ReadOptions

ROWS = np.random.default_rng(0).random((40, 6))
LABELS = np.arange(40) % 2


@pytest.fixture
def run_main(tmp_path, monkeypatch, capsys):
    def invoke_main(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["jlspcadl", *arguments])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code, capsys.readouterr()

    return invoke_main


@pytest.mark.parametrize(
    ("arrays", "arguments", "message"),
    [
        ({"X": np.where(ROWS > 0.99, np.nan, ROWS)}, "cv data.npz", "NaN"),
        ({"X": np.where(ROWS > 0.99, np.inf, ROWS)}, "cv data.npz", "infinite"),
        ({"y": LABELS * 0}, "cv data.npz", "class"),
        ({"X": ROWS[:0], "y": LABELS[:0]}, "cv data.npz", "no "),
        ({"y": LABELS[:39]}, "cv data.npz", "39"),
        ({}, "cv absent.npz", "absent.npz"),
        ({}, "cv data.npz --only-fold 11", "no fold 11"),
        ({}, "cv data.npz --folds 41", "--folds 41 exceeds its 40 samples"),
        ({}, "cv data.npz --own-test", "no test split"),
        ({}, "cv data.npz --preset best", "no preset"),
        ({}, "cv data.npz --set epsilon=7", "epsilon is 7"),
        ({}, "cv data.npz --config absent.toml", "cannot be read"),
        ({}, "cv data.npz --memory-limit 100MB", "of memory per worker"),
        ({}, "cv data.npz --memory-limit lots", "takes a size"),
        ({}, "cv data.npz --store data.npz", "cannot be read"),
        ({}, "cv data.npz --scheduler nonsense://", "No Dask scheduler"),
        ({}, "train data.npz --out absent/model", "cannot be written"),
        ({}, "train data.npz --out data.npz", "replace the training data"),
        ({}, "train data.npz --out jlspcadl-store", "belongs to the store"),
        ({}, "rerun cv-1", "no store"),
        ({}, "status", "no store"),
        ({}, "clean --store .", "no store"),
        ({}, "serve --cron @daily", "needs data"),
        ({}, "serve data.npz --cron often", "not a cron schedule"),
        ({}, "serve --webhook 127.0.0.1/token", "must be an http or https URL"),
    ],
)
def test_main_invalid_input_exits_2_with_single_line(
    run_main, tmp_path, monkeypatch, arrays, arguments, message
):
    np.savez(tmp_path / "data.npz", **{"X": ROWS, "y": LABELS} | arrays)
    monkeypatch.setattr(ServerProcess, "open", lambda *arguments: pytest.fail("The input was accepted."))
    monkeypatch.setattr(launch, "_LIBRARY_SETTINGS", {})  # These would silence logs that later tests read.
    status, captured = run_main(*arguments.split())
    assert status == 2 and captured.out == ""
    assert captured.err.count("\n") == 1 and message in captured.err
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


def test_format_command_parsed_again_returns_same_request(run_main, monkeypatch):
    from jlspcadl.runs.request import RunRequest

    reading = ReadOptions(
        label="$(a b)", image_shape=(4, 5), transpose=True, ignore=("x", "y"), first_index=0
    )
    settings = {"tau": 0.25, "features": "pixels", "duels": False}
    request = RunRequest(
        "cv", "/s t", "it's.csv", reading=reading, settings=settings, seed=0, folds=4, own_test=True
    )
    launched = []
    monkeypatch.setattr(
        launch, "launch_run", lambda kind, make_request, as_json: launched.append(make_request())
    )
    run_main(*shlex.split(request.format_command())[1:])
    assert launched == [request]


def test_cli_import_loads_no_heavy_library():
    script = "import sys, jlspcadl.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"prefect", "dask", "zarr", "sklearn", "numba", "scipy", "pandas", "numpy"} & set(loaded)
