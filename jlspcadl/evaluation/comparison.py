"""The result of `compare`: each method's scores, timings and difference from the baseline."""

import statistics
from typing import Any

from jlspcadl.evaluation.intervals import CONFIDENCE_LEVEL, Interval, compute_paired_interval
from jlspcadl.evaluation.methods import get_method
from jlspcadl.evaluation.summary import COMPARISON_METRICS, MultiVariantResult, VariantResult


class Comparison(MultiVariantResult):
    """The results of a `compare` run.

    Parameters
    ----------
    run : StoredRun
        A run of `compare`, from `open_run`.
    """

    @property
    def baseline(self) -> VariantResult:
        """The first method, from which the differences are measured."""
        return self.results[0]

    def compute_difference(self, result: VariantResult, metric: str) -> Interval | None:
        """Return the paired difference from the baseline, or None if it is undefined."""
        if result is self.baseline or result.error or self.baseline.error:
            return None
        return compute_paired_interval(result.get_scores(metric), self.baseline.get_scores(metric))

    def _get_timings(self, result: VariantResult) -> dict[str, float | None]:
        """Return medians over the folds, because each worker's first fold includes import time."""
        if result.error:
            return {"fit_seconds": None, "predict_seconds": None}
        folds = self.run.manifest.folds
        outputs = (self.run.output(fold, "evaluate", result.name) for fold in folds)
        return {
            "fit_seconds": statistics.median(self._get_fit_seconds(fold, result.name) for fold in folds),
            "predict_seconds": statistics.median(output["predict_seconds"] for output in outputs),
        }

    def _get_fit_seconds(self, fold: int, method: str) -> float:
        if "fit_seconds" in (output := self.run.output(fold, "evaluate", method)):
            return output["fit_seconds"]
        stages = self.run.read_record(fold, method).stages.keys() - {"features", "evaluate"}
        return sum(self.run.output(fold, stage, method).seconds for stage in sorted(stages))

    def _list_features(self, result: VariantResult) -> list[str]:
        """Return the feature extractors that the method's folds selected."""
        folds = () if result.error else self.run.manifest.folds
        return sorted({self.run.output(fold, "select", result.name)["chosen"]["features"] for fold in folds})

    def to_dict(self) -> dict[str, Any]:
        """Return the result that `--json` prints."""
        methods = []
        for result in self.results:
            method = {"method": result.name, "features": self._list_features(result), **result.to_dict()}
            method |= self._get_timings(result)
            for metric in COMPARISON_METRICS:
                interval = self.compute_difference(result, metric)
                method[f"{metric}_difference"] = interval._asdict() if interval else None
            methods.append(method)
        return {"baseline": self.baseline.name, "methods": methods, "conclusion": self.format_conclusion()}

    def format_table(self) -> list[dict[str, str]]:
        """Return one row of formatted cells per method."""
        rows = []
        for result in self.results:
            row = {"method": result.name, "features": ", ".join(self._list_features(result)) or "-"}
            for metric, title in COMPARISON_METRICS.items():
                row[title] = result.summary.format_mean_std(metric)
                row[f"Δ {title}"] = _format_interval(self.compute_difference(result, metric))
            for name, seconds in self._get_timings(result).items():
                row[name.replace("_seconds", " s")] = "-" if seconds is None else f"{seconds:.3f}"
            rows.append(row)
        return rows

    def format_conclusion(self) -> str:
        """Return one sentence that ranks the methods by accuracy."""
        if not self.scored_results:
            return "No method has a score, so there is nothing to compare."
        return self._describe_ranking(_describe_best, _format_variant_names)

    def format_notes(self) -> list[str]:
        """Return the conclusion, followed by the notes that explain the table."""
        notes = [
            self.format_conclusion(),
            f"Δ is the difference from {self.baseline.name}, with a {CONFIDENCE_LEVEL:.0%} confidence "
            "interval corrected for overlapping training sets. * marks an interval that excludes 0.",
            "Times are medians over the folds and exclude image feature extraction.",
        ]
        if comparators := [result.name for result in self.results if get_method(result.name).make_classifier]:
            notes.append(
                f"{', '.join(comparators)}: not tuned, and fitted on the features that the default method "
                "selected in each fold, standardized on the training rows."
            )
        return notes + self._format_error_notes()


def _format_variant_names(results: list[VariantResult]) -> str:
    *first, last = (result.name for result in results)
    return f"{', '.join(first)} and {last}" if first else last


def _describe_best(tied: list[VariantResult]) -> str:
    verb = "tie for" if len(tied) > 1 else "has"
    return f"{_format_variant_names(tied)} {verb} the highest accuracy, {tied[0].compute_mean():.2%}"


def _format_interval(interval: Interval | None) -> str:
    if interval is None:
        return "-"
    mean, low, high = (f"{100 * value:+.2f}" for value in interval)
    return f"{mean} [{low}, {high}]{'' if interval.low <= 0 <= interval.high else '*'}"
