"""Comparing patches on their float features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from parfocal.archive.bags import Bag, Bags
from parfocal.queries.requests import Region
from parfocal_models.vectors import unit_rows

Vectors = NDArray[np.float32]

_AS_GOOD = 0.005


def cosine_distances(query: Vectors, bag: Bag) -> Vectors:
    """A row for each of the query's unit vectors, and a column for each patch."""
    return np.maximum(1 - query @ unit_rows(bag.features).T, 0)


def region_of(bag: Bag, row: int) -> Region | None:
    if bag.positions is None:
        return None
    x, y, size = bag.positions[row].tolist()
    return Region(x=max(x, 0), y=max(y, 0), width=size, height=size)


@dataclass(frozen=True)
class Likeness:
    """How well one slide holds what the query shows."""

    distances: dict[int, float]
    """Per magnification, the mean over the query's patches of the distance to the slide's nearest."""
    bag: Bag
    row: int
    """The nearest patch at the magnification that matches best. Of two that match as well, the lower shows more."""

    @classmethod
    def of(cls, query: Mapping[int, Vectors], bags: Bags) -> Self:
        tables = {each: cosine_distances(query[each], bag) for each, bag in bags.items()}
        nearest = {each: table.min(axis=1) for each, table in tables.items()}
        distances = {each: float(least.sum()) / len(least) for each, least in sorted(nearest.items())}
        best = min(each for each in distances if distances[each] <= min(distances.values()) + _AS_GOOD)
        return cls(distances, bags[best], int(tables[best].min(axis=0).argmin()))


def usual_distances(likenesses: Mapping[int, Likeness]) -> dict[int, float]:
    magnifications = {each for likeness in likenesses.values() for each in likeness.distances}
    return {
        each: float(np.median([one.distances[each] for one in likenesses.values() if each in one.distances]))
        for each in magnifications
    }


def overall(likeness: Likeness, usual: Mapping[int, float]) -> float:
    """The mean over magnifications. At those a slide lacks, it counts as standing as it does at those it has."""
    had = likeness.distances
    share_of_usual = sum(had.values()) / max(sum(usual.get(each, had[each]) for each in had), 1e-9)
    return share_of_usual * sum(usual.values()) / len(usual)
