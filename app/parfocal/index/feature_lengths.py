"""Telling features that cannot be the archive's encoder's by their length, which one encoder keeps nearly even."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from parfocal.archive.bags import Bag, load_bags, stream_bags
from parfocal.archive.handle import Archive
from parfocal.archive.recipes import current_recipe
from parfocal.db.tables.features import BagRow, RecipeRow
from parfocal.db.tables.slides import Slide
from parfocal.errors import SlideError

# Of the encoders measured, ResNet-50 varies most: 1.8 times between slides, and 2.4 times for a single patch.
_MOST_RATIO, _MOST_RATIO_OF_A_PATCH = 5, 10
_SAMPLED_BAGS = 15
_FEWEST_TO_TRUST = 3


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


def length_checked(
    archive: Archive,
    recipe_key: str,
    magnification: int,
    files: Mapping[str, Sequence[Path]],
    read: Callable[[Sequence[Path]], Bag],
) -> Callable[[Sequence[Path]], Bag]:
    """`read`, refusing a bag that is unlike the archive's or, while those are too few to go by, unlike the folder's."""
    with archive.read() as session:
        recipe = session.get(RecipeRow, recipe_key)
        width = recipe.dimensions.get(str(magnification)) if recipe else None
    known = list(_sample_of_archive(archive, recipe_key, magnification))
    if len(known) < _FEWEST_TO_TRUST:
        offered = list(_sample_of_folder(list(files.values()), read))
        widths = [each for each, _ in offered]
        width = width or max(widths, key=lambda each: (widths.count(each), each), default=None)
        known += [lengths for each, lengths in offered if each == width]
    usual = usual_length(known)

    def read_and_check(paths: Sequence[Path]) -> Bag:
        bag = read(paths)
        if usual and bag.features.shape[1] == width and not (lengths := Lengths.of(bag.features)).are_like(usual):
            raise SlideError(
                "wrong_scale",
                f"Its feature vectors have a length of about {lengths.median:,.4g} (at most {lengths.longest:,.4g}) "
                f"and other slides' about {usual:,.4g}, so they were scaled or come from another model. Compute them "
                "as the others were. If it is the others that are wrong, import into a new PARFOCAL_HOME.",
            )
        return bag

    return read_and_check


def _sample_of_archive(archive: Archive, recipe_key: str, magnification: int) -> Iterator[Lengths]:
    with_bag = select(Slide.key).join(BagRow).filter_by(recipe_key=recipe_key, magnification=magnification)
    with archive.read() as session:
        for key in session.scalars(with_bag.order_by(Slide.fingerprint).limit(_SAMPLED_BAGS)).all():
            yield Lengths.of(load_bags(session, recipe_key, [key], magnification)[key][magnification].features)


def _sample_of_folder(
    files: Sequence[Sequence[Path]], read: Callable[[Sequence[Path]], Bag]
) -> Iterator[tuple[int, Lengths]]:
    """Each bag's width and lengths, from all over the folder, because odd files tend to have neighbouring names."""
    for paths in files[:: max(1, len(files) // _SAMPLED_BAGS)]:
        with suppress(SlideError):
            features = read(paths).features
            yield features.shape[1], Lengths.of(features)
