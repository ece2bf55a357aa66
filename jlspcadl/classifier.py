"""The JLSPCADL classifier as a scikit-learn estimator, and its serialization."""

import os
import warnings
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jlspcadl import __version__
from jlspcadl._core.blocks import split_row_blocks, take_rows
from jlspcadl._core.checksums import hash_dataset
from jlspcadl._core.dataset import InputSchema
from jlspcadl._core.estimators import rollback_on_error
from jlspcadl._core.input_checks import check_training_data
from jlspcadl._core.labels import encode_labels, match_labels
from jlspcadl._core.parallel import use_threads
from jlspcadl.errors import InputError
from jlspcadl.model.file import SavedModel, read_model, write_model
from jlspcadl.model.fitted import Model
from jlspcadl.model.incremental import update_predictor
from jlspcadl.model.prediction import Predictor, Ranking, compute_probabilities
from jlspcadl.model.provenance import Provenance, format_current_time
from jlspcadl.reading.in_memory import InputConverter, validate_samples
from jlspcadl.settings import PRESETS, PROJECTIONS, Parameters, Settings
from jlspcadl.stages import STAGES, FoldRows, get_resolved_settings, run_in_memory
from jlspcadl.stages.advice import recommend_features
from jlspcadl.stages.selection import SELECTED_SETTINGS


