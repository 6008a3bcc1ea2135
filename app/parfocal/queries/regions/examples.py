"""More like these, for a region: the query's patches joined by those of the hits that the user ticked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sqlalchemy.orm import Session

from parfocal.archive.slides import get_slide
from parfocal.queries.regions.patch_distances import cosine_distances
from parfocal.queries.regions.patches import all_patches
from parfocal.queries.requests import Example, Region
from parfocal_models.vectors import unit_rows

Features = Mapping[int, NDArray[np.float16]]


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
