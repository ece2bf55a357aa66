"""The methods of `compare`, with estimates of their time and memory cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jlspcadl
from jlspcadl._core.blocks import MAX_GRAM_BYTES
from jlspcadl._core.estimator_spec import create_estimator, normalize_spec, seed_estimator, split_specs
from jlspcadl.errors import InputError
from jlspcadl.features.extraction import FEATURE_SETTINGS
from jlspcadl.projections.sdl import suitable_description_length
from jlspcadl.settings import PRESETS, Settings

# A method with a higher estimated operation count runs only if `--method` names it.
MAX_OPERATION_COUNT = 2e11
N_NEIGHBORS = 3


class FoldSize(NamedTuple):
    """The dimensions of one fold's training set."""

    n_samples: int
    n_features: int
    n_classes: int

    @property
    def n_components(self) -> int:
        return suitable_description_length(self.n_samples)

    @property
    def n_elements(self) -> int:
        return self.n_samples * self.n_features


@dataclass(frozen=True)
class Method:
    description: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The settings that differ from those of the default method."""
    make_classifier: Callable[[int, int], Any] | None = None
    """Builds a comparator for the default method's features, from the seed and the sample count."""
    estimate_operation_count: Callable[[FoldSize], float] = lambda size: 0
    """The approximate operations per fold, for methods that can be far slower than the default."""
    estimate_element_count: Callable[[FoldSize], int] = lambda size: 0
    """The comparator's peak memory in float32 elements, including the training rows."""


def _make_svm(seed: int, n_samples: int) -> Any:
    from sklearn.svm import SVC

    return SVC(C=10)


def _make_knn(seed: int, n_samples: int) -> Any:
    from sklearn.neighbors import KNeighborsClassifier

    return KNeighborsClassifier(min(N_NEIGHBORS, n_samples), weights="distance")


def _count_paper_operations(size: FoldSize) -> float:
    """Count each class's pass over all atoms, divided by 8 because large matrix products are faster."""
    n_atoms = PRESETS["paper"]["atoms_per_class"] * size.n_classes
    return n_atoms * size.n_components * (size.n_samples + 300 * size.n_classes) / 8


def _count_pairwise_operations(size: FoldSize) -> float:
    return size.n_samples**2 * size.n_features


def _count_gram_elements(n_atoms: int) -> int:
    return n_atoms**2 if 4 * n_atoms**2 <= MAX_GRAM_BYTES else 0


def _count_lcksvd_elements(size: FoldSize) -> int:
    n_atoms = min(size.n_samples, max(2000, 20 * size.n_classes))
    augmented_elements = (3 * size.n_samples + 6 * n_atoms) * (size.n_features + size.n_classes)
    return 2 * size.n_elements + augmented_elements + _count_gram_elements(n_atoms)


def _count_svm_elements(size: FoldSize) -> int:
    """Count the rows, support vectors, dual coefficients and kernel cache, in double precision."""
    cache = min(50 << 20, (2 * size.n_samples // size.n_classes) ** 2)
    return size.n_samples * (4 * size.n_features + 4 * size.n_classes) + 8 * size.n_classes**2 + cache


def _count_ksdl_elements(size: FoldSize) -> int:
    svm_elements = _count_svm_elements(size._replace(n_features=size.n_components))
    return 2 * size.n_elements + max(10 * min(size.n_samples, 2000) ** 2, svm_elements)


METHODS = {
    "default": Method("JLSPCADL"),
    "paper": Method("The paper's algorithm", estimate_operation_count=_count_paper_operations),
    "pca": Method("JLSPCADL with PCA as its projection", {"projection": "pca"}),
    "lda": Method("JLSPCADL with LDA as its projection", {"projection": "lda", "n_components": "auto"}),
    "random": Method("JLSPCADL with a Gaussian random projection", {"projection": "gaussian"}),
    "src": Method(
        "Sparse representation classification",
        make_classifier=lambda seed, n_samples: jlspcadl.SRCClassifier(),
        estimate_operation_count=_count_pairwise_operations,
        estimate_element_count=lambda size: 4 * size.n_elements + _count_gram_elements(size.n_samples),
    ),
    "lcksvd": Method(
        "Label-consistent K-SVD",
        make_classifier=lambda seed, n_samples: jlspcadl.LCKSVDClassifier(random_state=seed),
        estimate_operation_count=lambda size: (
            size.n_samples * max(2000, 10 * size.n_classes) * (size.n_features + size.n_classes)
        ),
        estimate_element_count=_count_lcksvd_elements,
    ),
    "ksdl": Method(
        "Kernelized supervised dictionary learning",
        make_classifier=lambda seed, n_samples: jlspcadl.KSDLClassifier(random_state=seed),
        estimate_operation_count=lambda size: size.n_samples**2 * size.n_components,
        estimate_element_count=_count_ksdl_elements,
    ),
    "svm": Method(
        "Gaussian-kernel SVM, C = 10",
        make_classifier=_make_svm,
        estimate_operation_count=_count_pairwise_operations,
        estimate_element_count=_count_svm_elements,
    ),
    # k-NN computes only test-to-training distances, in one matrix product.
    "knn": Method(
        f"{N_NEIGHBORS} nearest neighbours",
        make_classifier=_make_knn,
        estimate_operation_count=lambda size: _count_pairwise_operations(size) / 50,
        estimate_element_count=lambda size: size.n_elements,
    ),
}


def get_method(name: str) -> Method:
    """Return a built-in method, or that of an estimator spec, which is not imported until it is fitted."""
    return METHODS.get(name) or Method(
        "A custom scikit-learn classifier",
        make_classifier=lambda seed, n_samples: seed_estimator(create_estimator(name), seed),
        # The classifier's own memory is unknown. This allows for the rows and a float64 copy.
        estimate_element_count=lambda size: 3 * size.n_elements,
    )


def _normalize_method_name(name: str) -> str:
    if ":" in name:
        return normalize_spec(name, "classifier")
    if name.lower() not in METHODS:
        raise InputError(f"--method {name!r} is unknown. Choose from {', '.join(METHODS)}, or module:Class.")
    return name.lower()


def parse_method_names(names: Sequence[str]) -> list[str]:
    """Split comma-separated `names`, validate and deduplicate them, and put the default method first."""
    unique_names = dict.fromkeys(_normalize_method_name(part) for name in names for part in split_specs(name))
    return sorted(unique_names, key=lambda name: name != "default")


def select_feasible_methods(size: FoldSize) -> list[str]:
    return [name for name in METHODS if METHODS[name].estimate_operation_count(size) <= MAX_OPERATION_COUNT]


def get_method_settings(name: str, default: Settings) -> Settings:
    if name == "paper":
        # Every method gets the same features, so that only the classifiers differ.
        shared_keys = (*FEATURE_SETTINGS, "random_state", "group_duplicates")
        return Settings(**PRESETS["paper"] | {key: getattr(default, key) for key in shared_keys})
    return replace(default, **get_method(name).overrides)
