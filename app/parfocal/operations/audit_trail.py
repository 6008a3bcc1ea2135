"""Asking the audit trail, which knows slides by id and so needs the archive to answer about a patient."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import select

from parfocal.access.audit import Action, EntryView, collect
from parfocal.archive.handle import Archive
from parfocal.archive.tombstones import by_accession, pseudonyms
from parfocal.db.paging import Page, Paging, newest_first
from parfocal.db.tables import AuditEntry, Slide
from parfocal.text import Text


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("give a year from 1970 to 9998")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]


class AuditQuery(Paging):
    actor: Text = Field(None, description="An actor's name or id.")
    action: Action | None = None
    target: Text = Field(None, description="The id of a slide, job, key or deletion.")
    patient: Text = Field(None, description="Matches the slides and cases that this patient has now.")
    accession: Text = None
    since: Moment | None = Field(None, description="UTC, unless it names a zone.")
    until: Moment | None = None


def list_entries(archive: Archive, asked: AuditQuery) -> Page[EntryView]:
    collect(archive.database, archive.settings)
    query = select(AuditEntry)
    if asked.actor:
        query = query.where((AuditEntry.actor == asked.actor) | (AuditEntry.actor_id == asked.actor))
    query = query.filter_by(**asked.model_dump(include={"action", "target"}, exclude_none=True))
    if asked.since:
        query = query.where(AuditEntry.at >= asked.since)
    if asked.until:
        query = query.where(AuditEntry.at < asked.until)
    with archive.read() as session:
        for column, value in ((Slide.patient, asked.patient), (Slide.accession, asked.accession)):
            if value:
                slides = session.execute(select(Slide.id, Slide.accession).where(column == value)).all()
                accessions = {asked.accession, *(slide.accession for slide in slides)}
                cases = [pseudonyms(session)(by_accession(each)) for each in accessions if each]
                query = query.where(AuditEntry.target.in_([*(slide.id for slide in slides), *cases]))
        return newest_first(session, query, AuditEntry.key, asked, EntryView.of)
