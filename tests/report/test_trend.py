import html
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from jlspcadl.evaluation.metrics import compute_metrics
from jlspcadl.evaluation.predictions import out_of_fold
from jlspcadl.evaluation.results import StoredRun, open_run
from jlspcadl.report.files import build_report_files
from jlspcadl.report.trend import describe_trend
from jlspcadl.store.commits import commit_stage, compute_stage_id
from jlspcadl.store.runs import write_fold, write_manifest

WORSE_CLASS = "<script>document.title='injected'</script>"


@pytest.fixture
def runs(markup_run, store_path):
    """`markup_run`, and a later scheduled run that misclassifies every sample of `WORSE_CLASS`."""
    shutil.copytree(markup_run.store.address, store_path)
    first = open_run(store_path, markup_run.manifest.name)
    manifest = replace(first.manifest, name="cv-0123456789", started="9999-01-01", scheduled=True)
    write_manifest(first.store, manifest)
    for fold in manifest.folds:
        output = dict(first.output(fold, "evaluate"))
        labels = first.labels[output["rows"]]
        is_worse = first.classes[labels] == WORSE_CLASS
        output["classes"] = np.where(is_worse[:, None], np.roll(output["classes"], 1, 1), output["classes"])
        output["scores"] = compute_metrics(labels, output["classes"])
        stage = commit_stage(first.store, compute_stage_id(manifest.data, "evaluate", fold), output.copy, "0")
        record = first.read_record(fold)
        write_fold(first.store, manifest, replace(record, stages=record.stages | {"evaluate": stage.id}))
    return first, StoredRun(first.store, manifest)


def test_page_scheduled_run_plots_trend_and_names_worse_class_as_text(runs):
    page = build_report_files(runs[1])["report.html"].decode()
    section = re.search(r'<section id="trend">.*?</section>', page, re.DOTALL)[0]
    assert [html.unescape(name) for name in re.findall(r">([^<]*)</bdi>", section)] == [WORSE_CLASS]
    assert section.count("<img") == 2 and "<script" not in section and runs[0].manifest.name in section


@pytest.mark.parametrize(("index", "scheduled"), [(0, True), (1, False)])
def test_describe_trend_first_or_manual_run_returns_none(runs, index, scheduled):
    run = StoredRun(runs[index].store, replace(runs[index].manifest, scheduled=scheduled))
    assert describe_trend(run, out_of_fold(run)) is None


def test_describe_trend_previous_labels_deleted_keeps_plots(runs):
    first, second = runs
    labels = compute_stage_id(first.manifest.data, "labels", "deleted")
    write_manifest(first.store, replace(first.manifest, inputs=first.manifest.inputs | {"labels": labels}))
    trend = describe_trend(second, out_of_fold(second))
    assert trend["worse_classes"] is None and trend["run_count"] == 2
