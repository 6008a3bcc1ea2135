"""Who did what, and what must stay deleted. Neither table holds a patient identifier or a file name."""

from datetime import datetime

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from parfocal.db.base import Base, now


class AuditEntry(Base):
    """One request or command, once for each thing that it named. It outlives those things, so has no foreign key."""

    __tablename__ = "audit"
    __table_args__ = (Index(None, "target", "key"), Index(None, "actor_id", "key"))

    key: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    at: Mapped[datetime] = mapped_column(index=True)
    actor_id: Mapped[str]
    actor: Mapped[str]
    action: Mapped[str]
    operation: Mapped[str]
    target: Mapped[str | None]
    outcome: Mapped[str]
    address: Mapped[str | None]
    request_id: Mapped[str | None]


class Tombstone(Base):
    """The salted hash of something by which a deleted slide or patient could come back."""

    __tablename__ = "tombstones"

    digest: Mapped[str] = mapped_column(primary_key=True)
    deletion_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    of_patient: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=now)
