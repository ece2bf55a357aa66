import numpy as np
import pytest

from jlspcadl import JLSPCADLClassifier
from jlspcadl.evaluation.promotion import Outcomes, PromotionCheck


def fit_predictor(X, y, groups=None):
    return JLSPCADLClassifier().fit(X, y, groups=groups)._predictor


def compare_fits(before, after):
    return PromotionCheck(fit_predictor(*before), fit_predictor(*after)).compare_held_out()


@pytest.mark.slow
def test_twenty_nights_of_growth_with_new_classes_are_published(blobs):
    X, y = blobs([150] * 12, 8, spread=1.1)
    current = None
    accuracies = []
    for night in range(21):
        rows = (np.arange(len(y)) < 400 + 70 * night) & (y < 3 + night // 2)
        candidate = fit_predictor(X[rows], y[rows])
        if current:
            verdict = PromotionCheck(current, candidate).compare_held_out()
            assert not verdict.is_worse, (night, verdict)
            accuracies.append(verdict.candidate_accuracy)
        current = candidate
    assert accuracies[-1] < accuracies[0] - 0.05  # The new classes do make the problem harder.


def test_mislabelled_batch_is_rejected_and_its_classes_are_named(blobs):
    X, y = blobs([100] * 5, 8)
    is_swapped = (np.arange(500) >= 250) & (y < 2)
    verdict = compare_fits((X[:250], y[:250]), (X, np.where(is_swapped, 1 - y, y)))
    assert verdict.is_worse and verdict.current_accuracy > 0.95 > 0.85 > verdict.candidate_accuracy
    assert set(verdict.worse_classes[:2]) == {"0", "1"}


def test_batch_filed_under_new_class_is_rejected(blobs):
    X, y = blobs([100] * 5, 8)
    assert compare_fits((X[:250], y[:250]), (X, np.where(np.arange(500) >= 250, 99, y))).is_worse


def test_missing_class_is_rejected(blobs):
    X, y = blobs([40] * 5, 8)
    verdict = compare_fits((X, y), (X[y != 3], y[y != 3].astype(str)))
    assert verdict.is_worse and verdict.worse_classes[0] == "3"


def test_classes_too_small_to_hold_out_are_published(blobs):
    X, y = blobs([1] * 5, 8)
    verdict = compare_fits((X, y), (X + 1, y))
    assert not verdict.is_worse and verdict.candidate_accuracy is None


def test_groups_widen_the_sampling_error(blobs):
    X, y = blobs([200] * 3, 8)
    noisy = np.where(np.arange(600) % 9 == 0, (y + 1) % 3, y)
    groups = np.arange(600) % 2
    assert compare_fits((X, y), (X, noisy)).is_worse
    assert not compare_fits((X, y, groups), (X, noisy, groups)).is_worse


@pytest.mark.parametrize(("fixed_count", "expected"), [(0, True), (40, False)])
def test_validation_compares_paired_predictions(glyph_model, fixed_count, expected):
    y_true = np.full(1000, "0")
    before = np.where(np.arange(1000) < 300, "1", "0")
    after = np.where((fixed_count <= np.arange(1000)) & (np.arange(1000) < 340 + fixed_count // 2), "1", "0")
    check = PromotionCheck(glyph_model._predictor, glyph_model._predictor)
    assert check.compare_on_validation(Outcomes(y_true, before), Outcomes(y_true, after)).is_worse == expected
