"""Pairs stored sheet rows with slides."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from parfocal.db.tables.slides import Slide


def apply_stored_rows(session: Session, slides: Sequence[Slide]) -> None:
    """Give slides the rows that arrived before them."""
