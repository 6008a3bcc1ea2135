"""Cases from the laboratory system."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from parfocal.db.tables.slides import Slide


def apply_cases(session: Session, slides: Sequence[Slide]) -> None:
    """Give slides what their cases already know."""
