"""Builds settings from a preset, a config file and overrides. List values define a parameter grid."""

import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from jlspcadl._core.estimator_spec import normalize_spec
from jlspcadl.errors import InputError
from jlspcadl.reading.options import ReadOptions
from jlspcadl.settings import PRESETS, Settings

DEFAULT_GRID: dict[str, list[Any]] = {"epsilon": [0.3, 0.4, 0.6], "atoms_per_class": [6, 12, 24]}
MAX_GRID_POINTS = 500


class _YamlLoader(yaml.SafeLoader):
    """Parses 1e-4 as a float. PyYAML's default resolver parses it as a string."""


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)
_load_yaml = partial(yaml.load, Loader=_YamlLoader)
_PARSERS: Any = {".toml": tomllib.loads, ".yaml": _load_yaml, ".yml": _load_yaml, ".json": json.loads}


def read_config(path: Path) -> dict[str, Any]:
    """Read the settings in a TOML, YAML or JSON file."""
    if path.suffix.lower() not in _PARSERS:
        raise InputError(f"{path}: the config file extension must be one of {', '.join(_PARSERS)}.")
    try:
        values = _PARSERS[path.suffix.lower()](path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: the config file cannot be read: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict | None):
        raise InputError(f"{path}: the config file must map setting names to values, such as tau = 0.1.")
    return values or {}


def read_overrides(config: Path | None, assignments: Iterable[str] | None) -> dict[str, Any]:
    """Read `config`, then apply the `name=value` assignments. A value that is not JSON is a string."""
    overrides = read_config(config) if config else {}
    for assignment in assignments or ():
        name, separator, text = assignment.partition("=")
        if not separator:
            raise InputError(f"--set expects NAME=VALUE, such as tau=0.1, but got {assignment!r}.")
        try:
            overrides[name] = json.loads(text)
        except ValueError:
            overrides[name] = text
    return overrides


def make_settings(preset: str, overrides: Mapping[str, Any], seed: int | None = None) -> Settings:
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose {' or '.join(PRESETS)}.")
    valid_names = [field.name for field in fields(Settings)]
    for name in overrides:
        if name not in valid_names:
            choices = get_close_matches(str(name), valid_names, n=1) or valid_names
            raise InputError(f"There is no setting {name!r}. Try {', '.join(choices)}.")
    seed_override = {} if seed is None else {"random_state": seed}
    return normalize_projection(Settings(**{**PRESETS[preset], **overrides, **seed_override}))


def normalize_projection(settings: Settings) -> Settings:
    """Validate a custom projection and replace it by its spec, which manifests and stage ids can hold."""
    if not settings.has_custom_projection:
        return settings
    return replace(settings, projection=normalize_spec(settings.projection, "transformer"))


def index_by_backbone(candidates: Iterable[Settings]) -> dict[str, Settings]:
    """Return one of `candidates` for each backbone that they use."""
    return {settings.backbone: settings for settings in candidates if settings.uses_backbone}


def apply_min_side(options: ReadOptions, candidates: Iterable[Settings]) -> ReadOptions:
    """Return `options` with the `min_side` that the backbones of `candidates` need, unless it is set."""
    sides = filter(None, (settings.find_min_side() for settings in index_by_backbone(candidates).values()))
    return replace(options, min_side=options.min_side or max(sides, default=None))


def split_grid(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Split `config` into its scalar values and its list values."""
    grid = {name: values for name, values in config.items() if isinstance(values, list)}
    return {name: value for name, value in config.items() if name not in grid}, grid


def expand_grid(
    preset: str, fixed: Mapping[str, Any], grid: Mapping[str, list[Any]], seed: int | None
) -> dict[str, Settings]:
    """Return the validated settings of each grid point, keyed by a name such as "epsilon=0.3 tau=0.1"."""
    grid = grid or {name: values for name, values in DEFAULT_GRID.items() if name not in fixed}
    if "random_state" in grid:
        raise InputError("Tuning random_state only selects for noise. Remove it from the grid.")
    if (point_count := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
        raise InputError(
            f"The grid has {point_count:,} points; the limit is {MAX_GRID_POINTS}. Use fewer values."
        )
    points = {}
    for values in product(*grid.values()):
        settings = make_settings(preset, {**fixed, **dict(zip(grid, values, strict=True))}, seed)
        points[" ".join(f"{name}={getattr(settings, name)}" for name in grid)] = settings
    if len(points) < 2:
        raise InputError("The grid has fewer than 2 points. List several values, as in tau = [0.1, 0.3].")
    return points
