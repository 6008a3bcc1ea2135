"""Patch features to 128-bit codes, by iterative quantisation (ITQ) or sequential non-rigid quantisation (SNRQ)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from parfocal_models.errors import ModelError

HashMethod = Literal["itq", "snrq"]
Matrix = NDArray[np.floating[Any]]

BITS = 128
FIT_ROWS = 20_000
DEFAULT_METHOD: HashMethod = "itq"

# With fewer patches than this, principal axes describe the sample and not the tissue that comes next.
_ROWS_TO_LEARN = 4 * BITS
_WHITENING_POWER = -0.3
_VARIANCE_KEPT, _FEWEST_AXES = 0.9, 32
_ITERATIONS = 50
_SNRQ_AXES, _SNRQ_ALPHA, _SNRQ_BETA = 512, 3.0, 0.01


@dataclass(frozen=True)
class Hasher:
    mean: NDArray[np.float32]
    projection: NDArray[np.float32]

    def encode(self, features: Matrix) -> NDArray[np.uint8]:
        """One row of 16 bytes for each row of features."""
        if features.shape[1:] != self.mean.shape:
            raise ModelError(
                f"The hash takes rows of {len(self.mean)} features, not an array of shape {features.shape}. "
                "Use features from the archive's own encoder."
            )
        return np.packbits((features.astype(np.float32) - self.mean) @ self.projection > 0, axis=1)


def fit_hasher(features: Matrix, method: HashMethod = DEFAULT_METHOD, seed: int = 0) -> Hasher:
    """Fit to at most FIT_ROWS of the patches. Too few to learn from give a random rotation about their mean."""
    if method not in ("itq", "snrq"):
        raise ModelError(f"There is no hash called {method!r}. Choose itq or snrq.")
    if features.ndim != 2 or features.size == 0:
        raise ModelError("A hash needs the features of at least one patch. Index a slide first.")
    random = np.random.default_rng(seed)
    if len(features) > FIT_ROWS:
        features = features[random.choice(len(features), FIT_ROWS, replace=False)]
    sample = features.astype(np.float64)
    if not np.isfinite(sample).all():
        raise ModelError("Some features are infinite or not numbers. Compute them again.")
    mean = sample.mean(axis=0)
    sample -= mean
    if len(sample) < _ROWS_TO_LEARN or not sample.any():
        projection = _random_rotation(len(mean), random)
    else:
        axes = _whitened_axes(sample, BITS if method == "itq" else _SNRQ_AXES)
        points = _on_sphere(sample @ axes)
        projection = axes @ (itq(points, random) if method == "itq" else snrq(points, random))
    return Hasher(mean.astype(np.float32), (projection / np.abs(projection).max()).astype(np.float32))


def itq(points: Matrix, random: np.random.Generator, iterations: int = _ITERATIONS) -> Matrix:
    """The rotation that brings centred points closest to the corners of the cube (Gong and Lazebnik, 2011)."""
    rotation = _random_rotation(points.shape[1], random)
    for _ in range(iterations):
        rotation = _nearest_rotation(points.T @ _corners(points @ rotation))
    return rotation


def snrq(points: Matrix, random: np.random.Generator, iterations: int = _ITERATIONS) -> Matrix:
    """Like ITQ, but the projection W may also stretch (Hemati and Tizhoosh, 2022).

    Maximises |XW|^2 - alpha |XWR - B|^2 - beta |W'W - I|^2 for points X on their principal axes. The authors
    optimise W column by column; this solves the same stationary condition for all the columns at once.
    """
    identity = np.eye(points.shape[1])
    scatter = (points.T @ points).astype(np.float64)
    stretch: Matrix = identity[:, :BITS]
    rotation = itq(points[:, :BITS], random)
    for _ in range(iterations):
        pull = points.T @ _corners(points @ (stretch @ rotation).astype(points.dtype))
        rotation = _nearest_rotation(stretch.T @ pull)
        stiffness = (_SNRQ_ALPHA - 1) * scatter + 2 * _SNRQ_BETA * (stretch @ stretch.T - identity)
        stretch = np.linalg.solve(stiffness, _SNRQ_ALPHA * pull @ rotation.T)
    return stretch @ rotation


def _whitened_axes(centred: Matrix, most: int) -> Matrix:
    """Leading principal axes, evened out part of the way so that stain and scanner do not take most of the bits."""
    variances, axes = np.linalg.eigh(centred.T @ centred)
    # Two bits on a strong axis tell neighbours apart better than one on a weak axis.
    needed = 1 + int(np.searchsorted(np.cumsum(variances[::-1]), _VARIANCE_KEPT * variances.sum()))
    leading = np.flatnonzero(variances > variances[-1] * 1e-6)[::-1][: min(max(needed, _FEWEST_AXES), most)]
    return axes[:, leading] * (variances[leading] / variances[-1]) ** _WHITENING_POWER


def _on_sphere(points: Matrix) -> Matrix:
    """Every patch gets the length of a corner of the cube, so that outliers weigh no more than the rest."""
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return np.asarray(points * np.sqrt(BITS) / np.where(lengths > 0, lengths, 1), dtype=np.float32)


def _corners(points: Matrix) -> Matrix:
    return np.copysign(np.float32(1), points)


def _nearest_rotation(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)


def _random_rotation(dimensions: int, random: np.random.Generator) -> Matrix:
    return _nearest_rotation(random.standard_normal((dimensions, BITS), dtype=np.float32))
