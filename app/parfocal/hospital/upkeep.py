"""Removes what has outlived its use."""

from sqlalchemy import delete

from parfocal.archive.handle import Archive
from parfocal.db.base import now
from parfocal.db.tables.hospital import IdempotentRequest
from parfocal.hospital.webhooks.deliveries import drop_undeliverable
from parfocal.ingest.partial_files import remove_abandoned
from parfocal.ingest.resumable_uploads import forget_expired


def prune(archive: Archive) -> None:
    """A supervisor's duty."""
    remove_abandoned(archive.settings)
    forget_expired(archive)
    drop_undeliverable(archive)
    with archive.write() as session:
        session.execute(delete(IdempotentRequest).where(IdempotentRequest.expires_at < now()))
