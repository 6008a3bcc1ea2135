"""Giving slides the values that the stored rows hold for them.

A slide's own rows win over its accession's, and those over its patient's; among equals the later row wins. Values are
worked out afresh each time, so the order in which sheets and slides arrive makes no difference.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from parfocal.archive.metadata import set_metadata
from parfocal.archive.sheets.columns import KEPT
from parfocal.archive.sheets.values import same
from parfocal.archive.status import confirm_metadata
from parfocal.db.base import Json
from parfocal.db.tables.sheets import SheetRow
from parfocal.db.tables.slides import Slide

_CORRECTIONS = ("edit", "case")
"""Sources whose values no row that was seen before replaces."""


class Change(NamedTuple):
    slide: Slide
    field: str
    old: Any
    new: Any


def value_of(slide: Slide, field: str) -> Any:
    if field.startswith(KEPT):
        return slide.attributes.get(field[1:])
    return getattr(slide, "stated_mpp" if field == "mpp" else field)


def refresh(session: Session, slides: Sequence[Slide], news: Mapping[int, Collection[str]]) -> list[Change]:
    """`news` names, by slide key, the fields for which a row has just given a value that no row gave before."""

    def applicable(slide: Slide, field: str) -> bool:
        source = slide.sources.get(field)
        # A case's diagnosis is only inherited, so the slide's own may take its place.
        gives_way = source == "edit" or field == "diagnosis"
        return source not in _CORRECTIONS or (gives_way and field in news.get(slide.key, ()))

    own = _own_values(session, [slide.key for slide in slides])
    wanted = {
        slide: {field: value for field, value in own.get(slide.key, {}).items() if applicable(slide, field)}
        for slide in slides
    }
    _add_shared_values(session, wanted)

    changes, edits, inherited = [], [], []
    for slide, values in wanted.items():
        withdrawn = [field for field, source in slide.sources.items() if source == "sheet" and field not in values]
        inherits = "diagnosis" in values and "diagnosis" not in own.get(slide.key, ())
        due = dict.fromkeys(withdrawn)
        for field, value in values.items():
            reclassed = field == "diagnosis" and inherits != slide.diagnosis_inherited
            if reclassed or slide.sources.get(field) != "sheet" or not same(field, value_of(slide, field), value):
                due[field] = value
        olds = {field: value_of(slide, field) for field in due}
        changes += [
            Change(slide, field, old, due[field]) for field, old in olds.items() if not same(field, old, due[field])
        ]
        _set_attributes(slide, {field: due.pop(field) for field in olds if field.startswith(KEPT)})
        if inherits and "diagnosis" in due:
            inherited.append((slide, {"diagnosis": due["diagnosis"]}))
            due["diagnosis"] = None
        if due:
            edits.append((slide, due))
    set_metadata(session, edits, "sheet")
    set_metadata(session, inherited, "sheet", inherited=True)
    for slide in slides:
        if slide.unconfirmed and {"patient", "accession"}.intersection(news.get(slide.key, ())):
            confirm_metadata(session, slide)
    return changes


def _own_values(session: Session, slide_keys: Collection[int]) -> dict[int, Json]:
    """A row that names a copy of a slide counts for the slide, unless that has a row of its own."""
    values: dict[int, Json] = defaultdict(dict)
    of_copies = (
        select(Slide.duplicate_of_key, SheetRow.stated).join(Slide).where(Slide.duplicate_of_key.in_(slide_keys))
    )
    own = select(SheetRow.slide_key, SheetRow.stated).where(SheetRow.slide_key.in_(slide_keys))
    for query in (own, of_copies):
        described = set(values)
        for key, stated in session.execute(query.order_by(SheetRow.id)):
            if key is not None and key not in described:
                values[key] |= stated
    return values


def _add_shared_values(session: Session, wanted: dict[Slide, Json]) -> None:
    def identifier(slide: Slide, field: str) -> str | None:
        held = None if slide.sources.get(field) == "sheet" else getattr(slide, field)
        return wanted[slide].get(field, held)

    for key_field in ("accession", "patient"):
        keys = {slide: key for slide in wanted if (key := identifier(slide, key_field))}
        if not (rows := _shared_values(session, key_field, set(keys.values()))):
            continue
        shared_ids = ids_of_several_issuers(session, {key for key, _ in rows}) if key_field == "patient" else ()
        for slide, key in keys.items():
            stated = rows.get((key, ""), {})
            if key_field == "patient" and (issuer := identifier(slide, "issuer")):
                stated = ({} if key in shared_ids else stated) | rows.get((key, issuer), {})
            elif (patient := identifier(slide, "patient")) and stated.get("patient", patient) != patient:
                continue  # Laboratories use accession numbers again.
            free = {field: value for field, value in stated.items() if slide.sources.get(field) not in _CORRECTIONS}
            wanted[slide] = free | wanted[slide]


def _shared_values(session: Session, key_field: str, keys: Collection[str]) -> dict[tuple[str, str], Json]:
    values: dict[tuple[str, str], Json] = {}
    rows = select(SheetRow.key, SheetRow.detail, SheetRow.stated).where(SheetRow.key_field == key_field)
    for key, issuer, stated in session.execute(rows.where(SheetRow.key.in_(keys)).order_by(SheetRow.id)):
        values.setdefault((key, issuer), {}).update(stated)
    return values


def ids_of_several_issuers(session: Session, patients: Collection[str]) -> set[str | None]:
    """A row that gives one of these without its issuer may mean either patient."""
    holders = select(Slide.patient).where(Slide.patient.in_(patients)).group_by(Slide.patient)
    return set(session.scalars(holders.having(func.count(Slide.issuer.distinct()) > 1)))


def _set_attributes(slide: Slide, values: Json) -> None:
    if values:
        attributes = slide.attributes | {field[1:]: value for field, value in values.items()}
        slide.attributes = {heading: value for heading, value in attributes.items() if value is not None}
        sources = slide.sources | dict.fromkeys(values, "sheet")
        slide.sources = {field: source for field, source in sources.items() if values.get(field, source) is not None}


def merge_patient_rows(session: Session, old: tuple[str | None, str], new: tuple[str | None, str]) -> None:
    """Each is an issuer and a patient. What sheets said of the old one fills the gaps in the new one's rows."""
    rows = _shared_values(session, "patient", {old[1], new[1]})
    known = rows.get((new[1], ""), {}) | rows.get((new[1], new[0] or ""), {})
    theirs = rows.get((old[1], ""), {}) | rows.get((old[1], old[0] or ""), {})
    if stated := {field: value for field, value in theirs.items() if field not in known}:
        session.add(SheetRow(key_field="patient", key=new[1], detail=new[0] or "", patient=new[1], stated=stated))
    session.execute(update(SheetRow).where(SheetRow.patient == old[1]).values(patient=new[1]))
