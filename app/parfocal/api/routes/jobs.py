"""Following jobs."""

from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select

from parfocal.api.auth import OpenArchive, Viewer
from parfocal.db.paging import Page, Paging, newest_first
from parfocal.db.tables.jobs import Job, JobStatus
from parfocal.jobs import queue
from parfocal.jobs.views import JobView

router = APIRouter(prefix="/jobs", tags=["Jobs"])


class JobListing(Paging):
    status: list[JobStatus] = []


@router.get("")
def list_jobs(_: Viewer, archive: OpenArchive, listing: Annotated[JobListing, Query()]) -> Page[JobView]:
    """Newest first."""
    query = select(Job).where(Job.expires_at.is_(None))
    if listing.status:
        query = query.where(Job.status.in_(listing.status))
    with archive.read() as session:
        return newest_first(session, query, Job.key, listing, JobView.of)


@router.get("/{job_id}")
def get_job(_: Viewer, archive: OpenArchive, job_id: str) -> JobView:
    with archive.read() as session:
        return JobView.of(queue.get_job(session, job_id))
