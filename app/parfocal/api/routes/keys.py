"""Keys, the audit trail and deletions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from parfocal.access import keys
from parfocal.access.audit import EntryView
from parfocal.api.auth import Admin, OpenArchive
from parfocal.api.idempotency import shows_secret
from parfocal.archive import tombstones
from parfocal.db.paging import Page, Paging
from parfocal.db.tables.access import Role
from parfocal.deletion import deleting
from parfocal.metadata.fields import MAX_TEXT, Text
from parfocal.operations import audit_trail
from parfocal.operations.audit_trail import AuditQuery, Moment

router = APIRouter(tags=["Administration"])


class Expiry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    expires_at: Moment | None = Field(description="Null for never.")


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=keys.MAX_NAME, description="Who or what will use it.")
    role: Role = "viewer"
    expires_at: Moment | None = None


class IssuedKey(keys.KeyView):
    key: str = Field(description="Shown only this once.")


class PatientToDelete(BaseModel):
    model_config = ConfigDict(extra="forbid")

    patient: str = Field(min_length=1, max_length=MAX_TEXT)
    issuer: Text = Field(None, description="Needed where several issuers have a patient with this identifier.")


class DeletionListing(Paging):
    patient: Text = None
    issuer: Text = None


@router.get("/keys")
def list_keys(_: Admin, archive: OpenArchive, paging: Annotated[Paging, Query()]) -> Page[keys.KeyView]:
    """Newest first, expired and revoked ones included."""
    with archive.read() as session:
        every = keys.list_keys(session)
    start = int(paging.cursor or 0)
    end = start + paging.limit
    return Page(items=every[start:end], next_cursor=str(end) if end < len(every) else None)


@router.post("/keys", status_code=201, dependencies=[Depends(shows_secret)])
def create_key(_: Admin, archive: OpenArchive, wanted: NewKey, request: Request) -> IssuedKey:
    with archive.write() as session:
        key = keys.create_key(session, wanted.name, wanted.role, wanted.expires_at)
        view = keys.KeyView.of(keys.find_key(session, key))
    request.state.target = view.id
    return IssuedKey(**view.model_dump(), key=key)


@router.patch("/keys/{key_id}")
def set_key_expiry(_: Admin, archive: OpenArchive, key_id: str, expiry: Expiry) -> keys.KeyView:
    """Browser sessions that a key started end when it expires."""
    with archive.write() as session:
        keys.set_expiry(session, row := keys.find_key(session, key_id), expiry.expires_at)
        return keys.KeyView.of(row)


@router.delete("/keys/{key_id}", status_code=204)
def revoke_key(_: Admin, archive: OpenArchive, key_id: str) -> None:
    """Takes effect at once, and ends the browser sessions that the key started."""
    with archive.write() as session:
        keys.revoke(session, keys.find_key(session, key_id))


@router.get("/audit")
def list_audit_entries(_: Admin, archive: OpenArchive, query: Annotated[AuditQuery, Query()]) -> Page[EntryView]:
    """Who viewed, searched, changed, exported or deleted what. Newest first."""
    return audit_trail.list_entries(archive, query)


@router.post("/deletions", status_code=201)
def delete_patient(_: Admin, archive: OpenArchive, who: PatientToDelete, request: Request) -> deleting.Deleted:
    """Removes the patient's slides, cases and sheet rows, but never a referenced original. This cannot be undone."""
    request.state.action = "delete"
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
def lift_deletion(_: Admin, archive: OpenArchive, deletion_id: str, request: Request) -> None:
    """Restores nothing, but lets the next scan, sheet or request add the slide or patient again."""
    request.state.action = "change"
    with archive.write() as session:
        tombstones.lift(session, deletion_id)
