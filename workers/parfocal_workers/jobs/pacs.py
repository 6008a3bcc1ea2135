"""The fetching job, which finds series in a PACS, has each transferred, and waits out an outage."""

from datetime import timedelta

from parfocal.archive.handle import Archive
from parfocal.db.base import now
from parfocal.db.tables import Pacs
from parfocal.errors import NotFound, ParfocalError, Unavailable
from parfocal.hospital.pacs.connections import get_pacs
from parfocal.hospital.pacs.dicomweb import UNREACHABLE, DicomWeb
from parfocal.jobs import kinds
from parfocal.jobs.leases import Lease, release
from parfocal_workers.jobs.pacs_transfer import SeriesDeleted, Transfer

PATIENCE = timedelta(days=7)
"""How long a job waits for its PACS to come back."""

_LONGEST_WAIT_SECONDS = 900


def fetch(archive: Archive, lease: Lease) -> None:
    with archive.read() as session:
        pacs = get_pacs(session, lease.payload_of(kinds.FETCH)["pacs"])
    try:
        with DicomWeb(pacs) as client:
            result = _fetch_all(archive, lease, pacs, client)
    except Unavailable as error:
        _wait_for_pacs(archive, lease, error)
        return
    with lease.write() as session:
        lease.job(session).payload = {}  # It could name a patient who is later deleted.
        lease.succeed(session, result)


def _fetch_all(archive: Archive, lease: Lease, pacs: Pacs, client: DicomWeb) -> dict[str, object]:
    """A series that fails does not keep the others back."""
    payload = lease.payload_of(kinds.FETCH)
    found = client.find(payload["accession"], payload["study_uid"], payload["series_uid"])
    slide_ids, faults, deleted = [], [], 0
    for done, series in enumerate(found):
        lease.report(done / len(found))
        try:
            if slide_id := Transfer(archive, lease, pacs, client, series).run():
                slide_ids.append(slide_id)
        except SeriesDeleted:
            deleted += 1
        except ParfocalError as error:
            if error.code == UNREACHABLE:
                raise
            faults.append(error)
    if faults:
        raise max(faults, key=lambda fault: isinstance(fault, Unavailable))
    if payload["asked"] and not slide_ids and not deleted:
        raise NotFound(
            "not_in_pacs", f"The PACS {pacs.name} has no whole-slide series of this. Ask again once it is scanned."
        )
    return {"slide_ids": slide_ids, "skipped_as_deleted": deleted}


def _wait_for_pacs(archive: Archive, lease: Lease, error: Unavailable) -> None:
    """An outage is not the job's fault, so it spends no attempt."""
    with lease.write() as session:
        job = lease.job(session)
        if (age := now() - job.created_at) > PATIENCE:
            raise error
        release(job, min(max(archive.settings.retry_seconds, age.total_seconds() / 4), _LONGEST_WAIT_SECONDS))
        job.error_code, job.error_message = error.code, error.message
