"""What metadata sheets have said, kept for slides that arrive later and to tell a new value from an old one."""

from typing import Literal

from sqlalchemy import JSON, ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from parfocal.db.base import Base, Json

KeyField = Literal["slide", "accession", "patient"]


class SheetScope(Base):
    """The slides that some sheets are about."""

    __tablename__ = "sheet_scopes"

    id: Mapped[int] = mapped_column(primary_key=True)
    paths: Mapped[list[str]] = mapped_column(JSON)
    """The folders or files that the sheet came with, whose slides are preferred. Empty for the whole archive."""
    confined: Mapped[bool]
    """Its rows never name a slide elsewhere."""


class SheetRow(Base):
    """Holds only what no earlier row said of the same slide, accession or patient. The higher id is the later word."""

    __tablename__ = "sheet_rows"
    __table_args__ = (Index(None, "key", "key_field"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    scope_id: Mapped[int | None] = mapped_column(ForeignKey("sheet_scopes.id"))
    loading: Mapped[str | None]
    """The same for rows that were loaded together."""
    key_field: Mapped[KeyField] = mapped_column(Text)
    key: Mapped[str]
    """A slide's folded path less its extension, an accession or a patient."""
    detail: Mapped[str]
    """The slide's name or path as written, or the patient's issuer."""
    patient: Mapped[str | None] = mapped_column(index=True)
    accession: Mapped[str | None] = mapped_column(index=True)
    """Whose row it is, so that it can be deleted with them."""
    stated: Mapped[Json]
    """By field. A kept column's heading comes after a plus sign."""
    slide_key: Mapped[int | None] = mapped_column(ForeignKey("slides.key", ondelete="CASCADE"), index=True)
    settled: Mapped[bool] = mapped_column(default=False)
    """The slide was there when the sheet was loaded. Otherwise a namesake's arrival reopens the match."""
    outside: Mapped[bool] = mapped_column(default=False)
    """The slide lies outside the sheet's scope."""
