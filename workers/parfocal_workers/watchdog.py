"""Ends a process that has hung."""

import faulthandler
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

_STANDARD_ERROR = 2


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], None]]:
    """Exit the process unless the yielded function is called this often. The job's lease then brings it back.

    faulthandler's timer is a C thread, so it fires even when a decoder hangs while holding the interpreter lock.
    """
    set_at, setting = -math.inf, Lock()

    def still_alive() -> None:
        nonlocal set_at
        with setting:
            if time.monotonic() - set_at > seconds / 100:  # Setting the timer starts a thread.
                set_at = time.monotonic()
                faulthandler.dump_traceback_later(seconds, exit=True, file=_STANDARD_ERROR)

    still_alive()
    try:
        yield still_alive
    finally:
        faulthandler.cancel_dump_traceback_later()
