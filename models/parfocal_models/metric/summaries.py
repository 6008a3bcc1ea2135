"""A bag of any size as one long vector, made without looking at any diagnosis.

It has two blocks. The moments say what the tissue is mostly like. The extremes, the furthest that any patch reaches
in each of many directions, notice a focus that fills only a patch or two.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parfocal_models.vectors import unit_rows

Floats = NDArray[np.float32]
Features = NDArray[np.floating[Any]]

_MOST_AXES = 192
_MOMENT_AXES = 128
_DIRECTIONS = 1024
_MOST_PATCHES = 4096
_WHITENING = 0.15
"""Full whitening, 0.5, raises the faint axes in which hospitals differ most."""
_CONSTANT = 0.3
"""Appended to each patch, so that the second moments hold the mean as well."""


@dataclass(frozen=True)
class Summarizer:
    mean: Floats
    axes: Floats
    directions: Floats

    @property
    def blocks(self) -> tuple[slice, slice]:
        """Where the moments and the extremes lie in a summary."""
        moments = len(_upper_triangle(min(self.axes.shape[1], _MOMENT_AXES) + 1))
        return slice(0, moments), slice(moments, moments + 2 * self.directions.shape[1])

    def summarize(self, bag: Features) -> Floats:
        taken = bag[:: -(-len(bag) // _MOST_PATCHES)].astype(np.float32)
        patches = unit_rows((taken - self.mean) @ self.axes)
        reach = patches @ self.directions
        constant = np.full((len(patches), 1), _CONSTANT, np.float32)
        moments = _flattened_moments(np.hstack([patches[:, :_MOMENT_AXES], constant]))
        return np.concatenate([moments.ravel()[_upper_triangle(len(moments))], reach.max(axis=0), reach.min(axis=0)])


def fit_summarizer(patches: Features, seed: int = 0) -> Summarizer:
    mean = patches.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = patches - mean
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(patches))
    floor = 0.01 * variances.mean() or 1.0
    whitening = (axes * (variances.clip(0) + floor) ** -_WHITENING)[:, ::-1][:, :_MOST_AXES]
    directions = unit_rows(np.random.default_rng(seed).standard_normal((_DIRECTIONS, whitening.shape[1]), np.float32))
    return Summarizer(mean, np.ascontiguousarray(whitening, np.float32), np.ascontiguousarray(directions.T))


def _flattened_moments(patches: Floats) -> Floats:
    """The fourth root of the second-moment matrix, in which a scarce kind of tissue counts beside the commonest."""
    rows = patches / np.float32(np.sqrt(len(patches)))
    if len(rows) < rows.shape[1]:  # The smaller product has the same eigenvalues.
        values, vectors = np.linalg.eigh(rows @ rows.T)
        factors = vectors.T @ rows
    else:
        values, vectors = np.linalg.eigh(rows.T @ rows)
        factors = (vectors * np.sqrt(values.clip(0))).T
    return np.asarray((factors.T * (values.clip(0) + np.float32(1e-5)) ** np.float32(-0.75)) @ factors)


@cache
def _upper_triangle(side: int) -> NDArray[np.intp]:
    return np.flatnonzero(np.triu(np.ones((side, side), bool)))
