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
from sqlalchemy import ColumnElement, delete, true

from parfocal.archive.handle import Archive
from parfocal.db.tables import Job, Lane, Worker
from parfocal.errors import Unavailable
from parfocal.jobs.faults import DATABASE_AWAY, WORKER_CRASHING
from parfocal.jobs.launch import start_process
from parfocal.jobs.leases import worker_name
from parfocal.jobs.workers import (
    LASTING_AFTER_CHECKS,
    SEEN_EVERY_SECONDS,
    mark_seen,
    record_check,
    register,
    seconds_to_next_check,
)
from parfocal_workers.duties.sweeper import take_back
from parfocal_workers.registry import DUTIES
from parfocal_workers.runtime.process import NAME_VARIABLE, RESTART_STATUS, begin_process, report_outage

_TICK_SECONDS = 0.1
_RESTART_SECONDS = 1.0

log = logging.getLogger("parfocal_workers.runtime.supervisor")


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
            _guarded(partial(_remove_rows, archive, true()))
        workers = [_Worker(archive, lane, n + 1) for lane in lanes for n in range(_workers_on(archive, lane))]
        report_in = partial(mark_seen, archive.database, {worker.name: worker.lane for worker in workers})
        _guarded(report_in)
        Thread(target=_repeat, args=(report_in, SEEN_EVERY_SECONDS, stopping), name="seen", daemon=True).start()
        for name, seconds in DUTIES.items():
            Thread(
                target=_repeat, args=(partial(_do, name, archive), seconds, stopping), name=name, daemon=True
            ).start()
        while not stopping.is_set():
            for worker in workers:
                _guarded(worker.tend)
            stopping.wait(_TICK_SECONDS)
        for worker in workers:
            _guarded(worker.stop)


def _workers_on(archive: Archive, lane: Lane) -> int:
    return archive.settings.workers if lane == "bulk" else 1


def _remove_rows(archive: Archive, which: ColumnElement[bool]) -> None:
    with archive.database.write_alongside() as session:
        session.execute(delete(Worker).where(which))


def _do(duty: str, archive: Archive) -> None:
    pkgutil.resolve_name(duty)(archive)


def _repeat(step: Callable[[], object], seconds: float, stopping: Event) -> None:
    while not stopping.wait(min(seconds, 1.0)):
        _guarded(step)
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
    def __init__(self, archive: Archive, lane: Lane, number: int) -> None:
        self._archive, self.lane, self.name = archive, lane, f"{worker_name()}/{lane}-{number}"
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at: float | None = None
        self._start_after = 0.0
        self._woken: int | None = None
        self._idle_crashes = 0

    def tend(self) -> None:
        if self._process is not None and (status := self._process.poll()) is not None:
            log.warning("A %s worker ended with status %s", self.lane, status)
            # Service managers stop a whole group of processes at once, which is no fault of the job.
            orderly = status in (-signal.SIGTERM, RESTART_STATUS)
            held = self._reap(blameless=orderly)
            if not orderly:
                self._record_crash(held, status)
        if self._process is None and time.monotonic() >= self._start_after and self._is_needed():
            self._start()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()  # Safe at any moment: a job's results commit at once or not at all.
            self._reap(blameless=True)
        _remove_rows(self._archive, Worker.name == self.name)

    def _is_needed(self) -> bool:
        """Embedded, a lane costs no process until it has had work."""
        if not self._archive.settings.embedded or self._started_at is not None:
            return True
        seen, self._woken = self._woken, self._archive.dispatcher.last_woken(self.lane)
        return self._woken != seen and self._archive.has_due_job(self.lane)

    def _start(self) -> None:
        settings = self._archive.settings
        module = (
            "parfocal_workers.runtime.embedded_worker"
            if settings.embedded
            else "parfocal_workers.runtime.celery_worker"
        )
        threads = max(1, (os.cpu_count() or 1) // _workers_on(self._archive, self.lane))
        shared_cores = {"OMP_NUM_THREADS": str(threads)} if settings.workers > 1 else {}
        self._process = start_process(module, settings, [self.lane], {**shared_cores, NAME_VARIABLE: self.name})
        self._started_at = time.monotonic()
        self._start_after = self._started_at + _RESTART_SECONDS

    def _reap(self, *, blameless: bool) -> set[str]:
        """The kinds of job that it held. Should the database be away, the job comes back when its lease runs out."""
        process, self._process = self._process, None
        assert process is not None
        process.communicate()
        return take_back(self._archive, Job.worker == worker_name(process.pid), blameless=blameless)

    def _record_crash(self, held_kinds: set[str], status: int) -> None:
        """The next process checks itself before it takes such a job. If it crashes with none, no slide is to blame."""
        lived_long = time.monotonic() - (self._started_at or 0) > self._archive.settings.stall_seconds * 2
        self._idle_crashes = 0 if held_kinds or lived_long else self._idle_crashes + 1
        with self._archive.write() as session:
            worker = register(session, self.name, self.lane)
            worker.refused_kinds = sorted({*worker.refused_kinds, *held_kinds})
            if self._idle_crashes >= LASTING_AFTER_CHECKS:
                message = (
                    f"Its process keeps ending with status {status} before it has taken a job. "
                    "Look at its log, and check that the machine has memory for the encoder."
                )
                record_check(worker, Unavailable(WORKER_CRASHING, message), self._idle_crashes)
                self._start_after = time.monotonic() + seconds_to_next_check(worker, self._archive.settings)


if __name__ == "__main__":
    main()
