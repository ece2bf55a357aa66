"""Feature extraction and standardization as scikit-learn transformers."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from jlspcadl._core.block_map import gather_rows
from jlspcadl._core.estimators import FLOAT_DTYPES, FloatTransformer, rollback_on_error
from jlspcadl._core.input_checks import check_fit_samples
from jlspcadl._core.parallel import use_threads
from jlspcadl.errors import InputError
from jlspcadl.features.backbones import DEFAULT_BACKBONE
from jlspcadl.features.standardize import fit_scaler
from jlspcadl.reading.in_memory import InputConverter, validate_samples
from jlspcadl.settings import AUTO, Settings
from jlspcadl.stages.heuristics import infer_initial_params, resolve_auto_params, validate_features_setting


@dataclass(repr=False, eq=False)
class ImageFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The classifier's feature extraction as an unsupervised transformer.

    Labels are not used, so "auto" values are resolved by heuristics, without validation. By default a
    numeric table passes through unchanged.

    Parameters
    ----------
    features : str, default="auto"
        The extractor, as in `JLSPCADLClassifier`. For images: "gradients", "patches", "illumination",
        "pretrained" or "pixels". "auto" means "gradients" for images.
    backbone : str, default="vit_small_patch14_dinov2.lvd142m"
        The timm model for "pretrained": a name on the Hugging Face hub, or a directory.
    polarity : {"auto", "uniform", "keep"}, default="auto"
        "uniform" gives an image and its negative the same features. "auto" selects it if at least 90% of
        the images have a uniform light or dark background.
    denoise : bool, default=False
        Whether to apply a 5 × 5 median filter first.
    crop : bool or "auto", default="auto"
        Whether to remove each image's background and crop it to the foreground. "auto" enables this for
        glyphs.
    pixel_range : float or "auto", default="auto"
        The value of white, for dtypes other than uint8, uint16 and bool. "auto" means 1, 255 or 65,535,
        whichever covers the data.

    Attributes
    ----------
    settings_ : Settings
        The parameters with "auto" values resolved.
    extraction_ : Extraction
        The fitted extractor.
    layout_ : InputSchema
        The shape and pixel scale that new samples are converted to.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> ImageFeatures().fit_transform(load_digits().images).shape
    (1797, 1100)
    """

    features: str = AUTO
    _: KW_ONLY
    backbone: str = DEFAULT_BACKBONE
    polarity: str = AUTO
    denoise: bool = False
    crop: bool | str = AUTO
    pixel_range: float | str = AUTO

    @rollback_on_error
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Resolve the "auto" parameters and fit the extractor.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...) or list
            Images of shape (height, width) or (height, width, channels), signals, or table rows. A list
            may hold images of different sizes, as arrays, PIL images or paths.
        y : array-like of shape (n_samples,) or None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        requested = Settings(**self.get_params())
        converter = InputConverter(X, min_side=requested.find_min_side())
        samples = check_fit_samples(self, converter.samples, converter.is_signal)
        schema = converter.build_training_schema(self, samples)
        settings = validate_features_setting(requested, schema).pin_backbone()
        params = infer_initial_params(samples[:: 1 + samples.shape[0] // 1000], schema, inspect_values=False)
        self.settings_ = resolve_auto_params(samples.shape, 2, settings, params)
        extraction = self.settings_.create_extraction()
        with use_threads():
            self.extraction_ = extraction.fit(samples, settings.random_state, schema.columns)
        self.layout_ = self.extraction_.update_schema(schema)
        self._n_features_out = self.extraction_.transform(samples[:1]).shape[1]
        return self

    def __sklearn_tags__(self) -> Any:  # noqa: D105
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Extract features.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...) or list
            Samples of the training type. Images of another size are converted to the training size.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The features, as float32 unless the input passes through unchanged.
        """
        samples = validate_samples(self, X)
        with use_threads():
            return self.extraction_.stream(samples, self._n_features_out).collect()


class Standardizer(OneToOneFeatureMixin, FloatTransformer):
    """Centre the samples and scale them to a mean squared norm of 1.

    Extreme outliers are compressed logarithmically first, so that they do not determine the scale.

    Parameters
    ----------
    scaling : {"global", "feature"}, default="global"
        "global" applies one factor to all features, which suits pixels. "feature" gives each feature the
        same variance, which suits columns in different units.

    Attributes
    ----------
    scale_ : Scaler
        The fitted `mean` and `factor` of each feature.

    Examples
    --------
    >>> Standardizer().fit_transform([[0.0, 0.0], [6.0, 8.0]])
    array([[-0.6, -0.8],
           [ 0.6,  0.8]])
    """

    def __init__(self, scaling: str = "global") -> None:
        self.scaling = scaling

    @rollback_on_error
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Compute the mean and the scale factors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,) or None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        if self.scaling not in ("global", "feature"):
            raise InputError(f"scaling must be 'global' or 'feature', got {self.scaling!r}.")
        with use_threads():
            self.scale_ = fit_scaler(validate_data(self, X), self.scaling)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Standardize the samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to standardize.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The standardized samples: float32 if `X` is float32, else float64.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        with use_threads():
            return gather_rows(self.scale_.apply_lazily(rows)).astype(rows.dtype, copy=False)
