"""The `history` command."""

import json
from typing import TYPE_CHECKING

from jlspcadl.cli.options import DEFAULT_STORE, JsonOption, StoreOption
from jlspcadl.cli.terminal import print_stdout

if TYPE_CHECKING:
    from jlspcadl.evaluation.history import HistoryEntry


def show_history(store_address: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the runs in a store with their data sizes and scores.

    Each change is from the previous finished run of the same kind on the same source. The accuracy is the
    mean over the folds for cv, the baseline's for compare, and the held-out accuracy for tune and train.
    """
    from jlspcadl.cli.tables import print_table
    from jlspcadl.evaluation.history import get_series_key, read_history
    from jlspcadl.store.files import Store
    from jlspcadl.store.runs import read_manifests

    store = Store.open_existing(store_address)
    entries = read_history(store, read_manifests(store))
    if as_json:
        print(json.dumps({"store": store.address, "runs": [entry.to_dict() for entry in entries]}))
        return
    print_stdout(f"{'Runs' if entries else 'No runs'} in {store.address}")
    series: dict[tuple[str, str], list[dict[str, str]]] = {}
    for entry in entries:
        series.setdefault(get_series_key(entry.manifest), []).append(_format_row(entry))
    for (kind, source), rows in series.items():
        print_table(f"\n{kind} {source}", rows)


def _format_row(entry: HistoryEntry) -> dict[str, str]:
    def format_value(name: str, spec: str, scale: int = 1) -> str:
        if name not in entry.values:
            return "-"
        change = round(scale * entry.changes.get(name, 0), 2)
        return f"{scale * entry.values[name]:{spec}}" + (f" ({change:+{spec}})" if change else "")

    return {
        "run": entry.manifest.name,
        "started (UTC)": entry.manifest.started[:16].replace("T", " "),
        "samples": format_value("samples", ","),
        "classes": format_value("classes", ","),
        "accuracy, %": format_value("accuracy", ".2f", scale=100),
        "outcome": entry.publication["outcome"] if entry.publication else entry.state,
    }
