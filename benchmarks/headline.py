"""Measure the headline figures on this machine, and update docs/benchmarks.md and README.md.

Cache keys start with `default`, `peer`, `baseline` or `omp`. Delete a key's file to measure it again.
"""

import argparse
import json
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import headline_jobs as jobs
import numpy as np
import psutil
from common import PAGE_PATH, Benchmark, format_percent, format_table, split_page
from protocols import BANTI, CNN_PROTOCOLS, MNIST, USPS

SVM_PROTOCOLS = (USPS, MNIST)
SVM_TIMEOUT_SECONDS = 300
N_SEEDS = 5
N_BASELINE_SEEDS = 2


def run_job(python, job, *args):
    """Return `job(*args)` from the interpreter `python` in a temporary directory, or None on a timeout."""
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.run([python, jobs.__file__], input=pickle.dumps((job, args)), cwd=directory)
        if process.returncode == -signal.SIGPROF:
            return None
        process.check_returncode()
        return json.loads(Path(directory, "result.json").read_text())


def measure(key, function, *args):
    """Return the cached dictionary `function(*args)`, or one of NaNs if `--only` excludes `key`."""
    return BENCHMARK.measure_cached(key, function, *args) or defaultdict(lambda: np.nan)


def measure_job(version, name, job, *args):
    return measure(f"{version} {name}", run_job, INTERPRETERS[version], job, *args)


def measure_classifier(protocol, seed=0, version="default"):
    name = f"{protocol.dataset} {protocol.split} seed {seed}"
    return measure_job(version, name, jobs.time_default, protocol, DATA_DIRECTORY, seed)


def time_faster_svm(protocol):
    """Time each SVM, and stop it when it exceeds the best time so far."""
    best = {"name": "both SVMs timed out", "total": SVM_TIMEOUT_SECONDS, "accuracy": np.nan}
    for library in jobs.SVMS:
        if result := run_job(sys.executable, jobs.time_svm, protocol, DATA_DIRECTORY, library, best["total"]):
            best = min(best, result | {"name": library}, key=lambda timing: timing["total"])
    return best


def measure_peers():
    """Yield each protocol with the results of the default and of its peer."""
    # The CNN's accuracy needs full training, so it comes from the table that scripts.py writes.
    cnn_accuracies = dict(re.findall(r"(?m)^\|(.+)\|CNN\|(.+)\|$", split_page("large_scripts")[1]))
    for protocol in CNN_PROTOCOLS:
        key = f"peer cnn {protocol.dataset}"
        peer = measure(key, run_job, sys.executable, jobs.time_cnn, protocol, DATA_DIRECTORY)
        accuracy = float(cnn_accuracies[protocol.title]) / 100
        yield protocol, measure_classifier(protocol), peer | {"name": "small CNN", "accuracy": accuracy}
    for protocol in SVM_PROTOCOLS:
        peer = measure(f"peer svm {protocol.dataset}", time_faster_svm, protocol)
        yield protocol, measure_classifier(protocol), peer


def format_speedup(reference_seconds, seconds):
    return f"{reference_seconds / seconds:.1f}×"


def build_peer_table():
    rows = [
        [
            protocol.title,
            format_percent(default["accuracy"]),
            f"{default['fit']:.1f}",
            f"{default['predict']:.2f}",
            f"{1e3 * default['latency']:.2f}",
            peer["name"],
            f"{peer['total']:.1f}",
            format_speedup(peer["total"], default["total"]),
            f"{100 * (default['accuracy'] - peer['accuracy']):+.2f}",
        ]
        for protocol, default, peer in measure_peers()
    ]
    header = ["Dataset", "Accuracy", "Fit, s", "Predict, s", "Latency, ms", "Peer", "Peer, s", "Speedup"]
    return format_table([*header, "Accuracy minus peer's"], rows)


