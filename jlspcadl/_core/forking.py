"""Fork-safe locks. A child has only the forking thread, so a lock held by another is never released."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any


def hold_during_fork(lock: Any, in_child: Callable[[], None] = lambda: None) -> None:
    """Acquire `lock` around each fork, so that the child inherits it unlocked, with consistent state."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
        os.register_at_fork(after_in_child=in_child)


# CPython does not reset its warnings lock in a child, and scikit-learn's input checks take it. Its hook is
# registered first so that it runs last, because a thread that holds one of the other locks may warn.
_warnings_lock = vars(warnings)["_lock"]
hold_during_fork(
    SimpleNamespace(
        acquire=_warnings_lock.__enter__, release=partial(_warnings_lock.__exit__, None, None, None)
    )
)
