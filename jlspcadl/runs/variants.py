"""Variants: the named settings that run on every fold. Only `compare` and `tune` have more than one."""

from dataclasses import replace

from jlspcadl._core.dataset import Dataset
from jlspcadl.errors import InputError
from jlspcadl.evaluation import methods
from jlspcadl.features.registry import estimate_feature_count
from jlspcadl.runs.config import expand_grid, index_by_backbone, make_settings
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.request import RunRequest
from jlspcadl.settings import Settings
from jlspcadl.stages.heuristics import get_default_features, resolve_auto_params
from jlspcadl.store.runs import MAIN_VARIANT

Variants = dict[str, Settings]


def make_requested_settings(request: RunRequest) -> Settings:
    settings = make_settings(request.preset, request.settings or {}, request.seed)
    if request.out and settings.has_custom_projection:
        raise InputError(
            f"projection is {settings.projection}, but a model file contains no pickle, so it cannot hold a "
            "custom transformer. Train with a built-in projection."
        )
    return settings


def plan_variants(request: RunRequest) -> Variants:
    """Return the variants that `request` may run. This validates it before any data is read."""
    if request.kind == "tune":
        return expand_grid(request.preset, request.settings or {}, request.grid or {}, request.seed)
    settings = make_requested_settings(request)
    if request.kind == "compare":
        names = methods.parse_method_names(request.methods or ()) or methods.METHODS
        return {name: methods.get_method_settings(name, settings) for name in names}
    return {MAIN_VARIANT: settings}


def filter_variants(
    variants: Variants, request: RunRequest, data: Dataset, n_classes: int, progress: ProgressCallback
) -> Variants:
    """Drop the grid points that are invalid for `data`, and the unrequested methods that are too slow."""
    if request.kind == "tune":
        return _filter_grid(variants, progress, data, n_classes)
    if request.kind != "compare" or request.methods:
        return variants
    n_train = len(data.ids) * (request.folds - 1) // request.folds
    schema = data.layout
    n_features = estimate_feature_count(get_default_features(schema.input_type, schema), schema)
    names = methods.select_feasible_methods(methods.FoldSize(n_train, n_features, n_classes))
    if skipped := ", ".join(name for name in variants if name not in names):
        progress.log_message(f"Skipped as too slow for this dataset: {skipped}. Use --method to run one.")
    return {name: variants[name] for name in names}


def pin_backbones(variants: Variants) -> Variants:
    """Pin the backbone of each variant, and hash the weights that variants share only once."""
    representatives = index_by_backbone(variants.values())
    pinned = {backbone: settings.pin_backbone().backbone for backbone, settings in representatives.items()}
    return {
        name: replace(settings, backbone=pinned[settings.backbone]) if settings.uses_backbone else settings
        for name, settings in variants.items()
    }


def _filter_grid(grid: Variants, progress: ProgressCallback, data: Dataset, n_classes: int) -> Variants:
    valid_points = {}
    for name, settings in grid.items():
        try:
            resolve_auto_params(data.samples.shape, n_classes, settings)
            valid_points[name] = settings
        except InputError as error:
            progress.log_message(f"Skipped {name}: {error}")
    if len(valid_points) < 2:
        raise InputError("Fewer than 2 grid points are valid for this dataset. Change the grid values.")
    return valid_points
