"""Metadata and slides may arrive in either order."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.orm import Session

from parfocal.archive.cases import apply_cases
from parfocal.archive.metadata import IDENTIFIERS, Metadata, Source, set_metadata
from parfocal.archive.sheets.matching import apply_stored_rows
from parfocal.archive.status import confirm_metadata
from parfocal.archive.tombstones import Mark, accession_mark, admit, patient_mark
from parfocal.db.tables.slides import Slide


def link_known_metadata(session: Session, slides: Sequence[Slide]) -> None:
    """For slides that are new or have new identifiers. Sheets go first, as a row may supply the accession."""
    apply_cases(session, apply_stored_rows(session, slides))


def identity_marks(values: Mapping[str, Any]) -> list[Mark]:
    marks = [patient_mark(values["patient"], values.get("issuer"))] if values.get("patient") else []
    return [*marks, accession_mark(values["accession"])] if values.get("accession") else marks


def edit_slide(session: Session, slide: Slide, metadata: Metadata, source: Source = "edit") -> None:
    given = metadata.given()
    admit(session, identity_marks({"issuer": slide.issuer, **given}))
    set_metadata(session, [(slide, given)], source)
    if given.keys() & IDENTIFIERS:
        link_known_metadata(session, [slide])
    if source == "edit" and given.keys() != {"mpp"}:
        confirm_metadata(session, slide)
