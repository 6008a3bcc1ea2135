"""Browser sessions, and the one-time links that start them."""

import secrets
from datetime import timedelta

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from parfocal.access.keys import in_force
from parfocal.access.principals import Principal, digest
from parfocal.db.base import now
from parfocal.db.tables import ApiKey, BrowserSession
from parfocal.errors import Unauthenticated

LINK_HOURS = 1
OPERATOR = Principal("operator", "Operator", "admin")
"""Whoever can run commands on the archive."""


def start_session(session: Session, principal: Principal, hours: float, *, is_link: bool = False) -> str:
    session.execute(delete(BrowserSession).where(BrowserSession.expires_at < now()))
    token = secrets.token_urlsafe(32)
    session.add(
        BrowserSession(
            digest=digest(token),
            is_link=is_link,
            principal_id=principal.id,
            name=principal.name,
            role=principal.role,
            key_id=principal.key_id,
            expires_at=now() + timedelta(hours=hours),
        )
    )
    return token


def end_session(session: Session, token: str) -> None:
    session.execute(delete(BrowserSession).where(BrowserSession.digest == digest(token)))


def session_holder(session: Session, token: str, *, is_link: bool = False) -> Principal:
    row = session.scalar(
        select(BrowserSession).where(
            BrowserSession.digest == digest(token),
            BrowserSession.is_link == is_link,
            BrowserSession.expires_at > now(),
            or_(BrowserSession.key_id.is_(None), BrowserSession.key_id.in_(select(ApiKey.id).where(in_force()))),
        )
    )
    if row is None and is_link:
        raise Unauthenticated("link_expired", "This link was used or has expired. `parfocal keys link` prints another.")
    if row is None:
        raise Unauthenticated("session_expired", "Your session has ended. Sign in again.")
    return Principal(row.principal_id, row.name, row.role, row.key_id)


def sign_in_link(session: Session, base_url: str) -> str:
    """The token follows the #, which browsers send to no server or proxy log."""
    return f"{base_url.rstrip('/')}/sign-in#token={start_session(session, OPERATOR, LINK_HOURS, is_link=True)}"


def redeem_link(session: Session, token: str) -> Principal:
    principal = session_holder(session, token, is_link=True)
    end_session(session, token)
    return principal


def csrf_token(session_token: str) -> str:
    return digest(f"csrf:{session_token}")
