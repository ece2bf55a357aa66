"""The measurements of headline.py. Each runs in a new process, so another installed version can run it."""

import json
import os
import pickle
import pkgutil
import platform
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from common import COMMAND, time_call, time_cpu
from numba.core.event import install_recorder
from PIL import Image
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import jlspcadl

SVMS = {"Intel's SVM": ("sklearnex.svm:SVC", {"n_jobs": 1}), "scikit-learn's SVM": ("sklearn.svm:SVC", {})}
N_WARM_UP_SAMPLES = 1000


def describe_version():
    return f"jlspcadl {version('jlspcadl')} on Python {platform.python_version()}"


def time_model(model, X_train, y_train, X_test, y_test, timeout_seconds=0):
    """Fit and predict on one thread. SIGPROF ends the process after `timeout_seconds` of CPU time, if set."""
    clone(model).fit(X_train[:N_WARM_UP_SAMPLES], y_train[:N_WARM_UP_SAMPLES]).predict(X_test[:100])
    # The warm-up subset may not reach every kernel, so a run that compiled one is repeated.
    for _ in range(2):
        signal.setitimer(signal.ITIMER_PROF, timeout_seconds)
        with threadpool_limits(1), install_recorder("numba:compile") as compilations:
            fit_seconds = time_cpu(model.fit, X_train, y_train)[0]
            predict_seconds, y_pred = time_cpu(model.predict, X_test)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if not compilations.buffer:
            break
    seconds = {"fit": fit_seconds, "predict": predict_seconds, "total": fit_seconds + predict_seconds}
    return seconds | {"accuracy": np.mean(y_pred == y_test)}


def time_default(protocol, data_directory, seed=0):
    X_train, y_train, X_test, y_test = protocol.load_first_fold(data_directory)
    model = jlspcadl.JLSPCADLClassifier(n_jobs=1, random_state=seed)
    result = time_model(model, X_train, y_train, X_test, y_test)
    latency = np.median([time_call(model.predict, batch)[0] for batch in X_test[:300, None]])
    jlspcadl.save(model, "model")
    return result | {"latency": latency, "megabytes": Path("model").stat().st_size / 1e6}


def time_svm(protocol, data_directory, library, timeout_seconds):
    X_train, y_train, X_test, y_test = protocol.load_first_fold(data_directory)
    extractor = jlspcadl.ImageFeatures().fit(X_train)
    X_train, X_test = extractor.transform(X_train), extractor.transform(X_test)
    standardize = jlspcadl.Standardizer().fit(X_train).transform
    class_path, options = SVMS[library]
    model = pkgutil.resolve_name(class_path)(C=10, cache_size=4000, **options)
    return time_model(model, standardize(X_train), y_train, standardize(X_test), y_test, timeout_seconds)


def time_cnn(protocol, data_directory):
    from cnn import estimate_seconds

    return {"total": estimate_seconds(*protocol.load_first_fold(data_directory)[:3])}


def time_classes(n_classes):
    """Time five training rows and one test row per class, each its class's centre plus unit noise."""
    rng = np.random.default_rng(0)
    y = np.arange(n_classes).repeat(6)
    X = rng.standard_normal((n_classes, 256), np.float32)[y] + rng.standard_normal((len(y), 256), np.float32)
    is_test = np.arange(len(y)) % 6 == 0
    model = jlspcadl.JLSPCADLClassifier(n_jobs=1)
    return time_model(model, X[~is_test], y[~is_test], X[is_test], y[is_test])


def time_omp():
    """Return the job, its seconds, the fastest peer and the peer's seconds for each dictionary size."""
    from kernels import compare_omp_sizes

    return [
        (result.job, result.timing.seconds, result.fastest_peer.name, result.fastest_peer.seconds)
        for result in compare_omp_sizes()
    ]


def time_command(*args, **variables):
    """Return the elapsed seconds of a `jlspcadl` command, and its output."""
    environment = os.environ | {"PREFECT_HOME": str(Path("prefect").resolve())} | variables
    return time_call(lambda: subprocess.check_output([COMMAND, *args], env=environment))


def time_cross_validation(path):
    command = ["cv", path, "--folds", "10", "--workers", "2", "--json"]
    # Create Prefect's database and numba's cache before timing.
    time_command(*command, "--store", "warm-up", "--only-fold", "1")
    seconds, output = time_command(*command, "--store", "store")
    return {"total": seconds, "accuracy": json.loads(output)["accuracy"]["mean"]}


def time_first_prediction(protocol, data_directory):
    X_train, y_train, X_test, _ = protocol.load_first_fold(data_directory)
    jlspcadl.save(jlspcadl.JLSPCADLClassifier().fit(X_train, y_train), "model")
    Image.fromarray(X_test[0]).save("image.png")
    command = ["predict", "model", "image.png"]
    return {state: time_command(*command, NUMBA_CACHE_DIR="numba")[0] for state in ("empty", "warm")}


if __name__ == "__main__":
    job, args = pickle.load(sys.stdin.buffer)
    Path("result.json").write_text(json.dumps(job(*args)))
