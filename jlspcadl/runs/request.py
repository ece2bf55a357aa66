"""Run options and run kinds. The CLI flags and the flow parameters are generated from these tables."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from jlspcadl._core.estimator_spec import format_spec
from jlspcadl.reading.options import ReadOptions


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    minimum: int | None = None
    maximum: int | None = None


_DATA_HELP = "Images (directory, zip or list file), a table, an array file, or digits, mnist, usps, olivetti."
_METHODS_HELP = (
    "Method to run: default, paper, pca, lda, random, src, lcksvd, ksdl, svm, knn, "
    "or a scikit-learn classifier as module:Class(name=value). "
    "Default: all that are feasible for the dataset size."
)
_PRESET_HELP = "Base settings: default, paper or paper-literal."
_READING_HELP = "Input options, such as the label column, the group column and the image shape."
_REPEATS_HELP = "Number of cross-validations, each with a different split. Above 1, adds a 95% interval."
_SEED_HELP = "Random seed for the split and the model. Default: 0."
_WORKERS_HELP = "Number of local Dask workers. Default: based on the available cores and memory."
_DROP_SUPERSEDED_HELP = "Delete the large stage outputs of scheduled runs on older versions of this data."
_VALIDATION_HELP = (
    "Labelled data, apart from the training data, on which to compare the new and current models."
)
_PROMOTION_HELP = (
    "check keeps the current model if the new one is clearly worse, and force always replaces it. "
    "auto checks in a deployment or with a validation set."
)
_CLUSTER_OPTIONS = ("workers", "scheduler", "memory_limit")
# These do not affect the results, so the recorded command omits them.
_RUNTIME_OPTIONS = ("only_folds", "best_config", "drop_superseded", *_CLUSTER_OPTIONS)


@dataclass(frozen=True)
class RunRequest:
    kind: str
    store: Annotated[str, Option("Store for stage outputs: a directory or a URL such as s3://.", "DIR")]
    data: Annotated[str, Option(_DATA_HELP, "DATA")] = ""
    run: Annotated[str, Option("Run name, or a prefix of it.", "RUN")] = ""
    reading: Annotated[ReadOptions, Option(_READING_HELP)] = field(default_factory=ReadOptions)
    preset: Annotated[str, Option(_PRESET_HELP, "NAME")] = "default"
    settings: Annotated[dict[str, Any] | None, Option('Preset overrides, such as {"tau": 0.2}.')] = None
    grid: Annotated[dict[str, list[Any]] | None, Option('Search grid, such as {"tau": [0.1, 0.3]}.')] = None
    methods: Annotated[list[str] | None, Option(_METHODS_HELP, "NAME")] = None
    seed: Annotated[int | None, Option(_SEED_HELP, "N", minimum=0, maximum=2**32 - 1)] = None
    folds: Annotated[int, Option("Number of stratified folds.", "N", minimum=2)] = 10
    only_folds: Annotated[list[int] | None, Option("Fold to run, numbered from 1. Default: all.", "K")] = None
    test: Annotated[str | None, Option("Evaluate on this test set instead of folds.", "DATA")] = None
    own_test: Annotated[bool, Option("Evaluate on the data's predefined test split, not on folds.")] = False
    all_rows: Annotated[bool, Option("Include the data's predefined test split in training.")] = False
    out: Annotated[str | None, Option("Output model file. Keeps the version that it replaces.", "MODEL")] = (
        None
    )
    best_config: Annotated[str | None, Option("Output .toml file for the best settings.", "FILE")] = None
    workers: Annotated[int | None, Option(_WORKERS_HELP, "N", minimum=1)] = None
    scheduler: Annotated[str | None, Option("Dask scheduler address or scheduler file.", "ADDRESS")] = None
    memory_limit: Annotated[str | None, Option("Memory limit per local worker, such as 3GB.", "SIZE")] = None
    drop_superseded: Annotated[bool, Option(_DROP_SUPERSEDED_HELP)] = False
    more_data: Annotated[list[str] | None, Option("Additional sources, read like the first.", "DATA")] = None
    validation: Annotated[str | None, Option(_VALIDATION_HELP, "DATA")] = None
    promotion: Annotated[Literal["auto", "check", "force"], Option(_PROMOTION_HELP, "MODE")] = "auto"
    repeats: Annotated[int, Option(_REPEATS_HELP, "N", minimum=1, maximum=100)] = 1
    scheduled: bool = False

    @property
    def sources(self) -> list[str]:
        return [self.data, *(self.more_data or ())]

    @property
    def checks_promotion(self) -> bool:
        is_default_checked = self.scheduled or bool(self.validation)
        return self.promotion == "check" or (self.promotion == "auto" and is_default_checked)

    @classmethod
    def from_parameters(cls, kind: str, parameters: Mapping[str, Any]) -> RunRequest:
        """Build a request from a flow's parameters. None and "" select the default."""
        return cls(kind, **{name: value for name, value in parameters.items() if value not in (None, "")})

    def with_absolute_paths(self) -> RunRequest:
        """Return a copy that is independent of the working directory. Dataset names are unchanged."""
        return replace(
            self,
            data=_resolve_source(self.data),
            more_data=[_resolve_source(source) for source in self.more_data or ()] or None,
            test=self.test and _resolve_source(self.test),
            validation=self.validation and _resolve_source(self.validation),
            scheduler=self.scheduler and _resolve_source(self.scheduler),
            reading=replace(self.reading, root=self.reading.root and _make_absolute(self.reading.root)),
            out=self.out and _make_absolute(self.out),
            best_config=self.best_config and _make_absolute(self.best_config),
        )

    def format_command(self) -> str:
        """Return a command line that reproduces the request without its config file."""
        kind = RUN_KINDS[self.kind]
        flags = {
            kind.get_flag(name): getattr(self, name)
            for name in kind.options
            if name not in ("data", "more_data", "reading", "settings", "grid", *_RUNTIME_OPTIONS)
            if getattr(self, name) != kind.get_default(name)
        }
        for name, value in vars(self.reading).items():
            if value != getattr(ReadOptions, name):
                flags[kind.get_flag(name)] = "x".join(map(str, value)) if name == "image_shape" else value
        assignments = (self.settings or {}) | (self.grid or {})
        flags["--set"] = [
            f"{name}={json.dumps(value, default=format_spec)}" for name, value in assignments.items()
        ]
        arguments = ["jlspcadl", self.kind, *self.sources]
        for flag, value in flags.items():
            for item in value if isinstance(value, tuple | list) else (value,):
                arguments += [flag] if item is True else [flag, str(item)]
        return shlex.join(arguments)


