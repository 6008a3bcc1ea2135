"""Searching by image, explaining hits, and adding regions to the index."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field, Json
from starlette.datastructures import UploadFile

from parfocal.api.auth import Integration, OpenArchive, Viewer
from parfocal.api.limits import allow_body
from parfocal.api.routes.pictures import OpenReaders
from parfocal.archive.slides import get_slide
from parfocal.errors import InvalidInput
from parfocal.jobs.views import JobView
from parfocal.queries.regions import marks, matches, ranking
from parfocal.queries.replies import SearchReply
from parfocal.queries.requests import ImageOptions, Region
from parfocal.queries.search import timed

router = APIRouter(tags=["Search"])


class _ImageFields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    magnification: float = Field(gt=0, le=200, description="At which it was taken: 10 divided by its um per pixel.")
    options: Json[ImageOptions] = Field(ImageOptions())


@dataclass(frozen=True)
class _Image:
    content: bytes
    magnification: float
    options: ImageOptions


async def _image_of(_: Viewer, request: Request) -> _Image:
    """Read by hand, because FastAPI would read the body before its limit could be raised."""
    allow_body(request, "max_image_bytes")
    async with request.form(max_files=1, max_fields=len(_ImageFields.model_fields) + 1) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise InvalidInput("no_file", "Send the picture in a part named `file`, as `curl -F file=@field.png` does.")
        fields = _ImageFields.model_validate({name: value for name, value in form.items() if name != "file"})
        return _Image(await file.read(), fields.magnification, fields.options)


Image = Annotated[_Image, Depends(_image_of)]

_FORM = {
    "type": "object",
    "required": ["file", "magnification"],
    "properties": {
        "file": {"type": "string", "format": "binary", "description": "A PNG or JPEG. It is not kept."},
        "magnification": _ImageFields.model_json_schema()["properties"]["magnification"],
        "options": {
            "type": "string",
            "description": "JSON with the fields of `POST /search` but `region`. `slide_id` is optional.",
            "example": '{"k": 5}',
        },
    },
}
_TAKES_IMAGE: dict[str, Any] = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
}


@router.post("/search/image", openapi_extra=_TAKES_IMAGE)
def search_image(archive: OpenArchive, image: Image, readers: OpenReaders) -> SearchReply:
    """The slides that hold a patch like the picture, each with the region that matched."""
    return timed(lambda: ranking.search_image(archive, readers, image.content, image.magnification, image.options))


@router.post("/search/matches")
def explain_hit(_: Viewer, archive: OpenArchive, query: matches.MatchRequest, request: Request) -> matches.Matches:
    """The pairs of patches, one from the query and one from the hit, that look most alike."""
    request.state.slide_ids = [query.slide_id, query.hit_id]
    return matches.slide_matches(archive, query)


@router.post("/search/image/matches/{slide_id}", openapi_extra=_TAKES_IMAGE)
def explain_image_hit(archive: OpenArchive, image: Image, readers: OpenReaders, slide_id: str) -> matches.Matches:
    return matches.image_matches(archive, readers, image.content, image.magnification, image.options, slide_id)


@router.post("/slides/{slide_id}/regions", status_code=202)
def mark_region(_: Integration, archive: OpenArchive, slide_id: str, region: Region) -> JobView:
    """Tiles a region's tissue with patches for region and image search. Whole-slide search is not changed."""
    with archive.write() as session:
        return JobView.of(marks.mark_region(session, archive.settings, get_slide(session, slide_id), region))


@router.delete("/slides/{slide_id}/regions", status_code=204)
def unmark_regions(_: Integration, archive: OpenArchive, slide_id: str) -> None:
    with archive.write() as session:
        marks.unmark(session, get_slide(session, slide_id))
