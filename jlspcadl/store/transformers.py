"""The fitted transformers of a custom projection, which are the only pickles in a store.

They have keys that `Projection` does not read, so that no model file can cause unpickling.
"""

import pickle
from collections import ChainMap
from typing import Any, cast

import numpy as np

from jlspcadl._core.records import OutputsByStage, StageOutput
from jlspcadl.settings import Settings

# The second belongs to the early-exit model.
_PICKLE_KEYS = {key: f"{key}_pickle" for key in ("transformer", "projection.transformer")}


def pickle_transformers(output: dict[str, Any]) -> dict[str, Any]:
    """Return a stage's `output` with each transformer replaced by an array of bytes."""
    for key, pickle_key in _PICKLE_KEYS.items():
        if key in output:
            output[pickle_key] = np.frombuffer(pickle.dumps(output.pop(key)), np.uint8)
    return output


def unpickle_transformers(outputs: OutputsByStage, settings: Settings) -> OutputsByStage:
    """Return `outputs` with the transformers restored, only if `settings` name a custom projection."""
    if not settings.has_custom_projection:
        return outputs
    return {stage: _unpickle_output(output) for stage, output in outputs.items()}


def _unpickle_output(output: StageOutput) -> StageOutput:
    stored = {key: output[pickle_key] for key, pickle_key in _PICKLE_KEYS.items() if pickle_key in output}
    transformers = {key: pickle.loads(content.tobytes()) for key, content in stored.items()}
    return ChainMap(transformers, cast(Any, output))
