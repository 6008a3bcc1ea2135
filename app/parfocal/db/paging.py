"""Keyset paging, which costs the same on the last page as on the first."""

from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from parfocal.settings import MAX_PAGE
from parfocal.validation import StrictModel

Item = TypeVar("Item")


class Paging(StrictModel):
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 100
    cursor: Annotated[str | None, Field(pattern=r"^[0-9]{1,9}$", description="A page's `next_cursor`.")] = None


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None


def newest_first(
    session: Session, query: Select[Any], key: InstrumentedAttribute[int], paging: Paging, show: Callable[[Any], Item]
) -> Page[Item]:
    if paging.cursor:
        query = query.where(key < int(paging.cursor))
    rows = session.scalars(query.order_by(key.desc()).limit(paging.limit + 1)).all()
    shown = rows[: paging.limit]
    next_cursor = str(getattr(shown[-1], key.key)) if len(rows) > paging.limit else None
    return Page(items=[show(row) for row in shown], next_cursor=next_cursor)


def page_of(items: list[Item], paging: Paging) -> Page[Item]:
    """For a list that is at hand whole."""
    end = int(paging.cursor or 0) + paging.limit
    return Page(items=items[end - paging.limit : end], next_cursor=str(end) if end < len(items) else None)
