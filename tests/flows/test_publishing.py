"""The promotion check in the train flow."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import jlspcadl
from jlspcadl.cli.app import app
from jlspcadl.errors import InputError, ModelRejectedError
from jlspcadl.flows.pipeline import rerun, train
from jlspcadl.runs.planning import plan_run
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunRequest

STORED = Path(__file__).parents[1] / "model" / "stored"


def save_data(path, X, y, **arrays):
    np.savez(path, X=X, y=y, **arrays)
    return f"{path}.npz"


def test_validation_rejects_worse_model_until_it_is_published(prefect_api, blobs, tmp_path, store_path):
    X, y = blobs([120] * 3, 6)
    jlspcadl.save(jlspcadl.JLSPCADLClassifier().fit(X[:200], y[:200]), path := tmp_path / "model")
    original = path.read_bytes()
    # Consistently swapped labels have a high held-out accuracy, so only a validation set reveals them.
    data = save_data(tmp_path / "swapped", X[:200], np.array([1, 0, 2])[y[:200]])
    validation = save_data(tmp_path / "validation", X[200:], y[200:])
    with pytest.raises(
        ModelRejectedError, match=r"validation set: 3\d.\d% .* missing: '[01]', '[01]'\."
    ) as raised:
        train(data, str(path), str(store_path), validation=validation, workers=1)
    [run] = (store_path / "runs").iterdir()
    with pytest.raises(ModelRejectedError):
        rerun(run.name, str(store_path))
    assert path.read_bytes() == original
    command = shlex.split(str(raised.value).partition("anyway: jlspcadl")[2])
    CliRunner().invoke(app, command, catch_exceptions=False)
    assert jlspcadl.load(path).model_.provenance.run == run.name
    assert train(data, str(path), str(store_path), validation=validation)["outcome"] == "unchanged"

    CliRunner().invoke(app, ["rollback", str(path)], catch_exceptions=False)
    with pytest.raises(ModelRejectedError, match="was rolled back"):
        train(data, str(path), str(store_path), promotion="check")
    assert path.read_bytes() == original
    assert (
        train(data, str(path), str(store_path), validation=validation, promotion="force")["outcome"]
        == "published"
    )


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["format-1-table", "format-2-cropped"])
def test_released_model_is_replaced_only_by_consistent_labels(name, prefect_api, tmp_path, store_path):
    path = shutil.copy(STORED / f"{name}.model", tmp_path / "model")
    rng = np.random.default_rng(0)
    samples = np.load(STORED / f"{name}-answers.npz")["samples"]
    X = samples[rng.integers(len(samples), size=150)]
    X = (X + rng.normal(0, 0.02 * X.std(), X.shape).clip(0)).astype(X.dtype)
    y = jlspcadl.load(path).predict(X)
    options = {"promotion": "check", "workers": 1, "settings": {"group_duplicates": False}}
    with pytest.raises(ModelRejectedError, match="clearly worse"):
        train(save_data(tmp_path / "bad", X, rng.permutation(y)), str(path), str(store_path), **options)
    assert (
        train(save_data(tmp_path / "good", X, y), str(path), str(store_path), **options)["outcome"]
        == "published"
    )


def test_overlapping_validation_set_is_refused_before_training(blobs, tmp_path, store_path):
    X, y = blobs([40] * 3, 6)

    def plan_training(data, validation):
        request = RunRequest(
            "train", str(store_path), data, out=str(tmp_path / "model"), validation=validation
        )
        return plan_run(request, ProgressCallback())

    data = save_data(tmp_path / "data", X[:80], y[:80])
    with pytest.raises(InputError, match="overlaps the training data: 2 of its 42 samples"):
        plan_training(data, save_data(tmp_path / "validation", X[78:], y[78:]))
    with pytest.raises(InputError, match="80 of its 80"):
        plan_training(data, data)
    split_data = save_data(tmp_path / "split", X, y, is_test=np.arange(120) >= 80)
    assert plan_training(split_data, split_data).manifest.checks_promotion
