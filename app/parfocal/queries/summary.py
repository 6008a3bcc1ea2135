"""What a client should tell its user about the archive."""

from collections import defaultdict

from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from parfocal.archive.recipes import current_recipe
from parfocal.db.tables import Slide
from parfocal.queries.replies import WARNINGS

_SAMPLE = 200


class ArchiveSummary(BaseModel):
    encoder: str | None
    trained_on_pathology: bool | None = Field(description="Null when it is not known.")
    searches_pixels: bool = Field(description="False for imported features, which have no region or image search.")
    coverage: dict[str, float] = Field(
        description=f"Per magnification, the share of tissue in indexed patches, over {_SAMPLE} evenly spread slides."
    )
    warnings: dict[str, str] = Field(description="What each code in a search's `warnings` means.")


def summarise(session: Session) -> ArchiveSummary:
    recipe = current_recipe(session)
    return ArchiveSummary(
        encoder=recipe.name if recipe else None,
        trained_on_pathology=recipe.trained_on_pathology if recipe else None,
        searches_pixels=recipe is None or bool(recipe.encoders),
        coverage=_coverage(session),
        warnings=WARNINGS,
    )


def _coverage(session: Session) -> dict[str, float]:
    # Apart, each end is one step into the index; together, SQLite scans it.
    first, last = (session.scalar(select(end(Slide.key))) or 0 for end in (func.min, func.max))
    keys = range(first, last + 1, 1 + (last - first) // _SAMPLE)
    covered_mm2: dict[str, float] = defaultdict(float)
    tissue_mm2 = 0.0
    for coverage, quality in session.execute(select(Slide.coverage, Slide.quality).where(Slide.key.in_(keys))):
        if coverage and (area := quality.get("tissue_mm2")):
            tissue_mm2 += area
            for magnification, share in coverage.items():
                covered_mm2[magnification] += share * area
    return {magnification: area / tissue_mm2 for magnification, area in covered_mm2.items()}
