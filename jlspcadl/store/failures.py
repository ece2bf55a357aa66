"""Records of the deployment runs that failed outside a stage, which may have no manifest."""

import re
from dataclasses import asdict, dataclass

from jlspcadl.store.files import Store

MAX_FAILURES = 10
_FAILURE_FILE = re.compile(r"[0-9a-f-]{36}\.json")


@dataclass(frozen=True)
class Failure:
    flow_run: str
    name: str
    started: str
    cause: str


def read_failures(store: Store) -> list[Failure]:
    """Return the recorded failures, oldest first."""
    names = filter(_FAILURE_FILE.fullmatch, store.list_names("failures"))
    failures = [Failure(**record) for name in names if (record := store.read_record(f"failures/{name}"))]
    return sorted(failures, key=lambda failure: failure.started)


def record_failure(store: Store, failure: Failure) -> None:
    """Write `failure`, and delete all but the newest `MAX_FAILURES` records."""
    store.initialize()
    store.write_record(f"failures/{failure.flow_run}.json", asdict(failure))
    for expired in read_failures(store)[:-MAX_FAILURES]:
        remove_failure(store, expired.flow_run)


def remove_failure(store: Store, flow_run: str) -> None:
    store.remove(f"failures/{flow_run}.json")
