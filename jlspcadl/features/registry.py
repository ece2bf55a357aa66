"""The registry of feature extractors."""

import math
import warnings
from collections import UserDict
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import entry_points
from operator import attrgetter

from jlspcadl._core.dataset import InputSchema, InputType
from jlspcadl.features import columns, image_extractors, pretrained, signal_extractors
from jlspcadl.features.extraction import Extractor

ENTRY_POINT_GROUP = "jlspcadl.extractors"
BUILT_IN_EXTRACTORS = {
    "gradients": image_extractors.GRADIENTS,
    "illumination": image_extractors.ILLUMINATION,
    "pixels": image_extractors.PIXELS,
    "patches": image_extractors.PATCHES,
    "pretrained": pretrained.PRETRAINED,
    "waves": signal_extractors.WAVES,
    "stretched-waves": signal_extractors.STRETCHED_WAVES,
    "aligned": signal_extractors.ALIGNED,
    "trace": signal_extractors.TRACE,
    "columns": columns.COLUMNS,
}


class _ExtractorRegistry(UserDict[str, Extractor]):
    """Loads the installed plug-ins on first use, not on import, so that they may import this package."""

    def __init__(self) -> None:
        pass

    @cached_property
    def data(self) -> dict[str, Extractor]:  # type: ignore[override]
        extractors = dict(BUILT_IN_EXTRACTORS)
        for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=attrgetter("name", "value")):
            try:
                if entry_point.name in extractors:
                    raise ValueError("another extractor has this name")
                if not isinstance(extractor := entry_point.load(), Extractor):
                    raise TypeError(f"{entry_point.value} is not an Extractor")
                extractors[entry_point.name] = extractor
            except Exception as error:  # One broken plug-in must not disable the other features.
                warnings.warn(f"Ignored the extractor plug-in {entry_point.name!r}: {error}", stacklevel=1)
        return extractors


EXTRACTORS = _ExtractorRegistry()
"""Extractors by value of the `features` setting. The `select` stage evaluates the compatible ones."""


def get_compatible_extractors(sample_shape: Sequence[int]) -> dict[str, Extractor]:
    return {name: EXTRACTORS[name] for name in EXTRACTORS if EXTRACTORS[name].accepts_shape(sample_shape)}


def resolve_input_type(features: str, sample_shape: Sequence[int]) -> InputType:
    """Return the input type of the extractor `features` if it is compatible, else infer it from the shape."""
    extractor = get_compatible_extractors(sample_shape).get(features)
    return extractor.input_type if extractor else InputType.from_shape(sample_shape)


def estimate_feature_count(features: str, schema: InputSchema) -> int:
    count = EXTRACTORS[features].feature_count
    if count is None or not EXTRACTORS[features].accepts_shape(schema.sample_shape):
        return math.prod(schema.sample_shape)
    return count(schema) if callable(count) else count
