"""Telling features that cannot be the archive's encoder's by their length, which one encoder keeps nearly even."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from parfocal.archive.bags import stream_bags
from parfocal.archive.handle import Archive
from parfocal.archive.recipes import current_recipe
from parfocal.db.tables import Slide

# Of the encoders measured, ResNet-50 varies most: 1.8 times between slides, and 2.4 times for a single patch.
_MOST_RATIO, _MOST_RATIO_OF_A_PATCH = 5, 10


class Lengths(NamedTuple):
    """Of a bag's patches, as vectors."""

    median: float
    longest: float

    @classmethod
    def of(cls, features: NDArray[np.floating[Any]]) -> Self:
        lengths = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float32))
        return cls(float(np.median(lengths)), float(lengths.max()))

    def are_like(self, usual: float) -> bool:
        return usual / _MOST_RATIO <= self.median <= usual * _MOST_RATIO and (
            self.longest <= usual * _MOST_RATIO_OF_A_PATCH
        )


def usual_length(bags: Sequence[Lengths]) -> float:
    """That of the largest group of bags that are alike. Of two as large, the one that comes first."""
    medians = np.array([each.median for each in bags if each.median])
    if not len(medians):
        return 0.0
    ordered = np.sort(medians)
    starts, ends = np.searchsorted(ordered, medians / 2), np.searchsorted(ordered, medians * 2, "right")
    best = (ends - starts).argmax()
    return float(np.median(ordered[starts[best] : ends[best]]))


def alike(bags: Sequence[Lengths]) -> list[bool]:
    """Which of these bags a fit may use. It is left with all of them sooner than with none."""
    usual = usual_length(bags)
    usable = [each.are_like(usual) for each in bags]
    return usable if any(usable) else [True] * len(bags)


def misscaled_slides(archive: Archive, slide_keys: Collection[int] | None = None) -> set[int]:
    """Among these slides or all, those whose imported features are unlike the rest's. It reads all their bags."""
    with archive.read() as session:
        if (recipe := current_recipe(session)) is None or recipe.encoders:
            return set()
        keys = list(session.scalars(select(Slide.key)) if slide_keys is None else slide_keys)
    by_magnification: dict[int, dict[int, Lengths]] = {}
    for batch in stream_bags(archive.database, recipe.key, sorted(keys)):
        for key, bags in batch.items():
            for magnification, bag in bags.items():
                by_magnification.setdefault(magnification, {})[key] = Lengths.of(bag.features)
    return {
        key
        for lengths in by_magnification.values()
        for key, usable in zip(lengths, alike(list(lengths.values())), strict=True)
        if not usable
    }
