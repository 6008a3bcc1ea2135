"""Queueing fetches from a PACS, on request or unasked."""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator
from sqlalchemy.orm import Session

from parfocal.archive.recipes import refuse_slide_files_if_imported
from parfocal.archive.tombstones import TombstoneKey, admit, by_accession, by_series
from parfocal.db.tables import Job, Pacs
from parfocal.hospital.addresses import Uid
from parfocal.hospital.pacs.connections import get_pacs
from parfocal.jobs import kinds
from parfocal.jobs.queue import Priority, enqueue
from parfocal.jobs.views import JobView
from parfocal.metadata.patients import keys_to_find
from parfocal.text import Identifier
from parfocal.validation import StrictModel, with_examples

if TYPE_CHECKING:
    from parfocal.hospital.pacs.dicomweb import Series


class FetchRequest(StrictModel):
    """An accession, a study or a series. The study may accompany its series."""

    model_config = with_examples({"accession": "S26-1042"})

    accession: Identifier | None = None
    study_uid: Uid | None = None
    series_uid: Uid | None = None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.accession) == bool(self.study_uid or self.series_uid):
            raise ValueError("give either an accession, or a study_uid or series_uid")
        if self.accession and {"*", "?"}.intersection(self.accession):
            raise ValueError("a PACS reads * and ? as wildcards: give one accession in full")
        return self


def request_fetch(session: Session, name: str, request: FetchRequest) -> JobView:
    get_pacs(session, name)
    refuse_slide_files_if_imported(session)
    admit(session, [by_accession(request.accession)] if request.accession else [])
    payload = kinds.FetchPayload(
        pacs=name, asked=True, accession=request.accession, study_uid=request.study_uid, series_uid=request.series_uid
    )
    return JobView.of(enqueue(session, kinds.FETCH, payload))


def fetch_unasked(session: Session, pacs: Pacs, series: "Series") -> Job:
    payload = kinds.FetchPayload(
        pacs=pacs.name, asked=False, accession=None, study_uid=series.study_uid, series_uid=series.uid
    )
    return enqueue(session, kinds.FETCH, payload, priority=Priority.BACKLOG, subject=f"{kinds.FETCH}:{series.digest}")


def tombstone_keys_of(series: "Series") -> list[TombstoneKey]:
    return [by_series(series.digest), *keys_to_find(vars(series))]
