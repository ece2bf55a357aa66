import multiprocessing
import threading
import time
import warnings

import pytest
from sklearn.datasets import load_wine

from jlspcadl import JLSPCADLClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def can_finish_in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(20)
    child.kill()
    return child.exitcode == 0


def test_fork_while_other_thread_holds_warnings_lock_does_not_deadlock():
    is_locked = threading.Event()

    def hold_lock():
        with warnings._lock:
            is_locked.set()
            time.sleep(0.3)

    threading.Thread(target=hold_lock).start()
    is_locked.wait()
    assert can_finish_in_fork(lambda: warnings.simplefilter("ignore"))


def test_predict_in_child_forked_during_prediction_does_not_deadlock():
    X, y = load_wine(return_X_y=True)
    model = JLSPCADLClassifier().fit(X, y)
    stop = threading.Event()

    def predict_until_stopped():
        while not stop.is_set():
            model.predict(X[:1])

    threading.Thread(target=predict_until_stopped).start()
    try:
        assert all(can_finish_in_fork(lambda: model.predict(X[:1])) for _ in range(25))
    finally:
        stop.set()
