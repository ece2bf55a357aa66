"""The error analysis in a report: confused pairs, confident errors, per-class scores and calibration."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jlspcadl._core.blocks import Rows
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.evaluation.metrics import METRICS
from jlspcadl.evaluation.predictions import Predictions
from jlspcadl.report import plots
from jlspcadl.report.table_rows import MAX_COLUMNS, TableRows
from jlspcadl.report.thumbnails import MAX_CHANNELS, THUMBNAIL_SIZE, render_sample_thumbnails

RepresentativeRows = Mapping[int, Mapping[int, int]]
"""The row that represents each class, by fold and class index."""


@dataclass(frozen=True)
class DisplayLimits:
    """The maximum number of items in each section, and the size of a class icon in pixels."""

    pairs: int = 9
    samples_per_direction: int = 4
    errors: int = 24
    matrix_classes: int = 24
    table_classes: int = 1000
    icon_size: int = 32
    name_length: int = 60


LIMITS = DisplayLimits()


@dataclass(frozen=True)
class ReportSamples:
    """The classes and samples that the indices in a `Predictions` refer to."""

    classes: np.ndarray
    ids: np.ndarray
    values: Rows | None
    schema: InputSchema
    input_type: InputType
    source_order: np.ndarray | slice

    def render_thumbnails(self, rows: Iterable[int | None], size: int = THUMBNAIL_SIZE) -> dict[Any, str]:
        if self.values is None or self.input_type == InputType.TABLE:
            return {}
        indices = [row for row in rows if row is not None]
        return render_sample_thumbnails(self.values, self.input_type, indices, size)

    @property
    def table_rows(self) -> TableRows | None:
        if self.values is None or self.input_type != InputType.TABLE:
            return None
        return TableRows(self.values, self.schema)

    @property
    def has_sequential_ids(self) -> bool:
        """Whether the ids are 1-based positions within each source, with an optional source prefix."""
        position = 0
        for sample_id in self.ids[self.source_order].tolist():
            suffix = sample_id.rpartition("/")[2]
            position = 1 if suffix == "1" else position + 1
            if suffix != str(position):
                return False
        return True


def build_error_analysis(
    predictions: Predictions,
    samples: ReportSamples,
    examples: RepresentativeRows,
    extra_rows: Iterable[int] = (),
) -> dict[str, Any]:
    """Return the context of `error_analysis.html`, with additional thumbnails for `extra_rows`."""
    class_examples = {label: row for fold in reversed([*examples.values()]) for label, row in fold.items()}
    pairs = _describe_confused_pairs(predictions, class_examples)
    errors = _describe_top_errors(predictions, examples)
    classes = _describe_classes(predictions)
    matrix_classes = predictions.hardest_classes(LIMITS.matrix_classes)
    rows = [row for pair in pairs for side in pair["directions"] for row in (side["example"], *side["rows"])]
    rows += [error[key] for error in errors for key in ("row", "true_example", "predicted_example")]
    labels = [*matrix_classes.tolist(), *(scores["label"] for scores in classes)]
    icons = samples.render_thumbnails(map(class_examples.get, labels), LIMITS.icon_size)
    is_truncated = len(matrix_classes) < predictions.n_classes
    class_names = samples.classes.astype(str).tolist()
    return {
        "class_names": class_names,
        "short_names": shorten_names(class_names, LIMITS.name_length),
        "ids": samples.ids,
        "has_sequential_ids": samples.has_sequential_ids,
        "input_type": samples.input_type,
        "metrics": METRICS,
        "predictions": predictions,
        "pairs": pairs,
        "errors": errors,
        "classes": classes,
        "matrix_classes": matrix_classes.tolist(),
        "matrix": predictions.compute_confusion_matrix(matrix_classes),
        "thumbnails": samples.render_thumbnails([*rows, *extra_rows]),
        "icons": {label: icons.get(class_examples.get(label)) for label in labels},
        "table_rows": samples.table_rows,
        "max_columns": MAX_COLUMNS,
        "max_channels": MAX_CHANNELS,
        "calibration_plot": plots.plot_calibration(predictions).to_data_uri(),
        "rejection_plot": plots.plot_rejection(predictions).to_data_uri(),
        "confusion_plot": plots.plot_confusion(predictions).to_data_uri() if is_truncated else None,
    }


def shorten_names(names: list[str], max_length: int) -> list[str]:
    """Truncate each name to `max_length`, unless another name has the same prefix."""
    prefixes = [name[: max_length - 1] for name in names]
    counts = Counter(prefixes)
    return [
        f"{prefix}…" if len(name) > max_length and counts[prefix] == 1 else name
        for name, prefix in zip(names, prefixes, strict=True)
    ]


def _describe_confused_pairs(predictions: Predictions, examples: dict[int, int]) -> list[dict[str, Any]]:
    errors = predictions.error_indices

    def describe_direction(y_true: int, y_pred: int) -> dict[str, Any]:
        mask = (predictions.y_true[errors] == y_true) & (predictions.y_pred[errors] == y_pred)
        return {
            "y_true": y_true,
            "y_pred": y_pred,
            "count": int(mask.sum()),
            "example": examples.get(y_true),
            "rows": predictions.rows[errors[mask]][: LIMITS.samples_per_direction].tolist(),
        }

    top_pairs = zip(*(values[: LIMITS.pairs].tolist() for values in predictions.confused_pairs), strict=True)
    return [
        {"count": count, "directions": [describe_direction(first, second), describe_direction(second, first)]}
        for first, second, count in top_pairs
    ]


def _describe_top_errors(predictions: Predictions, examples: RepresentativeRows) -> list[dict[str, Any]]:
    return [
        {
            "row": predictions.rows[index],
            "y_true": predictions.y_true[index],
            "y_pred": predictions.y_pred[index],
            "confidence": predictions.confidence[index],
            "true_example": examples.get(predictions.folds[index], {}).get(predictions.y_true[index]),
            "predicted_example": examples.get(predictions.folds[index], {}).get(predictions.y_pred[index]),
        }
        for index in predictions.error_indices[: LIMITS.errors]
    ]


def _describe_classes(predictions: Predictions) -> list[dict[str, Any]]:
    """Return the scores and the most frequent confusion of each class, in ascending order of F1."""
    scores = predictions.compute_class_scores()
    ascending = zip(*(values[::-1] for values in predictions.confusions), strict=True)
    confusions = {y_true: {"y_pred": y_pred, "count": count} for y_true, y_pred, count in ascending}
    return [
        {"label": label, "confusion": confusions.get(label)}
        | {name: scores[name][label].item() for name in scores}
        for label in np.argsort(scores["f1"], kind="stable")[: LIMITS.table_classes].tolist()
    ]
