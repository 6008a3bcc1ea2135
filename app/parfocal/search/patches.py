"""The first stage of region search: which slides hold patches like these, and where."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from parfocal.search.columns import codes_column
from parfocal.search.pool import Pool
from parfocal.search.query import PatchHit


def best_patches(pool: Pool, codes: Mapping[int, NDArray[np.uint8]], slides: int, per_group: bool) -> list[PatchHit]:
    """The query patches take turns to name their nearest slides, so that a commonplace patch cannot name them all."""
    matches = [match for magnification, query in codes.items() for match in _matches(pool, magnification, query)]
    turns = np.full(len(pool), np.nan)
    for turn, (_, distances, _) in enumerate(matches):
        named = pool.nearest(distances, slides, per_group)
        turns[named] = np.fmin(turns[named], np.arange(len(named)) * len(matches) + turn)
    hits: dict[tuple[int, int, int], PatchHit] = {}
    for member in pool.nearest(turns, slides):
        for magnification, distances, patches in matches:
            if not np.isnan(distances[member]):
                hit = PatchHit(int(pool.keys[member]), magnification, int(patches[member]), int(distances[member]))
                spot = (hit.key, hit.magnification, hit.patch)
                hits[spot] = min(hits.get(spot, hit), hit, key=lambda each: each.hamming)
    return sorted(hits.values(), key=lambda hit: hit.hamming)


def _matches(
    pool: Pool, magnification: int, query: NDArray[np.uint8]
) -> list[tuple[int, NDArray[np.float64], NDArray[np.int64]]]:
    """For each query patch, every member's least distance to it (NaN without such a bag) and the patch that has it."""
    from parfocal.search.hamming import nearest_patches

    column = codes_column(magnification)
    distances, patches = np.full((len(query), len(pool)), np.nan), np.zeros((len(query), len(pool)), np.int64)
    first = 0
    for segment, rows in pool.drawn:
        if (having := np.flatnonzero(segment.has(column)[rows])).size:
            found = nearest_patches(query, segment.columns[column], segment.starts[column], rows[having])
            distances[:, first + having], patches[:, first + having] = found
        first += len(rows)
    return [(magnification, *match) for match in zip(distances, patches, strict=True)]
