"""Keeping Postgres's planner informed during one long transaction, whose rows its own upkeep cannot see."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from sqlalchemy import text
from sqlalchemy.orm import Session

Batch = TypeVar("Batch")

_GROWTH = 8


def analysed(session: Session, batches: Iterable[Batch], columns: Mapping[str, str]) -> Iterator[Batch]:
    """The batches, with these tables' columns analysed now and then. Else each batch's look-ups read whole tables."""
    due = _GROWTH if session.get_bind().dialect.name == "postgresql" else None
    for number, batch in enumerate(batches):
        if number == due:
            session.execute(text(f"ANALYZE {', '.join(f'{name} ({each})' for name, each in columns.items())}"))
            due = number * _GROWTH
        yield batch
