"""The image datasets and their train/test splits."""

from typing import NamedTuple

import numpy as np
from common import load_dataset
from sklearn.model_selection import GroupKFold, StratifiedKFold


class Protocol(NamedTuple):
    title: str
    dataset: str
    split: str | int
    """`"official"`, `"fifth font"`, `"fonts"` (five folds by font) or a number of stratified folds."""
    published_accuracy: str = "–"
    """The accuracy that the paper reports, on its own protocol."""
    parameters: tuple = ()
    noise_fraction: float = 0.0

    @property
    def short_title(self):
        return self.title.split(",")[0]

    def load_folds(self, directory):
        """Return the images, labels, groups or None, and the (train, test) indices of each fold."""
        data = load_dataset(directory, self.dataset)
        X, y = data["X"], data["y"].astype(int)
        if self.noise_fraction:
            rng = np.random.default_rng(0)
            is_noise = rng.random(X.shape) < self.noise_fraction
            X = np.where(is_noise, rng.integers(256, size=X.shape, dtype=np.uint8), X)
        if self.split in ("official", "fifth font"):
            is_test = data["is_test"] > 0 if self.split == "official" else data["group"] % 5 == 0
            return X, y, None, [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
        if self.split == "fonts":
            return X, y, data["group"], list(GroupKFold(5).split(X, y, data["group"]))
        return X, y, None, list(StratifiedKFold(self.split, shuffle=True, random_state=0).split(X, y))

    def load_first_fold(self, directory):
        """Return X_train, y_train, X_test and y_test."""
        X, y, _, [(train, test), *_] = self.load_folds(directory)
        return X[train], y[train], X[test], y[test]


MNIST = Protocol("MNIST, official split", "mnist", "official", "96.66")
USPS = Protocol("USPS, official split", "usps", "official", "97.2")
ARDIS = Protocol("ARDIS, official split", "ardis", "official", "95.6")
BANTI = Protocol("Banti, official split", "banti", "official", "91.3")
KANNADA = Protocol("Kannada, official split", "kannada", "official")
YALEB = Protocol("YaleB 32×32, 5-fold", "yaleb32", 5, "95.46")
NOISY_YALEB = Protocol("YaleB 96×84, 30% noise, 5-fold", "yaleb96", 5, "89.9", noise_fraction=0.3)
TELUGU = Protocol("Synthetic Telugu, 10-fold", "telugu", 10)
MNIST_PIXELS = MNIST._replace(
    title=f'{MNIST.title}, `features="pixels"`', parameters=(("features", "pixels"),)
)
BANTI_UNSEEN_FONTS = Protocol("Banti, unseen fonts, 5-fold", "banti", "fonts")
CNN_PROTOCOLS = (
    KANNADA._replace(title="Handwritten Kannada, 657 classes"),
    Protocol("Banti's printed Telugu in unseen fonts, 457 classes", "banti", "fifth font"),
    Protocol("HASY's handwritten symbols, 369 classes", "hasy", "official"),
)

# The protocols of the paper.
MNIST_CV = MNIST._replace(title="MNIST, 3-fold", split=3)
USPS_CV = USPS._replace(title="USPS, 3-fold", split=3)
ARDIS_CV = ARDIS._replace(title="ARDIS, 3-fold", split=3)
BANTI_CV = BANTI._replace(title="Banti, 10-fold", split=10)
