"""`cv --repeats`, on real Prefect and Dask."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jlspcadl import JLSPCADLClassifier
from jlspcadl.cli.store_commands import show_status
from jlspcadl.errors import InputError
from jlspcadl.evaluation.history import read_history
from jlspcadl.evaluation.results import open_run
from jlspcadl.flows.pipeline import cross_validate, rerun
from jlspcadl.runs.planning import plan_run
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunRequest
from jlspcadl.store.commits import find_refitted_stages


def test_cross_validate_repeats_extend_unrepeated_run(
    reference_run, strokes_file, make_stroke_images, store_path, compute_result_checksums, capsys
):
    shutil.copytree(reference_run.store.address, store_path)
    partial = cross_validate(str(strokes_file), str(store_path), 3, [1, 5], workers=1, repeats=2)
    assert partial["missing_folds"] == [2, 3, 4, 6] and partial["accuracy_interval"] is None
    result = rerun(partial["run"], str(store_path), workers=1)
    assert [fold["repeat"] for fold in result["folds"]] == [1, 1, 1, 2, 2, 2]
    assert [fold["fold"] for fold in result["folds"] if not fold["reused"]] == [4, 6]
    run = open_run(store_path, result["run"])
    assert compute_result_checksums(run)[:3] == compute_result_checksums(reference_run)
    assert not find_refitted_stages(run.store) and "--repeats 2" in run.manifest.command

    directory = Path(result["report"]).parent
    predictions = pd.read_csv(directory / "predictions.csv")
    images, labels = make_stroke_images()
    second = predictions.query("repeat == 2").reset_index()
    assert second["label"].tolist() == labels.tolist() and len(predictions) == 2 * len(labels)
    is_test = (second["fold"] == 5).to_numpy()
    assert np.flatnonzero(is_test).tolist() == sorted(run.positions[run.get_test_rows(5)])
    expected = JLSPCADLClassifier().fit(images[~is_test], labels[~is_test]).predict(images[is_test])
    assert second["predicted"][is_test].tolist() == expected.tolist()
    assert pd.read_csv(directory / "scores.csv")["repeat"].tolist() == [1, 1, 1, 2, 2, 2]
    assert pd.read_csv(directory / "classes.csv")["samples"].sum() == len(labels)

    accuracies = (predictions["label"] == predictions["predicted"]).groupby(predictions["fold"]).mean()
    scale = np.sqrt(accuracies.var() * (1 / 6 + 32 / 64))
    low, high = np.clip(stats.t.interval(0.95, 5, accuracies.mean(), scale), 0, 1)
    assert result["accuracy_interval"] == pytest.approx([low, high])
    page = Path(result["report"]).read_text()
    assert f"{100 * low:.2f} to {100 * high:.2f}" in page and "2 repeats of 3 stratified folds" in page
    assert read_history(run.store, [run.manifest])[0].scores["accuracy"] == pytest.approx(accuracies.mean())
    show_status(result["run"], str(store_path))
    output = capsys.readouterr().out
    assert "6/6" in output and "repeat 2" in output


def test_plan_run_repeats_with_test_set_raises(tmp_path):
    with pytest.raises(InputError, match="--repeats needs random folds"):
        plan_run(RunRequest("cv", str(tmp_path), "digits", own_test=True, repeats=2), ProgressCallback())
