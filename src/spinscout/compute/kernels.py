"""Compilation of CPU kernels, and their parallel execution in threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import islice, pairwise
from typing import Any

import numba

# fastmath without its assumption that no NaN or infinity occurs: NaN marks a failed voxel.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

inline_kernel = numba.njit(inline="always", fastmath=_FAST_MATH, error_model="numpy")

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Decorate `function` to be compiled by numba on first use.

    The machine code is cached beside the source or, if that is read-only, in the user's cache directory.
    """
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    with suppress(RuntimeError):  # neither directory is writable, as in some containers: each run then compiles
        compiled.enable_caching()
    return compiled


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(THREAD_COUNT - 1, 1))


def map_in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Map a `function` that releases the GIL over `items` on all cores. Items are consumed and yielded in order.

    This uses plain threads, because OpenMP and numba's prange busy-wait while another process occupies a core. An item
    that no worker has started when its result is due runs in the calling thread, so a busy core blocks nothing and
    calls can be nested.
    """
    remaining = iter(items)
    while batch := list(islice(remaining, THREAD_COUNT)):
        futures = [_get_thread_pool().submit(function, item) for item in batch[1:]]
        yield function(batch[0])
        for item, future in zip(batch[1:], futures, strict=True):
            yield function(item) if future.cancel() else future.result()


def run_in_threads(function: Callable[..., None], count: int, *arguments: Any, grain: int = 1) -> None:
    """Call `function(start, stop, *arguments)` on consecutive parts of `range(count)`, in parallel.

    Args:
        function: A kernel that releases the GIL and writes its results into `arguments`.
        count: The number of items.
        *arguments: Passed to every call.
        grain: The minimum number of items per call.
    """
    part_count = max(1, min(THREAD_COUNT, count // grain))
    bounds = pairwise(count * index // part_count for index in range(part_count + 1))
    list(map_in_threads(lambda part: function(*part, *arguments), bounds))
