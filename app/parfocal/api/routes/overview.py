"""The archive as a whole."""

from typing import Annotated

from fastapi import APIRouter, Query

from parfocal.api.auth import OpenArchive, Viewer
from parfocal.metadata import listing
from parfocal.queries import summary

router = APIRouter(tags=["Archive"])


@router.get("/archive")
def get_archive(_: Viewer, archive: OpenArchive) -> summary.ArchiveSummary:
    with archive.read() as session:
        return summary.summarise(session)


@router.get("/archive/facets")
def count_facets(_: Viewer, archive: OpenArchive, query: Annotated[listing.SlideFilter, Query()]) -> listing.Facets:
    """How many slides have each status, site, diagnosis, stain and preparation. Takes the filters of `GET /slides`."""
    with archive.read() as session:
        return listing.count_facets(session, query)
