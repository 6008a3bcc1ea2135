"""Regularised discriminant analysis, solved over slides rather than over the many more numbers of their summaries."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from parfocal_models.errors import ModelError
from parfocal_models.metric.summaries import Floats

Codes = NDArray[np.intp]

_MOST_DISCRIMINANTS = 96
_MOST_INDICATORS = 1000
_RIDGE = 0.7


@dataclass(frozen=True)
class Lessons:
    """What each slide of a sample teaches. Diagnoses and institutions are numbered from 0, and -1 is unknown."""

    diagnoses: Codes
    institutions: Codes
    weights: NDArray[np.float64]
    """At most 1. A slide of weight 0 has no influence through its diagnosis or its institution."""


def fit_discriminants(gram: Floats, lessons: Lessons) -> Floats:
    """Each discriminant as a weighted sum of the slides' summaries, whose inner products are `gram`."""
    taught = np.flatnonzero((lessons.weights > 0) & (lessons.diagnoses >= 0))
    roots = np.sqrt(lessons.weights[taught]).astype(np.float32)[:, None]
    diagnoses = _indicators(lessons.diagnoses[taught], roots)
    if diagnoses.shape[1] < 2:
        raise ModelError("The learned metric needs slides of at least two diagnoses. Add diagnoses and refit.")
    targets = diagnoses - roots * (roots.T @ diagnoses) / np.square(roots).sum()

    # How one institution's slides of a diagnosis differ from the others' is one more example, to be mapped to zero.
    batches = lessons.institutions * (lessons.diagnoses.max() + 1) + lessons.diagnoses  # Negative where unknown.
    habits = _indicators(batches[taught], roots)
    habits -= diagnoses @ (diagnoses.T @ habits)

    products = gram[np.ix_(taught, taught)]
    products *= roots
    products *= roots.T
    weights = _ridge(products, habits, targets)
    fitted = products @ weights

    # Scale the regression's outputs so that the spread within a diagnosis is the same along each.
    explained, axes = np.linalg.eigh((targets.T @ fitted).astype(np.float64))
    kept = min(diagnoses.shape[1] - 1, _MOST_DISCRIMINANTS)
    explained = explained[-kept:].clip(1e-3, 0.99)
    scaling = (axes[:, -kept:] / np.sqrt(explained * (1 - explained))).astype(np.float32)
    usual_length = np.median(np.linalg.norm(fitted @ scaling / roots, axis=1)) or 1.0

    coefficients = np.zeros((len(gram), kept), np.float32)
    coefficients[taught] = roots * weights @ scaling / usual_length
    return coefficients


def _indicators(codes: Codes, roots: Floats) -> Floats:
    """Orthonormal columns, one for each of the commonest codes."""
    values, counts = np.unique(codes[codes >= 0], return_counts=True)
    columns = (codes[:, None] == values[np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]]) * roots
    return np.asarray(columns / np.linalg.norm(columns, axis=0))


def _ridge(products: Floats, habits: Floats, targets: Floats) -> Floats:
    across = products @ habits
    system = np.block([[products, across], [across.T, habits.T @ across]])
    system[np.diag_indices(len(system))] += _RIDGE
    wanted = np.vstack([targets, np.zeros((habits.shape[1], targets.shape[1]), np.float32)])
    # Symmetric, so its transpose is the same matrix in the order that LAPACK can factor without a copy.
    solution = cho_solve(cho_factor(system.T, overwrite_a=True, check_finite=False), wanted, check_finite=False)
    return np.asarray(solution[: len(products)] + habits @ solution[len(products) :])
