"""The search that the REST interface and the command line both call."""

import time
from collections.abc import Callable

from parfocal.archive.handle import Archive
from parfocal.archive.slides import get_slide, not_indexed
from parfocal.errors import Conflict
from parfocal.queries.by_example import search_like
from parfocal.queries.by_slide import search_slide
from parfocal.queries.regions.ranking import search_region
from parfocal.queries.replies import SearchReply
from parfocal.queries.requests import SearchRequest


def search(archive: Archive, request: SearchRequest) -> SearchReply:
    run = search_region if request.region else search_like if request.like else search_slide
    try:
        return timed(lambda: run(archive, request))
    except Conflict as error:
        with archive.read() as session:
            slide = get_slide(session, request.slide_id)
        # A wrong id, or the slide's own status, says more than an empty archive does.
        if error.code == "archive_empty" and slide.status != "ready":
            raise not_indexed(slide) from None
        raise


def timed(run: Callable[[], SearchReply]) -> SearchReply:
    started = time.perf_counter()
    reply = run()
    reply.took_ms = round((time.perf_counter() - started) * 1000, 1)
    return reply
