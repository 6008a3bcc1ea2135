"""What a search answers."""

from collections.abc import Sequence

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from parfocal.archive.queries.requests import Region
from parfocal.archive.slides import SlideView, slides_by_key
from parfocal.search.query import Hit, Ranking

WARNINGS = {
    "patient_unknown": "The query has no patient or accession, so its sibling slides may appear as independent cases.",
    "institution_unknown": "The query has no institution, so only its own patient was left out.",
    "magnification_missing": "The query lacks a magnification that was asked for, and was searched at the others.",
}
"""What each code in a reply's `warnings` means."""


class PlacingView(BaseModel):
    rank: int | None
    distance: float


class HitView(BaseModel):
    slide: SlideView
    distance: float
    per_magnification: dict[str, PlacingView]
    region: Region | None = Field(None, description="Where a region or image query matched.")


class VoteView(BaseModel):
    diagnosis: str
    count: int


class SearchReply(BaseModel):
    hits: list[HitView]
    votes: list[VoteView] = Field(description="Evidence, never a diagnosis. A patient votes once.")
    voters: int
    method: str
    magnifications: list[int]
    warnings: list[str] = Field(description=" ".join(f"`{code}`: {text}" for code, text in WARNINGS.items()))
    took_ms: float = 0


def reply_to(
    session: Session, ranking: Ranking, method: str, magnifications: Sequence[int], warnings: list[str]
) -> SearchReply:
    slides = slides_by_key(session, [hit.key for hit in ranking.hits])
    return SearchReply(
        hits=[_hit_view(hit, SlideView.of(slides[hit.key])) for hit in ranking.hits if hit.key in slides],
        votes=[VoteView(diagnosis=vote.diagnosis, count=vote.count) for vote in ranking.votes],
        voters=ranking.voters,
        method=method,
        magnifications=list(magnifications),
        warnings=warnings,
    )


def _hit_view(hit: Hit, slide: SlideView) -> HitView:
    placings = {
        str(magnification): PlacingView(rank=placing.rank, distance=placing.distance)
        for magnification, placing in hit.per_magnification.items()
    }
    return HitView(slide=slide, distance=hit.distance, per_magnification=placings, region=None)
