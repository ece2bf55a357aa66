import numpy as np
import pytest
from numpy.testing import assert_allclose

from jlspcadl import JLSPCADLClassifier


@pytest.fixture(scope="module")
def data(blobs):
    # The class of three rows has padded atoms, which `dictionary_` omits.
    return blobs([30, 3, 30, 25, 20, 20], 10)


def fit_and_encode(data, **parameters):
    model = JLSPCADLClassifier(atoms_per_class=5, **parameters).fit(*data)
    codes = model.encode(data[0])
    assert codes.shape == (len(data[0]), len(model.dictionary_))
    return model, model.project(data[0]), codes


def test_class_codes_are_posterior_means(data):
    model, rows, codes = fit_and_encode(data)
    for index, label in enumerate(model.stage_classes_):
        atoms = model.dictionary_[columns := model.atom_classes_ == label]
        prior = np.diag(model.model_.priors.variances[index, : len(atoms)])
        covariance = atoms.T @ prior @ atoms + model.noise_variance_ * np.eye(rows.shape[1])
        assert_allclose(codes[:, columns], rows @ np.linalg.inv(covariance) @ atoms.T @ prior, atol=1e-6)


@pytest.mark.parametrize("code_prior", ["gaussian", "horseshoe"])
def test_class_codes_reproduce_residuals(data, code_prior):
    model, rows, codes = fit_and_encode(data, code_prior=code_prior)
    masks = model.atom_classes_ == model.stage_classes_[:, None]
    residuals = [np.square(rows - codes * mask @ model.dictionary_).sum(axis=1) for mask in masks]
    assert_allclose(np.transpose(residuals), model.model_.rule.compute_distances(rows)[0], atol=1e-6)


@pytest.mark.parametrize("dictionary", ["pooled", "shared"])
def test_single_code_reproduces_residual_of_predicted_class(data, dictionary):
    model, rows, codes = fit_and_encode(data, dictionary=dictionary)
    expected = model.model_.rule.compute_distances(rows)[0][np.arange(len(rows)), model.predict(data[0])]
    assert_allclose(np.square(rows - codes @ model.dictionary_).sum(axis=1), expected, atol=1e-6)
