"""Keeps worker processes alive and runs the recurring duties.

Embedded, every command that needs work done starts one, and a file lock picks the one that acts. The others stand by
and take over when it ends, so no process outlives the commands that need it.
"""

import logging
import os
import pkgutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from threading import Event, Thread

from filelock import FileLock, Timeout

from parfocal.archive.handle import Archive
from parfocal.db.tables.jobs import Job, Lane
from parfocal.jobs.faults import DATABASE_AWAY
from parfocal.jobs.launch import start_process
from parfocal.jobs.leases import has_due_job, worker_name
from parfocal_workers.process import begin_process, report_outage
from parfocal_workers.registry import DUTIES
from parfocal_workers.sweeper import take_back

_TICK_SECONDS = 0.1
_RESTART_SECONDS = 1.0

log = logging.getLogger("parfocal_workers.supervisor")


def main() -> None:
    stopping = Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    lanes = begin_process(on_orphaned=stopping.set)
    _act_when_chosen(Archive(), lanes, stopping)
    logging.shutdown()
    os._exit(0)  # A command is waiting for this, and a duty can be cut off at any point.


def _act_when_chosen(archive: Archive, lanes: Sequence[Lane], stopping: Event) -> None:
    with ExitStack() as held:
        while archive.settings.embedded:
            try:
                held.enter_context(FileLock(archive.settings.scratch / "supervisor.lock", timeout=_TICK_SECONDS))
                break
            except Timeout:
                if stopping.is_set():
                    return
        if archive.database.is_sqlite:
            # The lock shows that whoever ran these has gone.
            _guarded(partial(take_back, archive, Job.worker.is_not(None), blameless=True))
        for name, seconds in DUTIES.items():
            Thread(target=_repeat, args=(archive, name, seconds, stopping), name=name, daemon=True).start()
        workers = [_Worker(archive, lane) for lane in lanes for _ in range(_workers_on(archive, lane))]
        while not stopping.is_set():
            for worker in workers:
                _guarded(worker.tend)
            stopping.wait(_TICK_SECONDS)
        for worker in workers:
            _guarded(worker.stop)


def _workers_on(archive: Archive, lane: Lane) -> int:
    return archive.settings.workers if lane == "bulk" else 1


def _repeat(archive: Archive, duty: str, seconds: float, stopping: Event) -> None:
    while not stopping.wait(min(seconds, 1.0)):
        _guarded(lambda: pkgutil.resolve_name(duty)(archive))
        stopping.wait(max(seconds - 1.0, 0))


def _guarded(step: Callable[[], object]) -> None:
    try:
        step()
    except DATABASE_AWAY as error:
        report_outage(error)
        time.sleep(_RESTART_SECONDS)
    except Exception:
        log.exception("A supervisor's step failed and will be tried again")
        time.sleep(_RESTART_SECONDS)


class _Worker:
    def __init__(self, archive: Archive, lane: Lane) -> None:
        self._archive, self._lane = archive, lane
        self._process: subprocess.Popen[bytes] | None = None
        self._start_after = 0.0
        self._woken: int | None = None

    def tend(self) -> None:
        if self._process is not None and self._process.poll() is not None:
            log.warning("A %s worker ended with status %s", self._lane, self._process.returncode)
            # Service managers stop a whole group of processes at once, which is no fault of the job.
            self._reap(blameless=self._process.returncode == -signal.SIGTERM)
        if self._process is None and time.monotonic() >= self._start_after and self._is_needed():
            self._start()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()  # Safe at any moment: a job's results commit at once or not at all.
            self._reap(blameless=True)

    def _is_needed(self) -> bool:
        """Embedded, a lane costs no process until it has work."""
        if not self._archive.settings.embedded:
            return True
        seen, self._woken = self._woken, self._archive.dispatcher.last_woken(self._lane)
        return self._woken != seen and has_due_job(self._archive.database, self._lane)

    def _start(self) -> None:
        settings = self._archive.settings
        module = "parfocal_workers.embedded" if settings.embedded else "parfocal_workers.celery_worker"
        threads = max(1, (os.cpu_count() or 1) // _workers_on(self._archive, self._lane))
        shared_cores = {"OMP_NUM_THREADS": str(threads)} if settings.workers > 1 else {}
        self._process = start_process(module, settings, [self._lane], shared_cores)
        self._start_after = time.monotonic() + _RESTART_SECONDS

    def _reap(self, *, blameless: bool) -> None:
        """Should the database be away, the job comes back when its lease runs out."""
        process, self._process = self._process, None
        assert process is not None
        process.communicate()
        take_back(self._archive, Job.worker == worker_name(process.pid), blameless=blameless)


if __name__ == "__main__":
    main()
