"""Splitting work into pieces that one statement can name."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Row, Select
from sqlalchemy.orm import InstrumentedAttribute, Session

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
