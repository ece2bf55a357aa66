"""The registry of projection methods, by value of the `projection` setting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jlspcadl._core.block_map import gather_rows
from jlspcadl._core.blocks import Rows, take_rows
from jlspcadl._core.estimator_spec import convert_errors, create_estimator, seed_estimator
from jlspcadl._core.sampling import make_rng, sample_sqrt_stratified
from jlspcadl.errors import InputError
from jlspcadl.projections.fitted import Projection
from jlspcadl.projections.kernel import KernelMap, LandmarkKernel, fit_kernel_supervised_pca
from jlspcadl.projections.landmark import MAX_CACHED_BYTES, LandmarkParams, fit_landmark_projection
from jlspcadl.projections.linear import MAX_GRAM_SIZE, fit_supervised_pca, get_rank_limit, limit_components
from jlspcadl.settings import Settings

# scikit-learn's projections need their input in memory, so they are fitted on a sample of this size.
MAX_VALUES_IN_MEMORY = 100_000_000
# The cost is cubic in the class count, and directions fitted on this many classes generalize to the rest.
MAX_FITTED_CLASSES = 1200


@dataclass(frozen=True)
class _Problem:
    rows: Rows
    labels: np.ndarray
    n_components: int
    strict: bool
    settings: Settings
    rng: np.random.Generator
    seed: int
    """For scikit-learn, which does not accept a `Generator`."""

    @property
    def n_classes(self) -> int:
        return int(self.labels.max()) + 1

    def limit_components(self, limit: int, reason: str) -> int:
        return limit_components(self.n_components, limit, reason, self.strict or limit == 0)

    def load_sample(self) -> tuple[np.ndarray, np.ndarray]:
        max_rows = max(MAX_VALUES_IN_MEMORY // self.rows.shape[1], 4 * self.n_classes)
        indices = sample_sqrt_stratified(self.labels, max_rows, self.rng)
        return gather_rows(self.rows, indices), self.labels[indices]

    def sample_kernel(self) -> LandmarkKernel:
        indices = sample_sqrt_stratified(self.labels, int(self.settings.n_landmarks), self.rng)
        return LandmarkKernel(gather_rows(self.rows, indices), float(self.settings.gamma))


@dataclass(frozen=True)
class ProjectionMethod:
    fit: Callable[[_Problem], Projection]
    is_out_of_core: bool = False
    """Whether `fit` is guaranteed not to load a large sample of the rows."""
    has_linear_step: bool = True
    has_readout: bool = False

    def estimate_element_count(self, n_rows: int, n_features: int, n_outputs: int, n_landmarks: int) -> int:
        """Return an upper estimate of the number of array elements in memory during `fit`."""
        gram_size = min(n_rows, n_features, MAX_GRAM_SIZE)
        linear_count = (min(n_rows, MAX_GRAM_SIZE) + 4 * n_outputs) * n_features + 8 * gram_size**2
        sample_count = 0 if self.is_out_of_core else 4 * min(n_rows * n_features, MAX_VALUES_IN_MEMORY)
        kernel_count = 7 * n_landmarks**2 + min(n_rows * n_outputs, MAX_CACHED_BYTES // 4)
        return max(linear_count + sample_count, kernel_count)


def get_projection_method(settings: Settings) -> ProjectionMethod:
    if settings.has_custom_projection:
        return ProjectionMethod(_fit_custom_transformer)
    return PROJECTION_METHODS[settings.projection]


def fit_projection(
    rows: Rows, labels: np.ndarray, n_components: int, settings: Settings, *, strict: bool
) -> Projection:
    """Fit on standardized rows. `n_components` above the method's rank raises if `strict`, else is capped."""
    rng = make_rng(settings.random_state, "projection")
    seed = int(rng.integers(2**31))
    class_sizes = np.bincount(labels)
    if is_sampled := len(class_sizes) > MAX_FITTED_CLASSES:
        classes = np.lexsort((rng.random(len(class_sizes)), class_sizes < 2))[:MAX_FITTED_CLASSES]
        indices = np.flatnonzero(np.isin(labels, classes))
        rows, labels = take_rows(rows, indices), np.unique(labels[indices], return_inverse=True)[1]
    problem = _Problem(rows, labels, n_components, strict, settings, rng, seed)
    fitted = get_projection_method(settings).fit(problem)
    return replace(fitted, normalize=settings.normalize, readout=None if is_sampled else fitted.readout)


def _fit_landmark(problem: _Problem) -> Projection:
    settings = problem.settings
    gamma, ridge = map(float, (settings.gamma, settings.ridge))
    params = LandmarkParams(gamma, ridge, int(settings.n_landmarks), bool(settings.whiten), problem.strict)
    return fit_landmark_projection(problem.rows, problem.labels, problem.n_components, params, problem.rng)


def _fit_mspca_or_mkspca(problem: _Problem) -> Projection:
    return _fit_mspca(problem) if problem.n_components <= problem.rows.shape[1] else _fit_mkspca(problem)


def _fit_mspca(problem: _Problem, center: bool = False) -> Projection:
    n_components = problem.limit_components(*get_rank_limit(problem.rows.shape))
    directions = fit_supervised_pca(problem.rows, problem.labels, n_components, problem.rng, center=center)
    return Projection.from_components(directions.components, problem.rows.dtype, directions.n_supervised)


