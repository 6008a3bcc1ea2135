"""A slide's tissue as pictures. Its label, its macro image and its vendor's properties are never served."""

import hashlib
from asyncio import Semaphore
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import InstrumentedAttribute

from parfocal.api.auth import OpenArchive, Viewer
from parfocal.archive.handle import Archive
from parfocal.archive.slides import get_slide
from parfocal.db.tables import Preview, Slide
from parfocal.errors import NotFound
from parfocal.queries.requests import Region
from parfocal.viewing.readers import Readers, SlideSource, reindexed_if_changed

router = APIRouter(prefix="/slides/{slide_id}", tags=["Pictures"])

_JPEG, _PNG, _XML = "image/jpeg", "image/png", "application/xml"
_DAY_SECONDS = 86_400
_MOST_THREADS = 16


async def _readers_of(request: Request, archive: OpenArchive) -> AsyncIterator[Readers]:
    """Requests queue here and not in threads, or a share that hangs would take every thread from searches."""
    state = request.app.state
    if not hasattr(state, "readers"):
        state.readers, state.reader_threads = Readers(archive.settings.interactive_seconds), Semaphore(_MOST_THREADS)
    async with state.reader_threads:
        yield state.readers


OpenReaders = Annotated[Readers, Depends(_readers_of, scope="function")]


async def _decoder_of(archive: OpenArchive, readers: OpenReaders, request: Request) -> Callable[..., Response]:
    def decode(slide_id: str, media_type: str, task: str, *arguments: int) -> Response:
        with archive.read() as session:
            slide = get_slide(session, slide_id)
            source = SlideSource.of(session, archive.settings, slide)
        with reindexed_if_changed(archive, slide):
            return _cached(request, _version(slide), media_type, lambda: readers.run(task, *arguments, on=source))

    return decode


Decoder = Annotated[Callable[..., Response], Depends(_decoder_of, scope="function")]


def answers_with(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


class PictureRequest(Region):
    size: int = Field(256, ge=1, le=2048, description="The picture's longer side, in pixels.")


@router.get("/thumbnail", **answers_with(_JPEG))
def get_thumbnail(_: Viewer, archive: OpenArchive, request: Request, slide_id: str) -> Response:
    """Shows the part of the slide given by its `quality.box`."""
    return _preview(archive, request, slide_id, Preview.thumbnail_jpeg, _JPEG)


@router.get("/mask", **answers_with(_PNG))
def get_tissue_mask(_: Viewer, archive: OpenArchive, request: Request, slide_id: str) -> Response:
    """White on tissue, over the same part of the slide as the thumbnail."""
    return _preview(archive, request, slide_id, Preview.mask_png, _PNG)


@router.get("/picture", **answers_with(_JPEG))
def get_picture(_: Viewer, decode: Decoder, slide_id: str, area: Annotated[PictureRequest, Query()]) -> Response:
    """Any rectangle, given in level-0 pixels, in sRGB."""
    box = area.x, area.y, area.width, area.height
    return decode(slide_id, _JPEG, "picture", *box, area.size)


@router.get("/image.dzi", **answers_with(_XML))
def get_deep_zoom(_: Viewer, decode: Decoder, slide_id: str) -> Response:
    """For any Deep Zoom viewer. A tile asked for with this reply's ETag as `v` may be cached for a day."""
    return decode(slide_id, _XML, "dzi")


@router.get("/image_files/{level}/{column}_{row}.jpeg", **answers_with(_JPEG))
def get_tile(_: Viewer, decode: Decoder, slide_id: str, level: int, column: int, row: int) -> Response:
    return decode(slide_id, _JPEG, "tile", level, column, row)


def _preview(
    archive: Archive, request: Request, slide_id: str, column: InstrumentedAttribute[bytes], media_type: str
) -> Response:
    with archive.read() as session:
        picture = session.scalar(select(column).where(Preview.slide_key == get_slide(session, slide_id).key))
    if picture is None:
        raise NotFound("no_preview", "This slide has no picture: it is not indexed yet, or has only imported features.")
    return _cached(request, _digest(picture), media_type, lambda: picture)


def _version(slide: Slide) -> str:
    return _digest(f"{slide.fingerprint} {slide.size_bytes} {slide.mtime_ns}".encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _cached(request: Request, version: str, media_type: str, content: Callable[[], bytes | str]) -> Response:
    """No shared cache may keep a patient's tissue, and a browser's copy is of no use once its session has ended."""
    lifetime = f"max-age={_DAY_SECONDS}, immutable" if request.query_params.get("v") == version else "no-cache"
    headers = {"ETag": f'"{version}"', "Cache-Control": f"private, {lifetime}", "Vary": "Cookie, Authorization"}
    if headers["ETag"] in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content(), headers=headers, media_type=media_type)
