"""Searching by a region or a picture: the binary index names candidates, and their float features rank them."""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.archive.bags import FEATURE_BYTES
from parfocal.archive.handle import Archive
from parfocal.archive.slides import get_slide
from parfocal.db.batches import batched
from parfocal.db.tables import BagRow, MarkedBag, Slide
from parfocal.errors import Conflict
from parfocal.index.live_index import live_index
from parfocal.index.snapshots import View
from parfocal.metadata.search_labels import LABEL_COLUMNS, labels_of
from parfocal.queries.regions.embedding import Embedded, embed_image, embed_region, with_example_patches
from parfocal.queries.regions.marks import marked_index
from parfocal.queries.regions.patch_distances import Likeness, Vectors, overall, region_of, usual_distances
from parfocal.queries.regions.patches import BagTable, all_patches, some_patches
from parfocal.queries.replies import SearchReply, reply_to
from parfocal.queries.requests import ImageOptions, SearchOptions, SearchRequest
from parfocal.queries.scope import magnifications_of, scope_of
from parfocal.search.entries import GROUP
from parfocal.search.query import Hit, PatchHit, Placing, Ranking
from parfocal.search.votes import tally
from parfocal.viewing.readers import Readers
from parfocal_models.vectors import unit_rows

METHOD = "region"

_CANDIDATES = 64
_BAGS_AT_ONCE = 32
_LEADERS = 10
_LEADER_BYTES = 2**21
"""The leading candidates are compared on every patch, until this much has been read: all ten, in the CPU recipes."""


def search_region(archive: Archive, request: SearchRequest) -> SearchReply:
    assert request.region is not None
    embedded = embed_region(archive, request.slide_id, request.region, request)
    return search_patches(archive, embedded, request.slide_id, request)


def search_image(
    archive: Archive, readers: Readers, image: bytes, magnification: float, options: ImageOptions
) -> SearchReply:
    embedded, _ = embed_image(archive, readers, image, magnification, options)
    return search_patches(archive, embedded, options.slide_id, options)


def search_patches(archive: Archive, embedded: Embedded, slide_id: str | None, options: SearchOptions) -> SearchReply:
    warnings = ["sampled_patches", *(["refined"] if options.like else [])]
    with live_index(archive).reading() as (session, view):
        hashers = view.generation.hashers
        if view.generation.recipe_key != embedded.recipe_key:
            raise Conflict("recipe_changed", "The archive changed its recipe during this search. Search again.")
        magnifications = magnifications_of(embedded.bags.keys() & hashers.keys(), options, warnings)
        own = {each: embedded.bags[each].features for each in magnifications}
        features = with_example_patches(session, embedded.recipe_key, own, options.like)
        scope = scope_of(session, get_slide(session, slide_id) if slide_id else None, options, warnings)

        codes = {
            each: np.unique(hashers[each].encode(bag.astype(np.float32)), axis=0) for each, bag in features.items()
        }
        count = max(_CANDIDATES, options.k)
        spots: dict[BagTable, list[PatchHit]] = {
            BagRow: view.index.search_patches(codes, scope, count, options.exact),
            MarkedBag: marked_index(archive, session, view).search_patches(codes, scope, count, options.exact),
        }
        query = {each: unit_rows(patches) for each, patches in features.items()}
        ranked = _ranked(session, view, query, spots, options)
        hits = [hit for hit, _ in ranked]
        votes = tally([([hit.labels for hit in hits], 1.0)])
        ranking = Ranking(hits, votes, sum(vote.count for vote in votes))
        reply = reply_to(session, ranking, METHOD, magnifications, warnings)
    for shown, (_, likeness) in zip(reply.hits, ranked, strict=True):
        shown.region = region_of(likeness.bag, likeness.row)
    return reply


def _ranked(
    session: Session,
    view: View,
    query: Mapping[int, Vectors],
    spots: Mapping[BagTable, list[PatchHit]],
    options: SearchOptions,
) -> list[tuple[Hit, Likeness]]:
    recipe_key = view.generation.recipe_key
    dimensions = {each: vectors.shape[1] for each, vectors in query.items()}
    found = some_patches(session, recipe_key, spots, dimensions)
    likenesses = {key: Likeness.of(query, bags) for key, bags in found.items()}
    columns = select(Slide.key, Slide.fingerprint, Slide.patches, *LABEL_COLUMNS)
    slides = {row.key: row for row in session.execute(columns.where(Slide.key.in_(likenesses)))}
    usual = usual_distances(likenesses)

    def order() -> list[int]:
        return sorted(slides, key=lambda key: (overall(likenesses[key], usual), slides[key].fingerprint))

    # The nearest code is not always the nearest patch, so the leaders are compared on all of theirs.
    leaders = order()
    if not options.exact:
        del leaders[_LEADERS:]
        sizes = [
            sum(FEATURE_BYTES * slides[key].patches.get(str(each), 0) * dimensions[each] for each in query)
            for key in leaders
        ]
        del leaders[1 + np.searchsorted(np.cumsum(sizes), _LEADER_BYTES) :]
    for keys in batched(leaders, _BAGS_AT_ONCE):
        whole = all_patches(session, recipe_key, keys, dimensions)
        likenesses |= {key: Likeness.of(query, bags) for key, bags in whole.items()}

    shown: dict[str | int, int] = {}
    for key in order():
        shown.setdefault((options.group == "patient" and labels_of(slides[key])[GROUP]) or key, key)
    standings = {each: sorted(likenesses[key].distances.get(each, np.inf) for key in shown.values()) for each in query}

    def hit(key: int) -> Hit:
        placings = {
            each: Placing(1 + bisect_left(standings[each], distance), distance)
            for each, distance in likenesses[key].distances.items()
        }
        return Hit(key, overall(likenesses[key], usual), placings, labels_of(slides[key]))

    return [(hit(key), likenesses[key]) for key in list(shown.values())[: options.k]]
