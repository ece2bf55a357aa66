"""The behaviour around pretrained features that needs no torch."""

import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from jlspcadl import InputError, JLSPCADLClassifier
from jlspcadl._core.dataset import InputSchema
from jlspcadl.reading import ReadOptions, read_dataset
from jlspcadl.settings import Settings
from jlspcadl.stages.advice import recommend_features


def test_fit_without_extra_names_it(monkeypatch, make_stroke_images):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"timm.*\[pretrained\]"):
        JLSPCADLClassifier(features="pretrained").fit(*make_stroke_images())


def test_fit_backbone_without_pretrained_features_raises(make_stroke_images):
    with pytest.raises(InputError, match="requires features='pretrained'"):
        JLSPCADLClassifier(backbone="resnet18.a1_in1k").fit(*make_stroke_images())


@pytest.mark.filterwarnings("error")
def test_fit_default_recommends_pretrained_for_photographs():
    photographs = [image[::10, x::10] for image in load_sample_images().images for x in (0, 5)]
    with pytest.raises(UserWarning, match="features='pretrained'"):
        JLSPCADLClassifier().fit(photographs, [0, 0, 1, 1])


def test_recommend_features_ignores_coloured_glyphs_and_noise(glyphs):
    digits = np.pad(np.kron(glyphs[0][:12] > 127, np.ones((4, 4))), [(0, 0), (4, 4), (4, 4)])
    for images in digits[..., None] * [1, 0, 0], np.random.default_rng(0).random((12, 40, 40, 3)):
        assert recommend_features(images, InputSchema((40, 40, 3)), [Settings()]) is None


@pytest.mark.parametrize(("min_side", "expected"), [(None, (128, 256)), (224, (224, 224)), (384, (300, 600))])
def test_read_dataset_min_side_limits_downscaling(tmp_path, min_side, expected):
    for label in "ab":
        (tmp_path / label).mkdir()
        Image.new("L", (600, 300)).save(tmp_path / label / "1.png")
    assert read_dataset(str(tmp_path), ReadOptions(min_side=min_side)).samples.shape[1:] == expected


def test_read_dataset_mixed_sizes_with_min_side_ignore_median(tmp_path):
    for label, size in ("a", (60, 40)), ("b", (70, 90)):
        (tmp_path / label).mkdir()
        Image.new("L", size).save(tmp_path / label / "1.png")
    assert read_dataset(str(tmp_path), ReadOptions(min_side=224)).samples.shape[1:] == (224, 224)