def _fit_mkspca(problem: _Problem) -> Projection:
    kernel = problem.sample_kernel()
    kernel_map, n_supervised = fit_kernel_supervised_pca(
        problem.rows, problem.labels, kernel, problem.n_components, problem.rng, strict=problem.strict
    )
    return Projection(kernel_map.weights.shape[1], n_supervised).attach_kernel_map(kernel_map)


def _fit_pca(problem: _Problem) -> Projection:
    from sklearn.decomposition import PCA

    rows, _ = problem.load_sample()
    pca = PCA(problem.limit_components(*get_rank_limit(rows.shape)), copy=False, random_state=problem.seed)
    return Projection.from_components(pca.fit(rows).components_, rows.dtype)


def _fit_binary_lda(problem: _Problem) -> Projection:
    if problem.n_classes != 2:
        raise InputError(f"projection='fisher' requires 2 classes, not {problem.n_classes}. Use 'lda'.")
    return _fit_lda(problem)


def _fit_lda(problem: _Problem) -> Projection:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    rows, labels = problem.load_sample()
    class_limit = problem.n_classes - 1, f"LDA has at most C - 1 = {problem.n_classes - 1} components"
    n_components = problem.limit_components(*min(class_limit, get_rank_limit(rows.shape)))
    if np.array_equal(rows, rows[np.unique(labels, return_index=True)[1][labels]]):
        raise InputError("projection='lda' requires a class with 2 distinct samples. Use another projection.")
    # With few rows the within-class scatter is singular, so reduce the dimension first, as in Fisherfaces.
    rank = max(problem.n_classes - 1, min((len(rows) - problem.n_classes) // 3, MAX_GRAM_SIZE))
    basis = fit_supervised_pca(rows, labels, rank, problem.rng).components.T if rank < rows.shape[1] else None
    reduced = rows if basis is None else rows @ basis
    scalings = LinearDiscriminantAnalysis(n_components=n_components).fit(reduced, labels).scalings_
    directions = scalings[:, :n_components] if basis is None else basis @ scalings[:, :n_components]
    # The reranker and the noise variance assume rows with a mean squared norm of 1.
    rms_norm = np.sqrt(np.square(rows @ directions).sum(axis=1).mean())
    return Projection.from_components(directions.T / rms_norm, rows.dtype, directions.shape[1])


def _fit_random(problem: _Problem, sparse: bool) -> Projection:
    from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

    n_features = problem.rows.shape[1]
    n_components = problem.limit_components(n_features, f"the data has {n_features} feature(s)")
    estimator_class = SparseRandomProjection if sparse else GaussianRandomProjection
    matrix = estimator_class(n_components, random_state=problem.seed).fit(problem.rows[:1]).components_
    return Projection.from_components(matrix.toarray() if sparse else matrix, problem.rows.dtype)


def _fit_kernel_pca(problem: _Problem) -> Projection:
    from sklearn.decomposition import KernelPCA

    kernel = problem.sample_kernel()
    gram = kernel(kernel.landmarks).astype(np.float64)
    n_components = problem.limit_components(*get_rank_limit(gram.shape))
    pca = KernelPCA(n_components, kernel="precomputed", remove_zero_eig=True, random_state=problem.seed)
    eigenvalues = pca.fit(gram).eigenvalues_
    is_nonzero = eigenvalues > 1e-6 * eigenvalues[0]
    weights = pca.eigenvectors_[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
    weights -= weights.mean(axis=0)
    dtype = kernel.landmarks.dtype
    kernel_map = KernelMap(kernel, weights.astype(dtype), (gram.mean(axis=0) @ weights).astype(dtype))
    return Projection(weights.shape[1], 0).attach_kernel_map(kernel_map)


def _fit_custom_transformer(problem: _Problem) -> Projection:
    from sklearn.base import clone

    rows, labels = problem.load_sample()
    projection = problem.settings.projection
    with convert_errors(f"projection {projection} cannot be fitted", ValueError):
        transformer = create_estimator(projection) if isinstance(projection, str) else clone(projection)
        seed_estimator(transformer, problem.seed).fit(rows, labels)
    return Projection(transformer.transform(rows[:1]).shape[1], 0, transformer=transformer)


PROJECTION_METHODS = {
    "landmark": ProjectionMethod(_fit_landmark, is_out_of_core=True, has_readout=True),
    "paper": ProjectionMethod(_fit_mspca_or_mkspca, is_out_of_core=True),
    "mspca": ProjectionMethod(_fit_mspca, is_out_of_core=True),
    "spca": ProjectionMethod(partial(_fit_mspca, center=True), is_out_of_core=True),
    "mkspca": ProjectionMethod(_fit_mkspca, has_linear_step=False),
    "pca": ProjectionMethod(_fit_pca),
    "kpca": ProjectionMethod(_fit_kernel_pca, has_linear_step=False),
    "lda": ProjectionMethod(_fit_lda),
    "fisher": ProjectionMethod(_fit_binary_lda),
    "gaussian": ProjectionMethod(partial(_fit_random, sparse=False)),
    "sparse": ProjectionMethod(partial(_fit_random, sparse=True)),
}