def _make_absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _resolve_source(name: str) -> str:
    return _make_absolute(name) if name and Path(name).expanduser().exists() else name


def parse_command_sources(command: str) -> list[str]:
    return list(takewhile(lambda argument: not argument.startswith("--"), shlex.split(command)[2:]))


OPTION_TYPES = get_type_hints(RunRequest)
OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(RunRequest, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}


@dataclass(frozen=True)
class RunKind:
    name: str
    help: str
    flow: str
    """The flow's import path, as `module:name`."""
    required: tuple[str, ...]
    optional: tuple[str, ...]
    """The flow's parameters are `required` followed by `optional`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    flags: Mapping[str, str] = field(default_factory=dict)
    """Flags that differ from their option's name."""
    is_evaluated: bool = True
    """Whether the folds are scored. If False, the single fold is the model and may use all workers."""
    has_holdout_set: bool = False
    """Whether a holdout set is excluded from all folds, to evaluate the selected settings."""

    @property
    def options(self) -> tuple[str, ...]:
        return self.required + self.optional

    def get_default(self, option: str) -> Any:
        return self.defaults.get(option, getattr(RunRequest, option, None))

    def get_flag(self, option: str) -> str:
        return self.flags.get(option, f"--{option.replace('_', '-')}")


_SPLIT_OPTIONS = ("folds", "only_folds", "test", "own_test")
_FIT_OPTIONS = ("settings", "seed", "reading", *_CLUSTER_OPTIONS)
RUN_KINDS = {
    kind.name: kind
    for kind in (
        RunKind(
            "cv",
            "Cross-validate on DATA. Repeat the command to resume.",
            "jlspcadl.flows.pipeline:cross_validate",
            ("data", "store"),
            (*_SPLIT_OPTIONS, "preset", *_FIT_OPTIONS, "drop_superseded", "more_data", "repeats"),
            {"drop_superseded": True},
            {"only_folds": "--only-fold"},
        ),
        RunKind(
            "train",
            "Fit a model to DATA and save it. Repeat the command to resume.",
            "jlspcadl.flows.pipeline:train",
            ("data", "out", "store"),
            ("all_rows", "preset", *_FIT_OPTIONS, "drop_superseded", "more_data", "validation", "promotion"),
            {"drop_superseded": True},
            is_evaluated=False,
        ),
        RunKind(
            "compare",
            "Compare methods on the same folds of DATA. Repeat the command to resume.",
            "jlspcadl.flows.studies:compare",
            ("data", "store"),
            ("methods", "folds", *_FIT_OPTIONS, "more_data"),
            flags={"methods": "--method"},
        ),
        RunKind(
            "tune",
            "Grid-search the list-valued settings. Default grid: epsilon and atoms_per_class.",
            "jlspcadl.flows.studies:tune",
            ("data", "store"),
            ("grid", "folds", "best_config", "preset", *_FIT_OPTIONS, "more_data"),
            {"folds": 5},
            {"best_config": "--out"},
            has_holdout_set=True,
        ),
        RunKind(
            "rerun",
            "Complete a run's unfinished folds from its stored data and settings.",
            "jlspcadl.flows.pipeline:rerun",
            ("run", "store"),
            ("only_folds", *_CLUSTER_OPTIONS, "out"),
            flags={"only_folds": "--fold"},
        ),
    )
}


def format_rerun_command(store: str, run: str, folds: Sequence[int]) -> str:
    fold_flags = [argument for fold in folds for argument in ("--fold", str(fold))]
    return shlex.join(["jlspcadl", "rerun", run, *fold_flags, "--store", store])
