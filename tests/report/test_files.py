import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from jlspcadl.cli.store_commands import rebuild_report
from jlspcadl.errors import InputError
from jlspcadl.evaluation.results import open_run
from jlspcadl.report import frames
from jlspcadl.report.files import build_report_files, get_report_url, read_report, write_report
from jlspcadl.store.cleanup import RESULT_STAGES, clean_store
from jlspcadl.store.runs import FoldRecord, write_fold


@pytest.fixture
def copied_run(reference_run, store_path):
    shutil.copytree(reference_run.store.address, store_path)
    return open_run(store_path, reference_run.manifest.name)


def test_predictions_frame_is_in_source_order_and_matches_fold_scores(reference_run, make_stroke_images):
    images, labels = make_stroke_images()
    predictions = frames.predictions(reference_run)
    assert predictions["label"].astype(int).tolist() == labels.tolist() and predictions["id"].is_unique
    for fold, accuracy in frames.fold_scores(reference_run)[["fold", "accuracy"]].itertuples(index=False):
        fold_rows = predictions[predictions["fold"] == fold]
        assert (
            fold_rows["predicted"].tolist()
            == reference_run.model(fold).predict(images[fold_rows.index]).tolist()
        )
        assert accuracy == pytest.approx(accuracy_score(fold_rows["label"], fold_rows["predicted"]))


def test_csv_files_finished_run_equal_frames(reference_run):
    tables = {"predictions": frames.predictions, "scores": frames.fold_scores, "classes": frames.class_scores}
    for name, frame in tables.items():
        expected = pd.read_csv(io.StringIO(frame(reference_run).to_csv(index=False)))
        pd.testing.assert_frame_equal(pd.read_csv(get_report_url(reference_run, f"{name}.csv")), expected)


def test_formula_label_is_escaped_in_csv_and_unchanged_in_frame(markup_run):
    written = set(pd.read_csv(get_report_url(markup_run, "predictions.csv"))["label"])
    assert {"'=1+2", "క్ష్మీ"} <= written and "=1+2" not in written
    assert "=1+2" in set(frames.predictions(markup_run)["label"])


def test_report_command_deleted_page_is_rebuilt_identically(copied_run, store_path, tmp_path, capsys):
    page = Path(get_report_url(copied_run))
    original = page.read_bytes()
    page.unlink()
    rebuild_report(store_address=str(store_path))
    assert capsys.readouterr().out.strip() == str(page) and page.read_bytes() == original
    rebuild_report(
        copied_run.manifest.name[:6], out=tmp_path / "out", store_address=str(store_path), as_json=True
    )
    assert Path(json.loads(capsys.readouterr().out)["report"]).read_bytes() == original


def test_cv_reused_run_skips_page_and_matplotlib_import(
    copied_run, strokes_file, store_path, prefect_api, start_program
):
    page = Path(get_report_url(copied_run))
    page.write_text("unchanged")
    arguments = [
        "-X",
        "importtime",
        Path(sys.executable).with_name("jlspcadl"),
        "cv",
        strokes_file,
        "--folds",
        3,
    ]
    command = start_program("python", *arguments, "--json", PREFECT_API_URL=prefect_api).wait_for_exit()
    assert command.json["report"] == str(page) and page.read_text() == "unchanged"
    assert "jlspcadl.report.files" in command.stderr and "matplotlib" not in command.stderr


def test_report_unfinished_or_corrupt_run_raises_with_command(copied_run, store_path, start_program):
    chunk = store_path / copied_run.output(2, "evaluate").directory / "classes" / "c.0.0"
    chunk.write_bytes(bytes(chunk.stat().st_size))
    # This process would read the chunk from its cache.
    stderr = start_program("jlspcadl", "report").wait_for_exit(2).stderr
    assert "damaged" in stderr and copied_run.manifest.command in stderr
    write_fold(copied_run.store, copied_run.manifest, FoldRecord(2))
    with pytest.raises(InputError, match=r"not finished.*jlspcadl cv"):
        rebuild_report(store_address=str(store_path))


def test_report_deleted_models_still_renders_page(copied_run, store_path):
    for directory in store_path.glob("stages/*/*"):
        if not directory.name.startswith(RESULT_STAGES):
            shutil.rmtree(directory)
    page = build_report_files(copied_run)["report.html"].decode()
    accuracy = np.mean(frames.fold_scores(copied_run)["accuracy"])
    assert "were deleted by" in page and f"{100 * accuracy:.2f}" in page


def test_read_report_returns_only_regular_report_files(copied_run, store_path):
    run = copied_run.manifest.name
    scores = Path(get_report_url(copied_run, "scores.csv"))
    assert read_report(str(store_path), run, scores.name) == scores.read_bytes()
    scores.symlink_to(scores.rename(scores.with_name("other")))
    for name in scores.name, "other", "manifest.json", "../../jlspcadl-store.json", f"../{run}/classes.csv":
        assert read_report(str(store_path), run, name) is None


def test_clean_removed_run_deletes_report(copied_run, store_path):
    write_report(copied_run)
    copied_run.store.write_record(f"runs/{copied_run.manifest.name}/publication.json", {})
    clean_store(copied_run.store, [copied_run.manifest.name])
    assert not list(store_path.glob("runs/*"))
