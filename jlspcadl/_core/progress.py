"""Progress within a stage, for whoever runs it."""

from collections.abc import Callable
from contextvars import ContextVar

progress_listener: ContextVar[Callable[[int, int], object]] = ContextVar(
    "progress_listener", default=lambda done, total: None
)
"""Called with the number of samples that are done, and their total."""
