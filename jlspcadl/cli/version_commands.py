"""The commands for a model file's provenance and versions: `inspect`, `rollback` and `publish`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jlspcadl.cli.model_commands import ModelArgument
from jlspcadl.cli.options import JsonOption
from jlspcadl.cli.terminal import print_stdout


def inspect_model(model: ModelArgument, as_json: JsonOption = False) -> None:
    """Print a model's origin, held-out accuracy, additions and kept versions."""
    from jlspcadl.model.file import read_model
    from jlspcadl.model.versions import MAX_VERSIONS, ModelVersions
    from jlspcadl.settings import omit_unused_backbone

    predictor = read_model(model).predictor
    provenance = predictor.model.provenance
    settings = predictor.model.settings
    fields: dict[str, Any] = dict.fromkeys(provenance.get_stored_fields()) | provenance.to_dict()
    fields |= {
        "classes": len(predictor.classes),
        **omit_unused_backbone({"features": settings.features, "backbone": settings.backbone}),
        "held_out_accuracy": predictor.model.calibration.held_out_accuracy,
        "held_out_samples": predictor.model.calibration.held_out_count,
    }
    additions = fields.pop("additions")
    versions = {status: list(map(str, ModelVersions(model).list_files(status))) for status in MAX_VERSIONS}
    if as_json:
        print(json.dumps(fields | {"additions": additions, "versions": versions}))
        return
    for name, value in fields.items():
        text = "not recorded" if value is None else f"{value:.1%}" if isinstance(value, float) else value
        print_stdout(f"{name}: {text}")
    for addition in additions:
        counts = f"{addition['samples']:,} samples, {len(addition['new_classes']):,} new classes"
        print_stdout(f"added {addition['created']}: {counts}")
    for status, files in versions.items():
        for file in reversed(files):
            print_stdout(f"{status}: {file}")


def roll_back_model(model: ModelArgument) -> None:
    """Restore the version of MODEL that train, add or publish last replaced.

    Repeat the command to go back further. A schedule does not publish the replaced model again.
    """
    from jlspcadl.model.versions import ModelVersions
    from jlspcadl.store.outputs import MODEL_OUTPUT, check_output

    versions = ModelVersions(model)
    check_output(versions.path, MODEL_OUTPUT, {})
    replaced = versions.roll_back()
    print_stdout(f"Restored the previous version of {model}.")
    if replaced:
        print_stdout(f"The replaced model is in {replaced}")


def publish_model_file(
    file: Annotated[Path, Argument(metavar="FILE", help="A model file, such as a rejected candidate.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to replace.")],
) -> None:
    """Replace a model by FILE without the promotion check, and keep its previous version."""
    from jlspcadl.model.file import read_model
    from jlspcadl.model.versions import ModelVersions, copy_file
    from jlspcadl.store.outputs import MODEL_OUTPUT, check_output

    read_model(file := file.expanduser())
    versions = ModelVersions(out)
    check_output(versions.path, MODEL_OUTPUT, {file: "FILE itself"})
    versions.publish(partial(copy_file, file))
    print_stdout(f"The model is in {out}")
