"""A model's record of its origin. It does not affect the predictions."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from jlspcadl import __version__
from jlspcadl._core.records import Record, stored_as


def format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Provenance(Record):
    """None means unknown, as in a model of format 1 or 2."""

    run: str | None = stored_as("run", default=None)
    data_hash: str | None = stored_as("data_hash", default=None)
    n_samples: int | None = stored_as("samples", default=None)
    """The number of training samples, without later additions."""
    version: str | None = stored_as("version", default=None)
    created: str | None = stored_as("created", default=None)
    additions: Sequence[dict[str, Any]] = stored_as("additions", default=())

    def record_addition(self, n_samples: int, new_classes: list[Any]) -> Provenance:
        addition = {"samples": n_samples, "new_classes": new_classes}
        addition |= {"version": __version__, "created": format_current_time()}
        return replace(self, additions=[*self.additions, addition])
