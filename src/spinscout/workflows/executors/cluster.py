"""The executor for a Dask cluster whose workers share this machine's file system. Dask is imported on demand."""

import os
import pickle
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import chdir, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from spinscout import __version__
from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.errors import InputError
from spinscout.workflows.executors.outcome import THREAD_VARIABLES, WORKER_DIED_MESSAGE, Outcome, capture_outcome

CONNECT_TIMEOUT_S = 10

_MAX_PENDING_ITEMS = 256  # a backlog large enough to make an adaptive cluster scale up
_MAX_DETAIL_LENGTH = 200  # characters of Dask's error message
# torch's seed, matplotlib and the working directory are process-wide, and a Dask worker may have several threads.
_PROCESS_LOCK = threading.Lock()

# SpinScout's version, the working directory, and the pickled function and item. It has built-in types only, so that a
# worker with another version can unpickle it and report the mismatch.
_Request = tuple[str, str, bytes]
_IndexedRequest = tuple[int, _Request]


class ClusterExecutor:
    """An executor that submits the items to a Dask scheduler."""

    is_remote = True

    def __init__(self, client: Any, error_source: str, progress: ProgressCallback) -> None:
        self._client = client
        self._error_source = error_source
        self._progress = progress

    def run[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[int, Outcome[Value]]]:
        """Yield each item's index and outcome, in order of completion."""
        import cloudpickle

        requests = ((__version__, str(Path.cwd()), cloudpickle.dumps((function, item))) for item in items)
        try:
            killed_requests = yield from self._run_requests(enumerate(requests))
            # Dask also fails the items that were queued behind one that kills its workers, so each is retried alone.
            if len(killed_requests) > 1:
                retries = killed_requests
                killed_requests = []
                for request in retries:
                    killed_requests += yield from self._run_requests(iter([request]))
        except (CancelledError, OSError) as error:
            cause = "the connection to the scheduler was lost"
            remedy = "Restart the scheduler and run again; finished results are kept"
            raise InputError(cause, remedy, self._error_source) from error
        for index, _ in killed_requests:
            yield index, Outcome(error=f"{WORKER_DIED_MESSAGE} Give the workers more memory.")

    def _run_requests(
        self, requests: Iterator[_IndexedRequest]
    ) -> Generator[tuple[int, Outcome[Any]], None, list[_IndexedRequest]]:
        """Yield the outcomes of `requests`, and return those requests whose workers were killed."""
        from distributed import KilledWorker, as_completed

        pending_requests: dict[str, _IndexedRequest] = {}
        killed_requests = []
        completed_futures = as_completed(loop=self._client.loop)

        def submit_requests(count: int) -> None:
            for index, request in islice(requests, count):
                if self._client.status != "running":
                    raise CancelledError
                future = self._client.submit(capture_outcome, _execute_request, request, pure=False)
                pending_requests[future.key] = index, request
                completed_futures.add(future)

        submit_requests(_MAX_PENDING_ITEMS)
        if pending_requests and not self._client.nthreads():
            self._progress(ProgressEvent(0, "Waiting for the cluster's first worker"))
        for future in completed_futures:
            index, request = pending_requests.pop(future.key)
            try:
                outcome = future.result()
            except KilledWorker:
                killed_requests.append((index, request))
                continue
            except (CancelledError, OSError):
                raise
            except Exception as error:  # Dask's, because the function's errors are captured as outcomes
                detail = str(error).strip().partition("\n")[0][:_MAX_DETAIL_LENGTH]
                remedy = "Start the scheduler and the workers from this Python environment"
                raise InputError(f"the cluster cannot run SpinScout ({detail})", remedy, self._error_source) from error
            finally:
                future.release()
                submit_requests(1)
            yield index, outcome
        return killed_requests


@contextmanager
def connect_cluster(address: str, progress: ProgressCallback) -> Iterator[ClusterExecutor]:
    """Yield an executor for the Dask scheduler at `address`, and disconnect on exit."""
    error_source = f"--scheduler {address}"
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("Dask is not installed", "Run: pip install 'spinscout[cluster]'", error_source) from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        remedy = "Give the address that the scheduler printed, such as tcp://127.0.0.1:8786"
        raise InputError("no Dask scheduler responds at this address", remedy, error_source) from error
    try:
        yield ClusterExecutor(client, error_source, progress)
    finally:
        client.close()


def _execute_request(request: _Request) -> Any:
    client_version, working_directory, pickled_call = request
    if client_version != __version__:
        cause = f"a worker has SpinScout {__version__}, not {client_version}"
        raise InputError(cause, "Install the same version on every node")
    for name in THREAD_VARIABLES:  # set before unpickling imports the libraries
        os.environ.setdefault(name, os.environ.get(THREAD_VARIABLES[0], "1"))
    with _PROCESS_LOCK, chdir(working_directory) if Path(working_directory).is_dir() else nullcontext():
        function, item = pickle.loads(pickled_call)
        return function(item)
