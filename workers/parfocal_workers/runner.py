"""Running one job, the same way under Celery and embedded."""

import logging
import pkgutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from parfocal import logs
from parfocal.archive.handle import Archive
from parfocal.archive.status import follow_job
from parfocal.db.tables.jobs import Lane
from parfocal.errors import ParfocalError, Unavailable
from parfocal.jobs.faults import DATABASE_AWAY, is_disk_full
from parfocal.jobs.leases import Lease, LeaseLost, claim, has_due_job, retry_or_fail
from parfocal.jobs.queue import finish
from parfocal_models.errors import ModelError
from parfocal_workers.process import report_outage
from parfocal_workers.registry import HANDLERS

log = logging.getLogger(__name__)


def run_due_jobs(archive: Archive, lane: Lane) -> None:
    try:
        while run_next(archive, lane):
            pass
    except DATABASE_AWAY as error:  # The worker keeps its loaded encoder, and the sweeper wakes it again.
        report_outage(error)


def run_next(archive: Archive, lane: Lane) -> bool:
    """Run the lane's most urgent job, and say whether there was one."""
    lease = claim(archive.database, lane, archive.settings.lease_seconds)
    if lease is None:
        return False
    started = time.perf_counter()
    with _in_job(lease):
        try:
            if not archive.settings.embedded and has_due_job(archive.database, lane):
                archive.dispatcher.wake(lane)  # A message reaches one worker, which passes it on to the next.
            pkgutil.resolve_name(HANDLERS[lease.kind])(archive, lease)
            if not lease.succeeded:
                with lease.write() as session:
                    lease.succeed(session)
            fields = {"kind": lease.kind, "took_ms": round(1000 * (time.perf_counter() - started))}
            log.info("Job succeeded", extra={"fields": fields})
        except Exception as error:
            _record_failure(archive, lease, error)
    return True


def _record_failure(archive: Archive, lease: Lease, error: Exception) -> None:
    fault = _explained(error, lease)
    unexpected, fields = fault.code == "internal_error", {"kind": lease.kind, "code": fault.code}
    log.log(
        logging.ERROR if unexpected else logging.WARNING, "Job failed", exc_info=unexpected, extra={"fields": fields}
    )
    with lease.write() as session:
        job = lease.job(session)
        if isinstance(fault, Unavailable):
            retry_or_fail(session, job, fault, archive.settings)
        else:
            finish(session, job, "failed", fault)
        follow_job(session, job)


def _explained(error: Exception, lease: Lease) -> ParfocalError:
    if isinstance(error, ParfocalError):
        return error
    if isinstance(error, ModelError):
        return ParfocalError("model_unavailable", str(error))
    if is_disk_full(error):
        return Unavailable("disk_full", "The disk is full. Free some space, then retry.")
    if isinstance(error, MemoryError):
        return Unavailable("out_of_memory", "The worker ran out of memory. Lower PARFOCAL_WORKERS, then retry.")
    if isinstance(error, OSError):
        return Unavailable("file_unreachable", f"A file could not be read ({error.strerror}). Check it, then retry.")
    if isinstance(error, DATABASE_AWAY):
        return Unavailable("database_unavailable", "The database refused the result. Check it, then retry.")
    return Unavailable(
        "internal_error",
        f"Parfocal failed with {type(error).__name__}. Look for job {lease.job_id} in the worker's log.",
    )


@contextmanager
def _in_job(lease: Lease) -> Iterator[None]:
    """Keeps the lease alive and names the job in the log. Losing the lease ends the block."""
    done, named = Event(), logs.job_id.set(lease.job_id)

    def beat() -> None:
        while not done.wait(min(1.0, lease.seconds / 4)):
            with suppress(*DATABASE_AWAY):  # The lease outlasts a brief outage.
                lease.heartbeat()

    thread = Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    except LeaseLost:
        log.info("Job given up: it was cancelled, deleted or handed to another worker")
    finally:
        done.set()
        thread.join()
        logs.job_id.reset(named)
