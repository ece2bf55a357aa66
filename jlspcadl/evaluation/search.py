"""The result of `tune`: the settings selected by cross-validation, and their score on the holdout set."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from jlspcadl.evaluation.intervals import CONFIDENCE_LEVEL, compute_wilson_interval
from jlspcadl.evaluation.summary import COMPARISON_METRICS, MultiVariantResult, VariantResult
from jlspcadl.settings import Settings, omit_unused_backbone
from jlspcadl.store.runs import FINAL_FIT

DIMENSION_SETTINGS = ("epsilon", "log_base", "n_components")


class Search(MultiVariantResult):
    """The results of a `tune` run.

    Parameters
    ----------
    run : StoredRun
        A run of `tune`, from `open_run`.
    """

    def get_settings(self, result: VariantResult) -> dict[str, Any]:
        """Return all settings of a grid point."""
        return self.run.manifest.variants[result.name]

    @cached_property
    def searched_settings(self) -> list[str]:
        """The names of the settings that vary over the grid."""
        variants = list(self.run.manifest.variants.values())
        pairs = {pair for variant in variants for pair in omit_unused_backbone(variant).items()}
        value_counts = Counter(name for name, _ in pairs)
        return [name for name in variants[0] if value_counts[name] > 1]

    def _get_grid_point(self, result: VariantResult) -> dict[str, Any]:
        return {name: self.get_settings(result)[name] for name in self.searched_settings}

    def get_n_components(self, result: VariantResult) -> int:
        """Return the median projection dimension over the folds."""
        projections = (self.run.output(fold, "projection", result.name) for fold in self.run.manifest.folds)
        return statistics.median_low(projection["width"] for projection in projections)

    def get_validation_curve(self, setting: str) -> list[VariantResult]:
        """Return the scored grid points that equal the best one in every setting except `setting`."""
        fixed = {name: value for name, value in self._get_grid_point(self.best).items() if name != setting}
        return [point for point in self.scored_results if fixed.items() <= self.get_settings(point).items()]

    @property
    def is_tested(self) -> bool:
        """Whether the best settings have been refitted and scored on the holdout set."""
        return bool(self.ranked) and self.run.read_record(FINAL_FIT, self.best.name).finished

    def get_holdout_scores(self) -> dict[str, Any]:
        """Return the size of the holdout set and the scores of the best settings on it."""
        output = self.run.output(FINAL_FIT, "evaluate", self.best.name)
        _, low, high = compute_wilson_interval(output["scores"]["accuracy"], len(output["rows"]))
        return {"samples": len(output["rows"]), **output["scores"], "accuracy_interval": [low, high]}

    def _get_best_settings(self) -> dict[str, Any]:
        """Return the settings that were searched or differ from the defaults, including a preset's."""
        return {
            name: value
            for name, value in self.get_settings(self.best).items()
            if name in self.searched_settings or value != getattr(Settings, name)
        }

    def format_best_config(self) -> str:
        """Return the best settings as TOML for `--config`."""
        config = format_config(self._get_best_settings())
        return f"# The best settings of run {self.run.manifest.name}.\n{config}"

    def to_dict(self) -> dict[str, Any]:
        """Return the result that `--json` prints."""
        return {
            "best": self._get_best_settings() if self.is_tested else None,
            "held_out": self.get_holdout_scores() if self.is_tested else None,
            "conclusion": self.format_conclusion(),
            "points": [
                {"settings": self._get_grid_point(point), **point.to_dict()} for point in self.results
            ],
        }

    def format_table(self) -> list[dict[str, str]]:
        """Return one row of formatted cells per scored grid point, best first."""
        return [
            {name: str(value) for name, value in self._get_grid_point(result).items()}
            | {title: result.summary.format_mean_std(metric) for metric, title in COMPARISON_METRICS.items()}
            for result in self.ranked
        ]

    def format_conclusion(self) -> str:
        """Return one sentence that ranks the grid points by accuracy."""
        if not self.is_tested:
            return "No settings were selected because the search is incomplete."
        return self._describe_ranking(self._describe_best, _format_count)

    def _describe_best(self, tied: list[VariantResult]) -> str:
        accuracy = f"a cross-validation accuracy of {self.best.compute_mean():.2%}"
        if len(tied) == 1:
            return f"{self.best.name} is best, with {accuracy}"
        has_best_f1 = self.best.ranking_key > tied[1].ranking_key
        return (
            f"{len(tied)} of {len(self.ranked)} combinations tie at {accuracy}, and {self.best.name} is "
            f"selected because it {'has the best macro F1' if has_best_f1 else 'comes first in the grid'}"
        )

    def format_notes(self) -> list[str]:
        """Return the conclusion, any errors and the holdout scores."""
        notes = [self.format_conclusion(), *self._format_error_notes()]
        if self.is_tested:
            scores = self.get_holdout_scores()
            low, high = scores["accuracy_interval"]
            notes += [
                f"Best: {self.best.name}. Selection biases its cross-validation score upward.",
                f"On {scores['samples']:,} held-out samples that took no part in the choice: accuracy "
                f"{scores['accuracy']:.2%} ({CONFIDENCE_LEVEL:.0%} interval {low:.2%} to {high:.2%}), "
                f"macro F1 {scores['macro_f1']:.2%}.",
            ]
        return notes


def _format_count(results: list[VariantResult]) -> str:
    return f"{len(results)} others" if len(results) > 1 else "1 other"


def format_config(settings: Mapping[str, Any]) -> str:
    """Return `settings` as TOML for `--config`."""
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
