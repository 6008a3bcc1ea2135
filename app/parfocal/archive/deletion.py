"""Deleting slides and patients. A referenced original is never touched."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import PurePosixPath

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, delete, func, or_, select
from sqlalchemy.orm import Session

from parfocal.archive import tombstones
from parfocal.archive.cases import forget_cases
from parfocal.archive.evaluations import forget_labels
from parfocal.archive.handle import Archive
from parfocal.archive.metadata import LABELS, tidy
from parfocal.archive.residue import remove_residue
from parfocal.archive.sheets.matching import forget_rows
from parfocal.archive.slides import get_slide, slide_path
from parfocal.archive.tombstones import ANY_ISSUER, Gone, Mark, bury, content_mark, patient_mark
from parfocal.db.base import new_id
from parfocal.db.changes import record_changes
from parfocal.db.paging import Page, Paging
from parfocal.db.tables.audit import Tombstone
from parfocal.db.tables.sheets import SheetRow
from parfocal.db.tables.slides import Slide, Term
from parfocal.errors import Conflict, NotFound
from parfocal.settings import Settings


class Deleted(BaseModel):
    id: str = Field(description="The deletion's id, by which its tombstones can be lifted.")
    slide_ids: list[str]


class DeletionView(BaseModel):
    id: str
    of_patient: bool
    created_at: datetime


def delete_slide(archive: Archive, slide_id: str) -> Deleted:
    with archive.write() as session:
        slide = get_slide(session, slide_id)
        erased = _erase(session, archive.settings, slide.id, Gone(_with_copies(session, Slide.key == slide.key)))
    remove_residue(archive, erased)
    return Deleted(id=slide.id, slide_ids=list(erased.values()))


def delete_patient(archive: Archive, patient: str, issuer: str | None = None) -> Deleted:
    deletion_id = new_id()
    with archive.write() as session:
        erased = _erase(session, archive.settings, deletion_id, belongings(session, patient, issuer))
    remove_residue(archive, erased)
    return Deleted(id=deletion_id, slide_ids=list(erased.values()))


def belongings(session: Session, patient: str, issuer: str | None) -> Gone:
    """The patient's slides, with those that name no patient but carry one of the patient's accessions."""
    patient, issuer = tidy(patient) or "", tidy(issuer or "")
    issuers = set(session.scalars(select(Slide.issuer).where(Slide.patient == patient, Slide.issuer.is_not(None))))
    if issuer is None and len(issuers) > 1:
        names = ", ".join(sorted(map(str, issuers)))
        raise Conflict("ambiguous_patient", f"Several issuers have a patient with this id ({names}). Name the issuer.")
    issuer = issuer or next(iter(issuers), None)
    # A slide that names no issuer is this patient's unless another issuer has the same id.
    same_issuer = (
        (Slide.issuer == issuer) if issuers - {issuer} else or_(Slide.issuer == issuer, Slide.issuer.is_(None))
    )
    own = (Slide.patient == patient) & same_issuer
    carried = select(Slide.accession).where(own, Slide.accession.is_not(None))
    others = select(Slide.accession).where(
        Slide.accession.in_(carried), Slide.patient.is_not(None), Slide.key.not_in(select(Slide.key).where(own))
    )
    accessions = {each for each in session.scalars(carried.except_(others)) if each}
    slides = _with_copies(session, own | (Slide.patient.is_(None) & Slide.accession.in_(accessions)))
    return Gone(slides, patient, issuer, accessions)


def drop_if_deleted(session: Session, settings: Settings, slide: Slide, fingerprint: str) -> bool:
    """Drop a new slide, with its job, if its content shows it to be a moved or copied file of a deleted one."""
    mark = content_mark(fingerprint)
    if slide.fingerprint is not None or (tombstone := tombstones.tombstone_of(session, mark)) is None:
        return False
    if slide.origin == "upload":  # Deliberate, and perhaps the only copy, so it is admitted or fails in plain view.
        tombstones.admit(session, [mark])
        return False
    gone = Gone([slide])
    bury(session, tombstone.deletion_id, _marks(session, settings, gone), of_patient=tombstone.of_patient)
    session.delete(slide)
    return True


def list_deletions(session: Session, paging: Paging, patient: str | None, issuer: str | None) -> Page[DeletionView]:
    """Newest first. A patient's is found by hashing the identifier again."""
    when, skipped = func.min(Tombstone.created_at), int(paging.cursor or 0)
    query = select(Tombstone.deletion_id, Tombstone.of_patient, when).group_by(
        Tombstone.deletion_id, Tombstone.of_patient
    )
    if patient:
        found = tombstones.tombstones_of(session, [patient_mark(tidy(patient) or "", issuer)])
        query = query.where(Tombstone.deletion_id.in_([tombstone.deletion_id for _, tombstone in found]))
    rows = session.execute(query.order_by(when.desc(), Tombstone.deletion_id).offset(skipped).limit(paging.limit + 1))
    items = [DeletionView(id=id, of_patient=of_patient, created_at=created_at) for id, of_patient, created_at in rows]
    more = len(items) > paging.limit
    return Page(items=items[: paging.limit], next_cursor=str(skipped + paging.limit) if more else None)