@dataclass(repr=False, eq=False, kw_only=True)
class JLSPCADLClassifier(Parameters, ClassifierMixin, BaseEstimator):
    """Dictionary-learning classifier on a supervised Johnson–Lindenstrauss projection.

    Features are standardized and projected to the suitable description length (SDL), the dimension given by
    the Johnson–Lindenstrauss bound. K-SVD learns a dictionary, and multiple sparse Bayesian learning (M-SBL)
    fits a prior on each class's codes. A class's score combines its reconstruction error, the distance to
    its medoid code and further terms, with weights calibrated on held-out training rows.

    Parameters set to `"auto"` are resolved from the training data, by a heuristic or by a search. The search
    evaluates kernel ridge regression on up to 1,000 training rows by leave-one-group-out cross-validation,
    and accepts a value if it lowers the Brier score by more than one standard error.

    Parameters
    ----------
    input_type : {"auto", "table", "image", "signal"}, default="auto"
        How to interpret a sample. `"auto"` infers the type from `X`; set it if the shape is ambiguous.
    features : str, default="auto"
        Feature extractor. `"auto"` searches among the applicable ones, and evaluates `"patches"` only on
        images that are hard to classify.

        - Images: `"gradients"` (gradient orientations), `"patches"` (gradients and a learned patch
          dictionary), `"illumination"` (illumination normalization, for faces), `"pixels"` or `"pretrained"`
          (embeddings from `backbone`, for photographs; never selected by `"auto"`).
        - Signals: `"waves"` (a convolutional dictionary), `"stretched-waves"`, `"aligned"` (the sample
          values) or `"trace"` (the signal rendered as an image).
        - Tables: `"pixels"` (the raw values) or `"columns"` (imputes missing values, and encodes categories
          and dates).
    backbone : str, default="vit_small_patch14_dinov2.lvd142m"
        The timm model for `features="pretrained"`: a name on the Hugging Face hub, or a directory with
        `config.json` and `model.safetensors`. Requires the `pretrained` extra.
    polarity : {"auto", "uniform", "keep"}, default="auto"
        `"uniform"` gives an image and its negative the same prediction. `"auto"` selects it if over 90% of
        the images have a light or dark background, unless brightness discriminates between the classes.
    denoise : bool or "auto", default="auto"
        Whether to apply a 5 × 5 median filter first. `"auto"` searches if over 2% of the pixels are impulse
        noise.
    crop : bool or "auto", default="auto"
        Whether to clean glyph images and crop them to their foreground. Requires uniform polarity. `"auto"`
        enables it for glyphs, unless the search shows a large loss.
    pixel_range : float or "auto", default="auto"
        White level of images whose dtype is not uint8, uint16 or bool. `"auto"` is 1, 255 or 65,535,
        whichever covers the data.
    copies : int or "auto", default="auto"
        Data augmentation: the maximum number of randomly warped samples per image, added until a class has
        20 rows. `"auto"` searches on images that are hard to classify, and selects at most 5.
    scaling : {"auto", "global", "feature", "relevance"}, default="auto"
        Standardization. `"global"` uses one scale for all features, and `"feature"` each feature's standard
        deviation. `"relevance"` also weights each feature by its association with the labels. `"auto"` is
        `"global"` for images and `"feature"` for `"waves"`, and searches for tables.
    epsilon : float or "auto", default="auto"
        Distortion in the Johnson–Lindenstrauss bound, between 0 and 1. Smaller values give more components.
        `"auto"` is 0.4, but 0.6 for large, easy datasets of up to 24 classes, and 0.3 for very hard images
        with more classes of at least 60 rows.
    log_base : float, default=10.0
        Base of the logarithm in the bound.
    n_components : int or "auto", default="auto"
        Dimension of the projection. `"auto"` is the SDL or the projection's maximum rank, whichever is lower.
        An integer above the maximum rank raises `InputError`.
    projection : str or transformer, default="landmark"
        Dimensionality reduction. A model with a custom scikit-learn transformer cannot be saved by `save`.

        - `"landmark"`: supervised kernel directions on landmark rows, completed by linear directions.
        - `"mspca"`, `"spca"`, `"mkspca"`: modified, centred and kernel supervised PCA.
        - `"paper"`: `"mspca"` if the dimension is at most the number of features, otherwise `"mkspca"`.
        - `"pca"`, `"kpca"`: PCA and kernel PCA.
        - `"lda"`, `"fisher"`: linear discriminant analysis. `"fisher"` requires two classes.
        - `"gaussian"`, `"sparse"`: random projections.
    whiten : bool or "auto", default="auto"
        Whether the landmark projection whitens the within-class covariance. `"auto"` enables it for over 24
        classes and at least 1,000 more rows than classes.
    gamma : float or "auto", default="auto"
        Coefficient of the Gaussian kernel on standardized rows. `"auto"` searches, and doubles the result for
        up to 24 classes with over four times as many rows as the search used. It is at least 0.5 for many
        large classes with a low loss.
    ridge : float or "auto", default="auto"
        Regularization strength of kernel ridge regression. `"auto"` searches. It is at least 0.15 for many
        large classes with a low loss.
    n_landmarks : int or "auto", default="auto"
        Maximum number of training rows used as kernel centres. `"auto"` is 3,000, or 4,000 for up to 24
        classes and at least 20,000 rows. From 4,000 rows, it is as low as 1,000 if the search's loss is low.
    normalize : bool, default=True
        Whether to scale projected rows to unit norm.
    dictionary : {"class", "pooled", "shared"}, default="class"
        `"class"` encodes a sample over each class's own atoms. `"pooled"`, the paper's method, lets each
        class select from all classes' atoms. `"shared"`, the literal reading of the paper, learns one
        dictionary and computes one code per sample. Only `"class"` supports `add_samples`.
    atoms_per_class : int or "auto", default="auto"
        Number of K-SVD atoms per class. A class has no more atoms than rows. `"auto"` is 64 for up to 24
        classes, otherwise `8000 // n_classes` clipped to [12, 24]; it is at most 16 for many large classes
        with a low loss, and at most the mean class size above 1,200 classes.
    n_nonzero_coefs : int or "auto", default="auto"
        Maximum number of nonzero coefficients per code in K-SVD. `"auto"` is `min(5, atoms_per_class)`.
    n_sweeps : int, default=4
        Number of K-SVD iterations.
    dictionary_coder : {"omp", "sbl"}, default="omp"
        Sparse coder in K-SVD: orthogonal matching pursuit or sparse Bayesian learning.
    prune_atoms : bool, default=False
        Whether to remove each class's unneeded atoms. Not supported with `dictionary="shared"`.
    code_prior : {"gaussian", "horseshoe"}, default="gaussian"
        Prior on a query's code under each class. `dictionary="shared"` requires `"gaussian"`.
    noise_variance : float or "auto", default="auto"
        Noise variance σ² of M-SBL. `"auto"` derives it from the projected rows' energy or the K-SVD residual.
    duels : bool or "auto", default="auto"
        Whether to rerank the top classes by one-vs-one kernel ridge classifiers fitted on stored training
        rows. `"auto"` enables it for over 24 classes that average at least two rows.
    shortlist : int or "auto", default="auto"
        Number of classes, those with the nearest centroids, to score per sample. 0 scores all. `"auto"` is 32
        for over 1,000 classes, otherwise 0. Not supported with `dictionary="shared"` or the horseshoe prior.
    first_pass : bool or "auto", default="auto"
        Whether to use a cascade, in which a small model predicts first and only uncertain samples reach the
        full model. It speeds up prediction with `"patches"`, but slows down the fit. `"auto"` disables it.
    tau : float or "auto", default="auto"
        Weight of the medoid distance relative to the reconstruction error. `"auto"` fits it on held-out rows.
    readout_weight : float or "auto", default="auto"
        Weight of the landmark projection's kernel ridge prediction relative to the reconstruction error.
        `"auto"` fits it on held-out rows.
    class_prior : bool, default=True
        Whether the scores include terms that depend on the class sizes.
    group_duplicates : bool, default=True
        Whether the inner validation holds out near-duplicate samples together.
    random_state : int, RandomState instance or None, default=0
        Random seed. The same data and integer seed give a bit-identical model on one machine.
    n_jobs : int or None, default=None
        Number of threads. None uses all cores. The results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels, in the order of the score and probability columns.
    n_features_in_ : int
        Number of input values per sample.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Column names. Defined only if `X` was a DataFrame with string column names.
    layout_ : InputSchema
        Input type, sample shape and preprocessing of the training data. Pass it as `layout` to the readers.
    settings_ : Settings
        All parameters, with the results of the heuristics and the search. Fitted values of `tau`,
        `readout_weight`, `noise_variance` and `n_components` are only in their own attributes.
    sdl_ : int
        Dimension given by the Johnson–Lindenstrauss bound.
    n_components_ : int
        Actual dimension of the projection.
    n_supervised_ : int
        Number of projection directions derived from the labels.
    n_completing_ : int
        Number of remaining directions, `n_components_ - n_supervised_`.
    n_landmarks_ : int
        Actual number of kernel centres, or 0 for a linear projection.
    dictionary_ : ndarray of shape (n_atoms, n_components_)
        Dictionary atoms of all classes.
    atom_classes_ : ndarray of shape (n_atoms,) or None
        Class label of each atom, or None unless `dictionary="class"`.
    medoid_indices_ : ndarray of shape (n_classes,)
        Index of each class's medoid in the `X` passed to `fit`, or -1 if `add_samples` refitted the class.
    features_ : str
        Resolved value of `features`.
    backbone_ : str
        `backbone`, followed by `@sha256:` and the checksum of its weights if they are used.
    polarity_ : str
        Resolved value of `polarity`.
    denoise_ : bool
        Resolved value of `denoise`.
    crop_ : bool
        Resolved value of `crop`.
    pixel_range_ : float
        Resolved value of `pixel_range`.
    copies_ : int
        Resolved value of `copies`.
    scaling_ : str
        Resolved value of `scaling`.
    epsilon_ : float
        Resolved value of `epsilon`.
    whiten_ : bool
        Resolved value of `whiten`.
    gamma_ : float
        Resolved value of `gamma`.
    ridge_ : float
        Resolved value of `ridge`.
    atoms_per_class_ : int
        Resolved value of `atoms_per_class`.
    n_nonzero_coefs_ : int
        Resolved value of `n_nonzero_coefs`.
    noise_variance_ : float
        Fitted value of `noise_variance`.
    duels_ : bool
        Resolved value of `duels`.
    shortlist_ : int
        Resolved value of `shortlist`.
    first_pass_ : bool
        Resolved value of `first_pass`.
    tau_ : float
        Fitted value of `tau`.
    readout_weight_ : float
        Fitted value of `readout_weight`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> clf = JLSPCADLClassifier(random_state=0).fit(digits.images[:1000], digits.target[:1000])
    >>> clf.features_, clf.predict(digits.images[1000:1003])
    ('gradients', array([1, 4, 0]))
    """

    input_type: str = "auto"
    n_jobs: int | None = None

    @classmethod
    def paper(cls, **parameters: Any) -> Self:
        """Create a classifier with the settings of the published algorithm.

        Parameters
        ----------
        **parameters : dict
            Constructor parameters that override the preset.

        Returns
        -------
        classifier : JLSPCADLClassifier
            Unfitted classifier.
        """
        return cls(**PRESETS["paper"] | parameters)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Create a fitted classifier from a deserialized model. To read a file, use `load`.

        Parameters
        ----------
        saved : SavedModel
            Model read from a file or a store.

        Returns
        -------
        classifier : JLSPCADLClassifier
            Fitted classifier.
        """
        classifier = cls(**saved.parameters)
        classifier.n_features_in_ = int(np.prod(saved.schema.sample_shape))
        if saved.checks_column_names:
            classifier.feature_names_in_ = np.array(saved.schema.feature_names, object)
        return classifier._set_fitted_attributes(saved.predictor, saved.schema)

    @rollback_on_error
    def fit(self, X: ArrayLike, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Fit the classifier. If fitting fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Training samples.

            - Table: shape (n_samples, n_features), or a DataFrame, which may contain missing values,
              categories and dates. Flattened images are treated as a table.
            - Signals: shape (n_samples, length) or (n_samples, n_channels, length), or a list of signals of
              different lengths.
            - Images: shape (n_samples, height, width), with an optional channel axis after the first or the
              last axis, or a list of arrays, PIL images or paths of any sizes.
        y : array-like of shape (n_samples,)
            Class labels. At least two classes are required.
        groups : array-like of shape (n_samples,), default=None
            Group labels, such as fonts or writers. The inner validation holds out each group as a whole.

        Returns
        -------
        self : JLSPCADLClassifier
            Fitted classifier.

        Raises
        ------
        InputError
            If the data or a parameter is invalid.
        """
        parameters = {field.name: getattr(self, field.name) for field in fields(Settings)}
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        settings = Settings(**parameters)
        inputs = InputConverter(X, input_type=self.input_type, min_side=settings.find_min_side())
        samples, y = check_training_data(self, inputs.samples, y, reset=True, are_signals=inputs.is_signal)
        classes, labels = encode_labels(y)
        if len(classes) < 2:
            raise InputError(f"y has only one class, {classes[0]!s}; at least two are required.")
        order = np.argsort(labels, kind="stable")
        groups = None if groups is None else _encode_groups(groups, len(labels))[order]
        schema = inputs.build_training_schema(self, samples)
        if advice := recommend_features(samples, schema, [settings]):
            warnings.warn(advice, stacklevel=3)
        fold = FoldRows(take_rows(samples, order), np.arange(len(order)), labels[order], groups, schema)
        with use_threads(self.n_jobs):
            outputs = run_in_memory(STAGES, fold, settings)
        model = Model.from_dict(get_resolved_settings(settings, outputs), outputs).remap_medoid_indices(order)
        data_hash = hash_dataset(labels, (samples[block] for block in split_row_blocks(samples.shape)))
        provenance = Provenance(None, data_hash, len(labels), __version__, format_current_time())
        return self._set_fitted_attributes(Predictor(replace(model, provenance=provenance), classes), schema)

    @rollback_on_error
    def add_samples(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Update the fitted classifier with samples of known or new classes.

        The projection stays frozen. If the samples of known classes share a covariate shift, the model is
        adapted to it for all classes; otherwise their classes are refitted, as new classes always are. In a
        batch of up to 1,000 samples, any that are still misclassified get a local score correction.

        The update enables `duels` and disables `first_pass`. It does not recalibrate the probabilities, so
        call `fit` once the added samples are comparable in number to the original ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.
        y : array-like of shape (n_samples,)
            Class labels, of the same type as `classes_`.

        Returns
        -------
        self : JLSPCADLClassifier
            Updated classifier.

        Raises
        ------
        InputError
            If the data is invalid or `dictionary` is not `"class"`. The estimator is then unchanged.
        """
        check_is_fitted(self)
        samples, labels = check_training_data(self, InputConverter(X, self.layout_).samples, y, reset=False)
        with use_threads(self.n_jobs):
            predictor = update_predictor(self._predictor, samples, labels)
        return self._set_fitted_attributes(predictor, self.layout_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean accuracy.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.
        y : array-like of shape (n_samples,)
            True labels. Labels that differ only in Unicode normalization or a trailing `.0` are equal.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights.

        Returns
        -------
        accuracy : float
            Weighted fraction of correct predictions.
        """
        check_is_fitted(self)
        return super().score(X, match_labels(np.asarray(y), self.classes_), sample_weight)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the class scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            Log-probabilities up to a constant per row. For two classes, the log-odds of `classes_[1]`.
        """
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict class labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Most probable class of each sample.
        """
        return self._rank_classes(X).labels[:, 0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict class probabilities, calibrated on held-out training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Probabilities in the order of `classes_`. They tend to uniform for out-of-distribution samples.
        """
        return compute_probabilities(self._compute_scores(X))

    def predict_top_k(self, X: ArrayLike, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Predict the `k` most probable classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.
        k : int, default=5
            Number of classes per sample.

        Returns
        -------
        labels : ndarray of shape (n_samples, min(k, n_classes))
            Class labels in descending order of probability.
        probabilities : ndarray of shape (n_samples, min(k, n_classes))
            Probabilities of `labels`.
        """
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"k must be a positive integer, got {k!r}.")
        return self._rank_classes(X, k)[:2]

    def novelty_score(self, X: ArrayLike) -> np.ndarray:
        """Compute an out-of-distribution score.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        novelty : ndarray of shape (n_samples,)
            Minimum reconstruction error over the classes, plus a penalty for samples far from all class
            centroids. Higher values are more novel.
        """
        samples = validate_samples(self, X)
        return self._predictor.compute_novelty(samples, self.n_jobs)

    def is_unknown(self, X: ArrayLike, false_rejection_rate: float = 0.01) -> np.ndarray:
        """Flag samples that belong to no known class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.
        false_rejection_rate : float, default=0.01
            Expected fraction of samples from known classes that are flagged. It must be below 1 and at least
            `1 / (n_held_out + 1)`. All but small training sets hold out about 600 to 2,000 rows.

        Returns
        -------
        is_unknown : ndarray of shape (n_samples,), dtype=bool
            Whether `novelty_score` exceeds the threshold for `false_rejection_rate`.

        Raises
        ------
        InputError
            If `false_rejection_rate` is out of range.
        """
        return self.novelty_score(X) > self.model_.compute_novelty_threshold(false_rejection_rate)

    def predict_or_unknown(
        self, X: ArrayLike, false_rejection_rate: float = 0.01, unknown: Any = "unknown"
    ) -> np.ndarray:
        """Predict class labels with open-set rejection.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.
        false_rejection_rate : float, default=0.01
            Expected fraction of samples from known classes that are flagged. It must be below 1 and at least
            `1 / (n_held_out + 1)`. All but small training sets hold out about 600 to 2,000 rows.
        unknown : object, default="unknown"
            Label for rejected samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,), dtype=object
            Result of `predict`, with `unknown` where `is_unknown` is true.

        Raises
        ------
        InputError
            If `false_rejection_rate` is out of range.
        """
        labels, _, novelty = self._rank_classes(X, with_novelty=True)
        predictions = labels[:, 0].astype(object)
        predictions[novelty > self.model_.compute_novelty_threshold(false_rejection_rate)] = unknown
        return predictions

    def image_features(self, X: ArrayLike) -> np.ndarray:
        """Extract features with the fitted extractor, for any input type.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        features : ndarray of shape (n_samples, n_extracted_features)
            Features before standardization.
        """
        samples = validate_samples(self, X)
        with use_threads(self.n_jobs):
            return self.model_.extraction.stream(samples).collect()

    def project(self, X: ArrayLike) -> np.ndarray:
        """Extract, standardize and project features.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        projected : ndarray of shape (n_samples, n_components_)
            Rows that are encoded over the dictionary.
        """
        samples = validate_samples(self, X)
        return self._predictor.project(samples, self.n_jobs)

    def encode(self, X: ArrayLike) -> np.ndarray:
        """Return the codes from which the decision rule computes its residuals and medoid distances.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), DataFrame or list
            Samples of the same input type as the training data.

        Returns
        -------
        codes : ndarray of shape (n_samples, n_atoms)
            One coefficient per row of `dictionary_`. With `dictionary="class"`, each class encodes a sample
            separately, and its code is in the columns where `atom_classes_` is that class. With `"pooled"`,
            the classes' codes overlap, so this is the predicted class's. With `"shared"`, there is one code.
        """
        samples = validate_samples(self, X)
        return self._predictor.encode(samples, self.n_jobs)

    @property
    def dictionary_(self) -> np.ndarray:
        """Dictionary atoms, of shape (n_atoms, n_components_)."""
        atoms = self.model_.dictionary.atoms
        return atoms[atoms.any(axis=-1)]

    @property
    def atom_classes_(self) -> np.ndarray | None:
        """Class label of each atom, or None if the classes share the atoms."""
        if self.model_.dictionary_strategy.is_shared:
            return None
        return np.repeat(self.stage_classes_, self.model_.dictionary.atoms.any(axis=-1).sum(axis=1))

    def _set_fitted_attributes(self, predictor: Predictor, schema: InputSchema) -> Self:
        self._predictor = predictor
        self.model_ = model = predictor.model
        self.settings_ = model.settings
        self.classes_ = predictor.classes
        self.stage_classes_ = predictor.stage_classes
        self.layout_ = model.extraction.update_schema(schema)
        selected = {name: getattr(model.settings, name) for name in SELECTED_SETTINGS}
        for name, value in (selected | model.calibration.fitted_settings).items():
            setattr(self, f"{name}_", value)
        self.first_pass_ = model.early_exit is not None
        self.n_landmarks_ = 0 if model.projection.landmarks is None else len(model.projection.landmarks)
        self.sdl_ = model.sdl.sdl
        self.n_components_ = model.projection.n_components
        self.n_supervised_ = model.projection.n_supervised
        self.n_completing_ = self.n_components_ - self.n_supervised_
        self.noise_variance_ = model.priors.noise_variance
        self.medoid_indices_ = model.medoids.row_indices[predictor.class_order]
        return self

    def _compute_scores(self, X: ArrayLike) -> np.ndarray:
        samples = validate_samples(self, X)
        return self._predictor.compute_scores(samples, self.n_jobs)

    def _rank_classes(self, X: ArrayLike, k: int = 1, *, with_novelty: bool = False) -> Ranking:
        samples = validate_samples(self, X)
        return self._predictor.rank_classes(samples, k, self.n_jobs, with_novelty=with_novelty)

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether the classifier is fitted."""
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        """Declare support for 3-D input and missing values."""
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags


def _encode_groups(groups: ArrayLike, n_samples: int) -> np.ndarray:
    values = column_or_1d(groups)
    if len(values) != n_samples:
        raise InputError(f"groups has length {len(values)}, but X has {n_samples} samples; they must match.")
    return np.unique(values, return_inverse=True)[1]


def save(classifier: JLSPCADLClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier to a model file.

    The file is an uncompressed ZIP archive of a JSON header and NumPy arrays, and contains no pickle. It
    includes reduced copies of training samples, so it is as sensitive as the training data.

    Parameters
    ----------
    classifier : JLSPCADLClassifier
        Fitted classifier.
    path : str or path-like
        Output file. An existing file is replaced atomically, preserving its mode and symbolic links to it.

    Raises
    ------
    InputError
        If `classifier` is another estimator, such as a pipeline, or its `projection` is a custom transformer.
    """
    if not isinstance(classifier, JLSPCADLClassifier):
        raise InputError(
            f"classifier must be a JLSPCADLClassifier, not a {type(classifier).__name__}. Pass a search's "
            "best_estimator_, or use pickle or joblib for pipelines and other estimators."
        )
    check_is_fitted(classifier)
    if classifier.settings_.has_custom_projection or classifier.projection not in PROJECTIONS:
        raise InputError("A custom projection cannot be saved; use a built-in one, or pickle the classifier.")
    parameters = classifier.get_params(deep=False)
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = classifier.settings_.random_state
    checks_column_names = hasattr(classifier, "feature_names_in_")
    write_model(SavedModel(classifier._predictor, classifier.layout_, parameters, checks_column_names), path)


def load(path: str | os.PathLike[str]) -> JLSPCADLClassifier:
    """Read a classifier written by `save` or `jlspcadl train`. Loading executes no code from the file.

    Parameters
    ----------
    path : str or path-like
        Model file of format version 1, 2 or 3.

    Returns
    -------
    classifier : JLSPCADLClassifier
        Fitted classifier with the same predictions as the saved one.

    Raises
    ------
    InputError
        If the file is missing, unreadable, corrupt, modified or in a newer format.
    """
    return JLSPCADLClassifier.from_saved(read_model(path))
