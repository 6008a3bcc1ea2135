"""Where a slide's indexed patches lie."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.archive.queries.requests import Magnification
from parfocal.db.database import state_of
from parfocal.db.paging import Page, Paging
from parfocal.db.tables.features import BagRow
from parfocal.db.tables.slides import Slide
from parfocal.settings import MAX_PAGE


class PatchListing(Paging):
    limit: int = Field(MAX_PAGE, ge=1, le=MAX_PAGE)
    magnification: Annotated[Magnification, BeforeValidator(int)] = 20


class Patch(BaseModel):
    """Top left corner and side, in level-0 pixels."""

    x: int
    y: int
    size: int


def list_patches(session: Session, slide: Slide, listing: PatchListing) -> Page[Patch]:
    bag = {"slide_key": slide.key, "recipe_key": state_of(session).recipe_key, "magnification": listing.magnification}
    positions = np.frombuffer(session.scalar(select(BagRow.positions).filter_by(**bag)) or b"", "<i4").reshape(-1, 3)
    start = int(listing.cursor or 0)
    end = start + listing.limit
    return Page(
        items=[Patch(x=x, y=y, size=size) for x, y, size in positions[start:end].tolist()],
        next_cursor=str(end) if end < len(positions) else None,
    )
