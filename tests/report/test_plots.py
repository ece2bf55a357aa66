import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from jlspcadl._core.dataset import InputType
from jlspcadl.evaluation.predictions import Predictions
from jlspcadl.report import plots
from jlspcadl.report.inspection import read_medoid_rows, sum_stage_seconds
from jlspcadl.report.thumbnails import render_sample_thumbnails


def test_sdl_plots_default_epsilon_marks_published_values():
    assert plots.plot_sdl(50_000).axes[0].lines[-1].get_xydata().tolist() == [[0.4, 320]]
    assert plots.plot_sdl_slope(50_000).axes[0].lines[-1].get_ydata()[0] == pytest.approx(-1311, abs=1)


def test_plot_rejection_low_confidence_errors_drop_to_zero():
    rows = np.arange(100)
    predictions = Predictions(2, rows, rows * 0, rows * 0, (rows < 10).astype(int), 0.5 + rows / 200)
    rejected, errors = plots.plot_rejection(predictions).axes[0].lines[0].get_data()
    assert errors[rejected == 0] == pytest.approx(10) and not errors[rejected > 9.9].any()


def test_out_of_fold_mislabelled_sample_is_top_error(markup_run):
    predictions = plots.out_of_fold(markup_run)
    assert markup_run.positions[predictions.rows[predictions.error_indices[0]]] == 0


def test_read_medoid_rows_finished_fold_matches_model(reference_run):
    rows = list(read_medoid_rows(reference_run, 2).values())
    assert reference_run.positions[rows].tolist() == reference_run.model(2).medoid_indices_.tolist()


def test_fold_view_lossless_projection_inverts_without_distortion(markup_run):
    view = plots.FoldView(markup_run)
    images = view.class_images(3)
    assert view.decoder.is_exact and images.atoms.shape[1:] == (6, 6)
    np.testing.assert_allclose(images.reconstructions, markup_run.samples[images.rows], atol=0.02)
    view.projection = replace(view.projection, normalize=False)
    assert view.distortion.epsilon() < 1e-3


def test_fold_view_fitted_decoder_reconstructs_class_strokes(reference_run):
    view = plots.FoldView(reference_run)
    strokes = [view.class_images(label, n_samples=8).reconstructions.mean((0, 2, 3)) for label in range(4)]
    assert not view.decoder.is_exact and np.argmax(strokes, axis=1).tolist() == [1, 3, 5, 7]


@pytest.mark.filterwarnings("ignore:Glyph|Matplotlib currently")
def test_plot_projection_markup_in_labels_is_rendered_literally(markup_run):
    svg = plots.plot_projection(plots.FoldView(markup_run), np.arange(5))._repr_svg_()
    assert r"$\x$" in svg and "క్ష్మీ" in svg and "<script" not in svg


def test_sum_stage_seconds_shared_stage_counts_once(reference_run):
    features = {
        commit.id: commit.seconds for commit in (reference_run.output(fold, "features") for fold in (1, 2, 3))
    }
    assert len(features) < 3 and sum_stage_seconds(reference_run)["features"] == sum(features.values())


@pytest.mark.parametrize(
    ("shape", "dtype", "size", "mode"),
    [
        ((200, 100), np.uint8, (32, 64), "L"),
        ((5, 4, 3), np.float32, (4, 5), "RGB"),
        ((1, 300, 2), np.int64, (64, 1), "L"),
    ],
)
def test_render_thumbnails_any_shape_returns_expected_size_and_mode(shape, dtype, size, mode):
    samples = np.random.default_rng(0).uniform(0, 255, (3, *shape)).astype(dtype)
    uri = render_sample_thumbnails(samples, InputType.from_shape(samples.shape[1:]), [2])[2]
    image = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
    assert (image.size, image.mode) == (size, mode) and np.ptp(np.asarray(image)) > 20
