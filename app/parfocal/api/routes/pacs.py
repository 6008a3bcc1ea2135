"""PACS connections, and fetching slides from them."""

from typing import Annotated

from fastapi import APIRouter, Path

from parfocal.api.auth import Admin, Integration, OpenArchive
from parfocal.db.paging import Page
from parfocal.hospital import pacs
from parfocal.jobs.views import JobView

router = APIRouter(prefix="/pacs", tags=["PACS"])

Name = Annotated[str, Path(pattern=pacs.NAME_PATTERN, examples=["main"])]


@router.put("/{name}")
def put_pacs(_: Admin, archive: OpenArchive, name: Name, request: pacs.PacsRequest) -> pacs.PacsView:
    """Adds a PACS or replaces all its settings, credentials included. `error` tells if it does not answer."""
    return pacs.save_pacs(archive, name, request)


@router.get("")
def list_pacs(_: Admin, archive: OpenArchive) -> Page[pacs.PacsView]:
    with archive.read() as session:
        return Page(items=pacs.list_pacs(session))


@router.delete("/{name}", status_code=204)
def remove_pacs(_: Admin, archive: OpenArchive, name: Name) -> None:
    """The slides fetched from it stay."""
    with archive.write() as session:
        session.delete(pacs.get_pacs(session, name))


@router.post("/{name}/fetches", status_code=202)
def fetch_from_pacs(_: Integration, archive: OpenArchive, name: Name, request: pacs.FetchRequest) -> JobView:
    """Each whole-slide series becomes one slide, however often it is asked for. The job's result lists them."""
    with archive.write() as session:
        return pacs.request_fetch(session, name, request)
