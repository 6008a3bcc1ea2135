"""Running one job, the same way under Celery and embedded."""

import errno
import logging
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from sqlalchemy.exc import DBAPIError, OperationalError

from parfocal.archive.handle import Archive
from parfocal.archive.status import follow_job
from parfocal.db.tables.jobs import Lane
from parfocal.errors import ParfocalError, Unavailable
from parfocal.jobs.leases import Lease, LeaseLost, claim, retry_or_fail
from parfocal.jobs.queue import finish
from parfocal_models.errors import ModelError
from parfocal_workers.registry import HANDLERS

log = logging.getLogger(__name__)


def run_next(archive: Archive, lane: Lane) -> bool:
    """Run the lane's most urgent job, and say whether there was one."""
    lease = claim(archive.database, lane, archive.settings.lease_seconds)
    if lease is None:
        return False
    archive.dispatcher.wake(lane)  # Whichever worker is free first takes the job after this one.
    with suppress(LeaseLost), _heartbeats(lease):
        try:
            pkgutil.resolve_name(HANDLERS[lease.kind])(archive, lease)
            if not lease.succeeded:
                with lease.write() as session:
                    lease.succeed(session)
            log.info("Job %s (%s) succeeded", lease.job_id, lease.kind)
        except Exception as error:
            _record_failure(archive, lease, error)
    return True


def _record_failure(archive: Archive, lease: Lease, error: Exception) -> None:
    fault = _explained(error, lease)
    log.warning("Job %s (%s) failed: %s", lease.job_id, lease.kind, fault.code, exc_info=fault.code == "internal_error")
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
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Unavailable("disk_full", "The disk is full. Free some space, then retry.")
    if isinstance(error, OSError):
        return Unavailable("file_unreachable", f"A file could not be read ({error.strerror}). Check it, then retry.")
    if isinstance(error, OperationalError):
        return Unavailable("database_unavailable", "The database refused the result. Check it, then retry.")
    return Unavailable(
        "internal_error",
        f"Parfocal failed with {type(error).__name__}. Look for job {lease.job_id} in the worker's log.",
    )


@contextmanager
def _heartbeats(lease: Lease) -> Iterator[None]:
    done = Event()

    def beat() -> None:
        while not done.wait(min(1.0, lease.seconds / 4)):
            with suppress(DBAPIError):  # The lease outlasts a brief outage.
                lease.heartbeat()

    thread = Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
