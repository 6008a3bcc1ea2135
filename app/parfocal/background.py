"""A thread that lasts as long as a block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread


@contextmanager
def in_background(name: str, work: Callable[[Event], object], patience_seconds: float | None = None) -> Iterator[None]:
    """`work` is given an event that is set when the block ends. The block then waits for it to return."""
    thread = Thread(target=work, args=(stopping := Event(),), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(patience_seconds)
