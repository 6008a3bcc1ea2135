"""What makes any encoder quick on a CPU."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import NamedTuple

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_STREAMS = 8
"""Each holds a batch's activations, and takes its turn at the interpreter."""


class Streams(NamedTuple):
    """Threads that each run a batch of their own. Cores that share one batch wait for each other at every step."""

    threads: ThreadPoolExecutor
    size: int


@cache
def streams() -> Streams:
    cores = torch.get_num_threads()
    cores_each = -(-cores // _MOST_STREAMS)
    size = cores // cores_each
    threads, everyone = ThreadPoolExecutor(size, "encoder"), Barrier(size)

    def take_a_share(_: int) -> None:
        torch.get_num_threads()  # A thread's first call gives it the process's count, so that must come first.
        torch.set_num_threads(cores_each)
        everyone.wait()

    list(threads.map(take_a_share, range(size)))
    torch.set_num_threads(cores)  # Threads that start later get the count that was set last.
    return Streams(threads, size)


def reuse_freed_memory() -> None:
    """glibc hands each large activation back to the kernel, only to fault it in again for the next layer."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 1024**2)
        mallopt(_M_TRIM_THRESHOLD, 128 * 1024**2)
