"""Pretrained features, with the smallest trained timm backbone. These tests need the `pretrained` extra."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images
from typer.testing import CliRunner

import jlspcadl
from jlspcadl import InputError, JLSPCADLClassifier
from jlspcadl.cli.app import app
from jlspcadl.evaluation.results import StoredRun, open_run
from jlspcadl.evaluation.search import Search
from jlspcadl.features.backbones import find_backbone
from jlspcadl.features.pretrained import _load_network
from jlspcadl.flows.inbox import predict
from jlspcadl.runs.planning import plan_run
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunRequest
from jlspcadl.transformers import ImageFeatures

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_spec("timm") is None, reason="needs the pretrained extra"),
]
BACKBONE = "test_resnet.r160_in1k"
# The index of a sample image, and the corner of a region in it.
REGIONS = {"pagoda": (0, 130, 130), "petals": (1, 140, 230), "trees": (0, 320, 480), "sky": (0, 0, 400)}


def crop_photographs(names, count, seed=0):
    photographs = load_sample_images().images
    rng = np.random.default_rng(seed)
    labels = np.repeat(names, count)
    corners = np.array([REGIONS[name] for name in labels])
    corners[:, 1:] += rng.integers(40, size=(len(labels), 2))
    return np.stack([photographs[index][y : y + 64, x : x + 64] for index, y, x in corners]), labels


def save_images(directory, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (directory / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / label / f"{index}.png")


@pytest.fixture(scope="module")
def photographs():
    return crop_photographs(["pagoda", "petals", "trees"], 12)


@pytest.fixture
def backbone_directory(tmp_path):
    yield shutil.copytree(find_backbone(BACKBONE).weights_path.parent, tmp_path / "backbone")
    _load_network.cache_clear()


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def embed(images, backbone=BACKBONE):
    return ImageFeatures("pretrained", backbone=str(backbone)).fit_transform(images)


def test_embeddings_match_timm_and_do_not_depend_on_batch(photographs):
    import timm
    import torch

    images = photographs[0]
    embeddings = embed(images)
    network = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network) | {"crop_pct": 1})
    with torch.inference_mode():
        expected = network(torch.stack([transform(Image.fromarray(image)) for image in images])).numpy()
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    # timm rounds the resized image to 8 bits. Bicubic instead of bilinear resizing would give 0.3.
    assert np.linalg.norm(embeddings - expected, axis=1).max() < 0.1
    np.testing.assert_allclose(embed(images[5:6]), embeddings[5:6], atol=1e-5)
    np.testing.assert_allclose(embed(images[..., 0]), embed(images[..., [0, 0, 0]]), atol=1e-5)


def test_dinov2_embedding_joins_class_and_patch_tokens_at_image_size(tmp_path):
    import timm
    import torch

    arguments = {"depth": 2, "embed_dim": 12, "reg_tokens": 2, "init_values": 30}
    network = timm.create_model("vit_small_patch14_dinov2", **arguments).eval()
    timm.models.save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)
    backbone = find_backbone(str(tmp_path))
    assert [backbone.choose_side(side) for side in (48, 160, 1000)] == [154, 168, 224]
    images = np.random.default_rng(0).random((2, 168, 168, 3), np.float32)
    network.set_input_size(img_size=(168, 168))
    with torch.inference_mode():
        batch = torch.tensor((images - backbone.mean) / backbone.std).permute(0, 3, 1, 2).float()
        class_tokens = network.forward_features(batch)[:, 0].numpy()
        del network.blocks[-1]
        patch_tokens = network.forward_features(batch)[:, 3:].numpy()
    expected = np.hstack([class_tokens, patch_tokens.mean(axis=1)])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(images, tmp_path), expected, atol=1e-5)


def test_saved_model_predicts_rejects_and_adds_classes(photographs, tmp_path):
    classifier = JLSPCADLClassifier(features="pretrained", backbone=BACKBONE.partition(".")[0])
    jlspcadl.save(classifier.fit(*photographs), tmp_path / "m")
    classifier = jlspcadl.load(tmp_path / "m")
    assert classifier.backbone_.startswith(f"{BACKBONE}@sha256:")
    assert classifier.backbone_ in CliRunner().invoke(app, ["inspect", str(tmp_path / "m")]).stdout
    assert classifier.score(*crop_photographs(["pagoda", "petals", "trees"], 5, seed=1)) == 1
    queries, labels = crop_photographs(["sky"], 5, seed=1)
    assert classifier.is_unknown(queries, 0.1).all()
    assert classifier.add_samples(*crop_photographs(["sky"], 5)).score(queries, labels) == 1


def test_fit_glyphs_keeps_resolution_and_polarity():
    images = [np.pad(np.zeros((100 + 5 * row, 12), np.uint8), 80, constant_values=255) for row in range(9)]
    assert ImageFeatures().fit(images).layout_.sample_shape[0] < 64
    transformer = ImageFeatures("pretrained", backbone=BACKBONE).fit(images)
    assert min(transformer.layout_.sample_shape) == 160
    assert (transformer.settings_.polarity, transformer.settings_.crop) == ("keep", False)


def test_predict_changed_or_missing_weights_raises(photographs, backbone_directory, tmp_path, prefect_api):
    classifier = JLSPCADLClassifier(features="pretrained", backbone=str(backbone_directory)).fit(*photographs)
    jlspcadl.save(classifier, tmp_path / "model")
    save_images(tmp_path, photographs[0][:2], ["inbox"] * 2)
    arguments = [str(tmp_path / name) for name in ("inbox", "model", "results")]
    weights_path = backbone_directory / "model.safetensors"
    weights = weights_path.read_bytes()
    _load_network.cache_clear()
    weights_path.write_bytes(weights[:-4] + bytes(4))
    with pytest.raises(InputError, match="differ from those used in training"):
        jlspcadl.load(tmp_path / "model").predict(photographs[0])
    weights_path.rename(backbone_directory / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"model\.safetensors is missing"):
        predict(*arguments, quiet_seconds=0)
    weights_path.write_bytes(weights)
    predict(*arguments, quiet_seconds=0)
    [table] = (tmp_path / "results").rglob("*.csv")
    assert pd.read_csv(table)["label"].tolist() == ["pagoda"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "local-dir:."}, "timm cannot load"),
        ({"model_args": {"pretrained": True}}, "multiple values"),
        ({"model_args": {"pretrained_cfg_overlay": {"file": "weights.pth"}}}, "multiple values"),
        ({"pretrained_cfg": None}, "not a timm config"),
    ],
)
def test_fit_invalid_config_raises(photographs, backbone_directory, changes, message):
    edit_config(backbone_directory, **changes)
    with pytest.raises(InputError, match=message):
        embed(photographs[0], backbone_directory)


def test_fit_invalid_name_or_pixels_raises(photographs):
    images = photographs[0]
    with pytest.raises(InputError, match="cannot be downloaded"):
        embed(images, "not a name")
    with pytest.raises(InputError, match="1 or 3 channels"):
        embed(images[..., :2])
    with pytest.raises(InputError, match="at least 0"):
        embed(images / 127.5 - 1)


def test_check_and_grid_over_features_read_backbone_resolution(tmp_path, store_path):
    images, labels = crop_photographs(["pagoda", "petals"], 5)
    save_images(tmp_path / "photos", images.repeat(5, axis=1), labels)
    Image.fromarray(images[0]).save(tmp_path / "photos" / "pagoda" / "small.png")
    source = str(tmp_path / "photos")
    arguments = ["check", source, "--json", "--set", "features=pretrained", "--set", f"backbone={BACKBONE}"]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["sample_shape"] == [160, 160, 3]
    grid = {"features": ["gradients", "pretrained"]}
    request = RunRequest("tune", str(store_path), source, folds=2, settings={"backbone": BACKBONE}, grid=grid)
    plan = plan_run(request, ProgressCallback())
    assert plan.manifest.sample_shape == [160, 160, 3]
    assert Search(StoredRun(plan.store, plan.manifest)).searched_settings == ["features"]


def test_runs_embed_each_image_once(photographs, start_command, tmp_path, store_path):
    settings = "--set", "features=pretrained", "--set", f"backbone={BACKBONE}", "--json"
    images, labels = crop_photographs(["pagoda", "petals", "trees"], 24)
    save_images(tmp_path / "photos", images, labels)
    command = start_command("cv", "photos", "--folds", 2, "--workers", 2, *settings).wait_for_exit()
    assert command.stderr.count("Embedded 72 of 72 new images") == 1
    assert command.json["accuracy"]["mean"] > 0.95
    assert BACKBONE in (store_path / "runs" / command.json["run"] / "report.html").read_text()

    save_images(tmp_path / "photos", *crop_photographs(["sky"], 5))
    command = start_command("train", "photos", "--out", "model", *settings).wait_for_exit()
    assert "Embedded 5 of 5 new images" in command.stderr
    run = open_run(store_path, command.json["run"])
    np.testing.assert_allclose(run.output(1, "features")["samples"][:], embed(run.samples[:]), atol=1e-5)
    assert jlspcadl.load(tmp_path / "model").score(*photographs) == 1
