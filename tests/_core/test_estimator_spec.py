import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from jlspcadl._core.estimator_spec import create_estimator, normalize_spec, seed_estimator, split_specs
from jlspcadl.errors import InputError


def test_normalize_spec_equal_estimators_share_spec():
    estimators = [
        PCA(np.int64(20), whiten=True),
        "sklearn.decomposition._pca:PCA(20, whiten = True)",
        "sklearn.decomposition:PCA(whiten=True, copy=True, n_components=20)",
    ]
    specs = {normalize_spec(estimator, "transformer") for estimator in estimators}
    assert specs == {"sklearn.decomposition:PCA(n_components=20, whiten=True)"}


def test_normalize_spec_nested_parameters_round_trip():
    svm = SVC(C=np.inf, class_weight={0: 2.5, "a:b,(": 1})
    pipeline = make_pipeline(PCA(3), BaggingClassifier(SVC(C=2, class_weight=svm.class_weight)))
    params = create_estimator(normalize_spec(pipeline, "classifier")).get_params()
    assert list(map(repr, params.items())) == list(map(repr, pipeline.get_params().items()))
    assert create_estimator(normalize_spec(svm, "classifier")).get_params() == svm.get_params()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("absent_module:Forest", "No module named 'absent_module'.*PYTHONPATH"),
        ("sklearn.svm:Forest", "no attribute 'Forest'"),
        ("sklearn.svm:SVC(cost=1)", "unexpected keyword argument 'cost'"),
        ("sklearn.svm:SVC(C=-1)", "'C' parameter of SVC must be"),
        ("sklearn.ensemble:BaggingClassifier(sklearn.svm:SVC(C=-1))", "'C' parameter of SVC must be"),
        ("sklearn.svm:SVC(kernel=rbf)", "rbf is not a literal"),
        ("sklearn.svm:SVC(C=abs(1))", r"abs\(1\) is not a literal"),
        ("sklearn.svm:SVC(C=)", "cannot be parsed"),
        ("sklearn.svm:SVC(C=1", "expected module:Class"),
        ("sklearn.svm:SVR", "SVR is not a scikit-learn classifier"),
        ("math:sqrt(4)", "math:sqrt is not a scikit-learn estimator class"),
        ("fractions:Fraction(4)", "is not a scikit-learn estimator class"),
    ],
)
def test_normalize_spec_invalid_classifier_raises(spec, message):
    with pytest.raises(InputError, match=message):
        normalize_spec(spec, "classifier")


def test_normalize_spec_invalid_transformer_raises():
    class LocalPCA(PCA):
        pass

    cases = {
        LocalPCA(): "workers cannot import LocalPCA",
        FunctionTransformer(np.tanh): "tanh.* cannot be stored",
        PCA: "not a literal or an estimator instance",
        SVC(): "SVC is not a scikit-learn transformer",
    }
    for estimator, message in cases.items():
        with pytest.raises(InputError, match=message):
            normalize_spec(estimator, "transformer")


def test_seed_estimator_explicit_seed_is_kept():
    params = seed_estimator(make_pipeline(PCA(), SVC(random_state=1)), 7).get_params()
    assert (params["pca__random_state"], params["svc__random_state"]) == (7, 1)


def test_split_specs_nested_commas_are_kept():
    assert split_specs("svm, a:B(x=(1, 2), y='),'),knn") == ["svm", "a:B(x=(1, 2), y='),')", "knn"]