def measure_version(version):
    """Return the figures of one version by row title. Those of type float are seconds."""
    n_seeds = N_SEEDS if version == "default" else N_BASELINE_SEEDS
    results = [measure_classifier(BANTI, seed, version) for seed in range(n_seeds)]
    fit, predict, total, accuracy, megabytes = np.array(
        [[result[key] for result in results] for key in ("fit", "predict", "total", "accuracy", "megabytes")]
    )
    telugu = measure_job(version, "telugu", jobs.time_cross_validation, DATA_DIRECTORY / "telugu.npz")
    start = measure_job(version, "first prediction", jobs.time_first_prediction, USPS, DATA_DIRECTORY)
    return {
        "Banti, number of seeds": str(n_seeds),
        "Banti, mean accuracy": format_percent(accuracy),
        "Banti, worst accuracy": format_percent(accuracy.min()),
        "Banti, largest model file, MB": f"{megabytes.max():.0f}",
        "Banti, mean fit, s": fit.mean(),
        "Banti, mean predict, s": predict.mean(),
        f"Banti, fit and predict, mean of the first {N_BASELINE_SEEDS} seeds, s": total[
            :N_BASELINE_SEEDS
        ].mean(),
        "Ten folds of synthetic Telugu, accuracy": format_percent(telugu["accuracy"]),
        "Ten folds of synthetic Telugu, s": telugu["total"],
        "First prediction, empty numba cache, s": start["empty"],
        "First prediction, warm numba cache, s": start["warm"],
    }


def build_version_table():
    columns = [measure_version(version) for version in INTERPRETERS]
    rows = []
    for title in columns[0]:
        values = [column[title] for column in columns]
        if isinstance(values[0], str):
            rows.append([title, *values, *["–"] * len(values[1:])])
        else:
            speedups = [format_speedup(seconds, values[0]) for seconds in values[1:]]
            rows.append([title, *(f"{seconds:.1f}" for seconds in values), *speedups])
    baselines = [run_job(python, jobs.describe_version) for python in list(INTERPRETERS.values())[1:]]
    return format_table(["Measurement", "Default", *baselines, *["Speedup"] * len(baselines)], rows)


def build_job_table():
    few, many = (
        measure_job("default", f"{count} classes", jobs.time_classes, count) for count in (300, 3000)
    )
    timings = [("3,000 classes of five rows", many["total"], "300 classes", few["total"])]
    timings += BENCHMARK.measure_cached("omp", run_job, sys.executable, jobs.time_omp) or []
    rows = [
        [job, f"{seconds:.3g}", reference, f"{reference_seconds:.3g}", f"{seconds / reference_seconds:.2f}"]
        for job, seconds, reference, reference_seconds in timings
    ]
    return format_table(["Job", "Seconds", "Reference", "Seconds", "Time ratio"], rows)


def describe_machine():
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text()))
    extension = (
        "AVX-512" if "avx512f" in fields["flags"] else "AVX2" if "avx2" in fields["flags"] else "no AVX2"
    )
    processor = (
        f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']}, {extension})"
    )
    n_cores = len(psutil.Process().cpu_affinity())
    return f"Measured with {jobs.describe_version()}, on {n_cores} cores of {processor}."


def build_headline_section():
    return "\n\n".join([describe_machine(), build_peer_table(), build_version_table(), build_job_table()])


def build_readme_table():
    rows = [
        [
            protocol.title,
            format_percent(default["accuracy"]),
            f"{format_percent(peer['accuracy'])}, {peer['name']}",
            format_speedup(peer["total"], default["total"]),
        ]
        for protocol, default, peer in measure_peers()
    ]
    return format_table(["Data", "JLSPCADL", "Baseline", "Speedup"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--baseline", type=Path, metavar="PYTHON", help="the interpreter of another version")
    BENCHMARK = Benchmark("headline", __doc__, [parser])
    DATA_DIRECTORY = BENCHMARK.data_directory.absolute()
    INTERPRETERS = {"default": sys.executable}
    if BENCHMARK.arguments.baseline:
        INTERPRETERS["baseline"] = BENCHMARK.arguments.baseline.absolute()
    BENCHMARK.update_block("headline", build_headline_section)
    BENCHMARK.update_block("results", build_readme_table, PAGE_PATH.parents[1] / "README.md")
