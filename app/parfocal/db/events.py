"""The event outbox."""

from typing import Literal

from sqlalchemy.orm import Session

from parfocal.db.tables import Event

EventType = Literal["slide.ready", "slide.needs_attention", "job.finished"]


def emit(session: Session, type: EventType, **data: str | None) -> None:
    session.add(Event(type=type, data=data))
