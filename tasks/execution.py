"""Runs a stage on the threads of its process or on a whole Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, get_worker, rejoin, secede, worker_client

from jlspcadl._core.parallel import use_executor, use_threads
from jlspcadl._core.progress import progress_listener
from jlspcadl.errors import InputError
from jlspcadl.runs.folds import Fold, Step


@dataclass(frozen=True)
class ExecutionConfig:
    thread_count: int | None = None
    """None uses every core."""
    distributed: bool = False
    """Whether the stage's row blocks and classes are submitted as Dask tasks."""
    lease_path: str | None = None
    """The run's lease. It is also the topic of the Dask events that report progress within a stage."""

    def run_step(self, step: Step, fold: Fold) -> Fold:
        with progress_listener.set(self._publish_progress):
            return self._run_step(step, fold)

    def _publish_progress(self, done: int, total: int) -> None:
        if self.lease_path:
            get_worker().log_event(self.lease_path, (done, total))

    def _run_step(self, step: Step, fold: Fold) -> Fold:
        # A worker that has just joined is not yet checked, and could write to a different store.
        if self.lease_path and fold.split.store.read(self.lease_path) is None:
            raise InputError(f"its worker cannot see the store {fold.split.store.address}")
        if not self.distributed:
            with use_threads(self.thread_count):
                return fold.run_step(step, wait_context=_release_worker_thread)
        # This stage waits for other tasks, so it releases its worker's thread and takes no lock.
        with worker_client() as client, use_executor(_ClusterExecutor(client), 2 * (self.thread_count or 1)):
            return fold.run_step(step, wait_context=None)


@contextmanager
def _release_worker_thread() -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(ValueError, KeyError):  # The task is not in a Dask worker's thread pool.
            secede()
            stack.callback(rejoin)
        yield


class _ClusterExecutor(Executor):
    """Runs the blocks of a parallel map on the cluster. The function is sent once, not with every block."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._function: Any = None
        self._function_future: Any = None

    def submit(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        function, item = args
        if function is not self._function:
            self._function = function
            # Unlike scattered data, a task's result is recomputed if the worker that holds it dies.
            self._function_future = self._client.submit(lambda: function, pure=False)
        return self._executor.submit(run, self._function_future, item)
