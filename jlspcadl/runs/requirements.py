"""Checks a run's requirements: memory, disk space, and each worker's version and store access."""

import errno
import math
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from jlspcadl.errors import InputError
from jlspcadl.evaluation.methods import FoldSize, get_method
from jlspcadl.runs.request import RUN_KINDS
from jlspcadl.runs.steps import get_stage_versions
from jlspcadl.settings import Settings
from jlspcadl.stages import memory
from jlspcadl.store.arrays import CACHE_BYTES
from jlspcadl.store.commits import get_latest_generation
from jlspcadl.store.files import Store, format_size
from jlspcadl.store.runs import Manifest, read_fold

_SCIKIT_LEARN_BYTES = 100 << 20


def _make_problem(manifest: Manifest, variant: str) -> memory.FitProblem:
    settings = Settings(**manifest.variants[variant])
    n_train = manifest.n_samples * max(1, manifest.folds_per_repeat - 1) // manifest.folds_per_repeat
    features = manifest.likely_features[settings.features]
    return memory.FitProblem(n_train, tuple(manifest.sample_shape), manifest.n_classes, settings, *features)


def _estimate_variant_bytes(manifest: Manifest, variant: str) -> int:
    problem = _make_problem(manifest, variant)
    if manifest.kind != "compare" or get_method(variant).make_classifier is None:
        return memory.estimate_peak_bytes(problem, CACHE_BYTES)
    size = FoldSize(problem.n_samples, problem.n_features, problem.n_classes)
    element_count = get_method(variant).estimate_element_count(size)
    return _SCIKIT_LEARN_BYTES + memory.estimate_peak_bytes(problem, CACHE_BYTES, element_count)


def estimate_worker_bytes(manifest: Manifest) -> int:
    return max(_estimate_variant_bytes(manifest, variant) for variant in manifest.variants)


def require_disk_space(store: Store, manifest: Manifest, folds: list[int], workers: int) -> None:
    if (free_bytes := store.get_free_bytes()) is None:
        return
    problems = {name: _make_problem(manifest, name) for name in manifest.variants}
    full_problems = (problem._replace(n_samples=manifest.n_samples) for problem in problems.values())
    shared_bytes, fold_bytes = map(max, zip(*map(memory.estimate_feature_bytes, full_problems), strict=True))
    # Folds finish roughly in order, but a fold's features are retained until its last variant finishes.
    required_bytes = fold_bytes * (len(folds) if len(problems) > 1 else min(len(folds), workers + 1))
    if not get_latest_generation(store, manifest.inputs["load"]):
        sample_bytes = math.prod(manifest.sample_shape) * np.dtype(manifest.sample_type).itemsize
        required_bytes += manifest.n_samples * sample_bytes + shared_bytes
    # Variants that differ only in the decision rule's weights share all large stage outputs.
    distinct = {replace(problems[name].settings, tau=0, readout_weight=0): name for name in problems}
    for name in distinct.values():
        n_unfinished = sum(not read_fold(store, manifest, fold, name).finished for fold in folds)
        required_bytes += n_unfinished * memory.estimate_storage_bytes(problems[name])
    if required_bytes > free_bytes:
        raise OSError(
            errno.ENOSPC,
            f"This run needs about {format_size(required_bytes)} in {store.address}, but only "
            f"{format_size(free_bytes)} is free. Run `jlspcadl clean` or choose another --store",
        )


@contextmanager
def make_worker_probe(store: Store, manifest: Manifest) -> Iterator[Callable[[], str]]:
    """Yield a picklable function that checks its worker's version and store, and returns its host name."""
    path = f"leases/probe-{uuid.uuid4().hex}"
    store.initialize()
    store.write(path, b"")
    try:
        yield partial(check_worker, replace(store, retry_timeout_seconds=0), path, manifest)
    finally:
        store.remove(path)


def check_worker(store: Store, path: str, manifest: Manifest) -> str:
    if get_stage_versions(RUN_KINDS[manifest.kind].is_evaluated) != manifest.stage_versions:
        raise InputError("it has a different jlspcadl version. Install the same version on every node")
    try:
        if store.read(path) is not None:
            store.write(path, b"")
            return socket.gethostname()
    except Exception as error:  # Each fsspec backend has its own exception types.
        raise InputError(f"it cannot access the store {store.address}: {error}. Grant it access") from None
    raise InputError(
        f"it cannot see the store {store.address}. Use a path that is shared by all workers, "
        "or a URL such as s3:// that they can access"
    )
