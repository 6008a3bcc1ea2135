"""Spreading one search's scans, which release the GIL, over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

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
