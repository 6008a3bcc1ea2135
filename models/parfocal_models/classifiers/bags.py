"""What classifiers read, and how tiles of different magnifications are linked."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree


class Tiles(Protocol):
    """One slide's tiles at one magnification."""

    @property
    def features(self) -> NDArray[np.float16]: ...

    @property
    def positions(self) -> NDArray[np.int32] | None:
        """x, y and side of each tile in level-0 pixels. Imported features may have none."""


SlideTiles = Mapping[int, Tiles]


def containing_tiles(fine: Tiles, coarse: Tiles) -> NDArray[np.intp] | None:
    """For each fine tile, the coarse tile whose centre is nearest. None if either lacks positions.

    In the grid layout that is the tile that contains it, and in the concentric layout the one that shares its centre.
    """
    if fine.positions is None or coarse.positions is None:
        return None
    fine_centres, coarse_centres = (boxes[:, :2] + boxes[:, 2:] / 2 for boxes in (fine.positions, coarse.positions))
    return np.asarray(KDTree(coarse_centres).query(fine_centres, p=np.inf)[1], np.intp)


def drawn_features(
    slides: Sequence[SlideTiles], magnification: int, counts: NDArray[np.intp], random: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """`counts[i]` tiles of slide i, drawn with replacement, and the slide that each came from."""
    owners = [index for index, slide in enumerate(slides) if magnification in slide]
    bags = [slides[index][magnification].features for index in owners]
    rows = [bag[random.integers(len(bag), size=count)] for bag, count in zip(bags, counts[owners], strict=True)]
    return np.concatenate(rows, dtype=np.float32), np.repeat(owners, counts[owners])


def whitening(rows: NDArray[np.float32], power: float, most_dimensions: int) -> NDArray[np.float32]:
    """Projects centred rows on their main axes, each scaled by its variance to `-power`, to a mean variance of 1."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows, rowvar=False)))
    variances, axes = variances[-most_dimensions:].clip(0), axes[:, -most_dimensions:]
    scales = (variances + 1e-4 * variances.mean() + 1e-12) ** -power
    return np.asarray(axes * scales / np.sqrt(np.mean(variances * scales**2) + 1e-12), np.float32)
