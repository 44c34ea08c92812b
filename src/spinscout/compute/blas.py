"""The thread limit of the linear algebra libraries."""

from collections.abc import Callable
from typing import Any, cast

from threadpoolctl import threadpool_limits


def limit_blas_threads[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate `function` to run with one BLAS thread.

    BLAS threads gain little on small matrices, stall if a core is shared, and change a result's last digits.
    """
    return cast(Function, threadpool_limits.wrap(1, "blas")(function))
