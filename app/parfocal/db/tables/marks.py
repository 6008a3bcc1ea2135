"""Patches of regions that someone marked for region search."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from parfocal.db.base import Base


class MarkedBag(Base):
    """Laid out like a bag, but kept apart: among a slide's even sample, they would skew whole-slide search."""

    __tablename__ = "marked_bags"

    slide_key: Mapped[int] = mapped_column(ForeignKey("slides.key", ondelete="CASCADE"), primary_key=True)
    magnification: Mapped[int] = mapped_column(primary_key=True)
    recipe_key: Mapped[str]
    fingerprint: Mapped[str]
    mpp: Mapped[float]
    """With the recipe and the fingerprint, what the features were computed from."""
    count: Mapped[int]
    positions: Mapped[bytes]
    features: Mapped[bytes]
