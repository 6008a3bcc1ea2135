"""Browsing the archive."""

from pydantic import Field
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from parfocal.archive.metadata import IDENTIFIERS, LABELS, stored_filters, tidy
from parfocal.archive.slides import SlideView
from parfocal.db.paging import Page, Paging, newest_first
from parfocal.db.tables.slides import Slide, SlideStatus


class SlideListing(Paging):
    """Repeat a field to accept any of its values."""

    q: str | None = Field(None, max_length=200, description="Text to look for in the name and the metadata.")
    status: list[SlideStatus] = []
    patient: list[str] = []
    issuer: list[str] = []
    accession: list[str] = []
    site: list[str] = []
    diagnosis: list[str] = []
    institution: list[str] = []
    stain: list[str] = []
    preparation: list[str] = []


def list_slides(session: Session, listing: SlideListing) -> Page[SlideView]:
    return newest_first(session, _matching(session, listing), Slide.key, listing, SlideView.of)


def _matching(session: Session, listing: SlideListing) -> Select[Slide]:
    filters = stored_filters(session, listing.model_dump(include={"status", *IDENTIFIERS, *LABELS}))
    query = select(Slide).where(*(getattr(Slide, field).in_(values) for field, values in filters.items()))
    if text := tidy(listing.q or ""):
        query = query.where(Slide.name.icontains(text, autoescape=True))
    return query
