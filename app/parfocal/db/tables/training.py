"""Trained classifiers, the slides they learned from, and what they say of each slide."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from parfocal.db.base import Base, Json, new_id, now


class ClassifierRow(Base):
    __tablename__ = "classifiers"
    __table_args__ = ({"sqlite_autoincrement": True},)

    key: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True, default=new_id)
    created_at: Mapped[datetime] = mapped_column(default=now)
    recipe_key: Mapped[str]
    active: Mapped[bool] = mapped_column(default=False)
    settings: Mapped[Json]
    summary: Mapped[Json]
    """Its scores on held-out patients."""
    details: Mapped[Json] = mapped_column(deferred=True)
    """The rest of its report."""
    weights: Mapped[bytes] = mapped_column(deferred=True)
    """Safetensors."""


class TrainedOn(Base):
    """The pseudonym of a training slide's content, patient or accession, which outlasts the slide's deletion."""

    __tablename__ = "training_pseudonyms"

    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    classifier_key: Mapped[int] = mapped_column(ForeignKey("classifiers.key", ondelete="CASCADE"), primary_key=True)


class PredictionRow(Base):
    __tablename__ = "predictions"
    __table_args__ = (
        UniqueConstraint("slide_key", "classifier_key"),
        Index(None, "pending", "key"),
        # New bags get a new row, so a worker that is still on the old bags must find its key gone.
        {"sqlite_autoincrement": True},
    )

    key: Mapped[int] = mapped_column(primary_key=True)
    slide_key: Mapped[int] = mapped_column(ForeignKey("slides.key", ondelete="CASCADE"))
    classifier_key: Mapped[int] = mapped_column(ForeignKey("classifiers.key", ondelete="CASCADE"), index=True)
    pending: Mapped[bool] = mapped_column(default=True)
    probabilities: Mapped[Json | None]
    """None while pending, and for a slide that has none of the classifier's magnifications."""
    evidence: Mapped[Json | None] = mapped_column(deferred=True)
