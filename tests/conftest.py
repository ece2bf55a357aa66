"""Shared fixtures. They run the real CLI, Prefect, Dask and Zarr, isolated from the user's configuration."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock
from sklearn.datasets import load_digits

from jlspcadl import JLSPCADLClassifier
from jlspcadl.evaluation.results import open_run

WAIT_TIMEOUT_SECONDS = 300


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "DASK_", "AWS_", "FSSPEC_"))]:
        del os.environ[name]
    home = tempfile.mkdtemp(prefix="jlspcadl-prefect-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ.update(
        PREFECT_HOME=home,
        DO_NOT_TRACK="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"prefect_api", "start_program"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


def _wait_until(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "Timed out waiting for the condition."
        time.sleep(0.1)
    return result


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program:
    """An executable of this virtual environment, running in its own process group."""

    def __init__(self, arguments, directory, environment):
        self._stdout_path = Path(tempfile.mkstemp(dir=directory, suffix=".log")[1])
        self._stderr_path = Path(tempfile.mkstemp(dir=directory, suffix=".log")[1])
        with self._stdout_path.open("w") as stdout, self._stderr_path.open("w") as stderr:
            self.process = psutil.Popen(
                [Path(sys.executable).parent / arguments[0], *map(str, arguments[1:])],
                cwd=directory,
                env={name: str(value) for name, value in (os.environ | environment).items()},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self._process_tree = {self.process}

    stdout = property(lambda self: self._stdout_path.read_text())
    stderr = property(lambda self: self._stderr_path.read_text())
    json = property(lambda self: json.loads(self.stdout))

    def get_process_tree(self):
        """Return the live processes among the program and all descendants observed so far."""
        with suppress(psutil.NoSuchProcess):
            self._process_tree |= set(self.process.children(recursive=True))
        return [process for process in self._process_tree if _is_alive(process)]

    def get_command_lines(self):
        lines = []
        for process in self.get_process_tree():
            with suppress(psutil.NoSuchProcess):
                lines.append(" ".join(process.cmdline()))
        return lines

    def wait_until(self, condition):
        def check_condition():
            self.get_process_tree()
            has_exited = self.process.poll() is not None
            result = condition()
            assert result or not has_exited, self.stderr
            return result

        return _wait_until(check_condition)

    def wait_for_exit(self, status=0):
        """Assert the exit status, then wait for all descendant processes to exit."""
        self.wait_until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.stderr
        _wait_until(lambda: not self.get_process_tree())
        return self

    def stop(self):
        for process in self.get_process_tree():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def wait_until():
    return _wait_until


@pytest.fixture(scope="session")
def prefect_api():
    """The API URL of a shared Prefect server, which in-process flow calls also use."""
    from jlspcadl.flows.runtime.internals import flush_prefect_queues
    from jlspcadl.flows.runtime.server import use_server

    with use_server() as api:
        yield api
        flush_prefect_queues()


@pytest.fixture
def start_program(tmp_path):
    """Start a program, as in `start_program("dask", "worker", NAME=value)`. Teardown kills its processes."""
    programs = []

    def start_process(*arguments, directory=tmp_path, **environment):
        directory.mkdir(exist_ok=True)
        programs.append(Program(arguments, directory, environment))
        return programs[-1]

    yield start_process
    for program in programs:
        program.stop()


@pytest.fixture
def start_command(start_program, prefect_api):
    """Start `jlspcadl` in `tmp_path` on the shared server, as in `start_command("cv", path)`."""
    return partial(start_program, "jlspcadl", PREFECT_API_URL=prefect_api)


@pytest.fixture(scope="session")
def make_stroke_images():
    """A factory of small images, noisy enough that different models give different predictions."""

    def make_images(sizes=(24, 24, 24, 24), seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        images = rng.uniform(0, 200, (len(labels), 10, 10))
        images[np.arange(len(labels)), 1 + 2 * labels] += 50
        return images.astype(np.uint8), labels

    return make_images


@pytest.fixture(scope="session")
def strokes_file(tmp_path_factory, make_stroke_images):
    path = tmp_path_factory.mktemp("data") / "strokes.npz"
    images, labels = make_stroke_images()
    np.savez(path, X=images, y=labels)
    return path


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, strokes_file, prefect_api):
    """A failure-free three-fold run of `strokes_file` on one worker. Tests must not modify it."""
    from jlspcadl.flows.pipeline import cross_validate

    store = tmp_path_factory.mktemp("reference") / "store"
    return open_run(store, cross_validate(str(strokes_file), str(store), folds=3, workers=1)["run"])


@pytest.fixture
def store_path(tmp_path):
    """The default store of commands started in `tmp_path`."""
    return tmp_path / "jlspcadl-store"


@pytest.fixture
def get_stage_directory(reference_run, store_path):
    """Return the directory in `store_path` where a repeat of `reference_run` writes a fold's stage."""

    def get_directory(fold, stage):
        directory = store_path / "stages" / reference_run.read_record(fold).stages[stage]
        directory.parent.mkdir(parents=True, exist_ok=True)
        return directory

    return get_directory


