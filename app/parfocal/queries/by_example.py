"""More like these: a query joined by the hits that the user ticked, each counting as much as the query."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sqlalchemy.orm import Session

from parfocal.archive.handle import Archive
from parfocal.archive.slides import get_slide
from parfocal.db.tables.slides import Slide
from parfocal.errors import Conflict
from parfocal.index.descriptors import entries
from parfocal.index.snapshots import View
from parfocal.queries.by_slide import rank
from parfocal.queries.regions.patch_distances import cosine_distances
from parfocal.queries.regions.patches import all_patches
from parfocal.queries.replies import SearchReply
from parfocal.queries.requests import Example, Region, SearchRequest
from parfocal.search.entries import Descriptor
from parfocal_models.vectors import unit_rows

Features = Mapping[int, NDArray[np.float16]]


def search_like(archive: Archive, request: SearchRequest) -> SearchReply:
    with archive.live_index.reading() as (session, view):
        slide = get_slide(session, request.slide_id)
        examples = [_descriptor(session, view, get_slide(session, each.slide_id)) for each in request.like]
        reply = rank(session, view, _blended(_descriptor(session, view, slide), examples), slide, request)
    reply.warnings.append("refined")
    return reply


def _descriptor(session: Session, view: View, slide: Slide) -> Descriptor:
    if (entry := next(entries(session, view.generation_id, [slide.key]), None)) is None:
        raise Conflict("slide_not_ready", f"{slide.name} is not indexed: its status is {slide.status}. Leave it out.")
    return entry.descriptor


def _blended(query: Descriptor, examples: Sequence[Descriptor]) -> Descriptor:
    medians, codes = {}, {}
    for each, own in query.codes.items():
        having = [one for one in (query, *examples) if each in one.codes]
        medians[each] = np.mean([one.medians[each] for one in having], axis=0)
        # An even share from each keeps the query its size, so that it is no slower.
        share = -(-len(own) // len(having))
        codes[each] = np.concatenate(
            [one.codes[each][np.arange(share) * len(one.codes[each]) // share] for one in having]
        )
    if query.learned is None:
        return replace(query, medians=medians, codes=codes)
    learned = np.mean([one.learned for one in (query, *examples) if one.learned is not None], axis=0)
    learned *= np.linalg.norm(query.learned) / np.linalg.norm(learned).clip(1e-12)
    return replace(query, medians=medians, codes=codes, learned=learned)


def with_example_patches(session: Session, recipe_key: str, query: Features, examples: Sequence[Example]) -> Features:
    """From each example, its patches at the matched region, or else those nearest to the query's."""
    parts = {each: [features] for each, features in query.items()}
    dimensions = {each: features.shape[1] for each, features in query.items()}
    for example in examples:
        key = get_slide(session, example.slide_id).key
        for each, bag in all_patches(session, recipe_key, [key], dimensions).get(key, {}).items():
            if example.region and bag.positions is not None:
                bag = replace(bag, features=bag.features[_overlapping(bag.positions, example.region)])
            if len(bag.features):
                parts[each].append(bag.features[cosine_distances(unit_rows(query[each]), bag).argmin(axis=1)])
    return {each: np.concatenate(features) for each, features in parts.items()}


def _overlapping(positions: NDArray[np.int32], region: Region) -> NDArray[np.bool_]:
    """Patches that share at least half of the smaller one's width and height with the region."""
    start, extent = np.array([region.x, region.y]), np.array([region.width, region.height])
    corners, sides = positions[:, :2], positions[:, 2:]
    shared = np.minimum(corners + sides, start + extent) - np.maximum(corners, start)
    return np.asarray((2 * shared >= np.minimum(sides, extent)).all(axis=1))
