"""The job that works out every slide's metadata afresh."""

from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.db.batches import batched
from parfocal.db.tables import Slide
from parfocal.jobs.leases import Lease
from parfocal.metadata.patients import regroup
from parfocal.metadata.refreshing import refresh_metadata


def refresh_all(archive: Archive, lease: Lease) -> None:
    with archive.read() as session:
        keys = session.scalars(select(Slide.key).order_by(Slide.key)).all()
    for batch in batched(keys):
        with lease.write() as session:
            refresh_metadata(session, batch)
            regroup(session, slide_keys=batch)
        lease.report(batch[-1] / keys[-1])
