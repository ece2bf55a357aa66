"""Measure accuracy on large scripts and simulated scans, and update their tables in docs/benchmarks.md."""

import io

import numpy as np
from common import Benchmark, format_percent, format_table
from PIL import Image
from protocols import BANTI, CNN_PROTOCOLS, Protocol
from scipy.ndimage import gaussian_filter

from jlspcadl import JLSPCADLClassifier

DEFAULT_PROTOCOLS = (
    Protocol("Han, 2,000 classes", "han", "official"),
    Protocol("Caltech-101", "caltech101", "official"),
)


def score_default(protocol):
    X_train, y_train, X_test, y_test = protocol.load_first_fold(BENCHMARK.data_directory)
    return JLSPCADLClassifier().fit(X_train, y_train).score(X_test, y_test)


def score_cnn(protocol):
    from cnn import predict_labels, train_network

    X_train, y_train, X_test, y_test = protocol.load_first_fold(BENCHMARK.data_directory)
    *_, model = train_network(X_train, y_train)
    return np.mean(predict_labels(model, X_test) == y_test)


def build_script_table():
    rows = []
    methods = [("CNN", score_cnn, CNN_PROTOCOLS), ("Default", score_default, DEFAULT_PROTOCOLS)]
    for method, score, protocols in methods:
        for protocol in protocols:
            accuracy = BENCHMARK.measure_cached(f"{method} {protocol.dataset}", score, protocol)
            rows.append([protocol.title, method, format_percent(accuracy)])
    return format_table(["Dataset", "Method", "Accuracy"], rows)


def add_margin(images, before=12, after=12):
    return np.pad(images, ((0, 0), (before, after), (after, before)), constant_values=255)


def simulate_scan(images, blur=0.7, foreground=30, background=234, falloff=0.3, noise=7):
    scanned = foreground + (background - foreground) * gaussian_filter(images / 255, (0, blur, blur))
    scanned *= 1 - falloff * np.linspace(0, 1, images.shape[2])
    return np.random.default_rng(0).normal(scanned, noise).clip(0, 255).astype(np.uint8)


def upsample_images(images, factor=3):
    size = (factor * images.shape[2], factor * images.shape[1])
    return np.stack([Image.fromarray(image).resize(size, Image.Resampling.BICUBIC) for image in images])


def compress_jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


DEGRADATIONS = {
    "Clean": lambda X: X,
    "Margin": add_margin,
    "Scan": simulate_scan,
    "Margin, scan": lambda X: simulate_scan(add_margin(X)),
    "Uneven margin, JPEG": lambda X: np.stack([compress_jpeg(image) for image in add_margin(X, 3, 17)]),
    "3× resolution, margin, scan": lambda X: simulate_scan(
        upsample_images(add_margin(X, 6, 6)), 1.5, noise=12
    ),
    "Faded scan": lambda X: simulate_scan(add_margin(X), 1.0, 110, 220, 0.4, 6),
}


def score_degradations():
    """Return the accuracy and the fraction flagged as unknown for each degradation."""
    X_train, y_train, X_test, y_test = BANTI.load_first_fold(BENCHMARK.data_directory)
    model = JLSPCADLClassifier().fit(X_train, y_train)
    X_test, y_test = X_test[::6], y_test[::6]
    dark_on_light = X_test if np.median(X_test[:, 0]) > 127 else 255 - X_test
    scores = []
    for degrade in DEGRADATIONS.values():
        images = degrade(dark_on_light)
        scores.append([model.score(images, y_test), model.is_unknown(images, 0.01).mean()])
    return scores


def build_scan_table():
    scores = BENCHMARK.measure_cached("scans", score_degradations) or []
    rows = [[name, *map(format_percent, pair)] for name, pair in zip(DEGRADATIONS, scores, strict=False)]
    return format_table(["Test images", "Accuracy", "Flagged unknown (1% requested)"], rows)


if __name__ == "__main__":
    BENCHMARK = Benchmark("scripts", __doc__)
    BENCHMARK.update_block("large_scripts", build_script_table)
    BENCHMARK.update_block("scans", build_scan_table)
