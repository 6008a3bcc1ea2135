"""A slide's indexed patches: where they lie, and their features."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field
from sqlalchemy import Select, select, text
from sqlalchemy.orm import Session

from parfocal.archive.bags import FEATURE_BYTES, POSITION_BYTES, Bag, Bags, positions_from
from parfocal.db.database import state_of
from parfocal.db.paging import Page, Paging, page_of
from parfocal.db.tables import BagRow, MarkedBag, Slide
from parfocal.queries.regions.marks import is_current
from parfocal.search.query import PatchHit
from parfocal.settings import MAX_PAGE
from parfocal_models.choices import Magnification

BagTable = type[BagRow] | type[MarkedBag]
_Row = tuple[int, int, bytes, bytes | None]
"""A slide's key, a magnification, and the features and positions of some of its patches."""


class PatchListing(Paging):
    limit: int = Field(MAX_PAGE, ge=1, le=MAX_PAGE)
    magnification: Annotated[Magnification, BeforeValidator(int)] = 20
    marked: bool = Field(False, description="List the patches of marked regions instead of the slide's even sample.")


class Patch(BaseModel):
    """Top left corner and side, in level-0 pixels."""

    x: int
    y: int
    size: int


def list_patches(session: Session, slide: Slide, listing: PatchListing) -> Page[Patch]:
    patches = patch_positions(session, slide, listing.magnification, MarkedBag if listing.marked else BagRow)
    page = page_of(patches, listing)
    return Page(items=[Patch(x=x, y=y, size=size) for x, y, size in page.items], next_cursor=page.next_cursor)


def patch_positions(session: Session, slide: Slide, magnification: int, table: BagTable) -> list[list[int]]:
    query = _bags_in(table, state_of(session).recipe_key, [slide.key], [magnification])
    positions = session.scalar(query.with_only_columns(table.positions))
    return list(positions_from(positions or b"").tolist())


def all_patches(
    session: Session, recipe_key: str, slide_keys: Collection[int], dimensions: Mapping[int, int]
) -> dict[int, Bags]:
    """The sampled and marked patches of these slides together, at the magnifications in `dimensions`."""
    queries = [_bags_in(table, recipe_key, slide_keys, dimensions) for table in (BagRow, MarkedBag)]
    return _gathered((row for query in queries for row in session.execute(query)), dimensions)


def some_patches(
    session: Session, recipe_key: str, spots: Mapping[BagTable, Collection[PatchHit]], dimensions: Mapping[int, int]
) -> dict[int, Bags]:
    """Only these patches, cut from their bags by the database: whole bags are some hundred times the size."""
    rows: list[_Row] = []
    for table, hits in spots.items():
        if not hits:
            continue
        # SQLAlchemy takes longer to compile hundreds of VALUES rows than the database takes to answer.
        wanted = ",".join(
            f"({hit.key:d},{hit.magnification:d},{hit.patch:d},{FEATURE_BYTES * dimensions[hit.magnification]:d})"
            for hit in hits
        )
        statement = text(
            f"WITH wanted (slide_key, magnification, patch, bytes) AS (VALUES {wanted}) "
            "SELECT bag.slide_key, bag.magnification, substr(features, patch * bytes + 1, bytes), "
            f"substr(positions, patch * {POSITION_BYTES} + 1, {POSITION_BYTES}) "
            f"FROM wanted CROSS JOIN {table.__tablename__} AS bag WHERE bag.slide_key = wanted.slide_key "
            "AND bag.magnification = wanted.magnification AND recipe_key = :recipe_key AND patch < count"
        )
        rows += map(tuple, session.execute(statement, {"recipe_key": recipe_key}).all())
    return _gathered(rows, dimensions)


def _bags_in(
    table: BagTable, recipe_key: str | None, slide_keys: Collection[int], magnifications: Collection[int]
) -> Select[int, int, bytes, bytes | None]:
    query = select(table.slide_key, table.magnification, table.features, table.positions).where(
        table.slide_key.in_(slide_keys), table.magnification.in_(magnifications), table.recipe_key == recipe_key
    )
    return query.join_from(MarkedBag, Slide).where(is_current(recipe_key)) if table is MarkedBag else query


def _gathered(rows: Iterable[_Row], dimensions: Mapping[int, int]) -> dict[int, Bags]:
    parts: dict[tuple[int, int], list[tuple[bytes, bytes]]] = defaultdict(list)
    for key, magnification, features, positions in rows:
        parts[key, magnification].append((features, positions or b""))
    bags: dict[int, Bags] = defaultdict(dict)
    for (key, magnification), found in parts.items():
        features, positions = (b"".join(column) for column in zip(*found, strict=True))
        count = len(features) // (FEATURE_BYTES * dimensions[magnification])
        bags[key][magnification] = Bag.from_bytes(features, positions, count)
    return dict(bags)
