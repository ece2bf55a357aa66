import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlspcadl
from jlspcadl._core.dataset import InputType
from jlspcadl.features.extraction import Extractor
from jlspcadl.features.registry import EXTRACTORS
from jlspcadl.model.fitted import Model
from jlspcadl.settings import Settings
from jlspcadl.stages import EXTRACTOR, FEATURES, STAGES, FoldRows, get_resolved_settings, run_in_memory

RNG = np.random.default_rng(0)
LABELS = np.arange(3).repeat(20)
IMAGES = (RNG.random((3, 6, 6))[LABELS] + RNG.random((60, 6, 6))).astype(np.float32) / 2
BASE_PARAMS = {"polarity": "keep", "pixel_range": 1.0}


def register_extractor(monkeypatch, input_type):
    """Register "toy", which subtracts the training median. Return a list that records its training rows."""
    fitted_rows = []

    def learn_median(samples, extraction, rng):
        rows = samples[:].reshape(samples.shape[0], -1)
        fitted_rows.extend(map(bytes, rows))
        return {"median": np.median(rows, axis=0), "gain": 2.0}

    def subtract_median(samples, extraction):
        return extraction.learned_state["gain"] * (
            samples.reshape(len(samples), -1) - extraction.learned_state["median"]
        )

    monkeypatch.setitem(EXTRACTORS, "toy", Extractor(input_type, 1, subtract_median, learn_median))
    return fitted_rows


def compute_expected_features(training):
    return 2 * (IMAGES - np.median(training, axis=0)).reshape(60, -1)


@pytest.mark.parametrize("features", ["toy", "auto"])
def test_learned_extractor_is_fitted_on_training_rows_only(monkeypatch, features):
    fitted_rows = register_extractor(monkeypatch, InputType.IMAGE)
    training = np.arange(0, 60, 2)
    # The search tries no alternative at a loss of zero, so these classes do not match the clusters.
    rows = FoldRows(IMAGES, training, training // 12)
    requested = Settings(features=features, **BASE_PARAMS)
    outputs = run_in_memory(STAGES, rows, requested)
    assert set(fitted_rows) == {image.tobytes() for image in IMAGES[training]}
    if features == "toy":
        assert_allclose(FEATURES.get_output(outputs).samples, compute_expected_features(IMAGES[training]))
        model = Model.from_dict(get_resolved_settings(requested, outputs), outputs)
        assert_array_equal(model.extraction.transform(IMAGES)[:], FEATURES.get_output(outputs).samples)


@pytest.mark.parametrize("input_type", [InputType.IMAGE, InputType.TABLE])
def test_save_learned_extractor_preserves_state(monkeypatch, tmp_path, input_type):
    fitted_rows = register_extractor(monkeypatch, input_type)
    X = IMAGES if input_type == InputType.IMAGE else IMAGES.reshape(60, -1)
    fitted = jlspcadl.JLSPCADLClassifier(features="toy", **BASE_PARAMS).fit(X[::2], LABELS[::2])
    transformer = jlspcadl.ImageFeatures("toy", **BASE_PARAMS).fit(X[::2])
    fitted_rows.clear()
    jlspcadl.save(fitted, tmp_path / "model")
    loaded = jlspcadl.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    assert loaded.score(X[1::2], LABELS[1::2]) > 0.9
    for features in loaded.add_samples(X[1:2], [7]).image_features(X), transformer.transform(X):
        assert_allclose(features, compute_expected_features(IMAGES[::2]))
    assert not fitted_rows


def test_applies_stage_without_work_is_false():
    gradients = Settings(features="gradients")
    assert FEATURES.applies((6, 6), gradients) and not EXTRACTOR.applies((6, 6), gradients)
    assert not FEATURES.applies((36,), Settings(features="pixels"))
