"""Searching by a region of a slide."""

from parfocal.archive.handle import Archive
from parfocal.archive.queries.replies import SearchReply
from parfocal.archive.queries.requests import SearchRequest


def search_region(archive: Archive, request: SearchRequest) -> SearchReply:
    raise NotImplementedError
