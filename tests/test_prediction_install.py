"""The prediction-only installation of docs/python.md, built in a new environment from the package index."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
STORED_DIRECTORY = ROOT / "tests" / "model" / "stored"

# One process runs every command, so the libraries are imported once.
PREDICT_SCRIPT = """
import shutil
import sys
from pathlib import Path
import numpy as np
import pandas as pd
import jlspcadl
from jlspcadl.cli.app import app

def run_command(*arguments):
    assert not app(list(map(str, arguments)), standalone_mode=False)

inputs = Path(sys.argv[1])
loaders = {".csv": pd.read_csv, ".npy": np.load, "": lambda directory: sorted(directory.iterdir())}
for data in sorted(inputs.glob("format-*")):
    model = Path(sys.argv[2], f"{data.stem}.model")
    run_command("predict", model, data, "--out", f"{data.stem}.csv", "--top-k", 2, "--unknown")
    labels = jlspcadl.load(model).predict(loaders[data.suffix](data))
    Path(f"{data.stem}.txt").write_text(str(labels.tolist()))
original = Path(sys.argv[2], "format-2-signal.model")
model = Path(shutil.copy(original, "model"))
run_command("add", model, inputs / "additions.npz", "--out", model)
run_command("predict", model, inputs / "format-2-signal.npy", "--out", "updated.csv")
run_command("inspect", model)
run_command("rollback", model)
assert model.read_bytes() == original.read_bytes()
"""


def create_environment(directory):
    """Create an empty environment, with a copy of the sources because pip builds in place."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    for name in PROJECT["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(
            ROOT / name, directory / "source" / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in "pyproject.toml", "constraints.txt", "README.md":
        shutil.copy(ROOT / name, directory / "source")


def run_pip_install(environment, arguments):
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    subprocess.run(
        [*pip, "install", "--no-compile", *arguments.split()], cwd=environment / "source", check=True
    )


def write_inputs(directory):
    """Write images, audio, signals and tables, each named after the stored model that accepts it."""

    def read_recorded(name):
        with np.load(STORED_DIRECTORY / f"{name}-answers.npz") as recorded:
            return dict(recorded)

    for name in "format-1-paper", "format-2-added", "format-2-sound":
        (directory / name).mkdir(parents=True)
        recorded = read_recorded(name)
        for index, image in enumerate(recorded.get("samples", ())):
            Image.fromarray(image).save(directory / name / f"{index:02}.png")
        for index, recording in enumerate(recorded.get("recordings", ())):
            soundfile.write(directory / name / f"{index}.wav", recording, 8000)
    signals = read_recorded("format-2-signal")
    np.save(directory / "format-2-signal.npy", signals["samples"])
    np.savez(directory / "additions.npz", X=signals["samples"][:3, :, ::-1], y=[7, 7, 7])
    table = pd.DataFrame(
        read_recorded("format-1-table")["samples"], columns=["length", "width", "depth", "mass"]
    )
    table.to_csv(directory / "format-1-table.csv", index=False)
    columns = read_recorded("format-2-table")
    table = pd.DataFrame({name: columns[name] for name in ("size", "colour", "day")})
    table.assign(wait=columns["wait"].astype(float)).to_csv(directory / "format-2-table.csv", index=False)


def read_outputs(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.suffix in (".csv", ".txt")}


@pytest.mark.slow
def test_prediction_install_matches_full_install_and_reports_missing_libraries(tmp_path, start_program):
    # One test, because each xdist worker would build its own environment for a shared fixture.
    write_inputs(inputs := tmp_path / "inputs")
    arguments = ("-I", "-c", PREDICT_SCRIPT, inputs, STORED_DIRECTORY)
    reference = start_program("python", *arguments, directory=tmp_path / "expected")
    create_environment(environment := tmp_path / "environment")
    command = environment / "bin" / "jlspcadl"

    def assert_missing_requirement(requirement, *arguments):
        [line] = start_program(command, *arguments).wait_for_exit(1).stderr.splitlines()
        assert f"`pip install -c constraints.txt {requirement}`" in line

    def make_predict_arguments(data):
        return "predict", STORED_DIRECTORY / f"{Path(data).stem}.model", inputs / data

    run_pip_install(environment, "-c constraints.txt --group predict-no-tables")
    run_pip_install(environment, "--no-deps .")
    reference.wait_for_exit()
    expected = read_outputs(tmp_path / "expected")
    assert len(expected) == 2 * len(list(inputs.glob("format-*"))) + 1
    assert "predict" in start_program(command, "--help").wait_for_exit().stdout
    for data in "format-2-added", "format-2-sound":
        program = start_program(command, *make_predict_arguments(data), "--top-k", 2, "--unknown")
        assert program.wait_for_exit().stdout == expected[f"{data}.csv"]
    assert_missing_requirement("pyarrow", *make_predict_arguments("format-2-table.csv"))

    run_pip_install(environment, "-c constraints.txt --group predict")
    [packages] = environment.glob("lib/*/site-packages")
    assert not {"prefect", "dask", "distributed"} & {path.name for path in packages.iterdir()}
    start_program(environment / "bin" / "python", *arguments, directory=tmp_path / "actual").wait_for_exit()
    assert read_outputs(tmp_path / "actual") == expected
    (inputs / "format-1.h5").write_text("The suffix selects the reader.")
    assert_missing_requirement("h5py", *make_predict_arguments("format-1.h5"))
    assert_missing_requirement(".", "train", inputs / "additions.npz", "--out", "model")