@pytest.fixture
def lock_stage(get_stage_directory, store_path, reference_run):
    """Acquire the lock of a fold's stage, so that a run blocks there until `release` is called."""
    from jlspcadl.store.files import Store
    from jlspcadl.store.runs import read_fold

    class StageLock:
        def __init__(self, fold, stage):
            self._fold = fold
            self._stage = stage
            self._lock = FileLock(get_stage_directory(fold, stage) / "lock")
            self._lock.acquire()
            self.release = self._lock.release

        def is_stage_pending(self):
            record = read_fold(Store.from_address(store_path), reference_run.manifest, self._fold)
            return record.pending == self._stage

    return StageLock


@pytest.fixture
def compute_result_checksums():
    """Compute checksums that match for two runs only if their stages and predictions are bit-identical."""
    from jlspcadl.store.runs import MAIN_VARIANT

    def compute_checksums(run, variant=MAIN_VARIANT):
        outputs = [run.output(fold, "evaluate", variant) for fold in run.manifest.folds]
        names = "rows", "classes", "probabilities", "scores"
        return [(output.id, output.compute_checksum(*names)) for output in outputs]

    return compute_checksums


@pytest.fixture
def assert_matches_reference_run(reference_run, store_path, compute_result_checksums):
    """Assert that a store's results equal `reference_run`'s, and that only `refitted` was fitted twice."""
    from jlspcadl.store.commits import find_refitted_stages

    def check_store(store=store_path, refitted=()):
        run = open_run(store, reference_run.manifest.name)
        assert compute_result_checksums(run) == compute_result_checksums(reference_run)
        assert sorted(find_refitted_stages(run.store)) == sorted(refitted)

    return check_store


@pytest.fixture
def prefect_client(prefect_api):
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        yield client


@pytest.fixture(scope="session")
def read_store_flow_runs():
    """Read a store's flow runs, oldest first, as pairs of a flow run and its task states by name."""
    from prefect.client.schemas.filters import FlowRunFilter

    def read_flow_runs(client, store):
        runs = [run for run in client.read_flow_runs() if run.parameters.get("store") == str(store)]
        result = []
        for run in sorted(runs, key=lambda run: run.created):
            tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
            result.append((run, {task.name: task.state_type.value for task in tasks}))
        return result

    return read_flow_runs


@pytest.fixture(scope="session")
def glyphs():
    """Digits as 8-bit images: training images and labels, then test images and labels."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order] * 15).astype(np.uint8)
    labels = digits.target[order]
    return images[:900], labels[:900], images[900:], labels[900:]


@pytest.fixture(scope="session")
def glyph_model(glyphs):
    return JLSPCADLClassifier().fit(*glyphs[:2])


@pytest.fixture(scope="session")
def blobs():
    """A factory of shuffled Gaussian classes with the specified sizes."""

    def make_blobs(sizes, n_features, spread=2.0, seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        centers = spread * np.random.default_rng(99).normal(size=(len(sizes), n_features))
        return centers[labels] + rng.normal(size=(len(labels), n_features)), labels

    return make_blobs
