"""Scanning a folder on the server."""

from fastapi import APIRouter
from pydantic import Field

from parfocal.api.auth import Admin, OpenArchive
from parfocal.ingest.folders import scanning
from parfocal.jobs.views import JobView
from parfocal.metadata.fields import Mpp
from parfocal.text import Line
from parfocal.validation import StrictModel

router = APIRouter(tags=["Archive"])


class ScanRequest(StrictModel):
    path: Line = Field(description="A folder under one of the server's archive roots.")
    mpp: Mpp = Field(None, description="Micrometres per pixel, for files that state no usable scale.")


@router.post("/scans", status_code=202)
def scan_folder(_: Admin, archive: OpenArchive, request: ScanRequest) -> JobView:
    """Register the slides under a folder and queue their indexing. The job ends when they are registered."""
    return scanning.request_scan(archive, request.path, request.mpp)
