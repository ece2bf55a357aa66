"""A store caches a stage's output by version, so the output must not change unless the version does.

After incrementing a version, update the fingerprints with `python tests/stages/test_versions.py`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from jlspcadl.features.registry import EXTRACTORS
from jlspcadl.settings import PRESETS, Settings
from jlspcadl.stages import STAGES, FoldRows, run_in_memory

FINGERPRINTS_PATH = Path(__file__).with_name("fingerprints.json")
TOLERANCE = 2e-3


def make_fold(counts, shape):
    rng = np.random.default_rng(0)
    labels = np.arange(len(counts)).repeat(counts)
    samples = rng.random((len(counts), *shape))[labels] + 1.5 * rng.random((len(labels), *shape))
    return FoldRows(samples / 2.5, np.arange(len(labels)), labels)


def generate_cases():
    """Yield (name, fold, settings, stages). Small inputs are fitted in float64, which limits rounding."""
    small = {"atoms_per_class": 4, "n_nonzero_coefs": 2}
    yield "few classes", make_fold([40, 30, 20, 6], (12,)), Settings(**small), STAGES
    yield "many classes", make_fold([12] * 26, (12,)), Settings(**small), STAGES
    yield "first pass", make_fold([8] * 4, (12,)), Settings(first_pass=True, duels=True, **small), STAGES
    yield "paper", make_fold([30] * 3, (12,)), Settings(**PRESETS["paper"] | small), STAGES
    yield "literal", make_fold([30] * 3, (12,)), Settings(**PRESETS["paper-literal"] | small), STAGES
    yield (
        "pruned",
        make_fold([30] * 3, (12,)),
        Settings(prune_atoms=True, code_prior="horseshoe", **small),
        STAGES,
    )
    yield "images", make_fold([12] * 3, (12, 12)), Settings(), STAGES[:3]
    yield "copies", make_fold([12] * 3, (6, 6)), Settings(features="pixels", copies=1), STAGES[:4]
    for name, extractor in EXTRACTORS.items():
        if extractor.uses_backbone:  # tests/test_pretrained.py compares it with timm.
            continue
        rows = make_fold(
            [12] * 3, {"image": (12, 12, 3), "table": (12,), "signal": (2, 24)}[extractor.input_type]
        )
        yield name, rows, Settings(features=name, polarity="uniform", denoise=True), STAGES[:3]


def summarize_value(value):
    """Return an array's shape, root mean square and a position-weighted mean.

    Absolute values are used, because eigenvector signs depend on the linear algebra library.
    """
    if not isinstance(value, np.ndarray):
        return value
    if not value.size:
        return list(value.shape)
    magnitudes = np.abs(value.astype(float)).ravel()
    weights = np.random.default_rng(0).random(magnitudes.size) ** 8
    means = np.sqrt(np.mean(magnitudes**2)), np.average(magnitudes, weights=weights)
    return [*value.shape, *(float(f"{mean:.6g}") for mean in means)]


def compute_fingerprints():
    actual = {stage.name: {"version": stage.version} for stage in STAGES}
    for case, rows, settings, stages in generate_cases():
        for stage, output in run_in_memory(stages, rows, settings).items():
            actual[stage] |= {f"{case}: {name}": summarize_value(value) for name, value in output.items()}
    return actual


def is_close(old, new):
    return old == new if isinstance(old, dict | bool) else new == pytest.approx(old, rel=TOLERANCE, abs=1e-9)


def find_unversioned_change(recorded, actual):
    """Describe the first stage whose output changed while its version and its inputs' versions did not."""
    invalidated = set()
    for stage in STAGES:
        old = recorded.get(stage.name, {})
        new = actual[stage.name]
        if old.get("version") != stage.version or invalidated & {
            "select",
            *(source.name for source in stage.inputs),
        }:
            invalidated.add(stage.name)
        elif changed := [name for name in old if name in new and not is_close(old[name], new[name])]:
            return (
                f"The result of the stage {stage.name} changed ({changed[0]} was {old[changed[0]]}, and is "
                f"{new[changed[0]]}), so stores would serve stale results. Increment its revision, or the "
                "version of the extractor that changed."
            )
    return None


def test_stage_outputs_unchanged_version_match_fingerprints():
    recorded = json.loads(FINGERPRINTS_PATH.read_text())
    actual = compute_fingerprints()
    if message := find_unversioned_change(recorded, actual):
        pytest.fail(message)
    stale = [
        name
        for name, new in actual.items()
        if recorded.get(name, {}).keys() != new.keys() or recorded[name]["version"] != new["version"]
    ]
    assert not stale, "Update the fingerprints: python tests/stages/test_versions.py"


@pytest.mark.slow
def test_find_unversioned_change_modified_constant_names_stage(monkeypatch):
    monkeypatch.setattr("jlspcadl.model.dictionaries.NOISE_FRACTION", 0.31)
    assert "stage codes changed" in find_unversioned_change(
        json.loads(FINGERPRINTS_PATH.read_text()), compute_fingerprints()
    )


if __name__ == "__main__":
    results = compute_fingerprints()
    if FINGERPRINTS_PATH.exists() and (
        message := find_unversioned_change(json.loads(FINGERPRINTS_PATH.read_text()), results)
    ):
        raise SystemExit(message)
    # One line per key keeps diffs readable.
    blocks = (
        f' "{stage}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fingerprint.items())
        + "\n }"
        for stage, fingerprint in results.items()
    )
    FINGERPRINTS_PATH.write_text("{\n" + ",\n".join(blocks) + "\n}\n")
