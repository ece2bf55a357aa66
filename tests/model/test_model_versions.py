"""Provenance, kept versions and rollback, through the commands."""

import json
import os
import shutil
import signal
import sys
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import jlspcadl
from jlspcadl.cli.app import app
from jlspcadl.errors import InputError
from jlspcadl.model.versions import PREVIOUS, ModelVersions, copy_file

RELEASED_MODELS = sorted((Path(__file__).parent / "stored").glob("*.model"))


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def model_path(tmp_path):
    return shutil.copy(RELEASED_MODELS[0], tmp_path / "model")


@pytest.mark.parametrize("released", RELEASED_MODELS, ids=lambda path: path.stem)
def test_released_model_is_inspected_and_restored(released, glyph_model, tmp_path):
    path = shutil.copy(released, tmp_path / "model")
    fields = json.loads(run_command("inspect", path, "--json"))
    assert fields["classes"] == len(jlspcadl.load(released).classes_)
    assert fields["run"] is fields["created"] is fields["held_out_accuracy"] is None
    assert "run: not recorded" in run_command("inspect", path)
    jlspcadl.save(glyph_model, tmp_path / "new")
    run_command("publish", tmp_path / "new", "--out", path)
    assert path.read_bytes() == (tmp_path / "new").read_bytes()
    run_command("rollback", path)
    assert path.read_bytes() == released.read_bytes()


def test_inspect_shows_training_and_additions(glyph_model, glyphs, tmp_path):
    jlspcadl.save(glyph_model, path := tmp_path / "model")
    original = path.read_bytes()
    np.savez(tmp_path / "more.npz", X=glyphs[2][:5], y=[42] * 5)
    run_command("add", path, tmp_path / "more.npz", "--out", path)
    fields = json.loads(run_command("inspect", path, "--json"))
    assert (fields["samples"], fields["classes"], fields["version"]) == (900, 11, jlspcadl.__version__)
    assert fields["held_out_accuracy"] == pytest.approx(glyph_model.score(*glyphs[2:]), abs=0.02)
    [addition] = fields["additions"]
    assert (addition["samples"], addition["new_classes"]) == (5, [42])
    assert addition["created"] > fields["created"]
    run_command("rollback", path)
    assert path.read_bytes() == original


def test_rollback_returns_through_five_versions_and_skips_damaged_one(model_path):
    model_path.chmod(0o600)
    for source in RELEASED_MODELS[1:8]:
        run_command("publish", source, "--out", model_path)
    versions = ModelVersions(model_path).list_files(PREVIOUS)
    assert {file.stat().st_mode & 0o777 for file in (model_path, *versions)} == {0o600}
    versions[2].write_bytes(versions[2].read_bytes()[:-9])
    for index in 6, 5, 3, 2:
        run_command("rollback", model_path)
        assert model_path.read_bytes() == RELEASED_MODELS[index].read_bytes()
    with pytest.raises(InputError, match="no earlier version"):
        run_command("rollback", model_path)
    assert len(list(ModelVersions(model_path).directory.glob("*.model"))) == 3


def test_commands_replace_only_models_by_models(model_path, tmp_path):
    (notes := tmp_path / "notes").write_text("Not a model.")
    for arguments in (notes, "--out", model_path), (model_path, "--out", notes):
        with pytest.raises(InputError, match="not a model"):
            run_command("publish", *arguments)
    with pytest.raises(InputError, match="no earlier version"):
        run_command("rollback", model_path)
    assert sorted(tmp_path.iterdir()) == [model_path, notes]
    assert model_path.read_bytes() == RELEASED_MODELS[0].read_bytes()


def call_and_kill(function, call_index):
    """Run `function` in a fork that is killed at its nth file operation. Return whether it was killed."""
    if not (pid := os.fork()):
        indices = count()

        def kill_at_index(frame, event, callee):
            names = ("open", "write", "flush", "fsync", "replace", "unlink", "chmod", "mkdir")
            if event == "c_return" and callee.__name__ in names and next(indices) == call_index:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(kill_at_index)
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("action", ["publish", "rollback"])
def test_kill_at_any_step_leaves_whole_model_and_its_history(action, tmp_path):
    contents = [path.read_bytes() for path in RELEASED_MODELS[:4]]
    states = []
    for call_index in count():
        (directory := tmp_path / str(call_index)).mkdir()
        versions = ModelVersions(directory / "model")
        for source in RELEASED_MODELS[:3]:
            versions.publish(partial(copy_file, source))
        publish = partial(versions.publish, partial(copy_file, RELEASED_MODELS[3]))
        was_killed = call_and_kill(publish if action == "publish" else versions.roll_back, call_index)
        states.append(contents.index(versions.path.read_bytes()))
        for expected in reversed(contents[: states[-1]]):
            versions.roll_back()
            assert versions.path.read_bytes() == expected
        assert not list(directory.rglob("*.partial"))
        if not was_killed:
            break
    assert set(states[:-1]) == {2, 3 if action == "publish" else 1}
