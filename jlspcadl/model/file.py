"""The model file: a ZIP archive of NumPy arrays and a JSON header. Loading executes no code."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jlspcadl._core.atomic_file import atomic_write
from jlspcadl._core.dataset import ImageSchema, InputSchema
from jlspcadl._core.estimator_spec import is_spec
from jlspcadl._core.quantization import pack_rows, unpack_rows
from jlspcadl._core.records import OutputsByStage
from jlspcadl.decision.terms import TERMS
from jlspcadl.errors import InputError
from jlspcadl.features.registry import BUILT_IN_EXTRACTORS, EXTRACTORS
from jlspcadl.model.fitted import Model
from jlspcadl.model.prediction import Predictor
from jlspcadl.settings import AUTO, Settings

FORMAT = "jlspcadl-model"
FORMAT_VERSION = 3
_HEADER = "model.json"
_HEADER_KEYS = {"format", "format_version", "parameters", "settings", "layout", "checks_column_names"}
_HEADER_KEYS |= {"classes", "class_type", "values", "arrays", "plugin_version"}
_FORMAT_1_SETTINGS: dict[str, Any] = {"crop": False, "shortlist": 0}
"""Settings that format 1 predates, with the values that reproduce its behaviour."""


class _DamagedModelError(InputError):
    pass


class _UnsupportedModelError(InputError):
    """An intact model that needs a later version or a plug-in."""


class SavedModel(NamedTuple):
    predictor: Predictor
    schema: InputSchema
    parameters: dict[str, Any]
    checks_column_names: bool


def upgrade_settings(settings: Settings) -> Settings:
    """Resolve the settings that a model or a stored run of format 1 leaves at "auto"."""
    missing = {name: value for name, value in _FORMAT_1_SETTINGS.items() if getattr(settings, name) == AUTO}
    return replace(settings, **missing)


def write_model(saved: SavedModel, path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as file:
        dump_model(saved, file)


def dump_model(saved: SavedModel, file: BinaryIO) -> None:
    outputs = saved.predictor.model.to_dict()
    outputs["exemplars"]["rows"] = pack_rows(outputs["exemplars"]["rows"])
    header: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "parameters": saved.parameters,
        "settings": asdict(saved.predictor.model.settings),
        "layout": saved.schema.to_dict(),
        "checks_column_names": saved.checks_column_names,
        "classes": saved.predictor.stage_classes.tolist(),
        "class_type": saved.predictor.stage_classes.dtype.str,
        "values": {
            stage: {name: value for name, value in output.items() if not isinstance(value, np.ndarray)}
            for stage, output in outputs.items()
        },
    }
    if header["settings"]["features"] not in BUILT_IN_EXTRACTORS:
        header["plugin_version"] = saved.predictor.model.extraction.extractor.version
    with zipfile.ZipFile(file, "w") as archive:
        for stage, output in outputs.items():
            for name in sorted(output.keys() - header["values"][stage].keys()):
                with archive.open(f"{stage}/{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, output[name], allow_pickle=False)
        header["arrays"] = {member.filename: member.CRC for member in archive.infolist()}
        header["checksum"] = _compute_checksum(header)
        archive.writestr(zipfile.ZipInfo(_HEADER), _encode_header(header))


def _encode_header(header: dict[str, Any]) -> str:
    return json.dumps(header, default=np.generic.item, sort_keys=True)


def _compute_checksum(header: dict[str, Any]) -> int:
    return zlib.crc32(_encode_header(header).encode())


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file; check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, path)
    except _UnsupportedModelError:
        raise
    except PermissionError as error:
        raise InputError(f"{path}: permission denied; make the model file readable.") from error
    except Exception as error:  # zipfile and NumPy raise many exception types for a corrupt file.
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise _DamagedModelError(
            f"{path} is damaged or not a model ({cause}); restore or retrain it."
        ) from error


def find_model(path: Path) -> SavedModel | None:
    """Return the model at `path`, or None if it is missing or damaged."""
    try:
        return read_model(path) if path.is_file() else None
    except _DamagedModelError:
        return None


def _read_archive(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> SavedModel:
    # Rejecting compressed members bounds the memory use by the file size.
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("compressed archive member")
    header = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT:
        raise ValueError(f"unknown format {header['format']!r}")
    if (version := header["format_version"]) > FORMAT_VERSION:
        raise _UnsupportedModelError(
            f"{path} has format {version}, above {FORMAT_VERSION}; upgrade jlspcadl."
        )
    checksum = header.pop("checksum", None)
    if checksum is not None and checksum != _compute_checksum(header):
        raise ValueError("header checksum mismatch")
    if any(crc != archive.getinfo(name).CRC for name, crc in header.get("arrays", {}).items()):
        raise ValueError("array checksum mismatch")
    _require_extractor(header, path)
    outputs: dict[str, dict[str, Any]] = header["values"]
    for filename in archive.namelist():
        if filename != _HEADER:
            stage, name = filename.removesuffix(".npy").split("/")
            with archive.open(filename) as member:
                outputs[stage][name] = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # zipfile verifies the CRC only at the end of the member.
                    raise ValueError(f"trailing data in {filename}")
    outputs["exemplars"]["rows"] = unpack_rows(outputs["exemplars"]["rows"])
    model = Model.from_dict(upgrade_settings(Settings(**header["settings"])), outputs)
    _reject_unknown_keys(header, outputs, model)
    if model.settings.has_custom_projection or is_spec(header["parameters"].get("projection")):
        raise ValueError("custom projection")  # Refitting the loaded classifier would import its module.
    if len(model.calibration.weights) > len(TERMS):
        raise _UnsupportedModelError(f"{path} has score terms unknown to this version; upgrade jlspcadl.")
    predictor = Predictor(model, np.array(header["classes"], header["class_type"]))
    schema = model.extraction.update_schema(InputSchema.from_dict(header["layout"]))
    saved = SavedModel(predictor, schema, header["parameters"], header["checks_column_names"])
    if checksum is None:
        _check_consistency(saved, header["classes"])
    return saved


def _require_extractor(header: dict[str, Any], path: str | os.PathLike[str]) -> None:
    if (name := header["settings"]["features"]) not in EXTRACTORS:
        raise _UnsupportedModelError(
            f"{path} needs the feature extractor {name!r}; install the plug-in that provides it."
        )
    installed = EXTRACTORS[name].version
    # Another version computes other features, which would change the predictions silently.
    if (required := header.get("plugin_version", installed)) != installed:
        raise _UnsupportedModelError(
            f"{path} needs version {required} of the feature extractor {name!r}, but version {installed} is "
            "installed; install that version, or train again."
        )


def _reject_unknown_keys(header: dict[str, Any], outputs: OutputsByStage, model: Model) -> None:
    """Raise for a key that nothing reads, because ignoring it could change the predictions silently."""
    unknown = header.keys() - _HEADER_KEYS
    unknown |= header["parameters"].keys() - {*vars(model.settings), "input_type", "n_jobs"}
    unknown |= header["layout"].keys() - {*InputSchema.get_stored_fields(), *ImageSchema.get_stored_fields()}
    models = [(outputs, model)]
    if cascade := model.early_exit:
        models.append((cascade.stage_outputs, Model.from_dict(model.settings, cascade.stage_outputs)))
    for stored, loaded in models:
        expected = loaded.to_dict()
        for stage, output in stored.items():
            unknown |= {f"{stage}/{key}" for key in output if key not in expected.get(stage, ())}
    if unknown:
        raise ValueError(f"unknown keys {', '.join(sorted(unknown))}")


def _check_consistency(saved: SavedModel, class_names: list[Any]) -> None:
    """Validate a format 1 model, which has no global checksum, by its shapes and one prediction."""
    model = saved.predictor.model
    n_classes = len(class_names)
    if saved.predictor.stage_classes.tolist() != class_names or len(set(class_names)) != n_classes:
        raise ValueError("duplicate or truncated class names")
    per_class = (model.class_counts, model.exemplars.counts, model.medoids.codes, model.medoids.row_indices)
    if set(map(len, per_class)) != {n_classes} or model.exemplars.counts.sum() != len(model.exemplars.rows):
        raise ValueError(f"array lengths do not match {n_classes} classes")
    values = [value for output in model.to_dict().values() for value in output.values()]
    if any(isinstance(value, np.ndarray) and np.isnan(value).any() for value in values):
        raise ValueError("an array contains NaN")
    sample = np.zeros((1, *saved.schema.sample_shape), np.float32)
    n_features = model.extraction.transform(sample)[:].shape[1]
    names_differ = saved.checks_column_names and len(saved.schema.feature_names or ()) != n_features
    if n_features != len(model.scaler.mean) or names_differ:
        raise ValueError("the input schema does not match the arrays")
    scores = saved.predictor.compute_scores(sample, n_jobs=1)
    if model.calibration.novelty.ndim != 1 or scores.shape != (1, n_classes):
        raise ValueError("the scores have the wrong shape")
