"""What every table shares."""

import re
import uuid
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, DateTime, Dialect, Double, LargeBinary, MetaData, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase

Json = dict[str, Any]

AT_ONCE = datetime(1970, 1, 1, tzinfo=UTC)
"""When something is due that has nothing to wait for. Unlike the present, it is the past by every machine's clock."""


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return uuid.uuid4().hex


def is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", text) is not None


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so both databases hold UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {
        str: Text,
        float: Double,
        bytes: LargeBinary,
        datetime: UtcTime,
        Json: JSON(none_as_null=True),
    }
