"""Estimator specs: text such as `sklearn.svm:SVC(C=10)` that names a class and its parameters.

A spec is parsed, never evaluated. Stores hold only specs, so reading a store imports nothing.
"""

import ast
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from jlspcadl.errors import InputError

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_CLASS_PATH = r"[^\W\d][\w.]*:[^\W\d][\w.]*"
_SPEC = re.compile(rf"{_CLASS_PATH}(\(.*\))?", re.DOTALL)
_SEQUENCE_TYPES: dict[type, type] = {ast.List: list, ast.Tuple: tuple}


def is_spec(value: Any) -> bool:
    return isinstance(value, str) and _SPEC.fullmatch(value) is not None


def split_specs(text: str) -> list[str]:
    """Split `text` at the commas outside parentheses and string literals."""
    parts = [""]
    depth = 0
    for token in re.findall(rf"{_STRING}|.", text, re.DOTALL):
        depth += (token == "(") - (token == ")")
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


@contextmanager
def convert_errors(subject: str, *error_types: type[Exception]) -> Iterator[None]:
    """Reraise `error_types` from a user's estimator as a one-line `InputError` about `subject`."""
    try:
        yield
    except error_types as error:
        raise InputError(f"{subject}: {' '.join(str(error).split()).rstrip('.')}.") from error


def normalize_spec(estimator: Any, role: Literal["classifier", "transformer"]) -> str:
    """Validate a spec or an instance, and return the spec that all equal estimators share."""
    from sklearn.base import clone, is_classifier

    subject = f"Invalid {role} {estimator if isinstance(estimator, str) else type(estimator).__name__!r}"
    with convert_errors(subject, Exception):
        instance = clone(
            create_estimator(estimator if isinstance(estimator, str) else format_spec(estimator))
        )
        if not (is_classifier(instance) if role == "classifier" else hasattr(instance, "transform")):
            raise TypeError(f"{type(instance).__name__} is not a scikit-learn {role}")
        return format_spec(instance)


def seed_estimator(estimator: Any, seed: int) -> Any:
    """Set each `random_state` that is None, including those of nested estimators."""
    unset_names = [name for name, value in estimator.get_params().items() if value is None]
    return estimator.set_params(**{name: seed for name in unset_names if name.endswith("random_state")})


def create_estimator(spec: str) -> Any:
    """Import the classes that `spec` names, and return the unfitted estimator."""
    if not is_spec(spec):
        raise InputError("expected module:Class or module:Class(name=value, ...)")
    # Quoting the class paths makes the spec valid Python syntax: 'module:Class'(name=value).
    source = re.sub(
        rf"{_STRING}|\b(?!(?:True|False|None):)({_CLASS_PATH})(\(?)",
        lambda match: f"{match[1]!r}{match[2] or '()'}" if match[1] else match[0],
        spec,
    )
    try:
        return _build_value(ast.parse(source, mode="eval").body)
    except SyntaxError as error:
        raise InputError(f"the parameters cannot be parsed: {error.msg}") from None


def _build_value(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Constant(str(path)), args, keywords):
            estimator_class = _import_class(path)
            params = {keyword.arg or "**": _build_value(keyword.value) for keyword in keywords}
            estimator = estimator_class(*map(_build_value, args), **params)
            # scikit-learn would check the values only in `fit`, after the run has started.
            if hasattr(estimator, "_parameter_constraints"):
                estimator._validate_params()
            return estimator
        case ast.List(items) | ast.Tuple(items):
            return _SEQUENCE_TYPES[type(node)](map(_build_value, items))
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise InputError(
            f"{ast.unparse(node)} is not a literal or a module:Class. Put strings in quotes"
        ) from None


def _import_class(path: str) -> type:
    try:
        value = pkgutil.resolve_name(path)
    except ModuleNotFoundError as error:
        raise InputError(f"{error}. Install it, or add its directory to PYTHONPATH") from error
    # Checked before the call, so that a spec cannot call an arbitrary function.
    if not (isinstance(value, type) and hasattr(value, "get_params")):
        raise InputError(f"{path} is not a scikit-learn estimator class")
    return value


def format_spec(estimator: Any) -> str:
    """Return the spec of `estimator`, with the parameters that differ from their defaults, sorted by name."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise InputError(f"{estimator!r} is not a literal or an estimator instance, so it cannot be stored")
    signature = inspect.signature(type(estimator).__init__)
    defaults = {name: repr(parameter.default) for name, parameter in signature.parameters.items()}
    params = ", ".join(
        f"{name}={_format_value(value)}"
        for name, value in sorted(estimator.get_params(deep=False).items())
        if repr(value) != defaults.get(name)
    )
    return _find_class_path(type(estimator)) + (f"({params})" if params else "")


def _format_value(value: Any) -> str:
    match value:
        case np.generic():
            return _format_value(value.item())
        case float() if np.isinf(value):
            return "1e999" if value > 0 else "-1e999"
        case None | int() | float() | str():
            return repr(value)
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case tuple():
            return f"({', '.join(map(_format_value, value))}{',' if len(value) == 1 else ''})"
        case dict():
            items = (f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items())
            return f"{{{', '.join(items)}}}"
    return format_spec(value)


def _find_class_path(estimator_class: type) -> str:
    """Return the shortest import path, which avoids private modules that may be renamed."""
    name = estimator_class.__name__
    for module in accumulate(estimator_class.__module__.split("."), "{}.{}".format):
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is estimator_class:
            return f"{module}:{name}"
    raise InputError(f"workers cannot import {name}. Define it at the top level of an importable module")
