"""Searching by a whole slide."""

from sqlalchemy.orm import Session

from parfocal.archive.descriptors import entries
from parfocal.archive.handle import Archive
from parfocal.archive.live_index import View
from parfocal.archive.queries.replies import SearchReply, reply_to
from parfocal.archive.queries.requests import SearchOptions, SearchRequest
from parfocal.archive.queries.scope import magnifications_of, scope_of
from parfocal.archive.slides import get_slide
from parfocal.db.tables.slides import Slide
from parfocal.errors import Conflict
from parfocal.search.entries import Descriptor


def search_slide(archive: Archive, request: SearchRequest) -> SearchReply:
    with archive.live_index.reading() as (session, view):
        slide = get_slide(session, request.slide_id)
        entry = next(entries(session, view.generation_id, [slide.key]), None)
        if entry is None:
            remedy = slide.error_message or "Wait for its job to finish."
            raise Conflict("slide_not_ready", f"This slide is not indexed: its status is {slide.status}. {remedy}")
        return rank(session, view, entry.descriptor, slide, request)


def rank(session: Session, view: View, query: Descriptor, slide: Slide | None, options: SearchOptions) -> SearchReply:
    warnings: list[str] = []
    method = options.method or "single"
    magnifications = magnifications_of(query.medians, options, warnings)
    scope = scope_of(session, slide, options, warnings)
    ranking = view.index.search(query, method, magnifications, options.k, scope, exact=options.exact)
    return reply_to(session, ranking, method, magnifications, warnings)
