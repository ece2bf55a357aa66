"""Shared benchmark utilities: data loading, timers, a result cache and Markdown tables."""

import argparse
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

COMMAND = Path(sys.executable).with_name("jlspcadl")
PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"


class Benchmark:
    """Command-line options and a cache of finished measurements, so that an interrupted script resumes."""

    def __init__(self, name, description, parent_parsers=()):
        parser = argparse.ArgumentParser(description=description, parents=parent_parsers)
        parser.add_argument("data_directory", type=Path)
        parser.add_argument("--cache", type=Path, default=Path("build", name), help="the cache directory")
        parser.add_argument("--only", default="", help="measure only the keys that match this pattern")
        self.arguments = arguments = parser.parse_args()
        self.data_directory = arguments.data_directory
        self.is_complete = True
        self._key_pattern = arguments.only
        self._cache_directory = arguments.cache
        self._cache_directory.mkdir(parents=True, exist_ok=True)

    def measure_cached(self, key, measure, *args):
        """Return the cached `measure(*args)`, or None if it is not cached and `--only` excludes `key`."""
        path = self._cache_directory / (re.sub(r"\W+", "-", key) + ".json")
        if not path.exists():
            if not re.search(self._key_pattern, key):
                self.is_complete = False
                return None
            path.write_text(json.dumps(measure(*args)))
            print(key, path.read_text(), file=sys.stderr, flush=True)
        return json.loads(path.read_text())

    def update_block(self, marker, build_text, path=PAGE_PATH):
        """Print `build_text()`, and write it to the `marker` block unless a measurement is missing."""
        self.is_complete = True
        print(text := build_text(), end="\n\n")
        if self.is_complete:
            before, _, after = split_page(marker, path)
            path.write_text(f"{before}\n\n{text}\n\n{after}", "utf-8")


def split_page(marker, path=PAGE_PATH):
    """Return the text of `path` before, inside and after its `marker` block."""
    parts = re.split(rf"(?s)(?<=<!-- {marker} -->)(.*?)(?=<!-- end -->)", path.read_text("utf-8"))
    if len(parts) != 3:
        sys.exit(f"{path} has {len(parts) // 2} blocks marked {marker!r}, but must have exactly 1.")
    return parts


def format_percent(fractions):
    """Return the mean of `fractions` in percent, or a dash for None."""
    return "–" if fractions is None else f"{100 * np.mean(fractions):.2f}"


def format_row(cells):
    return f"|{'|'.join(map(str, cells))}|"


def format_table(header, rows):
    return "\n".join(map(format_row, [header, ["-"] * len(header), *rows]))


def load_dataset(directory, name):
    """Return the arrays of `name`.npz: `X`, `y` and, if present, `is_test` and `group`."""
    with np.load(Path(directory) / f"{name}.npz") as file:
        return {key: file[key] for key in ("X", "y", "is_test", "group") if key in file}


def time_call(function, *args, clock=time.perf_counter):
    """Return the seconds that `function(*args)` takes, and its result."""
    start = clock()
    result = function(*args)
    return clock() - start, result


def time_cpu(function, *args):
    """Return the CPU seconds that `function(*args)` takes, and its result."""
    return time_call(function, *args, clock=time.process_time)


def time_best_of(function, n_repeats):
    """Return the minimum seconds of `n_repeats` calls, and the result of that call."""
    return min((time_call(function) for _ in range(n_repeats)), key=lambda timing: timing[0])


def measure_matmul_flops():
    """Return the floating-point operations per second of a large float32 matrix product on one thread."""
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    with threadpool_limits(1):
        return 2 * 2048**3 / time_best_of(lambda: matrix @ matrix, 7)[0]
