"""Spreading work that releases the GIL over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # Beyond this, memory is the limit, and other requests want the cores.


def thread_count() -> int:
    return min(os.cpu_count() or 1, _MOST_THREADS)


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The threads are this call's own, so no request ever queues behind another's scan."""
    if min(len(items), thread_count()) < 2:
        return [work(item) for item in items]
    # Three scans on two threads would leave a core idle for half the time.
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        return list(threads.map(work, items))


def with_a_core_each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For many small matrix products, which gain little from sharing each one between cores."""
    if len(items) < _MOST_THREADS:
        return [work(item) for item in items]
    with threadpool_limits(1, "blas"):
        return side_by_side(work, items)
