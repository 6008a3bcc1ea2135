"""Recovers from lost workers and lost messages."""

from typing import get_args

from sqlalchemy import ColumnElement

from parfocal.access import audit
from parfocal.archive.handle import Archive
from parfocal.archive.status import follow_job
from parfocal.db.base import now
from parfocal.db.batches import delete_where
from parfocal.db.tables import Job, Lane
from parfocal.errors import Unavailable
from parfocal.jobs.dispatch import wake_after_commit
from parfocal.jobs.leases import release, retry_or_fail, running

_WORKER_LOST = Unavailable(
    "worker_lost",
    "The worker crashed, hung or ran out of memory on this job. If other jobs succeed the file is probably damaged: "
    "export it from the scanner again. Otherwise check the worker, then retry.",
)


def sweep(archive: Archive) -> None:
    take_back(archive, Job.lease_until < now())
    delete_where(archive.database, Job.key, Job.expires_at < now())
    for lane in get_args(Lane):
        if archive.has_due_job(lane):
            archive.dispatcher.wake(lane)
    audit.collect(archive.database, archive.settings)


def take_back(archive: Archive, which: ColumnElement[bool], *, blameless: bool = False) -> set[str]:
    """End the leases of these running jobs. A blameless job, whose worker was asked to stop, spends no attempt.

    Returns their kinds.
    """
    with archive.read() as session:
        if not running(session, which):
            return set()
    with archive.write() as session:
        for job in (jobs := running(session, which)):
            if blameless:
                release(job)
            else:
                retry_or_fail(session, job, _WORKER_LOST, archive.settings)
            follow_job(session, job)
            wake_after_commit(session, job.lane)
    return {job.kind for job in jobs}
