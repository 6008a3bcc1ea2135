"""Ends a process that has hung."""

import faulthandler
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STANDARD_ERROR = 2


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], None]]:
    """Exit the process unless the yielded function is called this often. The job's lease then brings it back.

    faulthandler's timer is a C thread, so it fires even when a decoder hangs while holding the interpreter lock.
    """

    def still_alive() -> None:
        faulthandler.dump_traceback_later(seconds, exit=True, file=_STANDARD_ERROR)

    still_alive()
    try:
        yield still_alive
    finally:
        faulthandler.cancel_dump_traceback_later()
