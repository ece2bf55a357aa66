"""Publishes the model of a train run, subject to the promotion check."""

import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

from jlspcadl._core.dataset import Dataset
from jlspcadl.errors import InputError
from jlspcadl.evaluation.promotion import Outcomes, PromotionCheck, Verdict, predict_outcomes
from jlspcadl.evaluation.results import StoredRun
from jlspcadl.model.file import SavedModel, dump_model, find_model
from jlspcadl.model.versions import ROLLED_BACK, ModelVersions
from jlspcadl.reading import ReadOptions, read_sources
from jlspcadl.reading.source import format_names
from jlspcadl.runs.request import parse_command_sources
from jlspcadl.store.outputs import MODEL_OUTPUT, check_output
from jlspcadl.store.runs import Manifest


@dataclass
class Publication:
    """The result of publishing, which the store keeps as `runs/RUN/publication.json`."""

    accuracy: float | None
    held_out_samples: int
    outcome: str = "published"
    """Or "unchanged", or "rejected"."""
    validation_accuracy: float | None = None
    worse_classes: list[str] = field(default_factory=list)
    message: str = ""


def publish_run(run: StoredRun, keep_newer_than: datetime | None = None) -> Publication:
    """Write the model of `run` to its `model_path`, unless it is there or the check rejects it."""
    manifest = run.manifest
    versions = ModelVersions(path := Path(manifest.model_path or ""))
    check_output(path, MODEL_OUTPUT, manifest.input_paths, run.store)
    candidate = run.load_saved_model()
    validated = _predict_validation(candidate, manifest) if manifest.validation else None
    result = _report_accuracy(candidate, validated)
    current = _find_current_model(path, manifest)
    if current and _is_run_published(current, manifest):
        result.outcome = "unchanged"
    elif keep_newer_than and _is_modified_after(path, keep_newer_than):
        command = shlex.join(["jlspcadl", "rerun", manifest.name, "--store", run.store.address, "--out"])
        raise InputError(
            f"{path} contains a model newer than run {manifest.name} and was not overwritten. "
            f"To write this run's model to any path: {command} PATH"
        )
    elif current and manifest.checks_promotion:
        verdict = _compare_models(current, candidate, manifest, validated)
        result.worse_classes = verdict.worse_classes
        result.message += f" {_describe_verdict(verdict)}"
        if verdict.is_worse or versions.list_files(ROLLED_BACK, manifest.name):
            file = versions.keep_rejected(partial(dump_model, candidate), manifest.name)
            result.outcome = "rejected"
            result.message = _describe_rejection(path, manifest.name, verdict, result.message, file)
    if result.outcome == "published":
        versions.publish(partial(dump_model, candidate))
    _record_publication(run, result)
    return result


def _report_accuracy(candidate: SavedModel, validated: Outcomes | None) -> Publication:
    calibration = candidate.predictor.model.calibration
    result = Publication(calibration.held_out_accuracy, calibration.held_out_count)
    if result.accuracy is None:
        result.message = "The classes are too small to hold out samples, so the accuracy is unknown."
    else:
        result.message = f"Held-out accuracy: {result.accuracy:.1%} of {result.held_out_samples:,} samples."
    if validated:
        result.validation_accuracy = validated.accuracy
        result.message += f" Validation accuracy: {_format_percent(validated.accuracy)}."
    return result


def _find_current_model(path: Path, manifest: Manifest) -> SavedModel | None:
    """An unchecked run replaces a model that cannot be loaded, but a checked run needs it."""
    try:
        return find_model(path)
    except InputError:
        if manifest.checks_promotion:
            raise
        return None


def _record_publication(run: StoredRun, result: Publication) -> None:
    name = f"runs/{run.manifest.name}/publication.json"
    # Repeating a run does not hide that it published, and a finished run works from a read-only store.
    if result.outcome != "unchanged" or run.store.read_record(name) is None:
        with suppress(OSError):
            run.store.write_record(name, asdict(result))


def _is_run_published(current: SavedModel, manifest: Manifest) -> bool:
    """A checked run also leaves its model if samples were added, which replacing it would lose."""
    provenance = current.predictor.model.provenance
    return provenance.run == manifest.name and (manifest.checks_promotion or not provenance.additions)


def _is_modified_after(path: Path, threshold: datetime) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    # ctime also detects a model that was moved or linked to `path`.
    return max(path.stat().st_mtime, path.stat().st_ctime, path.lstat().st_ctime) > threshold.timestamp()


def _read_for_model(sources: list[str], model: SavedModel, manifest: Manifest) -> Dataset:
    return read_sources(sources, ReadOptions(**manifest.reading), model.schema, tests_unsplit=True)


def _predict_validation(model: SavedModel, manifest: Manifest) -> Outcomes:
    return predict_outcomes(model.predictor, _read_for_model([manifest.validation or ""], model, manifest))[0]


def _compare_models(
    current: SavedModel, candidate: SavedModel, manifest: Manifest, validated: Outcomes | None
) -> Verdict:
    check = PromotionCheck(current.predictor, candidate.predictor)
    # The current model cannot score data with other columns or classes, which leaves the recorded scores.
    with suppress(InputError):
        if validated:
            return check.compare_on_validation(_predict_validation(current, manifest), validated)
        if not current.predictor.model.calibration.held_out_count:
            sources = parse_command_sources(manifest.command)
            return check.compare_on_training_data(_read_for_model(sources, current, manifest))
    return check.compare_held_out()


def _format_percent(accuracy: float | None) -> str:
    return "unknown" if accuracy is None else f"{accuracy:.1%}"


def _describe_rejection(path: Path, run_name: str, verdict: Verdict, scores: str, kept_file: Path) -> str:
    cause = "is clearly worse than the current one" if verdict.is_worse else "was rolled back earlier"
    command = shlex.join(["jlspcadl", "publish", str(kept_file), "--out", str(path)])
    return (
        f"{path} was not replaced, because the model of run {run_name} {cause}. {scores} "
        f"To publish it anyway: {command}"
    )


def _describe_verdict(verdict: Verdict) -> str:
    new, current = map(_format_percent, (verdict.candidate_accuracy, verdict.current_accuracy))
    text = f"Accuracy {verdict.basis}: {new} for the new model, {current} for the current one."
    if verdict.worse_classes:
        text += f" Classes that fell or are missing: {format_names(verdict.worse_classes, 10)}."
    return text
