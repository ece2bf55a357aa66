import numpy as np
import pytest
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

import jlspcadl
from jlspcadl.errors import InputError
from jlspcadl.evaluation.results import open_run
from jlspcadl.flows.pipeline import cross_validate, rerun, train
from jlspcadl.store.commits import list_fit_attempts
from jlspcadl.store.files import Store
from jlspcadl.tasks.results import publish_model


def assert_model_equals_estimator(path, images, labels, **settings):
    expected = jlspcadl.JLSPCADLClassifier(random_state=0, **settings).fit(images, labels.astype(str))
    model = jlspcadl.load(path)
    np.testing.assert_array_equal(model.classes_, expected.classes_)
    np.testing.assert_array_equal(
        model.predict_proba(images[::-1] // 2), expected.predict_proba(images[::-1] // 2)
    )


def test_train_model_equals_estimator_and_rerun_republishes_it(
    start_command, make_stroke_images, tmp_path, store_path, prefect_client, read_store_flow_runs
):
    images, labels = make_stroke_images()
    for name, rows in ("first", slice(95)), ("second", slice(95, None)):
        np.savez(tmp_path / name, X=images[rows], y=labels[rows])
    result = (
        start_command("train", "first.npz", "second.npz", "--out", "model", "--json").wait_for_exit().json
    )
    assert result["model"] == str(tmp_path / "model") and not result["reused"]
    fit_attempts = list_fit_attempts(Store.from_address(store_path))
    (tmp_path / "model").unlink()
    assert rerun(result["run"], str(store_path))["reused"]
    assert list_fit_attempts(Store.from_address(store_path)) == fit_attempts
    assert_model_equals_estimator(tmp_path / "model", images, labels)

    path = tmp_path / "model"
    run = (result["run"], str(store_path))
    assert rerun(*run)["model"] == str(path)  # The run's own model does not count as newer.
    original_bytes = path.read_bytes()
    jlspcadl.save(jlspcadl.JLSPCADLClassifier().fit(*make_stroke_images(seed=1)), path)
    newer_bytes = path.read_bytes()
    with pytest.raises(InputError, match="newer than run"):
        rerun(*run)
    first_flow_run = read_store_flow_runs(prefect_client, store_path)[0][0]
    prefect_client.set_flow_run_state(
        first_flow_run.id, Scheduled(), force=True
    )  # Simulates Retry in the UI.
    with pytest.raises(InputError, match="newer than run"):
        run_flow(train, prefect_client.read_flow_run(first_flow_run.id), first_flow_run.parameters)
    assert path.read_bytes() == newer_bytes
    start_command("rerun", result["run"], "--out", "model").wait_for_exit()
    assert path.read_bytes() == original_bytes

    path.write_text("A label file written during the run.")
    with pytest.raises(InputError, match="not a model"):
        publish_model.fn(str(store_path), open_run(store_path, result["run"]).manifest)


def test_train_two_workers_equals_estimator_and_excludes_test_rows(
    prefect_api, make_stroke_images, tmp_path, store_path
):
    images, labels = make_stroke_images((700,) * 4)
    np.savez(tmp_path / "data.npz", X=images, y=labels, is_test=np.arange(2800) >= 2600)
    train(str(tmp_path / "data.npz"), str(tmp_path / "model"), str(store_path), workers=2)
    assert_model_equals_estimator(tmp_path / "model", images[:2600], labels[:2600])


def test_cross_validate_variable_length_signals_scores_longer_test_signals(tmp_path, store_path, prefect_api):
    rng = np.random.default_rng(0)
    for name, max_length in ("TRAIN", 60), ("TEST", 90):
        waves = [np.sin(np.arange(rng.integers(40, max_length)) / (2 + row % 2) + row) for row in range(30)]
        rows = ("\t".join(map(str, [row % 2, *wave])) for row, wave in enumerate(waves))
        (tmp_path / f"Sines_{name}.tsv").write_text("\n".join(rows))
    files = [str(tmp_path / f"Sines_{name}.tsv") for name in ("TRAIN", "TEST")]
    result = cross_validate(files[0], str(store_path), test=files[1], workers=1)
    assert result["accuracy"]["mean"] == 1
    assert "signals of" in (store_path / "runs" / result["run"] / "report.html").read_text()


def test_train_early_exit_model_equals_estimator(start_command, make_stroke_images, tmp_path):
    images, labels = make_stroke_images()
    np.savez(tmp_path / "data", X=images, y=labels)
    start_command(
        "train", "data.npz", "--out", "model", "--set", "first_pass=true", "--workers", 2
    ).wait_for_exit()
    assert jlspcadl.load(tmp_path / "model").first_pass_
    assert_model_equals_estimator(tmp_path / "model", images, labels, first_pass=True)


def test_train_shifted_corrections_improve_accuracy(prefect_api, blobs, tmp_path, store_path):
    offset = 1.2 * np.random.default_rng(5).normal(size=30)
    (X, y), (rows, labels), (queries, query_labels) = (blobs([15] * 40, 30, 1.0, seed) for seed in range(3))
    np.savez(tmp_path / "data.npz", X=X, y=y)
    np.savez(tmp_path / "corrections.npz", X=rows[:20] + offset, y=labels[:20])
    paths = [str(tmp_path / name) for name in ("data.npz", "model", "jlspcadl-store")]
    train(*paths, more_data=[str(tmp_path / "corrections.npz")])
    uncorrected = jlspcadl.JLSPCADLClassifier().fit(X, y).score(queries + offset, query_labels)
    assert (
        jlspcadl.load(tmp_path / "model").score(queries + offset, query_labels.astype(str))
        > uncorrected + 0.04
    )
