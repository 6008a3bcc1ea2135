"""Why a classifier says what it does about a slide."""

from pydantic import BaseModel

Square = tuple[int, int, int]
"""x, y and side in level-0 pixels."""


class TellingCluster(BaseModel):
    magnification: int
    cluster: int
    share: float
    """Of the slide's tiles at this magnification."""
    support: float
    """What the cluster adds to the predicted class's log-odds."""
    examples: list[Square]
    """The slide's own tiles that are most typical of the cluster."""


class Evidence(BaseModel):
    attention: list[tuple[int, int, int, float]] = []
    """A box and its weight for each of the finest tiles. The weights add up to 1."""
    clusters: list[TellingCluster] = []
