import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import orthogonal_mp

from jlspcadl.sparse import stack
from jlspcadl.sparse.encode import sparse_encode


@pytest.fixture(params=["gram", "residuals"], autouse=True)
def omp_algorithm(request, monkeypatch):
    if request.param == "residuals":
        monkeypatch.setattr(stack, "MAX_GRAM_BYTES", 0)
        monkeypatch.setattr("jlspcadl.sparse.stack.TILE_ATOMS", 50)


@pytest.mark.parametrize(
    ("n_atoms", "n_features", "sparsity"), [(1, 3, 1), (31, 20, 5), (64, 40, 8), (65, 90, 40), (1100, 50, 6)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_omp_noisy_signals_matches_scikit_learn(
    make_sparse_signals, n_atoms, n_features, sparsity, dtype, tolerance
):
    X, atoms, _ = make_sparse_signals(20, n_atoms, n_features, sparsity, noise=0.3)
    codes = sparse_encode(X.astype(dtype), atoms, n_nonzero_coefs=sparsity)
    expected = orthogonal_mp(atoms.T, X.T, n_nonzero_coefs=sparsity).T.reshape(20, n_atoms)
    assert codes.dtype == dtype
    assert codes.nnz == 20 * sparsity
    assert codes.has_canonical_format
    assert_allclose(codes.toarray(), expected, atol=tolerance)


def test_omp_unnormalized_atoms_rescales_codes():
    codes = sparse_encode([[2, 0, 3]], np.diag([1, 10, 0.1]), n_nonzero_coefs=2)
    assert_allclose(codes.toarray(), [[2, 0, 30]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_omp_zero_residual_stops_early(make_sparse_signals, dtype, scale):
    X, atoms, true_codes = make_sparse_signals(30, 90, 60, 3)
    codes = sparse_encode((scale * X).astype(dtype), atoms, n_nonzero_coefs=20)
    assert codes.nnz == 90
    assert_allclose(codes.toarray() / scale, true_codes, atol=1e-5)


def test_omp_tied_correlations_selects_first_atom():
    atoms = np.tile([0.0, 1.0], (200, 1))
    atoms[[67, 70, 129, 195]] = [1, 0]
    assert sparse_encode([[1.0, 0.0]], atoms, n_nonzero_coefs=2).indices.tolist() == [67]


def test_omp_coherent_atoms_leaves_orthogonal_residual():
    rng = np.random.default_rng(1)
    atoms = 1 + 0.01 * rng.standard_normal((70, 30))
    X = 1 + 0.01 * rng.standard_normal((10, 30))
    codes = sparse_encode(X, atoms, n_nonzero_coefs=12)
    assert_array_equal(np.diff(codes.indptr), 12)
    assert_allclose(((X - codes @ atoms) @ atoms.T)[codes.nonzero()], 0, atol=1e-9)


def test_omp_low_rank_dictionary_projects_onto_span():
    rng = np.random.default_rng(2)
    span = rng.standard_normal((3, 12))
    X = rng.standard_normal((40, 12))
    atoms = rng.standard_normal((25, 3)) @ span
    codes = sparse_encode(X, atoms, n_nonzero_coefs=10)
    assert_array_equal(np.diff(codes.indptr), 3)
    assert_allclose(codes @ atoms, X @ np.linalg.pinv(span) @ span, atol=1e-9)


def test_omp_ill_conditioned_float32_dictionary_matches_least_squares():
    rng = np.random.default_rng(3)
    atoms = rng.standard_normal((200, 40)) * 0.6 ** np.arange(40)
    X = rng.standard_normal((200, 40))
    codes = sparse_encode(X.astype(np.float32), atoms, n_nonzero_coefs=30)
    for signal, code in zip(X, codes, strict=True):
        selected = atoms[code.indices]
        expected = np.linalg.lstsq(selected.T, signal)[0] @ selected
        assert np.linalg.norm(code.data @ selected - expected) < 0.5 * np.linalg.norm(signal)
