"""Exit statuses and process setup shared by the command, the CLI modules and the worker. Standard library only."""

import io
import os
import sys

EXIT_FAILURE = 1  # the job, or some items of a batch, failed
EXIT_BAD_INPUT = 2

_OPENMP_SPIN_COUNT = "10000"  # busy-wait iterations before an idle thread sleeps


def limit_openmp_spinning() -> None:
    """Limit OpenMP's busy-waiting between small torch operations, which is very slow on a shared core.

    It takes effect only before torch is imported.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", _OPENMP_SPIN_COUNT)


def escape_unencodable_output() -> None:
    """Make standard output escape the characters, such as those of a scan name, that its encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
