"""Aggregate a run's scores over its folds. Means are defined only after every fold has finished."""

import statistics
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jlspcadl.errors import InputError
from jlspcadl.evaluation.intervals import (
    CONFIDENCE_LEVEL,
    compute_corrected_interval,
    compute_paired_interval,
)
from jlspcadl.evaluation.metrics import METRICS, format_scores
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.store.arrays import CorruptStageError
from jlspcadl.store.runs import MAIN_VARIANT, Manifest

# Top-5 accuracy is omitted because not every method ranks the classes.
COMPARISON_METRICS = {"accuracy": "accuracy", "macro_f1": "macro F1"}

type ResultsFormatter = Callable[[list[VariantResult]], str]


@dataclass(frozen=True)
class Summary:
    manifest: Manifest
    fold_scores: dict[int, dict[str, float]]
    """The `METRICS` of each finished fold."""

    @property
    def missing_folds(self) -> list[int]:
        return [fold for fold in self.manifest.folds if fold not in self.fold_scores]

    @property
    def missing_folds_message(self) -> str:
        return f"{len(self.missing_folds)} of {len(self.manifest.folds)} folds are missing"

    def compute_mean_std(self, metric: str) -> dict[str, float] | None:
        """Return the mean and sample standard deviation over the folds, or None if a fold is missing."""
        if self.missing_folds:
            return None
        values = [scores[metric] for scores in self.fold_scores.values()]
        return {"mean": statistics.fmean(values), "std": statistics.stdev(values) if values[1:] else 0.0}

    def format_mean_std(self, metric: str) -> str:
        moments = self.compute_mean_std(metric)
        return f"{100 * moments['mean']:.2f} ± {100 * moments['std']:.2f}" if moments else "-"

    def compute_interval(self, metric: str) -> list[float] | None:
        """Return the bounds of the mean's confidence interval, or None if a fold is missing."""
        if self.missing_folds:
            return None
        values = [scores[metric] for scores in self.fold_scores.values()]
        _, low, high = compute_corrected_interval(values, self.manifest.folds_per_repeat)
        return [max(low, 0.0), min(high, 1.0)]

    def format_interval(self, metric: str) -> str:
        return " to ".join(f"{100 * bound:.2f}" for bound in self.compute_interval(metric) or ()) or "-"

    def _identify_fold(self, fold: int) -> dict[str, int]:
        return {"fold": fold} | (
            {"repeat": self.manifest.get_repeat(fold)} if self.manifest.repeats > 1 else {}
        )

    def to_dict(self, computed_folds: Collection[int] = ()) -> dict[str, Any]:
        """Return the JSON result. Folds that are not in `computed_folds` are marked as reused."""
        result: dict[str, Any] = {
            "run": self.manifest.name,
            "samples": self.manifest.n_samples,
            "classes": self.manifest.n_classes,
            **{metric: self.compute_mean_std(metric) for metric in METRICS},
            "folds": [
                {**self._identify_fold(fold), **scores, "reused": fold not in computed_folds}
                for fold, scores in self.fold_scores.items()
            ],
            "missing_folds": self.missing_folds,
        }
        if self.manifest.repeats > 1:
            result["repeats"] = self.manifest.repeats
            result |= {f"{metric}_interval": self.compute_interval(metric) for metric in METRICS}
        return result

    def format_table(self) -> list[dict[str, str]]:
        """Return the scores in percent: one row per fold, then their mean and, with repeats, its interval."""
        rows = []
        for fold in self.manifest.folds:
            scores = self.fold_scores.get(fold)
            cells = format_scores(scores) if scores else dict.fromkeys(METRICS.values(), "missing")
            rows.append({name: str(number) for name, number in self._identify_fold(fold).items()} | cells)
        if len(rows) > 1 and not self.missing_folds:
            formatters = {"mean": self.format_mean_std}
            if self.manifest.repeats > 1:
                formatters[f"{CONFIDENCE_LEVEL:.0%} interval"] = self.format_interval
            for name, format_cell in formatters.items():
                cells = {title: format_cell(metric) for metric, title in METRICS.items()}
                rows.append(dict.fromkeys(rows[0], "") | {"fold": name} | cells)
        return rows


def summarize_run(run: StoredRun, variant: str = MAIN_VARIANT) -> Summary:
    fold_scores = {}
    for fold in run.manifest.folds:
        if run.read_record(fold, variant).finished:
            with suppress(CorruptStageError, InputError):
                fold_scores[fold] = run.read_scores(fold, variant)
    return Summary(run.manifest, fold_scores)


@dataclass(frozen=True)
class VariantResult:
    """The cross-validation result of one method or parameter combination."""

    name: str
    summary: Summary
    error: str | None
    """The reason that the variant has no mean score, or None if it has one."""

    def get_scores(self, metric: str = "accuracy") -> list[float]:
        return [scores[metric] for scores in self.summary.fold_scores.values()]

    def compute_mean(self, metric: str = "accuracy") -> float:
        return statistics.fmean(self.get_scores(metric))

    @property
    def ranking_key(self) -> list[float]:
        """The mean accuracy and macro F1, rounded so that summation order cannot break a tie."""
        return [round(self.compute_mean(metric), 12) for metric in COMPARISON_METRICS]

    def to_dict(self) -> dict[str, Any]:
        scores = {metric: self.summary.compute_mean_std(metric) for metric in COMPARISON_METRICS}
        return {**scores, "problem": self.error}


def read_variant_result(run: StoredRun, variant: str) -> VariantResult:
    summary = summarize_run(run, variant)
    failures = filter(None, (run.read_record(fold, variant).failure for fold in summary.missing_folds))
    error = next(failures, f"{summary.missing_folds_message}.") if summary.missing_folds else None
    return VariantResult(variant, summary, error)


class MultiVariantResult:
    """The results of all variants of a run. This is the base class of `Comparison` and `Search`."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.results = [read_variant_result(run, variant) for variant in run.manifest.variants]
        self.scored_results = [result for result in self.results if not result.error]
        # The sort is stable, so tied variants keep their order.
        self.ranked = sorted(self.scored_results, key=lambda result: result.ranking_key, reverse=True)

    @property
    def best(self) -> VariantResult:
        """The variant with the highest mean accuracy. Macro F1 breaks ties."""
        return self.ranked[0]

    def _describe_ranking(self, describe_best: ResultsFormatter, format_names: ResultsFormatter) -> str:
        """Return one sentence that names the best variants and says which others are significantly worse."""
        best = self.best
        if len(self.ranked) == 1:
            return f"Only {best.name} has a score: an accuracy of {best.compute_mean():.2%}."
        tied = [result for result in self.ranked if result.ranking_key[0] == best.ranking_key[0]]
        inconclusive: list[VariantResult] = []
        worse: list[VariantResult] = []
        for result in self.ranked[len(tied) :]:
            difference = compute_paired_interval(best.get_scores(), result.get_scores())
            (worse if difference.low > 0 else inconclusive).append(result)
        clauses = [describe_best(tied)]
        if inconclusive:
            clauses.append(f"the lead over {format_names(inconclusive)} may be chance")
        if worse:
            clauses.append(f"{format_names(worse)} {'are' if len(worse) > 1 else 'is'} clearly behind")
        return f"{'; '.join(clauses)}."

    def _format_error_notes(self) -> list[str]:
        names_by_error: dict[str, list[str]] = {}
        for result in self.results:
            if result.error:
                names_by_error.setdefault(result.error, []).append(result.name)
        return [f"No score for {', '.join(names)}: {error}" for error, names in names_by_error.items()]
