"""Users' classifiers and transformers in the flows, on real Prefect and Dask."""

import pickle
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from jlspcadl import JLSPCADLClassifier, Standardizer, load, save
from jlspcadl.errors import InputError
from jlspcadl.evaluation.history import read_history
from jlspcadl.evaluation.results import open_run
from jlspcadl.flows.pipeline import cross_validate, rerun
from jlspcadl.flows.studies import compare
from jlspcadl.model.file import read_model, write_model
from jlspcadl.report import frames
from jlspcadl.report.files import build_report_files
from jlspcadl.runs.config import read_overrides
from jlspcadl.runs.planning import plan_run
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunRequest
from jlspcadl.store.runs import write_manifest
from jlspcadl.store.status import describe_run

PCA_SPEC = "sklearn.decomposition:PCA(n_components=5)"


def test_compare_custom_classifier_matches_scikit_learn(
    reference_run, strokes_file, make_stroke_images, store_path
):
    shutil.copytree(reference_run.store.address, store_path)
    forests = [f"sklearn.ensemble:RandomForestClassifier(max_depth=3, n_estimators={n})" for n in (3, 9)]
    infeasible = "sklearn.neighbors:KNeighborsClassifier(n_neighbors=500)"
    methods = [",".join([*forests, infeasible])]
    result = compare(str(strokes_file), str(store_path), methods, folds=3, workers=1)
    assert [method["method"] for method in result["methods"]] == [*forests, infeasible]
    assert "n_neighbors = 500" in result["methods"][2]["problem"]
    assert forests[1] in Path(result["report"]).read_text()

    run = open_run(store_path, result["run"])
    images, labels = make_stroke_images()
    model = reference_run.model(2)
    features = model.image_features(images)
    train_indices = run.positions[run.get_training_rows(2)]
    rows = Standardizer(model.scaling_).fit(features[train_indices]).transform(features)
    for name, tree_count in zip(forests, (3, 9), strict=True):
        forest = RandomForestClassifier(tree_count, max_depth=3, random_state=0)
        expected = forest.fit(rows[train_indices], labels[train_indices]).predict(rows)
        predictions = frames.predictions(run, name).query("fold == 2")
        assert predictions["predicted"].astype(int).tolist() == expected[predictions.index].tolist()
    [entry] = read_history(run.store, [run.manifest])
    assert entry.scores["accuracy"] == pytest.approx(result["methods"][0]["accuracy"]["mean"])


def test_cross_validate_custom_projection_matches_estimator(
    prefect_api, strokes_file, make_stroke_images, store_path, monkeypatch
):
    settings = {"projection": make_pipeline(MaxAbsScaler(), PCA(5)), "first_pass": True, "features": "pixels"}
    arguments = str(strokes_file), str(store_path)
    result = cross_validate(*arguments, folds=2, settings=settings, workers=1)
    run = open_run(store_path, result["run"])
    images, labels = make_stroke_images()
    train_indices = np.sort(run.positions[run.get_training_rows(2)])
    expected = JLSPCADLClassifier(**settings).fit(images[train_indices], labels[train_indices])
    assert run.model(2).n_components_ == 5
    np.testing.assert_allclose(run.model(2).predict_proba(images), expected.predict_proba(images), atol=1e-4)
    predictions = frames.predictions(run).query("fold == 2")
    assert (
        predictions["predicted"].astype(int).tolist() == expected.predict(images)[predictions.index].tolist()
    )

    words = shlex.split(run.manifest.command)
    overrides = read_overrides(None, [word for word in words if "=" in word])
    repeated = cross_validate(*arguments, folds=2, settings=overrides)
    assert repeated["run"] == result["run"] and all(fold["reused"] for fold in repeated["folds"])

    settings["projection"].set_params(pca__n_components=4)
    changed = cross_validate(*arguments, folds=2, only_folds=[2], settings=settings, workers=1)
    assert open_run(store_path, changed["run"]).model(2).n_components_ == 4

    # Reading works without the module and without unpickling, but a rerun needs the module.
    variant = run.manifest.variants["model"] | {"projection": "absent_module:Transformer"}
    write_manifest(run.store, replace(run.manifest, variants={"model": variant}))
    run = open_run(store_path, result["run"])
    with monkeypatch.context() as patch:
        patch.delattr(pickle, "loads")
        assert b"absent_module:Transformer" in build_report_files(run)["report.html"]
        assert describe_run(run.store, run.manifest, [], include_stages=True)["state"] == "finished"
    with pytest.raises(InputError, match="No module named 'absent_module'"):
        rerun(result["run"], str(store_path))


@pytest.mark.parametrize("projection", [PCA(5), PCA_SPEC], ids=["instance", "spec"])
def test_plan_run_train_with_custom_projection_raises_before_reading(tmp_path, projection):
    settings = {"projection": projection}
    request = RunRequest("train", str(tmp_path / "store"), "absent.npz", settings=settings, out="model")
    with pytest.raises(InputError, match="model file contains no pickle"):
        plan_run(request, ProgressCallback())
    assert not any(tmp_path.iterdir())


def test_save_projection_spec_raises(blobs, tmp_path):
    classifier = JLSPCADLClassifier(projection=PCA_SPEC).fit(*blobs([20] * 3, 10))
    assert classifier.n_components_ == 5
    with pytest.raises(InputError, match="custom projection cannot be saved"):
        save(classifier, tmp_path / "model")


def test_load_projection_spec_raises_without_import(glyph_model, tmp_path, monkeypatch):
    (tmp_path / "user_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    save(glyph_model, path := tmp_path / "model")
    saved = read_model(path)
    write_model(saved._replace(parameters=saved.parameters | {"projection": "user_module:Class"}), path)
    with pytest.raises(InputError, match="custom projection"):
        load(path)
    assert "user_module" not in sys.modules
