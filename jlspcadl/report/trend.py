"""The trend section of a scheduled cross-validation's page: earlier scores and the classes that got worse."""

from contextlib import suppress
from typing import Any

from jlspcadl.errors import InputError
from jlspcadl.evaluation.class_changes import ClassCounts, find_worse_classes
from jlspcadl.evaluation.history import HistoryEntry, get_series_key, read_history
from jlspcadl.evaluation.predictions import Predictions, out_of_fold
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.report.figure import BLUE, ORANGE, Plot, create_plot
from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.runs import read_manifests

MAX_PLOTTED_RUNS = 90


def describe_trend(run: StoredRun, predictions: Predictions) -> dict[str, Any] | None:
    """Return the context of `trend.html`, or None unless `run` is scheduled and has a scored predecessor."""
    manifest = run.manifest
    if not manifest.scheduled:
        return None
    earlier = [
        other
        for other in read_manifests(run.store)
        if get_series_key(other) == get_series_key(manifest) and other.started < manifest.started
    ]
    entries = read_history(run.store, [*earlier, manifest][-MAX_PLOTTED_RUNS:])
    if not (previous := entries[-1].previous) or "accuracy" not in entries[-1].changes:
        return None
    worse_classes = None
    # Damage to an earlier run must not prevent this run's report.
    with suppress(CorruptStageError, InputError):
        previous_run = StoredRun(run.store, previous.manifest)
        before = _count_class_errors(previous_run, out_of_fold(previous_run))
        after = _count_class_errors(run, predictions)
        labels = {name: label for label, name in enumerate(after)}
        worse_classes = [
            (labels[name], before[name], after[name]) for name in find_worse_classes(before, after)
        ]
    scored = [entry for entry in entries if entry.scores]
    return {
        "entry": entries[-1],
        "run_count": len(scored),
        "accuracy_plot": _plot_trend(scored, "accuracy", "accuracy, %", scale=100).to_data_uri(),
        "samples_plot": _plot_trend(scored, "samples", "samples").to_data_uri(),
        "worse_classes": worse_classes,
    }


def _count_class_errors(run: StoredRun, predictions: Predictions) -> dict[str, ClassCounts]:
    scores = predictions.compute_class_scores()
    counts = map(ClassCounts, scores["errors"].tolist(), scores["samples"].tolist(), strict=True)
    return dict(zip(run.classes.astype(str).tolist(), counts, strict=True))


def _plot_trend(entries: list[HistoryEntry], name: str, title: str, scale: int = 1) -> Plot:
    plot, axes = create_plot("runs, by start date (UTC)", title, left=0.19)
    values = [scale * entry.values[name] for entry in entries]
    axes.plot(values, "o-", color=BLUE, ms=3, lw=1.2)
    axes.plot(len(values) - 1, values[-1], "o", color=ORANGE)
    ticks = sorted({0, len(entries) // 2, len(entries) - 1})
    axes.set_xticks(ticks, [entries[index].manifest.started[:10] for index in ticks])
    axes.margins(x=0.12)
    axes.ticklabel_format(axis="y", style="plain", useOffset=False)
    axes.locator_params("y", integer=isinstance(values[-1], int))
    return plot
