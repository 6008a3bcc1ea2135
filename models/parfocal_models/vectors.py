"""Arithmetic that several parts share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FAR_OUT = 20


def unit_rows(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Each row at length 1. A row of zeros stays so."""
    wide = rows.astype(np.float32)
    wide /= np.sqrt(np.einsum("...i,...i->...", wide, wide)).clip(1e-20)[..., None]
    return wide


def far_out(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """The rows that lie so far from the rest that each would take a principal axis for itself."""
    distances = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    return np.asarray(distances > (_FAR_OUT * np.median(distances) or np.inf))
