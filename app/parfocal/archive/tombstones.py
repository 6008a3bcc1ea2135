"""Tombstones: what keeps a rescan, a PACS poll or a sheet from bringing back what was deleted."""

import hmac
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from parfocal.db.batches import batched
from parfocal.db.database import state_of
from parfocal.db.tables.audit import Tombstone
from parfocal.db.tables.slides import Slide
from parfocal.errors import Conflict, NotFound

Mark = tuple[str, ...]
"""A kind, and the values by which a slide or a patient is recognised."""

ANY_ISSUER = "\t"
"""Stored text holds no tabs."""


@dataclass(frozen=True)
class Gone:
    """What is being deleted. The slides' rows are still there."""

    slides: Sequence[Slide]
    patient: str | None = None
    """Set when the whole patient goes."""
    issuer: str | None = None
    """None stands for any issuer."""
    accessions: Collection[str] = ()
    """That patient's, less those that another patient's slide carries."""


def file_mark(path: Path, size_bytes: int | None) -> Mark:
    """The size lets in a new scan that is saved over a deleted one."""
    return "file", str(path), str(size_bytes)


def content_mark(fingerprint: str) -> Mark:
    return "content", fingerprint


def name_mark(name: str) -> Mark:
    return "name", name.casefold()


def patient_mark(patient: str, issuer: str | None = None) -> Mark:
    return "patient", patient, issuer or ""


def accession_mark(accession: str) -> Mark:
    return "accession", accession


def series_mark(series_uid: str) -> Mark:
    return "series", series_uid


def upload_mark(slide_id: str) -> Mark:
    return "upload", slide_id


def buried(session: Session, marks: Iterable[Mark]) -> set[Mark]:
    """Those of the marks that have a tombstone. Where nothing was ever deleted, they are not even looked at."""
    return {mark for mark, _ in tombstones_of(session, marks)}


def admit(session: Session, marks: Iterable[Mark]) -> None:
    """For what a caller adds deliberately: a deleted slide may come back so, but a deleted patient may not."""
    for _, tombstone in tombstones_of(session, marks):
        if tombstone.of_patient:
            raise Conflict(
                "patient_deleted",
                "This belongs to a patient who was deleted from the archive. To take the patient in again, "
                f"an administrator runs `parfocal deletions lift {tombstone.deletion_id}`.",
            )
        session.execute(delete(Tombstone).where(Tombstone.deletion_id == tombstone.deletion_id))


def bury(session: Session, deletion_id: str, marks: Iterable[Mark], *, of_patient: bool) -> None:
    salt = state_of(session).archive_id
    known = set(session.scalars(select(Tombstone.digest).where(Tombstone.deletion_id == deletion_id)))
    if digests := {_digest(salt, mark) for mark in marks} - known:
        rows = [{"digest": digest, "deletion_id": deletion_id, "of_patient": of_patient} for digest in digests]
        session.execute(insert(Tombstone), rows)


def tombstone_of(session: Session, mark: Mark) -> Tombstone | None:
    """A patient's, if there are several."""
    found = [tombstone for _, tombstone in tombstones_of(session, [mark])]
    return max(found, key=lambda tombstone: tombstone.of_patient, default=None)


def lift(session: Session, deletion_id: str) -> None:
    lifted = delete(Tombstone).where(Tombstone.deletion_id == deletion_id).returning(Tombstone.digest)
    if not (deletion_id.isalnum() and session.scalars(lifted).all()):
        raise NotFound("deletion_not_found", "No deletion has this id. `parfocal deletions list` shows those in force.")


def pseudonym(session: Session, mark: Mark) -> str:
    return _digest(state_of(session).archive_id, mark)


def tombstones_of(session: Session, marks: Iterable[Mark]) -> list[tuple[Mark, Tombstone]]:
    if session.scalar(select(Tombstone.digest).limit(1)) is None:
        return []
    salt = state_of(session).archive_id
    by_digest: dict[str, list[Mark]] = {}
    for mark in set(marks):
        for spelling in (mark, patient_mark(mark[1], ANY_ISSUER)) if mark[0] == "patient" else (mark,):
            by_digest.setdefault(_digest(salt, spelling), []).append(mark)
    return [
        (mark, tombstone)
        for digests in batched(by_digest)
        for tombstone in session.scalars(select(Tombstone).where(Tombstone.digest.in_(digests)))
        for mark in by_digest[tombstone.digest]
    ]


def _digest(salt: str, mark: Mark) -> str:
    return hmac.digest(salt.encode(), "\0".join(mark).encode(errors="surrogatepass"), "sha256").hex()
