"""The executors for this machine, and the choice between them and a Dask cluster.

Example:
    >>> with create_executor(BatchSettings(jobs=1)) as executor:
    ...     [(index, outcome.value) for index, outcome in executor.run(abs, [-2, 3])]
    [(0, 2), (1, 3)]
"""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any

from spinscout.compute.gpu_memory import read_free_gpu_bytes
from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import InputError
from spinscout.settings import BatchSettings, StudySettings
from spinscout.workflows.executors.cluster import connect_cluster
from spinscout.workflows.executors.outcome import (
    THREAD_VARIABLES,
    WORKER_DIED_MESSAGE,
    Executor,
    Outcome,
    capture_outcome,
)

_MEMORY_PER_WORKER_BYTES = 2 * 2**30  # torch and one exam; it limits the default number of workers
_GPU_MEMORY_PER_WORKER_BYTES = 2 * 2**30  # a CUDA context of about 0.6 GiB, and the tensors of one exam


@contextmanager
def create_executor(settings: BatchSettings, progress: ProgressCallback = ignore_progress) -> Iterator[Executor]:
    """Yield the executor that `settings.jobs` or `settings.scheduler` selects, and stop its workers on exit.

    `progress` receives an event only while a cluster has no worker yet.
    """
    if settings.jobs == 0:
        raise InputError("at least one process is required", "Give 1 or more", "--jobs 0")
    if settings.jobs and settings.scheduler:
        raise InputError("the options are mutually exclusive", "Use one of them", "--jobs and --scheduler")
    if settings.scheduler:
        with connect_cluster(settings.scheduler, progress) as cluster_executor:
            yield cluster_executor
    elif settings.jobs == 1:
        yield SerialExecutor()
    else:
        with closing(ProcessExecutor(settings.jobs or count_default_workers(settings))) as process_executor:
            yield process_executor


def count_default_workers(settings: BatchSettings) -> int:
    """Return the number of workers that fit in the main memory and, if they compute on it, in the GPU's."""
    import psutil

    worker_count = psutil.virtual_memory().total // _MEMORY_PER_WORKER_BYTES
    may_use_gpu = isinstance(settings, StudySettings) and settings.device in ("auto", "cuda")  # ASL workers never do
    if may_use_gpu and (free_bytes := read_free_gpu_bytes()) is not None:
        worker_count = min(worker_count, free_bytes // _GPU_MEMORY_PER_WORKER_BYTES)
    return max(1, int(worker_count))


class SerialExecutor:
    """An executor that processes the items in this process."""

    is_remote = False

    def run[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[int, Outcome[Value]]]:
        """Yield each item's index and outcome, in order."""
        return enumerate(capture_outcome(function, item) for item in items)


class ProcessExecutor:
    """An executor with up to `max_workers` local processes, which share the cores and start on demand.

    The libraries' pools do not fit: they fail all pending items when one worker dies, and loky's also restarts a
    worker whose memory grows, as it does when torch is imported.
    """

    is_remote = False

    def __init__(self, max_workers: int) -> None:
        import joblib

        core_count = joblib.cpu_count()  # respects CPU affinity and cgroups, as set by SLURM
        self._worker_count = min(core_count, max_workers)
        threads_per_worker = core_count // self._worker_count
        self._environment = {name: str(_get_thread_limit(name, threads_per_worker)) for name in THREAD_VARIABLES}
        self._idle_workers: list[_Worker] = []
        self._item_indices: dict[_Worker, int] = {}  # by busy worker

    def run[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[int, Outcome[Value]]]:
        """Yield each item's index and outcome, in order of completion. `items` is consumed as workers become idle."""
        try:
            for index, item in enumerate(items):
                completed = self._wait_for_outcome() if len(self._item_indices) == self._worker_count else None
                worker = self._acquire_worker()
                self._item_indices[worker] = index
                worker.submit(partial(capture_outcome, function, item))
                if completed:  # yielded after the submission, so that the worker does not wait for the caller
                    yield completed
            while self._item_indices:
                yield self._wait_for_outcome()
        finally:
            self._stop_busy_workers()

    def close(self) -> None:
        """Stop all workers."""
        self._stop_busy_workers()
        while self._idle_workers:
            self._idle_workers.pop().stop()

    def _acquire_worker(self) -> "_Worker":
        while self._idle_workers:
            worker = self._idle_workers.pop()
            if worker.is_alive:
                return worker
            worker.stop()  # it died while idle, which must not fail the next item
        return _Worker(self._environment)

    def _wait_for_outcome(self) -> tuple[int, Outcome[Any]]:
        ready_connections = wait([worker.connection for worker in self._item_indices])
        worker = next(worker for worker in self._item_indices if worker.connection in ready_connections)
        try:
            outcome = worker.connection.recv()
        except (EOFError, OSError):
            worker.stop()
            outcome = Outcome(error=f"{WORKER_DIED_MESSAGE} Run again with fewer --jobs, or on a larger machine.")
        else:
            self._idle_workers.append(worker)
        return self._item_indices.pop(worker), outcome

    def _stop_busy_workers(self) -> None:
        while self._item_indices:
            worker, _ = self._item_indices.popitem()
            worker.stop()


class _Worker:
    """A process that runs the calls that it receives on `connection`, and sends their return values back."""

    def __init__(self, environment: dict[str, str]) -> None:
        # Unlike multiprocessing's spawn method, loky's does not run the caller's script again.
        from joblib.externals.loky.backend import get_context

        self.connection, worker_connection = Pipe()
        parent_pipe, self._keep_alive_pipe = Pipe(duplex=False)
        with worker_connection, parent_pipe:
            self._process = get_context("loky").Process(
                target=_serve_calls, args=(worker_connection, parent_pipe), env=environment
            )
            self._process.start()

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def submit(self, call: Callable[[], object]) -> None:
        from joblib import wrap_non_picklable_objects

        with suppress(ConnectionError):  # the worker has died, which reading its connection reports
            self.connection.send(wrap_non_picklable_objects(call, keep_wrapper=False))

    def stop(self) -> None:
        self._process.terminate()
        self._keep_alive_pipe.close()
        self._process.join()
        self.connection.close()


def _serve_calls(connection: Connection, parent_pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent has exited
        while True:
            call = connection.recv()
            connection.send(call())
            gc.collect()  # frees the arrays in reference cycles before the next item


def _exit_with_parent(parent_pipe: Connection) -> None:
    try:
        parent_pipe.recv()  # nothing is ever sent: this raises once the parent has exited or was killed
    finally:
        os._exit(1)


def _get_thread_limit(variable: str, max_threads: int) -> int:
    """Return `max_threads`, or the value of the environment variable if the user has set a lower one."""
    text = os.environ.get(variable, "")
    user_limit = int(text) if text.isdecimal() else 0
    return min(user_limit or max_threads, max_threads)
