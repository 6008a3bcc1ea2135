"""Deleting patients, and listing and lifting deletions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from parfocal.api.auditing import audited_as
from parfocal.api.auth import Admin, OpenArchive
from parfocal.archive import tombstones
from parfocal.db.paging import Page, Paging
from parfocal.deletion import deleting
from parfocal.text import MAX_TEXT, Text
from parfocal.validation import StrictModel

router = APIRouter(tags=["Administration"])


class PatientToDelete(StrictModel):
    patient: str = Field(min_length=1, max_length=MAX_TEXT)
    issuer: Text = Field(None, description="Needed where several issuers have a patient with this identifier.")


class DeletionListing(Paging):
    patient: Text = None
    issuer: Text = None


@router.post("/deletions", status_code=201)
@audited_as("delete")
def delete_patient(_: Admin, archive: OpenArchive, who: PatientToDelete, request: Request) -> deleting.Deleted:
    """Removes the patient's slides, cases and sheet rows, but never a referenced original. This cannot be undone."""
    deleted = deleting.delete_patient(archive, who.patient, who.issuer)
    request.state.target, request.state.slide_ids = deleted.id, deleted.slide_ids
    return deleted


@router.get("/deletions")
def list_deletions(
    _: Admin, archive: OpenArchive, listing: Annotated[DeletionListing, Query()]
) -> Page[deleting.DeletionView]:
    """The deletions whose tombstones keep slides or patients from coming back. Newest first."""
    with archive.read() as session:
        return deleting.list_deletions(session, listing, listing.patient, listing.issuer)


@router.delete("/deletions/{deletion_id}", status_code=204)
@audited_as("change")
def lift_deletion(_: Admin, archive: OpenArchive, deletion_id: str) -> None:
    """Restores nothing, but lets the next scan, sheet or request add the slide or patient again."""
    with archive.write() as session:
        tombstones.lift(session, deletion_id)
