"""Hits for a spreadsheet, and regions for QuPath."""

import csv
import io
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.db.base import Json
from parfocal.db.tables import Slide
from parfocal.errors import NotFound
from parfocal.metadata.fields import LABELS
from parfocal.queries.requests import Region, SlideId
from parfocal.settings import MAX_K
from parfocal_models.choices import MAGNIFICATIONS

_FIELDS = ("name", "patient", "accession", *LABELS, "diagnosis_inherited", "diagnosis_preliminary")


class _SlideReference(BaseModel):
    id: SlideId = Field(pattern="^[0-9A-Za-z_-]+$")


class _Rank(BaseModel):
    rank: int | None = None


class ExportedHit(BaseModel):
    """A hit as a search returns it. Only these fields are read: the slide's own come from the archive."""

    slide: _SlideReference
    distance: float
    per_magnification: dict[str, _Rank] = {}
    region: Region | None = None


class HitList(BaseModel):
    hits: list[ExportedHit] = Field(max_length=MAX_K)


def hits_csv(session: Session, hits: Sequence[ExportedHit]) -> bytes:
    found = session.scalars(select(Slide).where(Slide.id.in_([hit.slide.id for hit in hits])))
    slides = {slide.id: slide for slide in found}
    file = io.StringIO()
    sheet = csv.writer(file)
    ranks = [f"rank_{each}x" for each in MAGNIFICATIONS]
    sheet.writerow(["rank", "slide_id", *_FIELDS, "distance", *ranks, *Region.model_fields])
    for place, hit in enumerate(hits, 1):
        if (slide := slides.get(hit.slide.id)) is None:
            raise NotFound("slide_not_found", f"Hit {place} is no longer in the archive. Search again.")
        sheet.writerow(
            [
                place,
                slide.id,
                *(_inert(getattr(slide, field)) for field in _FIELDS),
                f"{hit.distance:.6g}",
                *(hit.per_magnification.get(str(each), _Rank()).rank for each in MAGNIFICATIONS),
                *(getattr(hit.region, side, None) for side in Region.model_fields),
            ]
        )
    return file.getvalue().encode("utf-8-sig")  # Without the mark, Excel does not read UTF-8.


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell


def regions_geojson(regions: Iterable[tuple[str, Region]]) -> Json:
    """Named rectangles in level-0 pixels, as QuPath annotations."""
    return {"type": "FeatureCollection", "features": [_annotation(name, region) for name, region in regions]}


def _annotation(name: str, region: Region) -> Json:
    left, top, right, bottom = region.x, region.y, region.x + region.width, region.y + region.height
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"objectType": "annotation", "classification": {"name": name, "color": [0, 150, 170]}},
    }
