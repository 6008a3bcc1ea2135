"""Files to take elsewhere. Their names hold ids only, as they end up in download folders and proxy logs."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import Field

from parfocal.api.auditing import audited_as
from parfocal.api.auth import OpenArchive, Viewer
from parfocal.api.routes.pictures import answers_with
from parfocal.archive.slides import get_slide
from parfocal.db.tables import BagRow, MarkedBag
from parfocal.queries import exports
from parfocal.queries.regions.patches import patch_positions
from parfocal.queries.requests import Region
from parfocal.validation import StrictModel
from parfocal_models.choices import Magnification

router = APIRouter(tags=["Exports"])

_CSV, _GEOJSON = "text/csv", "application/geo+json"


class RegionList(StrictModel):
    regions: dict[Annotated[str, Field(max_length=100)], list[Region]] = Field({}, description="By class name.")
    patches: list[Magnification] = Field([], description="Add the indexed patches at these magnifications.")


@router.post("/exports/hits", **answers_with(_CSV))
@audited_as("export")
def export_hits(_: Viewer, archive: OpenArchive, reply: exports.HitList, request: Request) -> Response:
    """The hits of any search as CSV. Send the search's reply."""
    request.state.slide_ids = [hit.slide.id for hit in reply.hits]
    with archive.read() as session:
        return _download(exports.hits_csv(session, reply.hits), "hits.csv", _CSV)


@router.post("/exports/regions/{slide_id}", **answers_with(_GEOJSON))
@audited_as("export")
def export_regions(_: Viewer, archive: OpenArchive, slide_id: str, wanted: RegionList) -> Response:
    """Regions of one slide as GeoJSON. Drop the file on that slide in QuPath."""
    named = [(name, region) for name, regions in wanted.regions.items() for region in regions]
    with archive.read() as session:
        slide = get_slide(session, slide_id)
        for each in sorted(set(wanted.patches)):
            for table, name in ((BagRow, f"Indexed {each}x"), (MarkedBag, f"Marked {each}x")):
                squares = patch_positions(session, slide, each, table)
                named += [(name, Region.model_construct(x=x, y=y, width=side, height=side)) for x, y, side in squares]
    return _download(orjson.dumps(exports.regions_geojson(named)), f"regions-{slide.id[:8]}.geojson", _GEOJSON)


def _download(content: bytes, name: str, media_type: str) -> Response:
    return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=media_type)
