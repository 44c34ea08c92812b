"""The outcome of one item of a batch, and the interface that all executors share."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from spinscout.errors import InputError, OutputError

OUT_OF_MEMORY = InputError("the data does not fit in memory", "Crop it, give a smaller --mask, or use a larger machine")
WORKER_DIED_MESSAGE = "The worker process died, probably because it ran out of memory."
# The environment variables that limit the libraries' thread counts. torch reads the first two.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)

# torch raises a RuntimeError with the first text on a CPU, and with the second on a GPU.
_TORCH_MEMORY_MESSAGES = ("allocate memory", "out of memory")
_MAX_DETAIL_LENGTH = 300  # characters; the message becomes a table cell


@dataclass(frozen=True)
class Outcome[Value]:
    """The return value or the error of a function call.

    Attributes:
        value: The return value; None if the call failed.
        error: A one-line message with the cause; empty if the call succeeded.
        output_error: The exception, if the call failed because its output could not be written.
    """

    value: Value | None = None
    error: str = ""
    output_error: OutputError | None = None

    def raise_output_error(self) -> None:
        """Raise the call's failure to write its output, if any, so that a batch keeps its previous results."""
        if self.output_error:
            raise self.output_error


class Executor(Protocol):
    """Runs a function on many items.

    Attributes:
        is_remote: Whether the workers are on a cluster, where even a single long step, such as training, belongs.
    """

    is_remote: bool

    def run[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[int, Outcome[Value]]]:
        """Yield each item's index and outcome, in order of completion.

        An item that fails, or whose worker dies, does not stop the others. `function`, the items and the return values
        must be picklable: bind shared arguments with `functools.partial`, and pass large data as files. Workers persist
        between calls, start in the caller's working directory, and process one item at a time.
        """


def capture_outcome[Item, Value](function: Callable[[Item], Value], item: Item) -> Outcome[Value]:
    """Call `function(item)`, and return its value or its exception as an outcome."""
    try:
        return Outcome(function(item))
    except InputError as error:
        # A new exception, because the traceback would keep the arrays of the call alive.
        return Outcome(
            error=str(error), output_error=OutputError(*error.args) if isinstance(error, OutputError) else None
        )
    except Exception as error:
        if isinstance(error, MemoryError) or any(message in str(error) for message in _TORCH_MEMORY_MESSAGES):
            return Outcome(error=str(OUT_OF_MEMORY))
        frame = traceback.extract_tb(error.__traceback__)[-1]
        detail = traceback.format_exception_only(error)[0].splitlines()[0][:_MAX_DETAIL_LENGTH]
        return Outcome(error=f"SpinScout failed with {detail} ({Path(frame.filename).name}, line {frame.lineno}).")