def _with_copies(session: Session, which: ColumnElement[bool]) -> Sequence[Slide]:
    keys = session.scalars(select(Slide.key).where(which)).all()
    return session.scalars(select(Slide).where(Slide.key.in_(keys) | Slide.duplicate_of_key.in_(keys))).all()


def _erase(session: Session, settings: Settings, deletion_id: str, gone: Gone) -> dict[int, str]:
    """The deleted slides' ids, by key."""
    in_sheets = session.scalar(select(SheetRow.id).where(SheetRow.patient == (gone.patient or "")).limit(1))
    known_elsewhere = [*forget_rows(session, gone), *forget_cases(session, gone)]
    if not (gone.slides or in_sheets or known_elsewhere):
        raise NotFound("patient_not_found", "The archive knows no such patient. Identifiers are matched exactly.")
    bury(
        session, deletion_id, [*known_elsewhere, *_marks(session, settings, gone)], of_patient=gone.patient is not None
    )
    keys = [slide.key for slide in gone.slides]
    record_changes(session, keys)
    session.execute(delete(Slide).where(Slide.key.in_(keys)))
    for field in LABELS:  # A label may be free text that names its patient.
        in_use = select(Slide.key).where(getattr(Slide, field) == Term.spelling).exists()
        forgotten = delete(Term).where(Term.field == field, ~in_use).returning(Term.spelling)
        forget_labels(session, session.scalars(forgotten).all())
    return {slide.key: slide.id for slide in gone.slides}


def _marks(session: Session, settings: Settings, gone: Gone) -> Iterator[Mark]:
    remaining = select(Slide.key).where(Slide.key.not_in([slide.key for slide in gone.slides])).limit(1)
    for slide in gone.slides:
        names = slide.name, PurePosixPath(slide.name).stem, slide.stem, slide.relative_path
        yield from (tombstones.name_mark(name) for name in names if name)
        if slide.root_id is None:
            yield tombstones.upload_mark(slide.id)
        else:
            yield tombstones.file_mark(slide_path(session, settings, slide), slide.size_bytes)
        # Deleting a copy must leave its original alone.
        if slide.fingerprint and not session.scalar(remaining.where(Slide.fingerprint == slide.fingerprint)):
            yield content_mark(slide.fingerprint)
    yield from map(tombstones.accession_mark, gone.accessions)
    if gone.patient is not None:
        namesake_remains = session.scalar(remaining.where(Slide.patient == gone.patient))
        yield patient_mark(gone.patient, gone.issuer or ANY_ISSUER)
        if not namesake_remains:
            yield patient_mark(gone.patient)
