"""A worker of the embedded deployment: `python -m parfocal_workers.embedded LOG_LEVEL LANE`."""

import time

from parfocal.archive.handle import Archive
from parfocal_workers.process import begin_worker
from parfocal_workers.runner import run_due_jobs

_POLL_SECONDS = {"interactive": 0.004, "bulk": 0.05}
_LONGEST_REST_SECONDS = 1.0


def main() -> None:
    lane = begin_worker()
    archive = Archive()
    signal = archive.dispatcher.signal_file(lane)
    signal.touch()
    while True:
        seen = signal.stat().st_mtime_ns
        run_due_jobs(archive, lane)
        rest_until = time.monotonic() + _LONGEST_REST_SECONDS
        while signal.stat().st_mtime_ns == seen and time.monotonic() < rest_until:
            time.sleep(_POLL_SECONDS[lane])


if __name__ == "__main__":
    main()
