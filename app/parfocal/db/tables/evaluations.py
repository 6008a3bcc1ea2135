"""Finished evaluations."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from parfocal.db.base import Base, Json, new_id, now


class EvaluationRow(Base):
    """Holds figures and labels, and names no slide or patient."""

    __tablename__ = "evaluations"

    key: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True, default=new_id)
    created_at: Mapped[datetime] = mapped_column(default=now)
    summary: Mapped[Json]
    document: Mapped[str] = mapped_column(deferred=True)
    """JSON, which is served as it is."""
