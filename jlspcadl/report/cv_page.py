"""The HTML page of a cross-validation run."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from jlspcadl import stages
from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.errors import InputError
from jlspcadl.evaluation.predictions import Predictions
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.evaluation.summary import summarize_run
from jlspcadl.features.extraction import FEATURE_SETTINGS
from jlspcadl.report import plots
from jlspcadl.report.error_analysis import ReportSamples, build_error_analysis
from jlspcadl.report.figure import CLASS_COLOURS
from jlspcadl.report.inspection import FoldView, get_run_input_type, read_medoid_rows
from jlspcadl.report.rendering import render_run_template
from jlspcadl.report.thumbnails import encode_png_uri, make_thumbnails
from jlspcadl.report.trend import describe_trend
from jlspcadl.settings import omit_unused_backbone
from jlspcadl.store.commits import find_commit
from jlspcadl.store.runs import MAIN_VARIANT

MAX_RECONSTRUCTED_CLASSES = 6
MAX_PATCH_ATOMS = 96
_IMAGE_SETTINGS = {*FEATURE_SETTINGS, "copies"} - {"features"}


def render_cv_page(run: StoredRun, predictions: Predictions) -> str:
    view = None
    medoids = {}
    has_custom_projection = run.read_settings(1).has_custom_projection
    # After `clean`, a superseded run has its predictions but no samples or models.
    with suppress(InputError):
        medoids = {fold: read_medoid_rows(run, fold) for fold in run.manifest.folds}
        view = FoldView(run)
    model = view and _describe_model(view, predictions)
    extra_rows = [row for item in model["class_images"] for row in item["rows"]] if model else []
    source_order = np.argsort(run.positions)
    labels_commit = find_commit(run.store, run.manifest.inputs["labels"])
    assert labels_commit is not None  # `predictions` was read from it.
    schema = InputSchema.from_dict(labels_commit["layout"])
    samples = ReportSamples(run.classes, run.ids, run.samples, schema, get_run_input_type(run), source_order)
    context = build_error_analysis(
        predictions, samples, medoids if view or has_custom_projection else {}, extra_rows
    )
    context |= {"summary": summarize_run(run), "settings": _describe_settings(run), "notes": run.notes}
    context["has_custom_projection"] = has_custom_projection
    return render_run_template(
        "run.html", run.manifest, model=model, trend=describe_trend(run, predictions), **context
    )


def _describe_settings(run: StoredRun) -> list[dict[str, Any]]:
    """Return each setting with the values that the folds used, most frequent first."""
    is_image = get_run_input_type(run) == InputType.IMAGE
    fold_settings = [vars(run.read_settings(fold)) for fold in run.manifest.folds]
    return [
        {
            "name": name,
            "is_selected": requested != fold_settings[0][name],
            "value_counts": Counter(str(settings[name]) for settings in fold_settings).most_common(),
        }
        for name, requested in omit_unused_backbone(run.manifest.variants[MAIN_VARIANT]).items()
        if is_image or name not in _IMAGE_SETTINGS
    ]


def _encode_images(images: np.ndarray) -> list[str]:
    return list(map(encode_png_uri, make_thumbnails(images))) if len(images) else []


def _describe_model(view: FoldView, predictions: Predictions) -> dict[str, Any]:
    run = view.run
    epsilon = float(view.settings.epsilon)
    n_fitted = len(run.output(view.fold, stages.HOLDOUT.name)["fitted_rows"])
    plotted_classes = predictions.hardest_classes(len(CLASS_COLOURS))
    class_images = [
        {
            "label": label,
            "rows": images.rows.tolist(),
            "atoms": _encode_images(images.atoms),
            "reconstructions": _encode_images(images.reconstructions),
        }
        for label in predictions.hardest_classes(MAX_RECONSTRUCTED_CLASSES).tolist()
        if view.has_images and (images := view.class_images(label))
    ]
    return {
        "view": view,
        "n_fitted": n_fitted,
        "sdl": run.read_stage(view.fold, stages.SDL).sdl,
        "fitted_settings": {
            "n_components": view.projection.n_components,
            "noise_variance": run.read_stage(view.fold, stages.CODES).noise_variance,
            **run.read_stage(view.fold, stages.CALIBRATE).fitted_settings,
        },
        "sdl_plot": plots.plot_sdl(n_fitted, epsilon, view.settings.log_base).to_data_uri(),
        "slope_plot": plots.plot_sdl_slope(n_fitted, epsilon, view.settings.log_base).to_data_uri(),
        "distortion_plot": view.distortion and plots.plot_distortion(view.distortion, epsilon).to_data_uri(),
        "projection_plot": plots.plot_projection(view, plotted_classes, legend=False).to_data_uri(),
        "legend": list(zip(plotted_classes.tolist(), CLASS_COLOURS, strict=False)),
        "convergence_plot": plots.plot_convergence(run).to_data_uri(),
        "stage_times_plot": plots.plot_stage_times(run).to_data_uri(),
        "class_images": class_images,
        "patch_atoms": [encode_png_uri(atom[..., None]) for atom in view.patch_atoms()[:MAX_PATCH_ATOMS]],
    }
