"""Splitting work into pieces that one statement can name."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Row, Select, bindparam, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from parfocal.db.base import Base, Json
from parfocal.db.database import BATCH_ROWS

Item = TypeVar("Item")


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH_ROWS)):
        yield batch


def rows_where_in(
    session: Session, query: Select[*tuple[Any, ...]], column: InstrumentedAttribute[Any], values: Iterable[Any]
) -> list[Row[*tuple[Any, ...]]]:
    """For any number of values. None matches nothing."""
    batches = batched(value for value in values if value is not None)
    return [row for batch in batches for row in session.execute(query.where(column.in_(batch)))]


def update_each(session: Session, table: type[Base], rows: Mapping[int, Json]) -> None:
    """By primary key, the same columns of every row. Objects that the session holds read them again."""
    [key] = table.__table__.primary_key
    if changed := [{"row": each, **values} for each, values in rows.items()]:
        session.connection().execute(update(table).where(key == bindparam("row")), changed)
    for each in rows if session.identity_map else ():
        if held := session.identity_map.get(session.identity_key(table, each)):
            session.expire(held, list(rows[each]))
