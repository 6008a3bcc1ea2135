"""The audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query

from parfocal.access.audit import EntryView
from parfocal.api.auth import Admin, OpenArchive
from parfocal.db.paging import Page
from parfocal.operations import audit_trail
from parfocal.operations.audit_trail import AuditQuery

router = APIRouter(tags=["Administration"])


@router.get("/audit")
def list_audit_entries(_: Admin, archive: OpenArchive, query: Annotated[AuditQuery, Query()]) -> Page[EntryView]:
    """Who viewed, searched, changed, exported or deleted what. Newest first."""
    return audit_trail.list_entries(archive, query)
