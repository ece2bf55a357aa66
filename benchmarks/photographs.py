"""Pretrained features: accuracy against a tuned linear probe, and speed against timm's float32 loop."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import timm
import torch
from common import Benchmark, format_percent, format_table, time_cpu
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from jlspcadl import JLSPCADLClassifier
from jlspcadl._core.checksums import hash_bytes
from jlspcadl._core.parallel import use_threads
from jlspcadl.features.backbones import DEFAULT_BACKBONE, find_backbone
from jlspcadl.features.pretrained import PRETRAINED
from jlspcadl.features.registry import EXTRACTORS
from jlspcadl.reading import read_dataset
from jlspcadl.transformers import ImageFeatures

DATASETS = {"Flowers-102": "flowers102.zip", "Caltech-101": "caltech101.npz"}
TIMED_IMAGE_COUNT = 32
EMBEDDINGS = {}


def score_linear_probe(embeddings, labels, is_test):
    """Choose the penalty on a fifth of the training rows, and return the test accuracy after a refit."""
    validation = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"alpha": np.logspace(-6, -2, 5)}, cv=validation)
    return search.fit(embeddings[~is_test], labels[~is_test]).score(embeddings[is_test], labels[is_test])


def measure_speed(images):
    """Return the images per CPU second of this package and of timm, on one thread at the same resolution."""
    torch.set_num_threads(1)
    side = find_backbone(DEFAULT_BACKBONE).choose_side(max(images.shape[1:3]))
    network = timm.create_model(DEFAULT_BACKBONE, pretrained=True, num_classes=0, img_size=side).eval()
    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, side, side), "crop_pct": 1}
    transform = timm.data.create_transform(**config)
    transformer = ImageFeatures("pretrained").fit(images)

    def run_timm(images):
        with torch.inference_mode():
            return network(torch.stack([transform(Image.fromarray(image)) for image in images]))

    with use_threads(1):
        seconds = [[time_cpu(run, images)[0] for run in (transformer.transform, run_timm)] for _ in range(4)]
    return (len(images) / np.min(seconds, axis=0)).tolist()


def embed_cached(images, extraction):
    keys = [hash_bytes(image) for image in images]
    if missing := [row for row, key in enumerate(keys) if key not in EMBEDDINGS]:
        embeddings = PRETRAINED.extract(images[missing], extraction)
        EMBEDDINGS.update(zip((keys[row] for row in missing), embeddings, strict=True))
    return np.stack([EMBEDDINGS[key] for key in keys])


def measure_dataset(path):
    dataset = read_dataset(str(path))
    images = dataset.samples[:]
    labels = dataset.labels
    is_test = dataset.is_test
    # The classifier and the probe share the embeddings, which take most of the time.
    with patch.dict(EXTRACTORS, pretrained=replace(PRETRAINED, extract=embed_cached)):
        classifier = JLSPCADLClassifier(features="pretrained").fit(images[~is_test], labels[~is_test])
        accuracy = classifier.score(images[is_test], labels[is_test])
        probe_accuracy = score_linear_probe(classifier.image_features(images), labels, is_test)
    return {
        "accuracy": accuracy,
        "probe": probe_accuracy,
        "speeds": measure_speed(images[:TIMED_IMAGE_COUNT]),
    }


def build_table(benchmark):
    rows = []
    for name, file_name in DATASETS.items():
        if result := benchmark.measure_cached(name, measure_dataset, benchmark.data_directory / file_name):
            accuracies = map(format_percent, (result["accuracy"], result["probe"]))
            rows.append([name, *accuracies, *(f"{speed:.1f}" for speed in result["speeds"])])
    return format_table(["Data", "JLSPCADL", "Linear probe", "Images per second", "timm's loop"], rows)


if __name__ == "__main__":
    benchmark = Benchmark("photographs", __doc__)
    benchmark.update_block("photographs", lambda: build_table(benchmark))
