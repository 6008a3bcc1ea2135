"""Bulk embedding pauses for a query, since two encoders on the same cores take many times as long as one by one."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from parfocal.settings import Settings

_LONGEST_PAUSE_SECONDS = 2.0
"""For each batch, so that a stream of queries slows indexing and never stops it."""
_POLL_SECONDS = 0.02


@contextmanager
def right_of_way(settings: Settings) -> Iterator[None]:
    with _lock_file(settings) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def give_way(settings: Settings) -> None:
    until = time.monotonic() + _LONGEST_PAUSE_SECONDS
    with _lock_file(settings) as file:
        while time.monotonic() < until:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                time.sleep(_POLL_SECONDS)


def _lock_file(settings: Settings) -> IO[str]:
    return (settings.scratch / "query.lock").open("a+")
