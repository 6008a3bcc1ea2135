"""Working on many rows: in groups, and in pieces that one statement can name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Row, Select, bindparam, delete, select, text, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from parfocal.db.base import Base, Json
from parfocal.db.database import BATCH_ROWS, Database

Item = TypeVar("Item")
_GROWTH = 8


def batched(items: Iterable[Item], size: int = BATCH_ROWS) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def grouped(items: Iterable[Item], *by: str) -> dict[Any, list[Item]]:
    """By one attribute, or by a tuple of several."""
    groups, key_of = defaultdict(list), attrgetter(*by)
    for item in items:
        groups[key_of(item)].append(item)
    return groups


def rows_where_in(
    session: Session, query: Select[*tuple[Any, ...]], column: InstrumentedAttribute[Any], values: Iterable[Any]
) -> list[Row[*tuple[Any, ...]]]:
    """For any number of values. None matches nothing."""
    batches = batched(value for value in values if value is not None)
    return [row for batch in batches for row in session.execute(query.where(column.in_(batch)))]


def scalars_where_in(
    session: Session, query: Select[Item], column: InstrumentedAttribute[Any], values: Iterable[Any]
) -> list[Item]:
    return [row[0] for row in rows_where_in(session, query, column, values)]


def update_each(session: Session, table: type[Base], rows: Mapping[int, Json]) -> None:
    """By primary key, the same columns of every row. Objects that the session holds read them again."""
    [key] = table.__table__.primary_key
    if changed := [{"row": each, **values} for each, values in rows.items()]:
        session.connection().execute(update(table).where(key == bindparam("row")), changed)
    for each in rows if session.identity_map else ():
        if held := session.identity_map.get(session.identity_key(table, each)):
            session.expire(held, list(rows[each]))


def delete_where(database: Database, key: InstrumentedAttribute[int], which: ColumnElement[bool]) -> None:
    """Looks first and deletes in small batches, so that other writers hardly wait."""
    with database.read() as session:
        keys = session.scalars(select(key).where(which)).all()
    for batch in batched(keys):
        with database.write() as session:
            session.execute(delete(key.class_).where(key.in_(batch)))


def analysed(session: Session, batches: Iterable[Item], columns: Mapping[str, str]) -> Iterator[Item]:
    """The batches, with these tables' columns analysed now and then. Else each batch's look-ups read whole tables.

    Postgres's own upkeep cannot see the rows of one long transaction.
    """
    due = _GROWTH if session.get_bind().dialect.name == "postgresql" else None
    for number, batch in enumerate(batches):
        if number == due:
            session.execute(text(f"ANALYZE {', '.join(f'{name} ({each})' for name, each in columns.items())}"))
            due = number * _GROWTH
        yield batch
