"""Starting the worker package's processes, which the service knows only by name."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from parfocal.db.tables.jobs import Lane
from parfocal.settings import Settings

SUPERVISOR = "parfocal_workers.supervisor"


def start_process(
    module: str, settings: Settings, lanes: Sequence[Lane], defaults: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """The process ends when its standard input closes, as it does in a `with` block or when this process dies."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(logging.getLogger("parfocal").getEffectiveLevel()), *lanes],
        env={**(defaults or {}), **os.environ, **settings.as_environment()},
        stdin=subprocess.PIPE,
        stdout=2,  # A command's standard output is its result alone.
        start_new_session=True,  # Ctrl-C reaches only the command, so that no job is blamed for it.
    )


@contextmanager
def embedded_workers(settings: Settings) -> Iterator[None]:
    """See that jobs are run for the length of the block. In production that is `parfocal worker`'s part."""
    if settings.embedded:
        with start_process(SUPERVISOR, settings, ["bulk", "interactive"]):
            yield
    else:
        yield
