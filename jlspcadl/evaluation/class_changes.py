"""The classes whose recall differs between two evaluations."""

from collections.abc import Mapping
from typing import NamedTuple

from jlspcadl.evaluation.intervals import CONFIDENCE_LEVEL


class ClassCounts(NamedTuple):
    errors: int
    samples: int

    @property
    def recall(self) -> float:
        return 1 - self.errors / self.samples


def find_worse_classes(before: Mapping[str, ClassCounts], after: Mapping[str, ClassCounts]) -> list[str]:
    """Return the classes, tested in both runs, whose recall fell significantly. The largest fall is first.

    Each class has a one-sided Fisher exact test, and Benjamini-Hochberg bounds the false discovery rate.
    The test assumes independent samples, so it is conservative for runs that share most of their data.
    """
    from scipy.stats import false_discovery_control, hypergeom

    names = [name for name in after if name in before and before[name].samples and after[name].samples]
    p_values = hypergeom.sf(
        [after[name].errors - 1 for name in names],
        [before[name].samples + after[name].samples for name in names],
        [before[name].errors + after[name].errors for name in names],
        [after[name].samples for name in names],
    )
    is_significant = false_discovery_control(p_values) <= 1 - CONFIDENCE_LEVEL
    worse = [name for index, name in enumerate(names) if is_significant[index]]
    return sorted(worse, key=lambda name: after[name].recall - before[name].recall)
