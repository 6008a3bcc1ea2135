"""Adding regions to the index."""

from fastapi import APIRouter

from parfocal.api.auth import Integration, OpenArchive
from parfocal.archive.slides import get_slide
from parfocal.jobs.views import JobView
from parfocal.queries.regions import marks
from parfocal.queries.requests import Region

router = APIRouter(tags=["Search"])


@router.post("/slides/{slide_id}/regions", status_code=202)
def mark_region(_: Integration, archive: OpenArchive, slide_id: str, region: Region) -> JobView:
    """Tiles a region's tissue with patches for region and image search. Whole-slide search is not changed."""
    with archive.write() as session:
        return JobView.of(marks.mark_region(session, archive.settings, get_slide(session, slide_id), region))


@router.delete("/slides/{slide_id}/regions", status_code=204)
def unmark_regions(_: Integration, archive: OpenArchive, slide_id: str) -> None:
    with archive.write() as session:
        marks.unmark(session, get_slide(session, slide_id))
