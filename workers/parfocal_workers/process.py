"""What every process started by `parfocal.jobs.launch` does first."""

import os
import sys
from collections.abc import Callable
from threading import Thread
from typing import cast

from parfocal.db.tables.jobs import Lane
from parfocal.logs import configure_logging

_BULK_NICENESS = 10


def begin_process(on_orphaned: Callable[[], object]) -> list[Lane]:
    def watch_parent() -> None:
        os.read(0, 1)  # Standard input is a pipe from the parent, which closes however the parent ends.
        on_orphaned()

    Thread(target=watch_parent, daemon=True).start()
    configure_logging(int(sys.argv[1]))
    return cast(list[Lane], sys.argv[2:])


def begin_worker() -> Lane:
    [lane] = begin_process(on_orphaned=lambda: os._exit(0))
    if lane == "bulk":
        os.nice(_BULK_NICENESS)  # Searches and the viewer go first on a busy machine.
    return lane
