"""Metadata and slides may arrive in either order."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from parfocal.archive.cases import apply_cases
from parfocal.archive.metadata import IDENTIFIERS, Metadata, Source, set_metadata
from parfocal.archive.sheets.matching import apply_stored_rows
from parfocal.db.tables.slides import Slide


def link_known_metadata(session: Session, slides: Sequence[Slide]) -> None:
    """For slides that are new or have new identifiers. Sheets go first, as a row may supply the accession."""
    apply_stored_rows(session, slides)
    apply_cases(session, slides)


def edit_slide(session: Session, slide: Slide, metadata: Metadata, source: Source = "edit") -> None:
    set_metadata(session, [(slide, metadata.given())], source)
    if metadata.model_fields_set.intersection(IDENTIFIERS):
        link_known_metadata(session, [slide])
