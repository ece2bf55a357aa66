"""Extractors that installed packages register through entry points."""

from dataclasses import replace

import numpy as np
import pytest

import jlspcadl
from jlspcadl.errors import InputError
from jlspcadl.features.registry import EXTRACTORS

PLUGIN = """
from jlspcadl import JLSPCADLClassifier  # A plug-in may import any part of the package.
from jlspcadl.features.extraction import Extractor, InputType

def sum_rows(images, extraction):
    return images.sum(axis=2).reshape(len(images), -1)

EXTRACTOR = Extractor(InputType.IMAGE, version=1, extract=sum_rows)
"""
ENTRY_POINTS = """[jlspcadl.extractors]
row-sums = row_sums:EXTRACTOR
broken = missing_module:EXTRACTOR
gradients = row_sums:EXTRACTOR
"""


def test_load_other_plugin_version_raises(monkeypatch, make_stroke_images, tmp_path):
    monkeypatch.setitem(EXTRACTORS, "custom", replace(EXTRACTORS["pixels"], version=4))
    jlspcadl.save(jlspcadl.JLSPCADLClassifier(features="custom").fit(*make_stroke_images()), tmp_path / "m")
    assert jlspcadl.load(tmp_path / "m").features_ == "custom"
    EXTRACTORS["custom"] = replace(EXTRACTORS["custom"], version=5)
    with pytest.raises(InputError, match="needs version 4 of the feature extractor 'custom', but version 5"):
        jlspcadl.load(tmp_path / "m")


@pytest.mark.slow
def test_plugin_trains_and_predicts_and_its_absence_is_named(start_command, make_stroke_images, tmp_path):
    (metadata := tmp_path / "site" / "row_sums-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: row-sums\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (metadata.parent / "row_sums.py").write_text(PLUGIN)
    images, labels = make_stroke_images()
    np.savez(tmp_path / "data.npz", X=images, y=labels)
    options = ("--out", "model", "--set", "features=row-sums", "--workers", 1)
    start_command("train", "data.npz", *options, PYTHONPATH=metadata.parent).wait_for_exit()
    predict = start_command("predict", "model", "data.npz", PYTHONPATH=metadata.parent).wait_for_exit()
    assert np.mean(np.loadtxt(predict.stdout.splitlines()[1:], delimiter=",")[:, 1] == labels) > 0.8
    assert "'broken': No module named" in predict.stderr and "'gradients': another" in predict.stderr
    with pytest.raises(InputError, match="needs the feature extractor 'row-sums'; install the plug-in"):
        jlspcadl.load(tmp_path / "model")
