"""API keys."""

import secrets
from datetime import datetime

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from parfocal.access.principals import Principal, digest
from parfocal.db.base import now
from parfocal.db.tables.access import ApiKey, Role
from parfocal.errors import Unauthenticated

KEY_PREFIX = "pf_"


def create_key(session: Session, name: str, role: Role, expires_at: datetime | None = None) -> str:
    key = KEY_PREFIX + secrets.token_urlsafe(32)
    session.add(ApiKey(name=name, role=role, digest=digest(key), expires_at=expires_at))
    return key


def in_force() -> ColumnElement[bool]:
    return ApiKey.revoked_at.is_(None) & or_(ApiKey.expires_at.is_(None), ApiKey.expires_at > now())


def key_holder(session: Session, key: str) -> Principal:
    row = session.scalar(select(ApiKey).where(ApiKey.digest == digest(key), in_force()))
    if row is None:
        raise Unauthenticated(
            "invalid_key", "This key is unknown, expired or revoked. Make one with `parfocal keys create`."
        )
    return Principal(f"key:{row.id}", row.name, row.role, row.id)
