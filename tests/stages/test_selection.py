"""The `select` stage chooses the projection's capacity from the estimated loss."""

import numpy as np
import pytest

from jlspcadl.settings import Settings
from jlspcadl.stages import SELECT, FoldRows, get_resolved_settings, run_in_memory


def select_settings(class_count, class_size, noise, **parameters):
    rng = np.random.default_rng(0)
    labels = np.arange(class_count).repeat(class_size)
    samples = rng.normal(size=(class_count, 12))[labels] + noise * rng.normal(size=(len(labels), 12))
    requested = Settings(**parameters)
    fold = FoldRows(samples, np.arange(len(labels)), labels)
    return get_resolved_settings(requested, run_in_memory([SELECT], fold, requested))


@pytest.mark.parametrize(
    ("class_count", "class_size", "noise", "expected"),
    [
        pytest.param(5, 1000, 0.2, 1000, id="few easy classes"),
        pytest.param(5, 1000, 3.0, 3000, id="few overlapping classes"),
        pytest.param(5, 700, 0.2, 3000, id="small dataset"),
        pytest.param(60, 80, 0.2, 1000, id="many large easy classes"),
        pytest.param(60, 80, 3.0, 3000, id="many overlapping classes"),
        pytest.param(200, 25, 0.2, 3000, id="many small classes"),
    ],
)
def test_landmark_count_follows_loss_and_class_size(class_count, class_size, noise, expected):
    assert select_settings(class_count, class_size, noise).n_landmarks == expected


def test_reduced_capacity_keeps_explicit_parameters():
    settings = select_settings(60, 80, 0.2, n_landmarks=2500, epsilon=0.35, ridge=0.01)
    assert (settings.n_landmarks, settings.epsilon, settings.ridge) == (2500, 0.35, 0.01)


@pytest.mark.parametrize("parameters", [{"projection": "kpca"}, {"duels": False}])
def test_capacity_is_full_without_default_projection_and_reranking(parameters):
    assert select_settings(60, 80, 0.2, **parameters).n_landmarks == 3000


def test_few_easy_classes_get_fewer_components():
    assert [select_settings(5, 1000, noise).epsilon for noise in (0.2, 3.0)] == [0.6, 0.4]


def test_reduced_dictionary_fits_explicit_sparsity():
    assert select_settings(60, 80, 0.2).atoms_per_class == 16
    assert select_settings(60, 80, 0.2, n_nonzero_coefs=20).atoms_per_class == 20


def test_single_sample_classes_are_not_reranked():
    assert [select_settings(60, class_size, 0.2).duels for class_size in (1, 2)] == [False, True]
