"""A run's results as pandas DataFrames, with the same columns as the report's CSV files."""

from typing import TYPE_CHECKING

import numpy as np

from jlspcadl.evaluation.metrics import METRICS
from jlspcadl.evaluation.predictions import Predictions, out_of_fold
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.store.runs import MAIN_VARIANT

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["class_scores", "fold_scores", "predictions"]

Columns = dict[str, np.ndarray]


def get_prediction_columns(ids: np.ndarray, classes: np.ndarray, results: Predictions) -> Columns:
    """Return the columns of predictions.csv, for one repeat."""
    return {
        "id": ids[results.rows],
        "fold": results.folds,
        "label": classes[results.y_true],
        "predicted": classes[results.y_pred],
        "confidence": results.confidence.astype(float).round(6),
    }


def _add_repeat_column(run: StoredRun, columns: Columns) -> Columns:
    return (
        columns | {"repeat": run.manifest.get_repeat(columns["fold"])}
        if run.manifest.repeats > 1
        else columns
    )


def read_prediction_columns(run: StoredRun, variant: str = MAIN_VARIANT) -> Columns:
    """Return the columns of predictions.csv, for all repeats."""
    results = (out_of_fold(run, variant, index + 1) for index in range(run.manifest.repeats))
    tables = [get_prediction_columns(run.ids, run.classes, result) for result in results]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return _add_repeat_column(run, columns)


def compute_class_columns(classes: np.ndarray, results: Predictions) -> Columns:
    """Return the columns of classes.csv."""
    return {"label": classes} | results.compute_class_scores()


def read_score_columns(run: StoredRun) -> Columns:
    """Return the columns of scores.csv."""
    manifest = run.manifest
    keys = [(name, fold) for name in manifest.variants for fold in manifest.folds]
    keys = [(name, fold) for name, fold in keys if run.read_record(fold, name).finished]
    scores = [run.read_scores(fold, name) for name, fold in keys]
    columns = {} if MAIN_VARIANT in manifest.variants else {"variant": np.array([name for name, _ in keys])}
    columns["fold"] = np.array([fold for _, fold in keys])
    columns |= {metric: np.array([row.get(metric, np.nan) for row in scores]) for metric in METRICS}
    return _add_repeat_column(run, columns)


def _to_frame(columns: Columns) -> pd.DataFrame:
    # Imported lazily: importing pandas takes longer than writing the CSV files.
    import pandas as pd

    return pd.DataFrame(columns)


def predictions(run: StoredRun, variant: str = MAIN_VARIANT) -> pd.DataFrame:
    """Return the out-of-fold prediction for each test sample.

    Parameters
    ----------
    run : StoredRun
        A finished run, from `open_run`.
    variant : str, default="model"
        The name of a method of `compare` or of a grid point of `tune`. A `cv` run has only the default.

    Returns
    -------
    pandas.DataFrame
        One row per sample in source order, with the columns `id`, `fold`, `label`, `predicted` and
        `confidence`. `confidence` is the probability of the predicted class. With `--repeats`, there is
        one row per repeat and sample, and a `repeat` column.
    """
    return _to_frame(read_prediction_columns(run, variant))


def class_scores(run: StoredRun, variant: str = MAIN_VARIANT) -> pd.DataFrame:
    """Return the scores of each class, pooled over the folds of the first repeat.

    Parameters
    ----------
    run : StoredRun
        A finished run, from `open_run`.
    variant : str, default="model"
        The name of a method of `compare` or of a grid point of `tune`. A `cv` run has only the default.

    Returns
    -------
    pandas.DataFrame
        One row per class, with the columns `label`, `samples`, `errors`, `recall`, `precision` and `f1`.
        A ratio with a zero denominator is NaN.
    """
    return _to_frame(compute_class_columns(run.classes, out_of_fold(run, variant)))


def fold_scores(run: StoredRun) -> pd.DataFrame:
    """Return the scores of each finished fold.

    Parameters
    ----------
    run : StoredRun
        A `cv`, `compare` or `tune` run, from `open_run`.

    Returns
    -------
    pandas.DataFrame
        The columns `fold`, `accuracy`, `balanced_accuracy`, `macro_f1` and `top5_accuracy`. For `compare`
        and `tune`, there is one row per variant and fold, and a `variant` column. `--repeats` adds a
        `repeat` column.
    """
    return _to_frame(read_score_columns(run))
