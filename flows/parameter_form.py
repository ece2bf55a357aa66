"""A flow's parameter form in the Prefect UI: its fields, its blank values, and advice that names them."""

import re
from dataclasses import fields
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

from pydantic import Field

from jlspcadl.reading.options import ReadOptions
from jlspcadl.runs.request import OPTION_TYPES, OPTIONS, RUN_KINDS, RunKind
from jlspcadl.settings import PRESETS

_FORM_TYPES: dict[str, Any] = OPTION_TYPES | {"preset": Literal[tuple(PRESETS)]}


def make_signature(kind: RunKind) -> Signature:
    return Signature([_make_parameter(kind, name) for name in kind.options])


def _make_parameter(kind: RunKind, name: str) -> Parameter:
    option = OPTIONS[name]
    parameter = Parameter(name, Parameter.POSITIONAL_OR_KEYWORD)
    if name in kind.required:
        return parameter.replace(annotation=Annotated[str, Field(description=option.help, min_length=1)])
    annotation = _FORM_TYPES[name] | None if kind.get_default(name) is None else _FORM_TYPES[name]
    field = Field(description=option.help, ge=option.minimum, le=option.maximum)
    return parameter.replace(annotation=Annotated[annotation, field], default=kind.get_default(name))


def fill_nulls(parameters: dict[str, Any], deployed: dict[str, Any], nested: bool) -> dict[str, Any]:
    """Return `parameters` with each null or missing value replaced by its `deployed` value."""
    filled = dict(parameters)
    for name, value in deployed.items():
        if parameters.get(name) is None:
            filled[name] = value
        elif nested and isinstance(value, dict) and isinstance(parameters[name], dict):
            filled[name] = fill_nulls(parameters[name], value, nested=False)
    return filled


def find_form_fields(message: str, parameters: dict[str, Any]) -> list[str]:
    """Return the form's fields whose flags occur in `message`, or else those whose values do."""
    words = set(re.findall(r"[\w-]+", message))
    flags = {kind.get_flag(name): name for kind in RUN_KINDS.values() for name in parameters}
    for name in (option.name for option in fields(ReadOptions) if "reading" in parameters):
        flags[f"--{name.replace('_', '-')}"] = f"reading > {name.replace('_', ' ').title()}"

    def is_mentioned(value: Any) -> bool:
        if isinstance(value, str):
            return (
                message.startswith(f"{value}:")
                or repr(value) in message
                or ("/" in value and value in message)
            )
        if isinstance(value, list):
            return any(map(is_mentioned, value))
        return isinstance(value, dict) and any(name in words for name, item in value.items() if item)

    flagged = list(dict.fromkeys(field for flag, field in flags.items() if flag in words))
    return flagged or [name for name, value in parameters.items() if is_mentioned(value)]


def format_advice(message: str, parameters: dict[str, Any]) -> str:
    target = " or ".join(f"`{field}`" for field in find_form_fields(message, parameters)) or "a parameter"
    return (
        f"To change {target}, choose 'Copy to new run' in this page's menu. "
        "Retry repeats the same parameters, so choose it only after fixing a file or the cluster."
    )
