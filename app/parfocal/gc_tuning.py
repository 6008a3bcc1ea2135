"""How often Python looks for reference cycles."""

import atexit
import gc

_OBJECTS_PER_COLLECTION = 20_000


def reduce_gc_overhead() -> None:
    """By default the collector walks the libraries' objects again and again, for a third of a short command's time."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
