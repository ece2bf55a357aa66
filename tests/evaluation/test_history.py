import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jlspcadl.cli.history import show_history
from jlspcadl.evaluation.class_changes import ClassCounts, find_worse_classes
from jlspcadl.evaluation.metrics import METRICS
from jlspcadl.evaluation.results import open_run
from jlspcadl.store.cleanup import clean_store
from jlspcadl.store.commits import commit_stage, compute_stage_id
from jlspcadl.store.runs import FoldRecord, write_fold, write_manifest


@pytest.fixture(params=["0.1.0", "0.2.0"])
def store(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / f"store/stored/store-{request.param}.zip", tmp_path)
    return tmp_path / "store"


@pytest.fixture
def read_runs(store, capsys):
    def read_json():
        show_history(str(store), as_json=True)
        return {run["run"]: run for run in json.loads(capsys.readouterr().out)["runs"]}

    return read_json


def add_later_run(run, day, accuracies=None, **changes):
    """Add a run on other data, with finished folds by (fold, variant) in `accuracies`."""
    name = f"{changes.get('kind', run.manifest.kind)}-{day:010}"
    changes |= {"name": name, "data": f"{day:016}", "inputs": {}, "started": f"9999-01-{day:02}"}
    manifest = replace(run.manifest, **changes)
    write_manifest(run.store, manifest)
    for key, accuracy in (accuracies or {}).items():
        stage = compute_stage_id(manifest.data, "evaluate", key)
        commit_stage(run.store, stage, {"scores": dict.fromkeys(METRICS, accuracy)}.copy, "0")
        write_fold(run.store, manifest, FoldRecord(*key, {"evaluate": stage}, finished=True))
    return name


def test_history_released_store_matches_recorded_scores_after_pruning(store, read_runs, capsys):
    expected = json.loads(store.with_name("answers.json").read_text())
    accuracy = np.mean([fold["accuracy"] for fold in expected["cv"]["folds"]])
    run = open_run(store, "cv")
    unfinished = add_later_run(run, 1, {(1, "model"): 0.1})
    other_source = add_later_run(run, 2, {(1, "model"): 0.2, (2, "model"): 0.2}, source="other.npz")
    n_samples = run.manifest.n_samples + 1000
    latest = add_later_run(run, 3, {(1, "model"): 0.2, (2, "model"): 0.3}, n_samples=n_samples)
    runs = read_runs()
    assert clean_store(run.store, superseded=True).stage_count and read_runs() == runs

    assert runs[run.manifest.name]["accuracy"] == pytest.approx(accuracy)
    training = runs[expected["train"]["run"]]
    assert (training["state"], training["accuracy"], training["previous"]) == ("finished", None, None)
    assert (runs[unfinished]["state"], runs[unfinished]["accuracy"]) == ("partial", None)
    assert (runs[other_source]["previous"], runs[other_source]["changes"]) == (None, {})
    assert runs[latest]["previous"] == run.manifest.name
    assert runs[latest]["changes"]["accuracy"] == pytest.approx(0.25 - accuracy)
    show_history(str(store))
    [line] = [line for line in capsys.readouterr().out.splitlines() if latest in line]
    assert f"{n_samples:,} (+1,000)" in line and f"25.00 ({25 - 100 * accuracy:+.2f})" in line


def test_history_train_runs_show_outcome_and_accuracy_change(store, read_runs, capsys):
    run = open_run(store, "train")
    later = add_later_run(run, 1)
    for name, outcome, accuracy in (run.manifest.name, "published", 0.95), (later, "rejected", 0.45):
        run.store.write_record(f"runs/{name}/publication.json", {"outcome": outcome, "accuracy": accuracy})
    assert read_runs()[later]["publication"]["outcome"] == "rejected"
    show_history(str(store))
    assert capsys.readouterr().out.split()[-3:] == ["45.00", "(-50.00)", "rejected"]


def test_history_studies_show_baseline_or_holdout_accuracy(store, read_runs):
    run = open_run(store, "cv")
    variants = {"first": {}, "second": {}}
    folds = {(1, "first"): 0.5, (2, "first"): 0.7, (1, "second"): 0.9, (2, "second"): 0.9}
    search = {"kind": "tune", "variants": variants, "split": run.manifest.split | {"set_aside": True}}
    names = [
        add_later_run(run, 1, folds, kind="compare", variants=variants),
        add_later_run(run, 2, folds, **search),
        add_later_run(run, 3, folds | {(0, "second"): 0.8}, **search),
    ]
    assert [read_runs()[name]["accuracy"] for name in names] == [0.6, None, 0.8]


def test_history_corrupt_marker_omits_scores(store, read_runs):
    run = open_run(store, "cv")
    run.store.write(f"stages/{run.output(1, 'evaluate').id}/commit-1.json", b"{")
    assert read_runs()[run.manifest.name]["accuracy"] is None


def compute_fisher_p_value(before, after):
    errors = before.errors + after.errors
    tables = (
        math.comb(after.samples, count) * math.comb(before.samples, errors - count)
        for count in range(after.errors, errors + 1)
    )
    return sum(tables) / math.comb(before.samples + after.samples, errors)


@pytest.mark.parametrize("seed", range(5))
def test_find_worse_classes_matches_naive_tests(seed):
    rng = np.random.default_rng(seed)
    names = [f"class {index}" for index in range(30)]
    before = {name: ClassCounts(int(rng.binomial(60, 0.1)), 60) for name in names}
    after = {name: ClassCounts(int(rng.binomial(80, rng.uniform(0, 0.5))), 80) for name in names}
    ranked = sorted((compute_fisher_p_value(before[name], after[name]), name) for name in names)
    count = max(rank for rank, (p_value, _) in enumerate(ranked, 1) if p_value <= 0.05 * rank / len(names))
    worse = find_worse_classes(before, after)
    assert set(worse) == {name for _, name in ranked[:count]}
    changes = [after[name].recall - before[name].recall for name in worse]
    assert changes == sorted(changes)


def test_find_worse_classes_new_removed_and_untested_classes_are_ignored():
    before = {"removed": ClassCounts(0, 50), "untested": ClassCounts(0, 0)}
    assert find_worse_classes(before, {"new": ClassCounts(50, 50), "untested": ClassCounts(50, 50)}) == []
