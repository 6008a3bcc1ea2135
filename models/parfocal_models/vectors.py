"""Arithmetic that several parts share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def unit_rows(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Each row at length 1. A row of zeros stays so."""
    wide = rows.astype(np.float32)
    wide /= np.sqrt(np.einsum("...i,...i->...", wide, wide)).clip(1e-20)[..., None]
    return wide
